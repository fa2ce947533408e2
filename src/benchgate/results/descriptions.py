"""Figures that describe a route, and on which no verdict rests: time, tiers, and kinds of task."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from statistics import fmean, median

from benchgate.results import economics, pairs
from benchgate.results.figures import Seconds, Slice
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.util import money

LABELS = ("difficulty", "category")


def seconds(tasks: pairs.Tasks) -> Seconds | None:
    """Time a task. Each weighs the same, whatever its attempts."""
    timed = (
        [o.seconds for o in trials if o.seconds is not None and not o.fault] for trials in tasks.values()
    )
    means = sorted(fmean(times) for times in timed if times)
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


def breakdown(
    tasks: pairs.Tasks, labels: dict[str, dict[str, str]], score_of: Callable[[Outcome], float]
) -> dict[str, list[Slice]]:
    """Average the score and the cost over the tasks of each difficulty, and of each category."""
    slices: dict[str, dict[str, list[list[Outcome]]]] = defaultdict(lambda: defaultdict(list))
    for task, trials in tasks.items():
        if known := [outcome for outcome in trials if not outcome.fault]:
            for kind, label in labels.get(pairs.short_name(task), {}).items():
                slices[kind][label].append(known)

    def describe(label: str, own: list[list[Outcome]]) -> Slice:
        cost = fmean(map(economics.mean_cost, own))
        score = fmean(fmean(map(score_of, trials)) for trials in own)
        return Slice(
            label=label, tasks=len(own), score=score, per_task_usd=None if math.isnan(cost) else cost
        )

    return {kind: [describe(label, own[label]) for label in sorted(own)] for kind, own in slices.items()}
