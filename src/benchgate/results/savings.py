"""The cost verdict. A saving is a fraction of the baseline's cost. See docs/reference/methods.md."""

import math
from collections.abc import Iterator
from functools import partial
from statistics import fmean

from benchgate.results import settling, stats
from benchgate.results.figures import CostKind, CostVerdict, Saving
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.pairs import Pair, Sides
from benchgate.results.stats import Interval

FEWEST_TASKS = 40
"""Fewer would too often miss the rare, dear tasks of a route that escalates."""
NO_SAVING = 0.01
DRIFT = 1.1
"""A model's use of tokens has moved if it clearly differs, and by more than this factor."""
_MOST_EXPOSURE = 10

type Costs = list[list[Interval]]
"""The least and the most that each trial of each task cost."""


def judge(pair: Pair, alpha: float) -> Saving:
    tasks = pair.cost_tasks
    result = Saving(
        saving=None,
        saving_bounds=None,
        saving_interval=None,
        cost_verdict="unknown",
        cost_reason=None,
        cost_tasks=len(tasks),
    )
    gap = _cost_gap(pair)
    if gap or not pair.shared or _basis(pair.baseline) != _basis(pair.other):
        return result | {"cost_reason": gap}
    if not (pair.baseline.cost_by_task and pair.other.cost_by_task):
        return result | {"saving": _saving_of_totals(pair)}
    paid = costs(tasks, own_cache=False)
    result["cost_verdict"] = "unclear"
    result["saving"], result["saving_bounds"] = _observed(*map(task_means, paid))
    if pair.shares_cache and result["saving"] is not None:
        result["saving"] = min(result["saving"], _saving_without_shared_cache(tasks))
    if shortfall := _shortfall(pair):
        return result | {"cost_reason": shortfall}

    interval = partial(_interval, alpha=alpha, within_tasks=_has_repeats(pair))
    low, high = interval(*paid)
    for reason, other_reading in _doubts(pair, tasks, paid):
        before = _verdict(low, high)
        low, high = _union((low, high), interval(*other_reading))
        if _verdict(low, high) != before:
            result["cost_reason"] = reason
    if not pair.ran_together:
        factor, moved = _drift_between(tasks)
        if moved:
            return result | {"cost_reason": f"the two did not run together, and {moved} between them"}
        low, high = low / factor, high * factor
    if math.isfinite(high):
        result["saving_interval"] = [1 - high, 1 - low]
    if low > 1 and sum(len(ours) for ours, _ in tasks) < FEWEST_TASKS:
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


def _saving_without_shared_cache(tasks: list[Sides]) -> float:
    """Work out the saving as new work would see it.

    The route with more attempts reads more of their cache.
    """
    ours, theirs = (sum(low for low, _ in task_means(side)) for side in costs(tasks, own_cache=True))
    return 1 - theirs / ours if ours else math.inf


def _has_repeats(pair: Pair) -> bool:
    """Say whether the claim is about these tasks, and both routes have two attempts at each."""
    whole = pair.scope == "these-tasks" and len(pair.cost_tasks) == len(pair.shared)
    return whole and all(len(side) > 1 for sides in pair.cost_tasks for side in sides)


def _shortfall(pair: Pair) -> str | None:
    """Say what a verdict on cost lacks. A claim about these tasks can miss no task, only a dear trial."""
    tasks = pair.cost_tasks
    clean = " that no fault touched" if pair.unknown_trials else ""
    if pair.scope == "similar-tasks" or len(tasks) < len(pair.shared):
        return f"a cost verdict needs {FEWEST_TASKS} tasks{clean}" if len(tasks) < FEWEST_TASKS else None
    if len(tasks) < 2:
        return "a cost verdict needs more than one task"
    if sum(len(theirs) for _, theirs in tasks) < FEWEST_TASKS:
        return f"a cost verdict needs {FEWEST_TASKS} trials of the route"
    if len(tasks) < stats.FEWEST_FOR_RATIO and not _has_repeats(pair):
        return "a cost verdict on so few tasks needs two attempts of each"
    return None


def _drift_between(tasks: list[Sides]) -> tuple[float, str | None]:
    """Return the largest factor by which a shared model's use of tokens moved, and words for a clear move."""
    drifts = list(_drifts(tasks))
    moved = (
        f"{what} moved by {ratio - 1:+.0%}"
        for what, ratio, clear in drifts
        if clear and not 1 / DRIFT <= ratio <= DRIFT
    )
    return max((max(ratio, 1 / ratio) for _, ratio, _ in drifts), default=1), next(moved, None)


def _doubts(
    pair: Pair, tasks: list[Sides], paid: tuple[Costs, Costs]
) -> Iterator[tuple[str, tuple[Costs, Costs]]]:
    """Yield other readings of the costs, under each of which a verdict must hold too."""
    alone = paid
    if any(outcome.cache_subsidy not in (None, (0, 0)) for outcome in pair.trials()):
        alone = costs(tasks, own_cache=True)
        yield "the difference rests on a cache that other trials had filled", alone
    hazards = [_hazard(arm) for arm in pair.arms]
    long_trials = "faults strike long trials most, which may explain the difference"
    if any(hazards) and _has_repeats(pair):
        yield long_trials, (_with_lost_trials(alone[0], hazards[0]), _with_lost_trials(alone[1], hazards[1]))
    elif any(hazards):
        weights = [_weight(sides, hazards) for sides in tasks]
        base, other = (
            [[(w * low, w * high) for low, high in task] for w, task in zip(weights, side, strict=True)]
            for side in alone
        )
        yield long_trials, (base, other)


