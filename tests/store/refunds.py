"""The example's rule, and a client that refunds under it."""

import json
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/rules/daily-refunds/codeward.toml"
DAILY = EXAMPLE.read_text()
USED_UP = "the day's refunds are used up"
NO_STORE = "could not read a budget: the store cannot be used now"
TOOLS = [{"name": "refund"}, {"name": "echo"}]

# Its result is how many of the calls were made.
GATHER = """
import asyncio
calls = [refund(amount={amount}) for _ in range({calls})]
sum(answer is True for answer in await asyncio.gather(*calls, return_exceptions=True))
"""


def store_at(url, more=""):
    return f"[store]\nurl = {json.dumps(url)}\n{more}\n"


class Shop:
    """Wraps a `serve` client. `paid` has the amount of each refund that reached the tool."""

    def __init__(self, client):
        self.client, self.paid = client, []
        client.handlers["refund"] = lambda amount: self.paid.append(amount) or True

    def start(self, code, tenant="acme", tools=TOOLS, **params):
        labels = {"tenant": tenant}
        return self.client.start("execute", code=code, tools=tools, labels=labels, **params)

    def run(self, code, **params):
        return self.client.wait(self.start(code, **params))

    def refund(self, amount, **params):
        """True if it was paid, and otherwise why not."""
        outcome = self.run(f"await refund(amount={amount!r})", **params)
        return outcome["status"] == "ok" or outcome["error"]["message"]

    def has_left(self, amount, **params):
        """Uses the budget up, and says whether exactly this much was left."""
        return self.refund(amount, **params) is True and USED_UP in self.refund(1e-6, **params)

    def next_request(self, method):
        """Waits for a request of the runner's, and leaves it unanswered."""
        while (message := self.client.receive()).get("method") != method:
            self.client.handle(message)
        return message
