"""One job, done through each of codeward's interfaces."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import codeward

from .contenders import Stage, answer_of
from .programs import TWO_LINES, Program, add
from .rpc import QUIET, Rpc
from .timing import Sample, timed

STORE = '[store]\nurl = "sqlite:store.db"\n'
PER_CALL = '[policies.approval]\nsettings = { ask = "per-call" }\n'


@dataclass(frozen=True)
class Job:
    """`runs` runs of a program: all at once, or one after another in a session."""

    program: Program = TWO_LINES
    runs: int = 1
    in_session: bool = False
    config: str = ""
    unused_tools: int = 0
    files: Sequence[Path] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)

    def given(self) -> dict[str, Any]:
        """As a request has it."""
        files = [{"path": file.name, "host": str(file)} for file in self.files]
        return {"files": files, "inputs": self.inputs}


Interface = Callable[[Stage, Job], Sample]
"""Sets up a job. Each sample answers with the list of its runs' results."""


def folder(stage: Stage) -> Path:
    return Path(stage.enter_context(tempfile.TemporaryDirectory()))


def rule(number: int, on: str, when: str) -> str:
    keys = f'id = "r{number}"\non = "{on}"\nthen = "deny"\nmessage = ""\n'
    return f"[[policies.rules.settings.rule]]\n{keys}when = '{when}'\n"


def config_file(stage: Stage, job: Job) -> str:
    schema = '{ type = "object", properties = { a = { type = "integer" } } }'
    tools = "".join(
        f'[tools.command.unused_{n}]\nargv = ["cat"]\ninput_schema = {schema}\n'
        for n in range(job.unused_tools)
    )
    path = folder(stage) / "codeward.toml"
    path.write_text(f"python = {json.dumps(sys.executable)}\n{job.config}{tools}")
    return str(path)


def _host_tools(job: Job) -> list[codeward.Tool]:
    unused = [codeward.Tool(add, name=f"unused_{n}") for n in range(job.unused_tools)]
    return [*map(codeward.Tool, job.program.tools), *unused]


def _command(stage: Stage, job: Job, name: str) -> Callable[[], Any]:
    command = [codeward.find_binary(), name, "--json", "--config", config_file(stage, job), "-"]
    command += [f"--file={file}" for file in job.files]
    command += [f"--input={name}={json.dumps(value)}" for name, value in job.inputs.items()]

    def printed() -> Any:
        code = job.program.text().encode()
        return json.loads(subprocess.run(command, input=code, stdout=subprocess.PIPE).stdout)

    return printed


def _result(outcome: dict[str, Any]) -> Any:
    return outcome.get("result", outcome)


def run(stage: Stage, job: Job) -> Sample:
    outcome = _command(stage, job, "run")
    return timed(lambda: [_result(outcome())])


def check(stage: Stage, job: Job) -> Sample:
    """Runs nothing, so it answers with the verdict."""
    verdict = _command(stage, job, "check")
    return timed(lambda: verdict()["status"])


def serve(stage: Stage, job: Job) -> Sample:
    config = config_file(stage, replace(job, unused_tools=0))
    rpc = Rpc(stage, "serve", "--config", config, tools=job.program.tools)
    tools = [{"name": each.name, "input_schema": each.input_schema} for each in _host_tools(job)]

    def at_once() -> list[Any]:
        for _ in range(job.runs):
            rpc.start("execute", {"code": job.program.text(), "tools": tools, **job.given()})
        return [_result(rpc.finish()) for _ in range(job.runs)]

    def in_session() -> list[Any]:
        session = rpc.request("session.open", {})
        calls = ({"code": job.program.text(), **session} for _ in range(job.runs))
        results = [_result(rpc.request("execute", call)) for call in calls]
        rpc.request("session.close", session)
        return results

    return timed(in_session if job.in_session else at_once)