def _hazard(arm: RouteResults) -> float:
    """Return the rate of faults that ended a trial, per micro-dollar spent, plus two standard errors."""
    trials = arm.with_reruns
    struck = sum(bool(outcome.fault and outcome.cost.low) for outcome in trials)
    return struck and (struck + 2 * math.sqrt(struck)) / sum(outcome.cost.low for outcome in trials)


def _weight(sides: Sides, hazards: list[float]) -> float:
    """Weigh a task by one over the chance that its trials all escaped faults. A dear task weighs most."""
    exposure = sum(hazard * o.cost.low for hazard, side in zip(hazards, sides, strict=True) for o in side)
    return math.exp(min(exposure, _MOST_EXPOSURE))


def _with_lost_trials(side: Costs, hazard: float) -> Costs:
    """Weigh each attempt at a task by one over its chance of escaping faults."""
    weighed = []
    for task in side:
        weights = [math.exp(min(hazard * low, _MOST_EXPOSURE)) for low, _ in task]
        shares = [weight / fmean(weights) for weight in weights]
        weighed.append([(share * low, share * high) for share, (low, high) in zip(shares, task, strict=True)])
    return weighed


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
    return {outcome.cost.kind for outcome in arm.outcomes} & {"agent-estimate", "stated"}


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


def costs(tasks: list[Sides], *, own_cache: bool) -> tuple[Costs, Costs]:
    """Bound each task's cost.

    With `own_cache`, as if no trial had read from the cache more than it had itself sent.
    """

    def of_trial(outcome: Outcome) -> Interval:
        least, most = (own_cache and outcome.cache_subsidy) or (0, 0)
        if outcome.cost.high is None or most is None:
            return outcome.cost.low + least, math.inf
        return outcome.cost.low + least, outcome.cost.high + most

    return [list(map(of_trial, ours)) for ours, _ in tasks], [
        list(map(of_trial, theirs)) for _, theirs in tasks
    ]


def task_means(side: Costs) -> list[Interval]:
    return [
        trials[0]
        if len(trials) == 1
        else (fmean([low for low, _ in trials]), fmean([high for _, high in trials]))
        for trials in side
    ]


def _observed(base: list[Interval], other: list[Interval]) -> tuple[float | None, list[float | None] | None]:
    """Return the saving on these tasks, or else the least and the most that it can be."""
    (base_low, base_high), (low, high) = (
        [sum(c[end] for c in side) for end in (0, 1)] for side in (base, other)
    )
    if not base_high:
        return None, None
    if base_low == base_high and low == high:
        return 1 - high / base_high, None
    least = 1 - high / base_low if base_low and math.isfinite(high) else None
    return None, [least, 1 - low / base_high]


def _interval(base: Costs, other: Costs, *, alpha: float, within_tasks: bool) -> Interval:
    """Bound the ratio of costs. Where a cost is a range, each end takes the side that widens it.

    Real costs are so skewed that an interval at the nominal rate misses too often, so it gets half of it.
    """

    def between(base_end: int, other_end: int) -> Interval:
        sides = [
            [[trial[end] for trial in task] for task in side]
            for side, end in ((base, base_end), (other, other_end))
        ]
        if any(math.inf in task for side in sides for task in side):
            return 0, math.inf
        if within_tasks:
            return settling.cost_interval(settling.Tally.of(sides), alpha / 2)
        ours, theirs = ([sum(task) / len(task) for task in side] for side in sides)
        return stats.ratio_interval(ours, theirs, alpha / 2)

    if all(low == high for side in (base, other) for task in side for low, high in task):
        return between(0, 0)
    return between(1, 0)[0], between(0, 1)[1]


def _drifts(tasks: list[Sides]) -> Iterator[tuple[str, float, bool]]:
    """Yield each measure of a shared model's use of tokens, its ratio, and whether that is clearly not 1.

    A router changes how often a model is called, so whole trials count only without one.
    """
    outputs = [[_outputs(side) for side in sides] for sides in tasks]
    ours, theirs = ({model for task in outputs for model in task[side]} for side in (0, 1))
    for model in sorted(ours & theirs):
        both = [(a[model], b[model]) for a, b in outputs if model in a and model in b]
        yield from _drift(f"{model}'s output per call", [(fmean(a), fmean(b)) for a, b in both])
        if len(ours | theirs) == 1:
            totals = [(_tokens_per_trial(a), _tokens_per_trial(b)) for a, b in tasks]
            yield from _drift(f"{model}'s tokens per trial", totals)


def _drift(what: str, amounts: list[Interval]) -> Iterator[tuple[str, float, bool]]:
    before, after = [a for a, _ in amounts], [b for _, b in amounts]
    if len(amounts) >= stats.FEWEST_FOR_RATIO and any(before) and any(after):
        low, high = stats.ratio_interval(before, after)
        yield what, sum(after) / sum(before), not low <= 1 <= high


def _outputs(outcomes: list[Outcome]) -> dict[str, list[int]]:
    """Return the output and reasoning tokens of each call, by the model that served it."""
    result: dict[str, list[int]] = {}
    for call in (request.call for outcome in outcomes for request in outcome.calls or []):
        if call.usage and call.served:
            result.setdefault(call.served, []).append(call.usage.output + call.usage.reasoning)
    return result


def _tokens_per_trial(outcomes: list[Outcome]) -> float:
    usages = (request.call.usage for outcome in outcomes for request in outcome.calls or [])
    return sum(usage.total for usage in usages if usage) / len(outcomes)
