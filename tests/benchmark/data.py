"""Data work under the default configuration, beside a cold CPython and a warm Jupyter kernel."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

import codeward

from . import contenders
from .contenders import COLD, SYNC, Stage, answer_of
from .programs import GROUP_BY, Program
from .results import Race, Results, Target
from .timing import Pace, Sample, interleave, timed

JUPYTER, COMMAND = "Jupyter kernel, warm", "codeward run"

# About what a model takes to write its next program.
_THINKING_SECONDS = 4

CLASSIFIER = Program(
    "import numpy as np\n"
    "from sklearn.linear_model import LogisticRegression\n"
    "from sklearn.model_selection import train_test_split\n"
    "x = np.r_[-200:-100, 100:200].reshape(-1, 1) / 100\n"
    "x_fit, x_test, y_fit, y_test = train_test_split(x, x[:, 0] > 0, random_state=0)\n"
    "round(100 * LogisticRegression().fit(x_fit, y_fit).score(x_test, y_test))",
    100,
)

CHART = Program(
    "import io\n"
    "import matplotlib.pyplot as plt\n"
    "plt.bar(['north', 'south', 'east', 'west'], [3, 7, 5, 2])\n"
    "plt.title('Sales')\n"
    "plt.savefig(picture := io.BytesIO())\n"
    "plt.close()\n"
    "int.from_bytes(picture.getvalue()[16:20], 'big')",
    640,  # The picture's width.
)


def _codeward(stage: Stage, program: Program, python: str) -> Sample:
    """The runner's second and later programs of this kind."""
    runner = stage.enter_context(codeward.Runner(python=python))
    sample = timed(lambda: answer_of(runner.run(program.text())))
    sample()
    time.sleep(_THINKING_SECONDS)
    return sample


def _jupyter(stage: Stage, program: Program) -> Sample:
    """One kernel runs every program, so nothing keeps them apart."""
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc")
    manager.start_kernel(env={**os.environ, "MPLBACKEND": "Agg"})
    stage.callback(manager.shutdown_kernel, now=True)
    client = manager.client()
    client.start_channels()
    stage.callback(client.stop_channels)
    client.wait_for_ready(60)

    def run() -> Any:
        messages: list[Any] = []
        client.execute_interactive(program.text(), store_history=False, output_hook=messages.append)
        values = (it["content"]["data"] for it in messages if it["msg_type"] == "execute_result")
        return next((json.loads(value["text/plain"]) for value in values), messages)

    return timed(run)


def _race(
    work: str, program: Program, bound: float, samples: dict[str, Sample], pace: Pace
) -> Results:
    samples = {**samples, COLD: contenders.cold(program)}
    times = interleave(samples, lambda _: program.answer, Pace(pace.rounds // 2 + 1, 0.15))
    target = Target(work, f"{SYNC} / {COLD}", times[SYNC].median / times[COLD].median, "×", bound)
    return Results([target], [Race(work, times, charted=True)])


def _by_default(work: str, program: Program, bound: float, stage: Stage, pace: Pace) -> Results:
    samples = {SYNC: _codeward(stage, program, sys.executable), JUPYTER: _jupyter(stage, program)}
    return _race(work, program, bound, samples, pace)


def pandas(stage: Stage, pace: Pace) -> Results:
    return _by_default("a pandas group-by", GROUP_BY, 0.05, stage, pace)


def scikit_learn(stage: Stage, pace: Pace) -> Results:
    return _by_default("a scikit-learn classifier", CLASSIFIER, 0.05, stage, pace)


def chart(stage: Stage, pace: Pace) -> Results:
    return _by_default("a matplotlib chart", CHART, 0.15, stage, pace)


def without_bytecode(stage: Stage, pace: Pace) -> Results:
    """codeward gets pandas as uv installs it. The cold CPython has its bytecode."""
    home = Path(sys.prefix, "without-bytecode")
    stage.callback(shutil.rmtree, home)
    subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", home], check=True)
    ours = Path(sysconfig.get_path("purelib"))
    theirs = home / ours.relative_to(sys.prefix)
    for name in ("dateutil", "numpy", "numpy.libs", "pandas"):
        sources = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ours / name, theirs / name, ignore=sources, copy_function=os.link)
    python = str(home / "bin/python")

    def command() -> Any:
        arguments = [codeward.find_binary(), "run", "--python", python, "-c", GROUP_BY.text()]
        return json.loads(subprocess.check_output(arguments, stdin=subprocess.DEVNULL))

    samples = {SYNC: _codeward(stage, GROUP_BY, python), COMMAND: timed(command)}
    return _race("pandas without bytecode", GROUP_BY, 0.05, samples, pace)


ROWS = {
    "data-pandas": pandas,
    "data-no-bytecode": without_bytecode,
    "data-scikit-learn": scikit_learn,
    "data-chart": chart,
}