def client(stage: Stage, job: Job) -> Sample:
    config = config_file(stage, replace(job, unused_tools=0))
    runner = stage.enter_context(codeward.Runner(config=config, tools=_host_tools(job)))
    threads = stage.enter_context(ThreadPoolExecutor(job.runs))
    run = partial(runner.run, files={file.name: file for file in job.files}, inputs=job.inputs)

    def at_once() -> list[Any]:
        programs = [job.program.text() for _ in range(job.runs)]
        outcomes = map(run, programs) if job.runs == 1 else threads.map(run, programs)
        return [answer_of(outcome) for outcome in outcomes]

    def in_session() -> list[Any]:
        with runner.session() as session:
            return [answer_of(session.run(job.program.text())) for _ in range(job.runs)]

    return timed(in_session if job.in_session else at_once)


def mcp(stage: Stage, job: Job) -> Sample:
    rpc = Rpc(stage, "mcp", "--config", config_file(stage, job))
    about = {"name": "benchmark", "version": "1"}
    rpc.request(
        "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": about}
    )
    rpc.send(method="notifications/initialized")

    files = [{"path": file.name, "text": file.read_text()} for file in job.files]

    def start(**more: Any) -> None:
        arguments = {"code": job.program.text(), "files": files, **more}
        rpc.start("tools/call", {"name": "execute_code", "arguments": arguments})

    def whole(answer: dict[str, Any]) -> Any:
        """A large result is behind a link."""
        if "result" not in answer["structuredContent"].get("cut", ()):
            return answer["structuredContent"]
        [link] = (it for it in answer["content"] if it.get("name") == "outcome.json")
        return json.loads(
            rpc.request("resources/read", {"uri": link["uri"]})["contents"][0]["text"]
        )

    def at_once() -> list[Any]:
        for _ in range(job.runs):
            start()
        return [_result(whole(answer)) for answer in [rpc.finish() for _ in range(job.runs)]]

    def in_session() -> list[Any]:
        session, results = "new", []
        for left in reversed(range(job.runs)):
            start(session=session, end_session=not left)
            outcome = rpc.finish()["structuredContent"]
            session = outcome.get("session")
            results.append(_result(outcome))
        return results

    return timed(in_session if job.in_session else at_once)


def resumed(stage: Stage, job: Job) -> Sample:
    """The client's run pauses after its code, and another runner takes it from there."""
    config, tools = config_file(stage, job), _host_tools(job)
    tools.append(codeward.Tool(add, name="guarded", requires_approval=True))
    first, other = (stage.enter_context(codeward.Runner(config=config, tools=tools)) for _ in "12")

    def both() -> list[Any]:
        code = f"{job.program.text()}\nawait guarded(a=total, b=0)"
        outcome = first.run(code, pause=True)
        answers = [codeward.Answer(it.id, approved=True) for it in outcome.pending]
        return [answer_of(other.resume(outcome.paused or "", answers))]

    return timed(both)


def saved(stage: Stage, job: Job) -> Sample:
    """The client saves a session that has the job's inputs, and runs the code in a copy."""
    runner = stage.enter_context(codeward.Runner(config=config_file(stage, job)))
    original = stage.enter_context(runner.session())
    original.run("pass", inputs=job.inputs)

    def copy() -> list[Any]:
        with runner.session(snapshot=(snapshot := original.save())) as session:
            answer = answer_of(session.run(job.program.text()))
        runner.delete_snapshot(snapshot)
        return [answer]

    return timed(copy)


def library(stage: Stage, job: Job) -> Sample:
    """Through runner/examples/timed.rs, which times itself."""
    program = Path(codeward.find_binary()).parent / "examples" / "timed"
    if not program.exists():
        sys.exit(f"{program} is missing: build it with `cargo build --example timed`")
    pipe, command = subprocess.PIPE, [str(program), config_file(stage, job)]
    child = stage.enter_context(
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=QUIET)
    )

    def sample() -> tuple[float, Any]:
        assert child.stdin and child.stdout
        batch = {
            "programs": [job.program.text() for _ in range(job.runs)],
            "in_session": job.in_session,
            **job.given(),
        }
        print(json.dumps(batch), file=child.stdin, flush=True)
        seconds, outcomes = json.loads(child.stdout.readline())
        return seconds, [_result(outcome) for outcome in outcomes]

    return sample
