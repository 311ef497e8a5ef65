"""The benchmark's own arithmetic and reporting. Nothing here is timed."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from benchmark import chart, corpus, tables
from benchmark.results import Growth, Race, Results, Target
from benchmark.timing import Pace, Times, WrongAnswer, interleave

RESULTS = Results(
    [Target("won", "a / b", 0.4, "×", 0.5), Target("lost", "rate", 900, "/s", 1000, True)],
    [Race("a < b", {"codeward sync": Times([0.002]), "Monty sync": Times([0.001])})],
    [Growth("lines", 10, "linear", 1, 10), Growth("lines", 10, "quadratic", 1, 100)],
)


def test_a_wrong_answer_stops_the_benchmark():
    with pytest.raises(WrongAnswer, match="cheat answered 41"):
        interleave({"cheat": lambda: (0.0, 41)}, lambda _: 42, Pace(1, 0))


def test_the_median_and_p99():
    times = Times([float(n) for n in range(1, 201)])
    assert (times.median, times.p99) == (100.5, 198)


def test_losses_are_shown():
    made = tables.tables(RESULTS)
    targets = tables.against_targets(RESULTS.targets)
    assert ["missed" in line for line in targets.splitlines()[2:]] == [False, True]
    assert ["faster" in line for line in made["growth"].splitlines()[2:]] == [False, True]
    assert "0.500×" in made["times"]


def test_the_page_has_a_place_for_each_table_and_can_be_rewritten():
    page = (Path(__file__).parents[2] / "docs/performance.md").read_text()
    once = tables.fill(page, tables.tables(RESULTS))
    assert "quadratic" in once and tables.fill(once, tables.tables(RESULTS)) == once


def test_the_chart_puts_the_fastest_first():
    svg = ElementTree.fromstring(chart.draw(RESULTS.races))
    words = [text.text for text in svg.findall("{*}text")]
    assert words[-5:] == ["a < b", "Monty sync", "1.00", "codeward sync", "2.00"]


def test_a_corpus_is_sampled_evenly(tmp_path):
    lines = "".join(f'{{"code": "{n}"}}\r\n\r\n' for n in range(10))
    (path := tmp_path / "a.jsonl").write_bytes(lines.encode("utf-8-sig"))
    assert corpus.read(path, 4) == ["0", "2", "5", "7"]
    assert len(corpus.read(path, 99)) == 10


def test_only_programs_that_all_run_alike_are_timed():
    ours = {"same": "1", "differs": "1", "fails": None}
    theirs = {"same": "1", "differs": "2", "fails": None}
    contenders = {
        name: lambda code, printed=printed: printed[code.split()[0]]
        for name, printed in {"ours": ours, "theirs": theirs}.items()
    }
    times = corpus.race(contenders, list(ours), passes=2)
    assert [len(it.samples) for it in times.values()] == [1, 1]
    with pytest.raises(WrongAnswer, match="no program runs to the same output"):
        corpus.race(contenders, ["differs", "fails"], passes=1)
