"""A command tool: its arguments come on standard input, and it prints its answer."""

import json
import sys

arguments = json.load(sys.stdin)
json.dump(4 + 1.5 * arguments["kilograms"], sys.stdout)
