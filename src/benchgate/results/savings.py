"""The cost verdict. A saving is a fraction of the baseline's cost. See docs/reference/methods.md."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchgate.results import settling, stats, trials
from benchgate.results.figures import CostKind, CostVerdict, Saving
from benchgate.results.outcomes import RouteResults
from benchgate.results.pairs import Pair, Sides
from benchgate.results.settling import Floats
from benchgate.results.stats import Interval
from benchgate.results.trials import Trials

FEWEST_TASKS = 40
"""Fewer would too often miss the rare, dear tasks of a route that escalates."""
NO_SAVING = 0.01
DRIFT = 1.1
"""A model's use of tokens has moved if it clearly differs, and by more than this factor."""
_MOST_EXPOSURE = 10

type Reading = list[Floats]
"""For each side, the least and the most that each trial cost."""


def judge(pair: Pair, alpha: float) -> Saving:
    sides = pair.costed
    result = Saving(
        saving=None,
        saving_bounds=None,
        saving_interval=None,
        cost_verdict="unknown",
        cost_reason=None,
        cost_tasks=pair.cost_tasks,
    )
    gap = _cost_gap(pair)
    if gap or not pair.shared_tasks or _basis(pair.baseline) != _basis(pair.other):
        return result | {"cost_reason": gap}
    if not (pair.baseline.cost_by_task and pair.other.cost_by_task):
        return result | {"saving": _saving_of_totals(pair)}
    paid = [side.paid for side in sides]
    result["cost_verdict"] = "unclear"
    result["saving"], result["saving_bounds"] = _observed(task_means(sides, paid))
    if pair.shares_cache and result["saving"] is not None:
        result["saving"] = min(result["saving"], _saving_without_shared_cache(sides))
    if shortfall := _shortfall(pair):
        return result | {"cost_reason": shortfall}

    interval = partial(_interval, sides, alpha=alpha, within_tasks=_has_repeats(pair))
    low, high = interval(paid)
    for reason, other_reading in _doubts(pair):
        before = _verdict(low, high)
        low, high = _union((low, high), interval(other_reading))
        if _verdict(low, high) != before:
            result["cost_reason"] = reason
    if not pair.ran_together:
        factor, moved = _drift_between(sides)
        if moved:
            return result | {"cost_reason": f"the two did not run together, and {moved} between them"}
        low, high = low / factor, high * factor
    if math.isfinite(high):
        result["saving_interval"] = [1 - high, 1 - low]
    if low > 1 and len(sides[0].outcomes) < FEWEST_TASKS:
        return result | {"cost_reason": f"`dearer` needs {FEWEST_TASKS} trials of the baseline"}
    return result | {"cost_verdict": _verdict(low, high)}


def _cost_gap(pair: Pair) -> str | None:
    """Say why a route has no cost that a verdict can rest on, although its files give some."""
    for arm in pair.arms:
        if arm.cost_doubt:
            return f"in {arm.name}, {arm.cost_doubt}"
        if arm.why_cost_is_unknown and not arm.cost_by_task:
            return f"in {arm.name}, {arm.why_cost_is_unknown}"
    return None


def _saving_without_shared_cache(sides: Sides) -> float:
    """Work out the saving as new work would see it.

    The route with more attempts reads more of their cache.
    """
    ours, theirs = task_means(sides, [side.with_own_cache for side in sides])[:, 0].sum(axis=1)
    return float(1 - theirs / ours) if ours else math.inf


def _has_repeats(pair: Pair) -> bool:
    """Say whether the claim is about these tasks, and both routes have two attempts at each."""
    whole = pair.scope == "these-tasks" and pair.cost_tasks == pair.shared_tasks
    return whole and bool((trials.attempts(pair.costed) > 1).all())


