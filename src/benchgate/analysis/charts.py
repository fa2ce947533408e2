"""Four small SVG charts. They take their ink from the page, so they suit light, dark and print alike."""

import math
from collections.abc import Callable
from html import escape
from itertools import pairwise

from benchgate.analysis.figures import label
from benchgate.files import Json
from benchgate.markup import plain
from benchgate.money import show_usd

WIDTH, LEFT, RIGHT = 440, 52, 424
COLOURS = ("#3b7dd8", "#d9730d", "#159a74", "#c2559c", "#8a6fd1", "#9a8a1c", "#d1495b", "#5f8794")
type Scale = Callable[[float], float]


def _svg(height: float, title: str, parts: list[str]) -> str:
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 '
        f'{WIDTH} {height}" role="img" aria-label="{escape(title)}" '
        f'font-family="system-ui, sans-serif" font-size="12" fill="currentColor">{"".join(parts)}</svg>'
    )


def _text(x: float, y: float, text: str, anchor: str = "middle", extra: str = "") -> str:
    short = plain(text if len(text) <= 44 else text[:43] + "…")
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{escape(short)}</text>'


def _line(
    x1: float, y1: float, x2: float, y2: float, style: str = 'stroke="currentColor" opacity=".15"'
) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" {style}/>'


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def _axis(low: float, high: float, start: float, end: float) -> tuple[Scale, list[float]]:
    """A scale from round numbers around the data onto the page, and its ticks."""
    rough = (high - low or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return (lambda value: start + (value / step - first) / (last - first) * (end - start)), [
        n * step for n in range(first, last + 1)
    ]


def _grid(
    x: tuple[Scale, list[float]],
    y: tuple[Scale, list[float]],
    x_text: Callable[[float], str],
    y_text: Callable[[float], str],
    caption: str,
) -> list[str]:
    parts = [_text((LEFT + RIGHT) / 2, 254, caption, extra='opacity=".7"')]
    parts += [
        _text(x[0](tick), 236, x_text(tick), "end" if tick == x[1][-1] else "middle", 'opacity=".7"')
        for tick in x[1]
    ]
    for tick in y[1]:
        parts += [
            _line(LEFT, y[0](tick), RIGHT, y[0](tick)),
            _text(LEFT - 6, y[0](tick) + 4, y_text(tick), "end", 'opacity=".7"'),
        ]
    return parts


def _dollars(value: float) -> str:
    return f"${value:.6f}".rstrip("0").rstrip(".")


def score_against_cost(report: Json) -> str:
    routes = [
        (n, r)
        for n, r in enumerate(report["routes"])
        if r["measured"] and r["score"]["interval"] and r["cost"]["high_usd"] is not None
    ]
    if not routes:
        return ""
    x = _axis(0, 1.1 * max(route["cost"]["high_usd"] for _, route in routes), LEFT, RIGHT)
    ends = [end for _, route in routes for end in route["score"]["interval"]]
    y = _axis(min(ends), max(ends), 218, 14)
    bound = " (upper bounds)" * any(route["cost"]["kind"] == "upper-bound" for _, route in routes)
    parts = _grid(x, y, _dollars, lambda v: f"{v:.0%}", f"cost{bound}" + " (simulated)" * report["simulated"])
    places = {n: (x[0](route["cost"]["high_usd"]), y[0](route["score"]["by_task"])) for n, route in routes}
    for group in {route["group"] for _, route in routes}:
        frontier = sorted(
            places[n] for n, route in routes if route["on_frontier"] and route["group"] == group
        )
        parts += [
            _line(*a, *b, 'stroke="currentColor" opacity=".4" stroke-dasharray="3 4"')
            for a, b in pairwise(frontier)
        ]
    for n, route in routes:
        (cx, cy), stroke = places[n], f'stroke="{_colour(n)}" stroke-width="2"'
        low, high = map(y[0], route["score"]["interval"])
        parts += [
            _line(cx, low, cx, high, stroke),
            f'<circle cx="{cx:.1f}" cy="{cy:.1f}" r="5" fill="{_colour(n)}"/>',
        ]
        parts += [_line(x[0](route["cost"]["low_usd"]), cy, cx, cy, stroke)] * (
            route["cost"]["kind"] == "range"
        )
        leftward = cx > RIGHT - 90
        parts.append(
            _text(
                cx + (-9 if leftward else 9),
                cy + (-7 if n % 2 else 15),
                label(report, route),
                "end" if leftward else "start",
                f'fill="{_colour(n)}" font-weight="600"',
            )
        )
    return _svg(260, "Score against cost, with 95% intervals", parts)


def difference_against_margin(report: Json) -> str:
    pairs = [pair for pair in report["comparisons"] if pair["interval"]]
    if not pairs:
        return ""
    margin, ends = -report["margin_points"], [100 * end for pair in pairs for end in pair["interval"]]
    x, ticks = _axis(min(margin * 1.3, *ends), max(2, *ends), 20, RIGHT - 4)
    step = max(46, 190 // len(pairs))
    bottom = 30 + step * len(pairs)
    parts = [
        f'<rect x="20" y="20" width="{x(margin) - 20:.1f}" '
        f'height="{bottom - 20}" fill="#d1495b" opacity=".1"/>'
    ]
    parts += [
        _line(x(margin), 20, x(margin), bottom, 'stroke="#d1495b" stroke-dasharray="4 3"'),
        _text(x(margin), 13, "margin", extra='fill="#d1495b"'),
    ]
    parts += [_line(x(0), 20, x(0), bottom, 'stroke="currentColor" opacity=".5"')]
    parts += [
        _text(x(tick), bottom + 16, f"{tick:+g}" if tick else "0", extra='opacity=".7"') for tick in ticks
    ]
    parts.append(
        _text(
            WIDTH / 2,
            bottom + 34,
            "points, against the baseline" + " (simulated)" * report["simulated"],
            extra='opacity=".7"',
        )
    )
    order = [(route["group"], route["name"]) for route in report["routes"]]
    for row, pair in enumerate(pairs):
        y, colour = 34 + step * row + step // 2, _colour(order.index((pair["group"], pair["route"])))
        low, high = (x(100 * end) for end in pair["interval"])
        parts += [_line(low, y, high, y, f'stroke="{colour}" stroke-width="3" stroke-linecap="round"')]
        parts += [f'<circle cx="{x(100 * pair["difference"]):.1f}" cy="{y}" r="5" fill="{colour}"/>']
        parts.append(
            _text(
                26,
                y - 12,
                f"{label(report, pair, 'route')}: {pair['verdict']}",
                "start",
                f'fill="{colour}" font-weight="600"',
            )
        )
    return _svg(bottom + 40, "Each difference with its interval, against the margin", parts)


def model_mix(report: Json) -> str:
    routes = [route for route in report["routes"] if route["traffic"].get("model_mix")]
    models = list(dict.fromkeys(model for route in routes for model in route["traffic"]["model_mix"]))
    colours = {model: _colour(-1 - 3 * n) for n, model in enumerate(models)}
    parts, y = [], 14.0
    for route in routes:
        mix, x = route["traffic"]["model_mix"], 8.0
        parts.append(_text(8, y, label(report, route), "start", 'font-weight="600"'))
        for model, calls in mix.items():
            share = calls / sum(mix.values())
            width = share * (WIDTH - 16)
            parts.append(
                f'<rect x="{x:.1f}" y="{y + 6}" width="{width:.1f}" height="20" fill="{colours[model]}"/>'
            )
            parts += [_text(x + width / 2, y + 20, f"{share:.0%}", extra='fill="#fff"')] * (width > 32)
            x += width
        y += 46
    for model in models:
        parts += [
            f'<rect x="8" y="{y - 9}" width="10" height="10" fill="{colours[model]}"/>',
            _text(24, y, model, "start"),
        ]
        y += 17
    return _svg(y, "Share of requests by the model that served them", parts) if routes else ""


def spend_over_time(timeline: dict[str, list[tuple[float, float]]]) -> str:
    if not timeline:
        return ""
    longest = max(line[-1][0] for line in timeline.values())
    unit, name = (3600, "hours") if longest > 10_800 else (60, "minutes") if longest > 300 else (1, "seconds")
    x, y = (
        _axis(0, longest / unit, LEFT, RIGHT),
        _axis(0, max(line[-1][1] for line in timeline.values()), 218, 14),
    )
    parts = _grid(x, y, lambda v: f"{v:g}", _dollars, f"{name} since the first call")
    for n, (job, line) in enumerate(timeline.items()):
        path = " ".join(f"{x[0](seconds / unit):.1f},{y[0](dollars):.1f}" for seconds, dollars in line)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{_colour(n)}" stroke-width="2"/>')
        parts.append(
            _text(
                LEFT + 8,
                30 + 15 * n,
                f"{job}: {show_usd(line[-1][1])}",
                "start",
                f'fill="{_colour(n)}" font-weight="600"',
            )
        )
    return _svg(260, "Spend over time", parts)
