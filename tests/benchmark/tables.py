"""The results as Markdown, which reads as well in a terminal as in the manual."""

import math
import re
from collections.abc import Mapping, Sequence

from .results import Growth, Race, Results, Target


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    widths = [max(len(row[column]) for row in (header, *rows)) for column in range(len(header))]
    lines = [header, ["-" * width for width in widths], *rows]
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)


def _grouped(rows: list[list[str]]) -> list[list[str]]:
    """Name each group once."""
    above = [None, *(row[0] for row in rows)]
    return [
        ["" if row[0] == name else row[0], *row[1:]] for row, name in zip(rows, above, strict=False)
    ]


def against_targets(targets: list[Target]) -> str:
    rows = []
    for target in targets:
        unit = target.unit if target.unit in ("×", "/s") else f" {target.unit}"
        row = [target.work, target.measure, figure(target.value) + unit, "", ""]
        if target.bound is not None:
            row[3] = f"{'≥' if target.at_least else '≤'} {target.bound:,g}{unit}"
            row[4] = "met" if target.met else "**missed**"
        rows.append(row)
    return _table(["work", "measure", "measured", "target", ""], _grouped(rows))


def _figures(targets: list[Target]) -> str:
    """The measures that no table of times shows."""
    rows = {
        (
            it.work,
            it.measure,
            figure(it.value) + (it.unit if it.unit == "/s" else f" {it.unit}"),
        ): None
        for it in targets
        if it.unit != "×"
    }
    return _table(["work", "measure", "measured"], _grouped(list(map(list, rows))))


def _races(races: list[Race]) -> str:
    rows = []
    for race in races:
        first = next(iter(race.times.values())).median
        for name, times in race.times.items():
            timings = [figure(times.median * 1e3), figure(times.p99 * 1e3)]
            ratio = f"{figure(times.median / first)}×"
            rows.append([race.work, name, *timings, ratio, str(len(times.samples))])
    return _table(["work", "by", "median, ms", "p99, ms", "ratio", "samples"], _grouped(rows))


def _growth(growth: list[Growth]) -> str:
    rows = [
        [
            f"{each.dimension}: {each.size:,}",
            each.interface,
            figure(each.usual * 1e3),
            figure(each.tenfold * 1e3),
            f"{each.factor:.1f}×" + " **faster than its input**" * each.too_fast,
        ]
        for each in growth
    ]
    return _table(["input", "interface", "ms", "at ten times, ms", "growth"], _grouped(rows))


def tables(results: Results) -> dict[str, str]:
    return {
        "figures": _figures(results.targets),
        "times": _races(results.races),
        "growth": _growth(results.growth),
    }


def fill(page: str, parts: Mapping[str, str]) -> str:
    """Replace what stands between `<!-- name -->` and `<!-- /name -->`."""
    for name, text in parts.items():
        marked = re.search(rf"<!-- {name} -->\n(.*?)<!-- /{name} -->", page, re.DOTALL)
        if marked is None:
            raise ValueError(f"the page has no place for {name!r}")
        page = f"{page[: marked.start(1)]}\n{text}\n{page[marked.end(1) :]}"
    return page