def _shortfall(pair: Pair) -> str | None:
    """Say what a verdict on cost lacks. A claim about these tasks can miss no task, only a dear trial."""
    tasks = pair.cost_tasks
    clean = " that no fault touched" if pair.unknown_trials else ""
    if pair.scope == "similar-tasks" or tasks < pair.shared_tasks:
        return f"a cost verdict needs {FEWEST_TASKS} tasks{clean}" if tasks < FEWEST_TASKS else None
    if tasks < 2:
        return "a cost verdict needs more than one task"
    if len(pair.costed[1].outcomes) < FEWEST_TASKS:
        return f"a cost verdict needs {FEWEST_TASKS} trials of the route"
    if tasks < stats.FEWEST_FOR_RATIO and not _has_repeats(pair):
        return "a cost verdict on so few tasks needs two attempts of each"
    return None


def _drift_between(sides: Sides) -> tuple[float, str | None]:
    """Return the largest factor by which a shared model's use of tokens moved, and words for a clear move."""
    drifts = list(_drifts(sides))
    moved = (
        f"{what} moved by {ratio - 1:+.0%}"
        for what, ratio, clear in drifts
        if clear and not 1 / DRIFT <= ratio <= DRIFT
    )
    return max((max(ratio, 1 / ratio) for _, ratio, _ in drifts), default=1), next(moved, None)


def _doubts(pair: Pair) -> Iterator[tuple[str, Reading]]:
    """Yield other readings of the costs, under each of which a verdict must hold too."""
    sides = pair.costed
    alone = [side.with_own_cache for side in sides]
    if any((side.with_own_cache != side.paid).any() for side in sides):
        yield "the difference rests on a cache that other trials had filled", alone
    hazards = [_hazard(arm) for arm in pair.arms]
    if any(hazards):
        weigh = _attempt_weights if _has_repeats(pair) else _task_weights
        reading = [weights * costs for weights, costs in zip(weigh(sides, hazards), alone, strict=True)]
        yield "faults strike long trials most, which may explain the difference", reading


def _hazard(arm: RouteResults) -> float:
    """Return the rate of faults that ended a trial, per micro-dollar spent, plus two standard errors."""
    outcomes = arm.with_reruns
    struck = len([outcome for outcome in outcomes if outcome.fault and outcome.cost.low])
    return struck and (struck + 2 * math.sqrt(struck)) / sum(outcome.cost.low for outcome in outcomes)


def _task_weights(sides: Sides, hazards: list[float]) -> Iterator[Floats]:
    """Weigh a task by one over the chance that its trials all escaped faults. A dear task weighs most."""
    exposure = sum(hazard * side.sums(side.paid[0]) for side, hazard in zip(sides, hazards, strict=True))
    for side in sides:
        yield np.exp(np.minimum(exposure, _MOST_EXPOSURE))[side.places]


def _attempt_weights(sides: Sides, hazards: list[float]) -> Iterator[Floats]:
    """Weigh each attempt at a task by one over its chance of escaping faults."""
    for side, hazard in zip(sides, hazards, strict=True):
        weights = np.exp(np.minimum(hazard * side.with_own_cache[0], _MOST_EXPOSURE))
        yield weights / side.means(weights)[side.places]


def least_seen(saving: Saving) -> float:
    """Return the saving on the trials that ran, or the least that it can be."""
    return saving["saving"] or (saving["saving_bounds"] or [0])[0] or 0


def could_be_shown(saving: Saving) -> bool:
    """Say whether more trials could end in `cheaper`."""
    if saving["cost_verdict"] in ("dearer", "unknown"):
        return False
    if saving["saving_bounds"] and saving["saving_bounds"][0] is None:
        return False
    return not saving["saving_interval"] or saving["saving_interval"][1] > NO_SAVING


def _verdict(low: float, high: float) -> CostVerdict:
    if high < 1:
        return "cheaper"
    return "dearer" if low > 1 else "unclear"


def _union(one: Interval, other: Interval) -> Interval:
    return min(one[0], other[0]), max(one[1], other[1])


def _basis(arm: RouteResults) -> set[CostKind]:
    """Name the kinds of cost that cannot be mixed.

    An agent's estimate, a table's figure and a metered cost are not the same measure.
    """
    return arm.cost_kinds & {"agent-estimate", "stated"}


