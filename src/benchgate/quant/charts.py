"""Equity curves, and excess Sharpe against the bar, drawn like the report's other charts."""

import math
from datetime import date

from benchgate.quant.notebook import Candidate
from benchgate.report import svg
from benchgate.report.svg import LEFT, RIGHT, WIDTH

MOST = 8
"""Candidates in one chart. The tables have all of them."""
_POINTS = 400
_DASHES = ("none", "6 3", "2 3")


def _year(day: str) -> float:
    parsed = date.fromisoformat(day)
    return parsed.year + (parsed.timetuple().tm_yday - 1) / 366


def _legend(entries: list[tuple[str, str]]) -> tuple[list[str], float]:
    """Draw a legend in two columns under the plot, and the height of the whole."""
    parts = []
    for n, (name, stroke) in enumerate(entries):
        x, y = 12 + n % 2 * WIDTH / 2, 274 + n // 2 * 16
        label = name if len(name) <= 30 else name[:29] + "…"
        parts += [svg.line(x, y - 4, x + 18, y - 4, stroke), svg.text(x + 24, y, label, "start")]
    return parts, 266 + math.ceil(len(entries) / 2) * 16


def _stroke(n: int) -> str:
    return f'stroke="{svg.colour(n)}" stroke-width="1.6"'


def equity(
    candidates: dict[str, dict[str, float]], baselines: dict[str, dict[str, float]], caption: str
) -> str:
    """Draw equity over time. Each curve is equity by date."""
    strokes = [f'stroke="currentColor" opacity=".55" stroke-dasharray="{dashes}"' for dashes in _DASHES]
    strokes += [_stroke(n) for n in range(len(candidates))]
    curves = [*baselines.items(), *candidates.items()]
    years = [_year(day) for day in curves[0][1]]
    worths = [worth for _, curve in curves for worth in curve.values()]
    x, y = svg.axis(years[0], years[-1], LEFT, RIGHT), svg.axis(min(worths), max(worths), 218, 14)
    parts = svg.grid(x, y, lambda v: f"{v:g}", lambda v: f"{v:g}", caption)
    shown = [*range(0, len(years) - 1, math.ceil(len(years) / _POINTS)), len(years) - 1]
    for (_, curve), stroke in zip(curves, strokes, strict=True):
        values = list(curve.values())
        points = " ".join(f"{x[0](years[day]):.1f},{y[0](values[day]):.1f}" for day in shown)
        parts.append(f'<polyline points="{points}" fill="none" {stroke}/>')
    legend, height = _legend([(name, stroke) for (name, _), stroke in zip(curves, strokes, strict=True)])
    return svg.picture(height, "Equity of the candidates and the baselines", parts + legend)


def excess(candidates: list[Candidate]) -> str:
    """Draw a column for each candidate, with its mean, its bar, and a dot for each window in order."""
    scored = [(one, one.score) for one in candidates if one.score]
    if not scored:
        return ""
    values = [0, *(w.excess for _, score in scored for w in score.windows), *(one.bar for one, _ in scored)]
    y, width = svg.axis(min(values), max(values), 218, 14), (RIGHT - LEFT) / len(scored)
    caption = "excess Sharpe; a dot for each window"
    parts = svg.grid((float, []), y, str, lambda v: f"{v:+g}" if v else "0", caption)
    parts.append(svg.line(LEFT, y[0](0), RIGHT, y[0](0), 'stroke="currentColor" opacity=".5"'))
    bar, mean = 'stroke="currentColor" stroke-width="1.6" stroke-dasharray="4 3"', 'stroke-width="3"'
    for n, (one, score) in enumerate(scored):
        left, right = LEFT + width * (n + 0.12), LEFT + width * (n + 0.88)
        colour = svg.colour(n)
        for place, window in enumerate(score.windows):
            cx = left + (right - left) * (place + 0.5) / len(score.windows)
            parts.append(f'<circle cx="{cx:.1f}" cy="{y[0](window.excess):.1f}" r="2.6" fill="{colour}"/>')
        level = y[0](score.mean_excess)
        parts += [
            svg.line(left, level, right, level, f'stroke="{colour}" {mean}'),
            svg.line(left, y[0](one.bar), right, y[0](one.bar), bar),
            svg.text((left + right) / 2, 236, one.id, extra=f'fill="{colour}" font-weight="600"'),
        ]
    legend, height = _legend([("mean excess", f'stroke="currentColor" {mean}'), ("the bar at that try", bar)])
    return svg.picture(height, "Excess Sharpe in each window, against the bar", parts + legend)
