"""The four charts of the shared report."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from benchgate.report import svg
from benchgate.report.svg import LEFT, RIGHT, WIDTH
from benchgate.report.tables import label
from benchgate.results.figures import Report, RouteFigures
from benchgate.util.money import show_usd

_NAMES = 308
"""Where the column of routes' names starts."""
_LONGEST_NAME = 15
"""With a longer one, that column holds numbers, and a key under the chart has the names."""
DASHED = 'stroke="currentColor" opacity=".6" stroke-dasharray="3 4"'


def dollars(value: float) -> str:
    return f"${value:.6f}".rstrip("0").rstrip(".")


class _Point(NamedTuple):
    number: int
    route: RouteFigures
    least_cost: float
    cost: float
    score: float
    interval: list[float]


def _points(report: Report) -> Iterator[_Point]:
    for number, route in enumerate(report["routes"]):
        cost, score, interval = route["cost"], route["score"]["by_task"], route["score"]["interval"]
        if route["measured"] and interval and cost["high_usd"] is not None and score is not None:
            low, high = (
                (end or 0) / route["trials"]["finished"] for end in (cost["low_usd"], cost["high_usd"])
            )
            each = cost["per_task_usd"] or high
            yield _Point(number, route, low if cost["kind"] == "range" else each, each, score, interval)


def score_against_cost(report: Report) -> str:
    """Draw each route's score against its cost. The names stand in a column, so that none covers another."""
    if not (points := list(_points(report))):
        return ""
    x = svg.axis(0, 1.05 * max(point.cost for point in points), LEFT, _NAMES - 16)
    ends = [end for point in points for end in point.interval]
    y = svg.axis(min(ends), max(ends), 218, 14)
    bound = " (upper bounds)" if any(point.route["cost"]["kind"] == "upper-bound" for point in points) else ""
    caption = f"cost of a task{bound}" + (" (simulated)" if report["simulated"] else "")
    parts = svg.grid(x, y, dollars, lambda v: f"{v:.0%}", caption)
    heights = svg.spread([y[0](point.score) for point in points], min(14, 204 / len(points)), 14, 218)
    names = [label(report, point.route) for point in points]
    has_key = max(map(len, names)) > _LONGEST_NAME
    key: list[str] = []
    for number, (point, name, height) in enumerate(zip(points, names, heights, strict=True), 1):
        cx, cy, colour = x[0](point.cost), y[0](point.score), svg.colour(point.number)
        stroke, (low, high) = f'stroke="{colour}" stroke-width="2"', map(y[0], point.interval)
        style = f'fill="{colour}" font-weight="600"'
        if has_key:
            key += svg.wrapped(8, 276 + svg.LINE * len(key), f"{number}: {name}", style)
        parts += [
            svg.line(cx, cy, _NAMES - 4, height, f'stroke="{colour}" opacity=".3"'),
            svg.line(cx, low, cx, high, stroke),
            svg.line(x[0](point.least_cost), cy, cx, cy, stroke),
            f'<circle cx="{cx:.1f}" cy="{cy:.1f}" r="5" fill="{colour}"/>',
            svg.text(_NAMES, height + 4, str(number) if has_key else name, "start", style),
        ]
    parts += key
    bottom = 262 + svg.LINE * len(key) + (6 if key else 0)
    if frontier := list(_frontier(points, x[0], y[0])):
        legend = svg.text(
            LEFT + 30, bottom + 12, "the best score that was seen at each cost", "start", 'opacity=".7"'
        )
        parts += [*frontier, svg.line(LEFT, bottom + 8, LEFT + 24, bottom + 8, DASHED), legend]
        bottom += 20
    return svg.picture(bottom, "Score against cost, with 95% intervals", parts)


def _frontier(points: list[_Point], x: svg.Scale, y: svg.Scale) -> Iterator[str]:
    for group in dict.fromkeys(point.route["group"] for point in points):
        own = [point for point in points if point.route["on_frontier"] and point.route["group"] == group]
        for a, b in pairwise(sorted((x(point.cost), y(point.score)) for point in own)):
            yield svg.line(*a, *b, DASHED)


