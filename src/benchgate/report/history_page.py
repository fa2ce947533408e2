"""The page of a history: its alarms, and charts of score, cost and saving over time."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean

import numpy as np

from benchgate.report import charts, svg
from benchgate.report.render import templates
from benchgate.report.svg import LEFT, RIGHT
from benchgate.results import stats, timeline
from benchgate.results.history_figures import Signal, Timeline
from benchgate.results.outcomes import Table
from benchgate.results.route_runs import Amounts, RouteRun, in_both, task_means
from benchgate.results.settling import Floats
from benchgate.util.markup import count

type _Point = tuple[float, float, float]
"""A value, and the ends of its interval."""
type _Lines = dict[str, dict[str, _Point]]
"""By route and run."""

_RED, _TOP, _BOTTOM, _MOST_DOTS = "#d1495b", 14, 218, 60


def render(series: list[tuple[str, list[RouteRun], Timeline]]) -> str:
    sections = [
        {
            "title": title + (f": {group}" if group else ""),
            "charts": dict(_charts([one for one in seen if one.group == group], made)),
        }
        for title, seen, made in series
        for group in dict.fromkeys(one.group for one in seen)
    ]
    timelines = [made for _, _, made in series]
    alarms = [alarm for made in timelines for alarm in made["alarms"]]
    page = templates().get_template("history.html")
    return page.render(
        opening=" ".join(f"{alarm['route']}, {alarm['text']}." for alarm in alarms) or "No alarm.",
        has_alarms=bool(alarms),
        simulated=any(one.simulated for _, seen, _ in series for one in seen),
        sections=sections,
        tables=[events(made) for made in timelines],
    )


def events(made: Timeline) -> Table:
    rows = [
        *([a["route"], "ALARM", a["text"]] for a in made["alarms"]),
        *(
            [a["route"], f"{'accepted' if a['accepted'] else 'ended'} at {a['ended']}", a["text"]]
            for a in made["past_alarms"]
        ),
        *([c["route"], f"changed at {c['run']}", c["text"]] for c in made["changes"]),
        *([p["route"], p["verdict"], p["text"]] for p in made["pooled"]),
    ]
    return Table("Alarms, changes and pooled verdicts", ["Route", "State", "What"], rows)


def _charts(seen: list[RouteRun], made: Timeline) -> Iterator[tuple[str, str]]:
    routes = {
        name: [one for one in runs if one.complete] for (_, name), runs in timeline.by_route(seen).items()
    }
    baseline = {one.run: one for one in next(iter(routes.values()), [])}

    def lines(point: Callable[[RouteRun], _Point | None]) -> _Lines:
        return {name: {one.run: p for one in runs if (p := point(one))} for name, runs in routes.items()}

    def saving(one: RouteRun) -> _Point | None:
        return saving_of(base, one) if (base := baseline.get(one.run)) and base is not one else None

    runs, percent = list(dict.fromkeys(one.run for one in seen)), "{:.0%}".format
    kinds: list[tuple[str, _Lines, Callable[[float], str], tuple[Signal, ...]]] = [
        ("Score", lines(_score), percent, ("score", "faults", "classifier")),
        ("Cost of a task", lines(_cost), charts.dollars, ("cost", "cache", "model-mix")),
        ("Saving against the baseline", lines(saving), percent, ()),
    ]
    for title, own, words, signals in kinds:
        if any(own.values()):
            yield title, _chart(title, runs, own, words, list(_marks(made, seen[0].group, runs, signals)))


def _means(amounts: Amounts, run: RouteRun) -> Floats:
    means = task_means([amounts], len(run.task_names))
    return means[~np.isnan(means)]


def _score(run: RouteRun) -> _Point | None:
    means: list[float] = _means(run.scores, run).tolist()
    return (fmean(means), *stats.score_interval(means)) if means else None


def _around(value: float, residuals: Floats) -> _Point:
    half = 1.96 * float(residuals.std()) / math.sqrt(max(len(residuals) - 1, 1))
    return value, value - half, value + half


def _cost(run: RouteRun) -> _Point | None:
    costs = _means(run.costs, run)
    if not len(costs):
        return None
    mean, low, high = _around(float(costs.mean()), costs)
    return mean, max(low, 0), high


def saving_of(baseline: RouteRun, run: RouteRun) -> _Point | None:
    """Work out one run's saving. As in its report, what repeated attempts share of a cache adds nothing."""
    baseline_costs = task_means([baseline.costs], len(run.task_names))
    costs = task_means([run.costs], len(run.task_names))
    if run.repeated:
        costs *= max((1 + run.cache_subsidy) / (1 + baseline.cache_subsidy), 1)
    tasks = in_both(baseline_costs, costs)
    total = float(baseline_costs[tasks].sum())
    if not total:
        return None
    ratio = float(costs[tasks].sum()) / total
    return _around(1 - ratio, (costs - ratio * baseline_costs)[tasks] * len(tasks) / total)


