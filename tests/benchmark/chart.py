"""The races as an SVG chart: a bar for each contender, on one logarithmic scale."""

import math
from html import escape

from .results import Race
from .tables import figure

_WIDTH, _LEFT, _RIGHT, _TOP = 820, 200, 60, 52
_BAR, _HEADING = 15, 30
_COLOURS = {"codeward": "#1a66c2", "Monty": "#d9730d"}
_OTHERS = "#9aa3ad"


def _text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {extra}>{escape(words)}</text>'


def draw(races: list[Race]) -> str:
    medians = [times.median * 1e3 for race in races for times in race.times.values()]
    low, high = math.floor(math.log10(min(medians) / 1.5)), math.ceil(math.log10(max(medians)))

    def across(milliseconds: float) -> float:
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * (math.log10(milliseconds) - low) / (high - low)

    height = _TOP + len(races) * _HEADING + len(medians) * _BAR + 14
    title = "Median time in milliseconds, on a logarithmic scale. Shorter is faster."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}"'
        ' role="img" font-family="sans-serif" font-size="11" fill="#24292f">',
        f"<title>{title}</title>",
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        _text(12, 20, title, 'font-size="13"'),
    ]
    for power in range(low, high + 1):
        x = across(10**power)
        parts.append(f'<path d="M{x:.0f} {_TOP}V{height - 8}" stroke="#e3e6ea"/>')
        parts.append(_text(x, _TOP - 6, f"{10**power:,g}", 'text-anchor="middle" fill="#57606a"'))
    y = _TOP
    for race in races:
        y += _HEADING
        parts.append(_text(12, y - 6, race.work, 'font-weight="bold" font-size="12"'))
        for name, times in sorted(race.times.items(), key=lambda entry: entry[1].median):
            end, colour = across(times.median * 1e3), _COLOURS.get(name.split()[0], _OTHERS)
            size = f'width="{end - _LEFT:.1f}" height="{_BAR - 3}"'
            parts.append(_text(_LEFT - 8, y + 10, name, 'text-anchor="end"'))
            parts.append(f'<rect x="{_LEFT}" y="{y}" {size} fill="{colour}"/>')
            parts.append(_text(end + 5, y + 10, figure(times.median * 1e3)))
            y += _BAR
    return "\n".join([*parts, "</svg>\n"])
