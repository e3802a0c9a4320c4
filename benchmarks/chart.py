"""Speed-ups over NumPy as a picture in SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from engines import PEERS
from report import Timings

_LEFT, _WIDTH, _ROW, _BAR, _TOP = 150, 760, 22, 8, 58
_OURS, _THEIRS = "#1f6feb", "#a8b1bb"
_TICKS = 1, 3, 10, 30, 100, 300, 1000


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _bar(start: float, end: float, y: float, colour: str) -> str:
    return (
        f'<rect x="{min(start, end):.0f}" y="{y}" width="{abs(end - start) + 1:.0f}" height="{_BAR}" fill="{colour}"/>'
    )


def _place(ratio: float) -> float:
    return _LEFT + 30 + math.log(max(ratio, 0.7), _TICKS[-1]) * (_WIDTH - _LEFT - 100)


def chart(timings: Timings, groups: Mapping[str, Sequence[str]]) -> str:
    parts, y = [], _TOP
    for heading, programs in groups.items():
        parts.append(_text(10, y + 13, heading, 'font-weight="bold"'))
        y += _ROW
        for name in programs:
            parts.append(_text(_LEFT, y + 13, name, 'text-anchor="end"'))
            for top, engines, colour in ((y, ["tracer"], _OURS), (y + _BAR + 1, PEERS, _THEIRS)):
                if times := [timings[engine][name].median for engine in engines if name in timings.get(engine, {})]:
                    ratio = timings["numpy"][name].median / min(times)
                    label = f"{ratio:.1f}x" if ratio < 10 else f"{ratio:.0f}x"
                    parts.append(_bar(_place(1), _place(ratio), top, colour))
                    parts.append(_text(_place(max(ratio, 1)) + 5, top + _BAR, label, 'font-size="10"'))
            y += _ROW
    head = [
        f'<rect width="{_WIDTH}" height="{y + 8}" fill="white"/>',
        _text(10, 20, "Speed-up over NumPy", 'font-weight="bold"'),
    ]
    for x, colour, words in ((180, _OURS, "tracer"), (270, _THEIRS, "the best of jax.jit, numba and torch.compile")):
        head += [_bar(x, x + 16, 12, colour), _text(x + 22, 20, words)]
    for tick in _TICKS:
        x = _place(tick)
        head.append(f'<path d="M{x:.0f} {_TOP - 6}V{y}" stroke="#e3e6ea"/>')
        head.append(_text(x, _TOP - 12, f"{tick}x", 'text-anchor="middle"'))
    size = f'viewBox="0 0 {_WIDTH} {y + 8}" width="{_WIDTH}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *head, *parts, "</svg>\n"])
