"""Read the runs of one spec together: their alarms, the user's own changes, and what they settle."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchgate.results import alarms, settling, stats
from benchgate.results.history_figures import Alarm, Change, Pooled, Timeline
from benchgate.results.route_runs import Amounts, RouteRun, Runs, in_both, task_means
from benchgate.results.stopping_rule import StoppingRule, step_of_a_user
from benchgate.util.markup import count

type _Route = tuple[str, str]
"""A group and a name."""


class News(NamedTuple):
    route: _Route | None
    """None for what concerns the whole run."""
    text: str


def by_route(seen: Runs) -> dict[_Route, list[RouteRun]]:
    """Group the route runs that hold new evidence by their group and name."""
    routes = defaultdict(list)
    for one in seen:
        if one.trials:
            routes[one.group, one.name].append(one)
    return dict(routes)


def build(seen: Runs, accepted: alarms.Accepted = (), reference: Runs = ()) -> Timeline:
    """Read route runs, oldest first. `reference` holds the routes of a run that the watch starts from."""
    timeline = Timeline(alarms=[], past_alarms=[], changes=[], pooled=[])
    to_pool: dict[_Route, Runs] = {}
    for route, runs in by_route(seen).items():
        setups = [list(same) for _, same in groupby(runs, key=lambda one: one.setup)]
        timeline["changes"] += [_change(before, after[0]) for before, after in pairwise(setups)]
        found = alarms.find_alarms(_with_reference(runs, reference), accepted)
        add_alarms(timeline, found)
        to_pool[route] = _to_pool(setups[-1], found)
    for baseline, *others in _last_routes(seen):
        tried = [route for route in to_pool if route[0] == baseline[0] and route != baseline]
        for route in others:
            timeline["pooled"] += _pooled(to_pool.get(baseline, []), to_pool.get(route, []), len(tried))
    return timeline


def add_alarms(timeline: Timeline, found: Sequence[Alarm]) -> None:
    for alarm in found:
        timeline["past_alarms" if alarm["ended"] else "alarms"].append(alarm)


def _with_reference(runs: Runs, reference: Runs) -> Runs:
    """Put the route's reference before the first run that followed it, as a run of that same setup."""
    named = [one for one in reference if one.name == runs[0].name]
    if len(named) > 1:
        named = [one for one in named if one.group == runs[0].group]
    for position, run in enumerate(runs):
        if named and (run.at or "") > (named[0].at or ""):
            # Its attempts may have read each other's cache, which a night's cannot.
            costs = Amounts(named[0].costs.tasks, named[0].costs.values * (1 + named[0].cache_subsidy))
            first = replace(named[0], setup=run.setup, costs=costs, is_reference=True)
            return [*runs[:position], first, *runs[position:]]
    return runs


def _to_pool(runs: Runs, found: list[Alarm]) -> Runs:
    """Return the runs since the last accepted change, and none while the score is down."""
    if any(alarm["signal"] == "score" and not alarm["ended"] for alarm in found):
        return []
    accepted = {alarm["ended"] for alarm in found if alarm["accepted"]}
    start = max((position for position, run in enumerate(runs, 1) if run.run in accepted), default=0)
    return runs[start:]


def _last_routes(seen: Runs) -> list[list[_Route]]:
    """List the routes of each group as its last run had them, the baseline first."""
    last_run = {one.group: one.run for one in seen}
    return [
        [(group, one.name) for one in seen if (one.group, one.run) == (group, run)]
        for group, run in last_run.items()
    ]


def _change(before: Runs, run: RouteRun) -> Change:
    """Compare the first run of a new setup with the runs of the old."""
    old = before[-1].setup
    what = [part for part in old | run.setup if old.get(part) != run.setup.get(part)]
    size = len(run.task_names)
    gaps = task_means([run.scores], size) - task_means((one.scores for one in before), size)
    differences: list[float] = gaps[~np.isnan(gaps)].tolist()
    interval = list(stats.difference_interval(differences)) if differences else None
    ratio = _cost_ratio(before, run)
    text = f"you changed its {' and '.join(what)}"
    if interval:
        low, high = interval
        text += f": {100 * fmean(differences):+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
        text += "" if ratio is None else f", cost {ratio - 1:+.0%}"
    return Change(
        route=run.name,
        group=run.group,
        run=run.run,
        what=what,
        difference=fmean(differences) if differences else None,
        interval=interval,
        cost_ratio=ratio,
        text=text,
    )


