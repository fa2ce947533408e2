"""Figures that describe a route, and on which no verdict rests: time, tiers, and kinds of task."""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from benchgate.results import pairs
from benchgate.results.figures import Rule, Seconds, Slice
from benchgate.results.outcomes import RouteResults
from benchgate.results.trials import Trials
from benchgate.util import money

LABELS = ("difficulty", "category")


def seconds(counted: Trials) -> Seconds | None:
    """Time a task. Each weighs the same, whatever its attempts."""
    times = counted.means(np.array([None if o.fault else o.seconds for o in counted.outcomes], dtype=float))
    means = sorted(times[~np.isnan(times)].tolist())
    return Seconds(median=median(means), p90=means[math.ceil(0.9 * len(means)) - 1]) if means else None


def model_switches(arm: RouteResults) -> int | None:
    if "model_mix" not in arm.traffic or not any(outcome.calls for outcome in arm.outcomes):
        return None
    served = (
        [r.call.served for r in outcome.latest.calls or [] if r.call.served] for outcome in arm.outcomes
    )
    return sum(before != after for models in served for before, after in pairwise(models))


def cost_by_tier(arm: RouteResults) -> dict[str, float]:
    tiers = Counter[str]()
    for request in (request for outcome in arm.outcomes for request in outcome.latest.calls or []):
        if request.decision and request.cost.value is not None:
            tiers[str(request.decision["selected_tier"])] += request.cost.value
    return {tier: amount / money.MICRO for tier, amount in tiers.most_common()}


def breakdown(counted: Trials, labels: dict[str, dict[str, str]], rule: Rule) -> dict[str, list[Slice]]:
    """Average the score and the cost over the tasks of each difficulty, and of each category."""
    scores = counted.means(np.where(counted.faulted, np.nan, counted.scores(rule)))
    costs = counted.mean_costs()
    slices: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place in np.flatnonzero(~np.isnan(scores)).tolist():
        for kind, label in labels.get(pairs.short_name(counted.tasks[place]), {}).items():
            slices[kind][label].append(place)

    def describe(label: str, places: list[int]) -> Slice:
        cost = fmean(costs[places])
        known_cost = None if math.isnan(cost) else cost
        return Slice(label=label, tasks=len(places), score=fmean(scores[places]), per_task_usd=known_cost)

    return {kind: [describe(label, own[label]) for label in sorted(own)] for kind, own in slices.items()}