def _marks(
    made: Timeline, group: str, runs: list[str], signals: tuple[Signal, ...]
) -> Iterator[tuple[int, int | None]]:
    """Yield the first and last run of each alarm, and each change as a run with no end."""
    for alarm in (*made["alarms"], *made["past_alarms"]):
        if alarm["group"] == group and alarm["signal"] in signals:
            last = runs.index(alarm["ended"]) - (not alarm["accepted"]) if alarm["ended"] else len(runs) - 1
            yield runs.index(alarm["since"]), last
    yield from ((runs.index(change["run"]), None) for change in made["changes"] if change["group"] == group)


def _chart(
    title: str,
    runs: list[str],
    lines: _Lines,
    words: Callable[[float], str],
    marks: list[tuple[int, int | None]],
) -> str:
    ends = [end for line in lines.values() for point in line.values() for end in point]
    y, step = svg.axis(min(ends), max(ends), _BOTTOM, _TOP), (RIGHT - LEFT) / len(runs)
    at = {run: LEFT + (number + 0.5) * step for number, run in enumerate(runs)}
    parts = svg.grid((float, []), y, str, words, f"{count(len(runs), 'run')}, with 95% intervals")
    parts += [
        svg.text(x, 236, run, anchor, 'opacity=".7"', most=24)
        for x, run, anchor in ((LEFT, runs[0], "start"), (RIGHT, runs[-1], "end"))
    ]
    for first, last in marks:
        x = LEFT + first * step
        parts.append(
            svg.line(x, _TOP, x, _BOTTOM, charts.DASHED)
            if last is None
            else f'<rect x="{x:.1f}" y="{_TOP}" width="{(last - first + 1) * step:.1f}" '
            f'height="{_BOTTOM - _TOP}" fill="{_RED}" opacity=".15"/>'
        )
    height = 258
    for number, (name, line) in enumerate(lines.items()):
        if line:
            height += 16
            parts += _line(
                {at[run]: tuple(map(y[0], point)) for run, point in line.items()}, svg.colour(number)
            )
            key = svg.wrapped(LEFT, height, name, f'fill="{svg.colour(number)}" font-weight="600"')
            parts += key
            height += svg.LINE * (len(key) - 1)
    return svg.picture(height + 8, f"{title} over time", parts)


def _line(points: dict[float, tuple[float, ...]], colour: str) -> list[str]:
    middle, low, high = ([f"{x:.1f},{point[part]:.1f}" for x, point in points.items()] for part in range(3))
    band = " ".join([*low, *reversed(high)])
    dots = (
        f'<circle cx="{x:.1f}" cy="{point[0]:.1f}" r="2.5" fill="{colour}"/>' for x, point in points.items()
    )
    return [
        f'<polygon points="{band}" fill="{colour}" stroke="{colour}" opacity=".15"/>',
        f'<polyline points="{" ".join(middle)}" fill="none" stroke="{colour}" stroke-width="1.5"/>',
        *(dots if len(points) <= _MOST_DOTS else ()),
    ]