def _cost_ratio(before: Runs, run: RouteRun) -> float | None:
    old = task_means((one.costs for one in before), len(run.task_names))
    new = task_means([run.costs], len(run.task_names))
    tasks = in_both(old, new)
    return float(new[tasks].sum() / old[tasks].sum()) if old[tasks].any() else None


class PooledLook(NamedTuple):
    run: str
    tasks: int
    difference: float
    loss_ruled_out: float
    is_shown: bool


def pooled_looks(runs: Sequence[Runs], routes: int) -> Iterator[PooledLook]:
    """Look after each run of a baseline and a route, from the second on.

    Each trial that a fault decided counts against the route.
    """
    size = len(runs[0][1].task_names)
    tasks = np.flatnonzero(sum(pair[1].scores.counts(size) for pair in runs))
    totals = np.zeros((3, 2, len(tasks)))
    unknown = 0
    for number, pair in enumerate(runs, 1):
        for side, one in enumerate(pair):
            unknown += one.unknown
            totals[:, side] += [one.scores.sums(size, power)[tasks] for power in range(3)]
        if number > 1 and len(tasks) and totals[0].all():
            tally = settling.Tally(totals[0].astype(int), totals[1], totals[2])
            margin = pair[1].margin_points / 100
            estimate = settling.estimate(tally)
            doubt = unknown / float(totals[0].sum(axis=1).min())
            trials_a_run = int(totals[0].sum(axis=1).min()) // number
            rule = StoppingRule(margin, routes, step_of_a_user(margin, trials_a_run))
            loss = doubt - rule.interval(estimate)[0]
            is_shown = loss < margin <= tally.means[0].mean() / 2
            yield PooledLook(pair[1].run, len(tasks), estimate.difference, max(loss, 0), bool(is_shown))


def _pooled(baseline: Runs, route: Runs, routes: int) -> Iterator[Pooled]:
    """Pool the runs that both finished.

    A verdict holds at every look at once, so it stands once it is given.
    """
    baseline_by_run = {one.run: one for one in baseline if one.complete}
    runs = [(baseline_by_run[one.run], one) for one in route if one.complete and one.run in baseline_by_run]
    looks = list(pooled_looks(runs, routes)) if runs else []
    if not looks:
        return
    base, last = runs[-1]
    since = next((look.run for look in looks if look.is_shown), None)
    loss = min(look.loss_ruled_out for look in looks)
    claim = f"may still be {100 * loss:.1f} points worse than {base.name}"
    if since:
        claim = f"is no worse than {base.name}, within {last.margin_points:g} points,"
    yield Pooled(
        route=last.name,
        group=last.group,
        baseline=base.name,
        runs=len(runs),
        verdict="no-worse" if since else "inconclusive",
        since=since,
        difference=looks[-1].difference,
        loss_ruled_out=loss,
        text=f"over {count(len(runs), 'run')} together, it {claim} on these {count(looks[-1].tasks, 'task')}",
    )


def news(timeline: Timeline, run: str) -> Iterator[News]:
    """Yield what one run has changed."""
    for alarm in (*timeline["alarms"], *timeline["past_alarms"]):
        route = None if alarm["signal"] == "stopped" else (alarm["group"], alarm["route"])
        if alarm["raised"] == run:
            yield News(route, f"ALARM, {alarm['text']}")
        if alarm["ended"] == run and not alarm["accepted"]:
            yield News(route, f"the alarm has ended ({alarm['text']})")
    for change in timeline["changes"]:
        if change["run"] == run:
            yield News((change["group"], change["route"]), change["text"])
    for pooled in timeline["pooled"]:
        if pooled["since"] == run:
            yield News((pooled["group"], pooled["route"]), pooled["text"])
