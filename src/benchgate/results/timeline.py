"""Read the runs of one spec together: their alarms, the user's own changes, and what they settle."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchgate.results import alarms, settling, signals, stats
from benchgate.results.history_figures import Change, Pooled, Timeline
from benchgate.results.observations import Observation
from benchgate.results.signals import Runs
from benchgate.util.markup import count

TIGHTEST_AT_RUNS = 3
"""Tunes the pooled boundary. It is at its best from about five to thirty times this many runs."""


def by_route(seen: Runs) -> dict[tuple[str, str], list[Observation]]:
    """Group the observations that hold new evidence by their cell and route."""
    routes = defaultdict(list)
    for one in seen:
        if one["trials"]:
            routes[one["group"], one["name"]].append(one)
    return dict(routes)


def of(seen: Runs, accepted: Collection[str] = ()) -> Timeline:
    """Read observations, oldest first."""
    timeline = Timeline(alarms=[], past_alarms=[], changes=[], pooled=[])
    latest: dict[str, list[Runs]] = defaultdict(list)
    for (group, _), runs in by_route(seen).items():
        setups = [list(same) for _, same in groupby(runs, key=lambda one: one["setup"])]
        timeline["changes"] += [_change(before, after[0]) for before, after in pairwise(setups)]
        for setup, following in zip(setups, [*setups[1:], None], strict=True):
            for alarm in alarms.of(setup, accepted):
                alarm["ended"] = alarm["ended"] or (following[0]["run"] if following else None)
                timeline["past_alarms" if alarm["ended"] else "alarms"].append(alarm)
        latest[group].append(setups[-1])
    drifting = {
        (alarm["group"], alarm["route"]) for alarm in timeline["alarms"] if alarm["signal"] == "score"
    }
    for group, (baseline, *others) in latest.items():
        for route in others:
            if not drifting & {(group, baseline[0]["name"]), (group, route[0]["name"])}:
                timeline["pooled"] += _pooled(baseline, route, len(others))
    return timeline


def _change(before: Runs, run: Observation) -> Change:
    """Compare the first run of a new setup with the runs of the old."""
    what = [
        part
        for part in before[-1]["setup"] | run["setup"]
        if before[-1]["setup"].get(part) != run["setup"].get(part)
    ]
    scores, costs = (
        [signals.task_means(side, amounts) for side in (before, [run])]
        for amounts in (lambda seen: seen["scores"], lambda seen: seen["costs"])
    )
    gaps = [scores[1][task] - scores[0][task] for task in scores[0] if task in scores[1]]
    paid = [sum(side[task] for task in costs[0] if task in costs[1]) for side in costs]
    interval, ratio = (
        list(stats.difference_interval(gaps)) if gaps else None,
        paid[1] / paid[0] if paid[0] else None,
    )
    text = f"you changed its {' and '.join(what)}"
    if interval:
        text += f": {100 * fmean(gaps):+.1f} points ({100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})"
        text += "" if ratio is None else f", cost {ratio - 1:+.0%}"
    return Change(
        route=run["name"],
        group=run["group"],
        run=run["run"],
        what=what,
        difference=fmean(gaps) if gaps else None,
        interval=interval,
        cost_ratio=ratio,
        text=text,
    )


def boundary(runs: int, routes: int) -> float:
    """Return a bound in standard errors that holds at every run at once: Robbins's normal mixture (1970)."""
    spent = math.log(1 + runs / TIGHTEST_AT_RUNS) + 2 * math.log(routes / stats.ALPHA)
    return math.sqrt((1 + TIGHTEST_AT_RUNS / runs) * spent)


class PooledLook(NamedTuple):
    run: str
    tasks: int
    difference: float
    loss_ruled_out: float
    is_shown: bool


def pooled_looks(runs: Sequence[Runs], routes: int) -> Iterator[PooledLook]:
    """Look after each run of a baseline and a route.

    Each trial that a fault decided counts against the route.
    """
    tasks = {task: n for n, task in enumerate({task: 0 for pair in runs for task in pair[1]["tasks"]})}
    totals, unknown = np.zeros((3, 2, len(tasks))), 0
    for number, pair in enumerate(runs, 1):
        for side, one in enumerate(pair):
            unknown += one["unknown"]
            cells = [
                (tasks[task], score)
                for task, seen in one["tasks"].items()
                if task in tasks
                for score in seen["scores"]
            ]
            columns, scores = np.array(cells).reshape(-1, 2).T
            totals[:, side] += [
                np.bincount(columns.astype(int), scores**power, len(tasks)) for power in range(3)
            ]
        if tasks and totals[0].all():
            tally, margin = (
                settling.Tally(totals[0].astype(int), totals[1], totals[2]),
                pair[1]["margin_points"] / 100,
            )
            estimate, doubt = settling.estimate(tally), unknown / float(totals[0].sum(axis=1).min())
            loss = boundary(number, routes) * estimate.error - estimate.difference + doubt
            is_shown = loss < margin <= tally.means[0].mean() / 2
            yield PooledLook(pair[1]["run"], len(tasks), estimate.difference, max(loss, 0), bool(is_shown))


def _pooled(baseline: Runs, route: Runs, routes: int) -> Iterator[Pooled]:
    """Pool the runs that both finished.

    A verdict holds at every look at once, so it stands once it is given.
    """
    ours = {one["run"]: one for one in baseline if one["complete"]}
    runs = [(ours[one["run"]], one) for one in route if one["complete"] and one["run"] in ours]
    if len(runs) < 2 or not (looks := list(pooled_looks(runs, routes))):
        return
    (base, own), since = runs[-1], next((look.run for look in looks if look.is_shown), None)
    loss = min(look.loss_ruled_out for look in looks)
    claim = f"may still be {100 * loss:.1f} points worse than {base['name']}"
    if since:
        claim = f"is no worse than {base['name']}, within {own['margin_points']:g} points,"
    yield Pooled(
        route=own["name"],
        group=own["group"],
        baseline=base["name"],
        runs=len(runs),
        verdict="no-worse" if since else "inconclusive",
        since=since,
        difference=looks[-1].difference,
        loss_ruled_out=loss,
        text=f"over {count(len(runs), 'run')} together, it {claim} on these {count(looks[-1].tasks, 'task')}",
    )


def news(timeline: Timeline, run: str) -> list[tuple[str, str, str]]:
    """List what one run has changed, each as its cell, its route and a sentence."""
    every = [*timeline["alarms"], *timeline["past_alarms"]]
    return [
        *((a["group"], a["route"], f"ALARM, {a['text']}") for a in every if a["raised"] == run),
        *(
            (a["group"], a["route"], f"the alarm has ended ({a['text']})")
            for a in every
            if a["ended"] == run and not a["accepted"]
        ),
        *((c["group"], c["route"], c["text"]) for c in timeline["changes"] if c["run"] == run),
        *((p["group"], p["route"], p["text"]) for p in timeline["pooled"] if p["since"] == run),
    ]
