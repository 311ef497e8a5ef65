"""What the clients were told, set against what the tools saw and what the audit log says."""

import itertools
import json
import re
from collections import Counter, defaultdict

MARKER = re.compile(r"marker-\d+-")


class Accounts:
    def __init__(self):
        self.runs = 0
        self.violations = []
        self.tallies = defaultdict(Counter)
        self.approved = set()
        self._numbers = itertools.count()
        # By marker: the status that a client was given, or None if it left before the answer.
        self._told = {}
        self._logged = defaultdict(list)
        self._written_ahead = set()
        self._calls_reported_made = set()

    def marker(self):
        """Names one request, and is planted wherever its code can write."""
        return f"marker-{next(self._numbers)}-"

    def require(self, holds, violation):
        if not holds:
            self.violations.append(violation)

    def ran(self, marker, status):
        self.runs += 1
        self._told[marker] = status
        self.tallies["outcomes"][status or "abandoned"] += 1

    def reported_made(self, paths):
        self._calls_reported_made.update(paths)

    def read(self, lines):
        for line in lines:
            self.require(line.endswith(b"\n"), f"a torn line in the audit log: {line[:80]}")
            record = json.loads(line)
            if record["kind"] == "tool_call":
                self._written_ahead.add(record["arguments"]["url"].split("/", 3)[3])
            elif record["kind"] != "reload":
                marker = MARKER.search(record["code"])[0]
                self._logged[marker].append((record["status"], record["started"]))

    def unrecorded(self):
        return self._told.keys() - self._logged.keys()

    def reconcile(self, ledger):
        for marker in self.unrecorded():
            self.violations.append(f"{marker} ran, and is not in the audit log")
        for marker, records in self._logged.items():
            (status, started), *more = records
            self.require(not more, f"{marker} is in the audit log {len(records)} times")
            if marker in self._told:
                told = self._told[marker]
                self.require(told in (status, None), f"{marker} was {told}, and logged {status}")
            else:
                self.require(not started, f"{marker} was refused, and yet it ran")
        for path, count in ledger.calls.items():
            tool, marker, _ = path.split("/")
            self.require(count == 1, f"{path} was called {count} times")
            self.require(path in self._written_ahead, f"{path} was called off the record")
            self.require(tool != "pay" or marker in self.approved, f"{path} was not approved")
            self.tallies["tool calls"][tool] += count
        for path in self._calls_reported_made - ledger.calls.keys():
            self.violations.append(f"{path} was reported as made, and was not")
