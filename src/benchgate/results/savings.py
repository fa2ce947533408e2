"""The cost verdict. A saving is a fraction of the baseline's cost. See docs/comparisons.md."""

import math
from collections.abc import Iterator
from statistics import fmean

from benchgate.results import stats
from benchgate.results.figures import CostKind, CostVerdict, Saving
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.pairs import Pair, Sides
from benchgate.results.stats import Interval

FEWEST_TASKS = 40
"""Fewer would too often miss the rare, dear tasks of a route that escalates."""
DRIFT = 1.1
"""A model's use of tokens has moved if it clearly differs, and by more than this factor."""
_MOST_EXPOSURE = 10

type Costs = list[Interval]
"""The least and the most that each task cost."""


def judge(pair: Pair, alpha: float) -> Saving:
    tasks = pair.without_faults()
    result = Saving(
        saving=None,
        saving_bounds=None,
        saving_interval=None,
        cost_verdict="unknown",
        cost_reason=None,
        cost_tasks=len(tasks),
    )
    if not pair.shared or _basis(pair.baseline) != _basis(pair.other):
        return result
    if not (pair.baseline.cost_by_task and pair.other.cost_by_task):
        return result | {"saving": _saving_of_totals(pair)}
    paid = _costs(tasks, own_cache=False)
    result["cost_verdict"] = "unclear"
    result["saving"], result["saving_bounds"] = _observed(*paid)
    if len(tasks) < FEWEST_TASKS:
        clean = " that no fault touched" if len(tasks) < len(pair.shared) else ""
        return result | {"cost_reason": f"a cost verdict needs {FEWEST_TASKS} tasks{clean}"}

    low, high = _interval(*paid, alpha)
    for reason, costs in _doubts(pair, tasks, paid):
        before = _verdict(low, high)
        low, high = _union((low, high), _interval(*costs, alpha))
        if _verdict(low, high) != before:
            result["cost_reason"] = reason
    if pair.baseline.reused or pair.other.reused or pair.baseline.source != pair.other.source:
        drifts = list(_drifts(tasks))
        factor = max((max(ratio, 1 / ratio) for _, ratio, _ in drifts), default=1)
        low, high = low / factor, high * factor
        if moved := [
            (what, ratio) for what, ratio, clear in drifts if clear and not 1 / DRIFT <= ratio <= DRIFT
        ]:
            what, ratio = moved[0]
            reason = f"the two did not run together, and {what} moved by {ratio - 1:+.0%} between them"
            return result | {"cost_reason": reason}
    if math.isfinite(high):
        result["saving_interval"] = [1 - high, 1 - low]
    return result | {"cost_verdict": _verdict(low, high)}


def _doubts(
    pair: Pair, tasks: list[Sides], paid: tuple[Costs, Costs]
) -> Iterator[tuple[str, tuple[Costs, Costs]]]:
    """Yield other readings of the costs, under each of which a verdict must hold too."""
    alone = paid
    if any(outcome.cache_subsidy not in (None, (0, 0)) for outcome in pair.trials()):
        alone = _costs(tasks, own_cache=True)
        yield "the difference rests on a cache that other trials had filled", alone
    hazards = [_hazard(arm) for arm in pair.arms]
    if any(hazards):
        weights = [_weight(sides, hazards) for sides in tasks]
        base, other = (
            [(w * low, w * high) for w, (low, high) in zip(weights, side, strict=True)] for side in alone
        )
        yield "faults strike long trials most, which may explain the difference", (base, other)


def _hazard(arm: RouteResults) -> float:
    """Return the faults that ended a trial under way, per micro-dollar spent, at
    two standard errors above.
    """
    trials = arm.with_reruns
    struck = sum(bool(outcome.fault and outcome.cost.low) for outcome in trials)
    return struck and (struck + 2 * math.sqrt(struck)) / sum(outcome.cost.low for outcome in trials)


def _weight(sides: Sides, hazards: list[float]) -> float:
    """Return one over the chance that a task's trials all escaped the faults, which is least
    for a dear task.
    """
    exposure = sum(hazard * o.cost.low for hazard, side in zip(hazards, sides, strict=True) for o in side)
    return math.exp(min(exposure, _MOST_EXPOSURE))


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


def _costs(tasks: list[Sides], *, own_cache: bool) -> tuple[Costs, Costs]:
    """Bound each task's cost.

    With `own_cache`, as if no trial had read from the cache more than it had itself sent.
    """

    def of_trial(outcome: Outcome) -> Interval:
        least, most = (own_cache and outcome.cache_subsidy) or (0, 0)
        if outcome.cost.high is None or most is None:
            return outcome.cost.low + least, math.inf
        return outcome.cost.low + least, outcome.cost.high + most

    def of_task(outcomes: list[Outcome]) -> Interval:
        if len(outcomes) == 1:
            return of_trial(outcomes[0])
        lows, highs = zip(*map(of_trial, outcomes), strict=True)
        return fmean(lows), fmean(highs)

    return [of_task(ours) for ours, _ in tasks], [of_task(theirs) for _, theirs in tasks]


def _observed(base: Costs, other: Costs) -> tuple[float | None, list[float | None] | None]:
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


def _interval(base: Costs, other: Costs, alpha: float) -> Interval:
    """Make an interval for the ratio of costs.

    Where a cost is a range, each end takes the side that widens it.

    Real costs are so skewed that an interval at the nominal rate misses too often, so it gets half of it.
    """
    alpha /= 2
    (base_low, base_high), (low, high) = zip(*base, strict=True), zip(*other, strict=True)
    if base_low == base_high and low == high:
        return stats.ratio_interval(base_low, low, alpha)
    return (
        0 if math.inf in base_high else stats.ratio_interval(base_high, low, alpha)[0],
        math.inf if math.inf in high else stats.ratio_interval(base_low, high, alpha)[1],
    )


def _drifts(tasks: list[Sides]) -> Iterator[tuple[str, float, bool]]:
    """Yield each measure of a shared model's use of tokens: the route's over the baseline's, and whether that
    is clearly not 1.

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
