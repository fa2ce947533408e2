"""The parts of a small SVG chart. They take their ink from the page, so they suit light, dark and print."""

import math
import textwrap
from collections.abc import Callable
from html import escape

from benchgate.util.markup import plain

WIDTH = 440
LEFT = 72
"""Room for a tick such as $0.000025."""
RIGHT = 424
COLOURS = ("#3b7dd8", "#d9730d", "#159a74", "#c2559c", "#8a6fd1", "#9a8a1c", "#d1495b", "#5f8794")
LINE = 15
_WIDEST_LETTER = 8.4
"""What a letter of a bold name takes on average, in the widest of the usual fonts."""
type Scale = Callable[[float], float]


def picture(height: float, title: str, parts: list[str]) -> str:
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 '
        f'{WIDTH} {height}" role="img" aria-label="{escape(title)}" '
        f'font-family="system-ui, sans-serif" font-size="12" fill="currentColor">{"".join(parts)}</svg>'
    )


def text(x: float, y: float, words: str, anchor: str = "middle", extra: str = "", *, most: int = 44) -> str:
    """Write words, with their middle left out where there are more than `most` characters."""
    short = plain(words if len(words) <= most else f"{words[: most // 2 - 1]}…{words[-most // 2 :]}")
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{escape(short)}</text>'


def wrapped(x: float, y: float, words: str, extra: str = "") -> list[str]:
    """Write words whole, on as many lines as they need. Each line is one part, `LINE` below the last."""
    lines = textwrap.wrap(plain(words), int((WIDTH - x) / _WIDEST_LETTER), break_on_hyphens=False) or [""]
    return [text(x, y + LINE * n, line, "start", extra, most=len(line)) for n, line in enumerate(lines)]


def line(
    x1: float, y1: float, x2: float, y2: float, style: str = 'stroke="currentColor" opacity=".15"'
) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" {style}/>'


def spread(wanted: list[float], gap: float, top: float, bottom: float) -> list[float]:
    """Move heights as little as it takes to keep them `gap` apart, between `top` and `bottom`."""
    order, placed = sorted(range(len(wanted)), key=wanted.__getitem__), list(wanted)
    for index in order:
        placed[index] = top = max(placed[index], top)
        top += gap
    for index in reversed(order):
        placed[index] = bottom = min(placed[index], bottom)
        bottom -= gap
    return placed


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def axis(low: float, high: float, start: float, end: float) -> tuple[Scale, list[float]]:
    """Return a scale from round numbers around the data onto the page, and its ticks."""
    rough = (high - low or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return (lambda value: start + (value / step - first) / (last - first) * (end - start)), [
        n * step for n in range(first, last + 1)
    ]


def grid(
    x: tuple[Scale, list[float]],
    y: tuple[Scale, list[float]],
    x_text: Callable[[float], str],
    y_text: Callable[[float], str],
    caption: str,
) -> list[str]:
    right = x[0](x[1][-1]) if x[1] else RIGHT
    widest = max((len(x_text(tick)) for tick in x[1]), default=0) * _WIDEST_LETTER
    step = max(1, math.ceil(widest * (len(x[1]) - 1) / (right - LEFT)))
    parts = [text((LEFT + right) / 2, 254, caption, extra='opacity=".7"')]
    parts += [
        text(x[0](tick), 236, x_text(tick), "end" if x[0](tick) > RIGHT - 1 else "middle", 'opacity=".7"')
        for tick in x[1][::step]
    ]
    for tick in y[1]:
        parts += [
            line(LEFT, y[0](tick), right, y[0](tick)),
            text(LEFT - 6, y[0](tick) + 4, y_text(tick), "end", 'opacity=".7"'),
        ]
    return parts