def _saving_of_totals(pair: Pair) -> float | None:
    """Work out the saving from the totals, only where both totals are for the same work."""
    ours, theirs = pair.baseline.cost.value, pair.other.cost.value
    same_work = (
        not any(arm.is_sample for arm in pair.arms)
        and not any(pair.left_out.values())
        and len(pair.baseline.outcomes) == len(pair.other.outcomes)
        and not any(outcome.fault for arm in pair.arms for outcome in arm.outcomes)
    )
    withheld = any(arm.traffic and "model_mix" not in arm.traffic for arm in pair.arms)
    return 1 - theirs / ours if ours and theirs is not None and same_work and not withheld else None


def task_means(sides: Sides, reading: Reading) -> Floats:
    """Return the mean costs by side, by end of their range, and by task."""
    return np.array([[side.means(end) for end in ends] for side, ends in zip(sides, reading, strict=True)])


def _observed(means: Floats) -> tuple[float | None, list[float | None] | None]:
    """Return the saving on these tasks, or else the least and the most that it can be."""
    (base_low, base_high), (low, high) = means.sum(axis=2).tolist()
    if not base_high:
        return None, None
    if base_low == base_high and low == high:
        return 1 - high / base_high, None
    least = 1 - high / base_low if base_low and math.isfinite(high) else None
    return None, [least, 1 - low / base_high]


def _interval(sides: Sides, reading: Reading, *, alpha: float, within_tasks: bool) -> Interval:
    """Bound the ratio of costs. Where a cost is a range, each end takes the side that widens it.

    Real costs are so skewed that an interval at the nominal rate misses too often, so it gets half of it.
    """
    base, other = reading

    def between(base_end: int, other_end: int) -> Interval:
        tally = trials.tally(sides, [base[base_end], other[other_end]])
        if not np.isfinite(tally.sums).all():
            return 0, math.inf
        if within_tasks:
            return settling.cost_interval(tally, alpha / 2)
        return stats.ratio_interval(tally.means[0], tally.means[1], alpha / 2)

    if all((least == most).all() for least, most in reading):
        return between(0, 0)
    return between(1, 0)[0], between(0, 1)[1]


def _drifts(sides: Sides) -> Iterator[tuple[str, float, bool]]:
    """Yield each measure of a shared model's use of tokens, its ratio, and whether that is clearly not 1.

    A router changes how often a model is called, so whole trials count only without one.
    """
    ours, theirs = map(_outputs, sides)
    for model in sorted(ours.keys() & theirs.keys()):
        yield from _drift(f"{model}'s output per call", ours[model], theirs[model])
        if len(ours | theirs) == 1:
            yield from _drift(f"{model}'s tokens per trial", *map(_tokens_per_trial, sides))


def _drift(what: str, before: Floats, after: Floats) -> Iterator[tuple[str, float, bool]]:
    both = ~np.isnan(before + after)
    before = before[both]
    after = after[both]
    if len(before) >= stats.FEWEST_FOR_RATIO and before.any() and after.any():
        low, high = stats.ratio_interval(before, after)
        yield what, float(after.sum() / before.sum()), not low <= 1 <= high


def _outputs(side: Trials) -> dict[str, Floats]:
    """Return each model's output and reasoning tokens per call, by task, or NaN where it served none."""
    totals: dict[str, Floats] = defaultdict(lambda: np.zeros((2, len(side.tasks))))
    for place, outcome in zip(side.places.tolist(), side.outcomes, strict=True):
        for request in outcome.calls or ():
            if (usage := request.call.usage) and (model := request.call.served):
                totals[model][0, place] += usage.output + usage.reasoning
                totals[model][1, place] += 1
    with np.errstate(invalid="ignore"):
        return {model: tokens / calls for model, (tokens, calls) in totals.items()}


def _tokens_per_trial(side: Trials) -> Floats:
    usages = ([request.call.usage for request in outcome.calls or ()] for outcome in side.outcomes)
    return side.means(np.array([sum(usage.total for usage in own if usage) for own in usages], dtype=float))