def difference_against_margin(report: Report) -> str:
    pairs = [pair for pair in report["comparisons"] if pair["interval"]]
    if not pairs:
        return ""
    margin, ends = -report["margin_points"], [100 * end for pair in pairs for end in pair["interval"] or []]
    x, ticks = svg.axis(min(margin * 1.3, *ends), max(2, *ends), 20, RIGHT - 4)
    names = [f"{label(report, pair)}: {pair['verdict']}" for pair in pairs]
    more_lines = max(len(svg.wrapped(26, 0, name)) for name in names) - 1
    step = max(46 + svg.LINE * more_lines, 190 // len(pairs))
    bottom = 30 + step * len(pairs)
    parts = [
        f'<rect x="20" y="20" width="{x(margin) - 20:.1f}" '
        f'height="{bottom - 20}" fill="#d1495b" opacity=".1"/>'
    ]
    parts += [
        svg.line(x(margin), 20, x(margin), bottom, 'stroke="#d1495b" stroke-dasharray="4 3"'),
        svg.text(x(margin), 13, "margin", extra='fill="#d1495b"'),
    ]
    parts += [svg.line(x(0), 20, x(0), bottom, 'stroke="currentColor" opacity=".5"')]
    parts += [
        svg.text(x(tick), bottom + 16, f"{tick:+g}" if tick else "0", extra='opacity=".7"') for tick in ticks
    ]
    caption = "points, against the baseline" + (" (simulated)" if report["simulated"] else "")
    parts.append(svg.text(WIDTH / 2, bottom + 34, caption, extra='opacity=".7"'))
    order = [(route["group"], route["name"]) for route in report["routes"]]
    for row, pair in enumerate(pairs):
        y = 34 + step * row + (step + svg.LINE * more_lines) // 2
        colour = svg.colour(order.index((pair["group"], pair["route"])))
        low, high = (x(100 * end) for end in pair["interval"] or [])
        parts += [svg.line(low, y, high, y, f'stroke="{colour}" stroke-width="3" stroke-linecap="round"')]
        parts += [f'<circle cx="{x(100 * (pair["difference"] or 0)):.1f}" cy="{y}" r="5" fill="{colour}"/>']
        top = y - 12 - svg.LINE * more_lines
        parts += svg.wrapped(26, top, names[row], f'fill="{colour}" font-weight="600"')
    return svg.picture(bottom + 40, "Each difference with its interval, against the margin", parts)


def model_mix(report: Report) -> str:
    routes = [route for route in report["routes"] if route["traffic"].get("model_mix")]
    models = list(dict.fromkeys(model for route in routes for model in route["traffic"]["model_mix"]))
    colours = {model: svg.colour(-1 - 3 * n) for n, model in enumerate(models)}
    parts, y = [], 14.0
    for route in routes:
        mix, x = route["traffic"]["model_mix"], 8.0
        name = svg.wrapped(8, y, label(report, route), 'font-weight="600"')
        parts += name
        y += svg.LINE * (len(name) - 1)
        for model, calls in mix.items():
            share = calls / sum(mix.values())
            width = share * (WIDTH - 16)
            parts.append(
                f'<rect x="{x:.1f}" y="{y + 6}" width="{width:.1f}" height="20" fill="{colours[model]}"/>'
            )
            if width > 32:
                parts.append(svg.text(x + width / 2, y + 20, f"{share:.0%}", extra='fill="#fff"'))
            x += width
        y += 46
    for model in models:
        name = svg.wrapped(24, y, model)
        parts += [f'<rect x="8" y="{y - 9}" width="10" height="10" fill="{colours[model]}"/>', *name]
        y += 2 + svg.LINE * len(name)
    return svg.picture(y, "Share of requests by the model that served them", parts) if routes else ""


def spend_over_time(timeline: dict[str, list[tuple[float, float]]]) -> str:
    if not timeline:
        return ""
    longest = max(line[-1][0] for line in timeline.values())
    unit, name = (3600, "hours") if longest > 10_800 else (60, "minutes") if longest > 300 else (1, "seconds")
    x = svg.axis(0, longest / unit, LEFT, RIGHT)
    y = svg.axis(0, max(line[-1][1] for line in timeline.values()), 218, 14)
    parts = svg.grid(x, y, lambda v: f"{v:g}", dollars, f"{name} since the first call")
    key: list[str] = []
    for n, (job, line) in enumerate(timeline.items()):
        path = " ".join(f"{x[0](seconds / unit):.1f},{y[0](spent):.1f}" for seconds, spent in line)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{svg.colour(n)}" stroke-width="2"/>')
        style = f'fill="{svg.colour(n)}" font-weight="600"'
        key += svg.wrapped(LEFT, 276 + svg.LINE * len(key), f"{job}: {show_usd(line[-1][1])}", style)
    return svg.picture(268 + svg.LINE * len(key), "Spend over time", parts + key)
