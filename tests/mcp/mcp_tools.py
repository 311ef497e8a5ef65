"""Tools by which a test sees what a run has done, and holds it up."""

import json

PER_CALL = '[policies.approval]\nsettings = { ask = "per-call" }\n'


class Ledger:
    """`note` and `pay` record their arguments, and `pay` needs approval. `hold` records its
    process and waits for `release`."""

    def __init__(self, folder):
        self._folder = folder
        record = json.dumps(["tee", "-a", str(folder / "ledger")])
        hold = 'echo $$ >> "$0/held"; until [ -e "$0/go" ]; do sleep 0.02; done; echo 1'
        self.free = (
            f"[tools.command.note]\nargv = {record}\n"
            f"[tools.command.hold]\nargv = {json.dumps(['sh', '-c', hold, str(folder)])}\n"
        )
        self.guarded = (
            f"{self.free}[tools.command.pay]\nargv = {record}\nrequires_approval = true\n"
        )

    def _lines(self, name):
        path = self._folder / name
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def entries(self):
        return self._lines("ledger")

    def held(self):
        return self._lines("held")

    def release(self):
        (self._folder / "go").touch()


WHOAMI = """[tools.command.whoami]\nargv = ["printenv", "CODEWARD_RUN"]\n"""


def whoami(server, caller):
    """What a configured tool is told of a run of this caller's, without the run's id."""
    outcome = server.call({"code": "await whoami()"}, caller)["structuredContent"]
    assert outcome["result"].pop("id") == outcome["id"]
    return outcome["result"]
