"""The four charts of the shared report."""

from itertools import pairwise

from benchgate.report import svg
from benchgate.report.svg import LEFT, RIGHT, WIDTH
from benchgate.report.tables import label
from benchgate.util.files import Json
from benchgate.util.money import show_usd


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
    x = svg.axis(0, 1.1 * max(route["cost"]["high_usd"] for _, route in routes), LEFT, RIGHT)
    ends = [end for _, route in routes for end in route["score"]["interval"]]
    y = svg.axis(min(ends), max(ends), 218, 14)
    bound = " (upper bounds)" if any(route["cost"]["kind"] == "upper-bound" for _, route in routes) else ""
    parts = svg.grid(
        x, y, _dollars, lambda v: f"{v:.0%}", f"cost{bound}" + (" (simulated)" if report["simulated"] else "")
    )
    places = {n: (x[0](route["cost"]["high_usd"]), y[0](route["score"]["by_task"])) for n, route in routes}
    for group in {route["group"] for _, route in routes}:
        frontier = sorted(
            places[n] for n, route in routes if route["on_frontier"] and route["group"] == group
        )
        parts += [
            svg.line(*a, *b, 'stroke="currentColor" opacity=".4" stroke-dasharray="3 4"')
            for a, b in pairwise(frontier)
        ]
    for n, route in routes:
        (cx, cy), stroke = places[n], f'stroke="{svg.colour(n)}" stroke-width="2"'
        low, high = map(y[0], route["score"]["interval"])
        parts += [
            svg.line(cx, low, cx, high, stroke),
            f'<circle cx="{cx:.1f}" cy="{cy:.1f}" r="5" fill="{svg.colour(n)}"/>',
        ]
        if route["cost"]["kind"] == "range":
            parts.append(svg.line(x[0](route["cost"]["low_usd"]), cy, cx, cy, stroke))
        leftward = cx > RIGHT - 90
        parts.append(
            svg.text(
                cx + (-9 if leftward else 9),
                cy + (-7 if n % 2 else 15),
                label(report, route),
                "end" if leftward else "start",
                f'fill="{svg.colour(n)}" font-weight="600"',
            )
        )
    return svg.picture(260, "Score against cost, with 95% intervals", parts)


def difference_against_margin(report: Json) -> str:
    pairs = [pair for pair in report["comparisons"] if pair["interval"]]
    if not pairs:
        return ""
    margin, ends = -report["margin_points"], [100 * end for pair in pairs for end in pair["interval"]]
    x, ticks = svg.axis(min(margin * 1.3, *ends), max(2, *ends), 20, RIGHT - 4)
    step = max(46, 190 // len(pairs))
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
    parts.append(
        svg.text(
            WIDTH / 2,
            bottom + 34,
            "points, against the baseline" + (" (simulated)" if report["simulated"] else ""),
            extra='opacity=".7"',
        )
    )
    order = [(route["group"], route["name"]) for route in report["routes"]]
    for row, pair in enumerate(pairs):
        y, colour = 34 + step * row + step // 2, svg.colour(order.index((pair["group"], pair["route"])))
        low, high = (x(100 * end) for end in pair["interval"])
        parts += [svg.line(low, y, high, y, f'stroke="{colour}" stroke-width="3" stroke-linecap="round"')]
        parts += [f'<circle cx="{x(100 * pair["difference"]):.1f}" cy="{y}" r="5" fill="{colour}"/>']
        parts.append(
            svg.text(
                26,
                y - 12,
                f"{label(report, pair, 'route')}: {pair['verdict']}",
                "start",
                f'fill="{colour}" font-weight="600"',
            )
        )
    return svg.picture(bottom + 40, "Each difference with its interval, against the margin", parts)


def model_mix(report: Json) -> str:
    routes = [route for route in report["routes"] if route["traffic"].get("model_mix")]
    models = list(dict.fromkeys(model for route in routes for model in route["traffic"]["model_mix"]))
    colours = {model: svg.colour(-1 - 3 * n) for n, model in enumerate(models)}
    parts, y = [], 14.0
    for route in routes:
        mix, x = route["traffic"]["model_mix"], 8.0
        parts.append(svg.text(8, y, label(report, route), "start", 'font-weight="600"'))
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
        parts += [
            f'<rect x="8" y="{y - 9}" width="10" height="10" fill="{colours[model]}"/>',
            svg.text(24, y, model, "start"),
        ]
        y += 17
    return svg.picture(y, "Share of requests by the model that served them", parts) if routes else ""


def spend_over_time(timeline: dict[str, list[tuple[float, float]]]) -> str:
    if not timeline:
        return ""
    longest = max(line[-1][0] for line in timeline.values())
    unit, name = (3600, "hours") if longest > 10_800 else (60, "minutes") if longest > 300 else (1, "seconds")
    x, y = (
        svg.axis(0, longest / unit, LEFT, RIGHT),
        svg.axis(0, max(line[-1][1] for line in timeline.values()), 218, 14),
    )
    parts = svg.grid(x, y, lambda v: f"{v:g}", _dollars, f"{name} since the first call")
    for n, (job, line) in enumerate(timeline.items()):
        path = " ".join(f"{x[0](seconds / unit):.1f},{y[0](dollars):.1f}" for seconds, dollars in line)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{svg.colour(n)}" stroke-width="2"/>')
        parts.append(
            svg.text(
                LEFT + 8,
                30 + 15 * n,
                f"{job}: {show_usd(line[-1][1])}",
                "start",
                f'fill="{svg.colour(n)}" font-weight="600"',
            )
        )
    return svg.picture(260, "Spend over time", parts)
