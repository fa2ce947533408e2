"""What a comparison means in money: per solved task, at a task's value, a month, and to settle it."""

import math
from statistics import fmean
from typing import Literal

import numpy as np

from benchgate.results import saving_parts, savings, settling, stats
from benchgate.results.figures import CostVerdict, Economics, Judgement
from benchgate.results.outcomes import Outcome, RouteResults, Study
from benchgate.results.pairs import Pair, by_task
from benchgate.util import money

FEWEST_TASKS, FEWEST_SOLVED = 30, 10
"""What a statement about solved tasks needs, the second on each side."""


def of(
    pair: Pair, judged: Judgement, *, margin: float, routes: int, tasks_per_month: float | None
) -> Economics:
    alpha = 1 - (judged["level"] or 1 - stats.ALPHA)
    stands = judged["obstacle"] in (None, "faults")
    priced = stands and judged["cost_verdict"] != "unknown"
    per_solved, break_even = (
        _about_solved_tasks(pair, alpha) if priced and not judged["cost_reason"] else ("unclear", None)
    )
    is_open = judged["verdict"] == "inconclusive" or (
        judged["verdict"] != "worse" and judged["cost_verdict"] == "unclear"
    )
    most = _cost_to_settle(pair, margin, routes) if stands and is_open else None
    each, saving = per_new_task(pair.baseline), judged["saving"]
    is_monthly = tasks_per_month and each is not None and saving is not None
    parts, factors = saving_parts.split(pair, saving)
    return {
        "loss_ruled_out": max(-judged["interval"][0], 0) if stands and judged["interval"] else None,
        "break_even_usd": break_even,
        "per_solved_verdict": "unknown" if judged["cost_verdict"] == "unknown" else per_solved,
        "reliability": _reliability(pair, margin),
        "settle_usd": None if most is None else settling.MEAN_SHARE * most,
        "settle_most_usd": most,
        "monthly_saving_usd": (tasks_per_month or 0) * (each or 0) * (saving or 0) if is_monthly else None,
        "saving_parts": parts,
        "cost_factors": factors,
    }


def monthly_tasks(study: Study, baseline: RouteResults) -> float | None:
    """Return the tasks of a month: as stated, or as many as today's bill buys from the baseline."""
    if not study.usd_per_month:
        return study.tasks_per_month
    each = per_new_task(baseline)
    return study.usd_per_month / each if each else None


def mean_cost(trials: list[Outcome], *, own_cache: bool = False) -> float:
    """Return the mean dollars of the trials whose cost is known and that no fault cut short, or else NaN.

    With `own_cache`, as if no trial had read from the cache more than it had itself sent.
    """
    known = [
        o.cost.value + (o.cache_subsidy[0] if own_cache and o.cache_subsidy else 0)
        for o in trials
        if o.cost.value is not None and not o.fault
    ]
    return fmean(known) / money.MICRO if known else math.nan


def per_new_task(arm: RouteResults) -> float | None:
    """Return the dollars of a task in use, where no earlier attempt at it has filled the cache."""
    return per_task(arm, own_cache=arm.shares_cache)


def per_task(arm: RouteResults, *, own_cache: bool = False) -> float | None:
    """Return the dollars of one attempt at a task. Each task weighs the same, whatever its attempts."""
    if arm.cost.value is None or not arm.outcomes:
        return None
    if not arm.cost_by_task:
        return arm.cost.value / money.MICRO / len(arm.outcomes)
    means = (mean_cost(trials, own_cache=own_cache) for trials in by_task(arm).values())
    known = [cost for cost in means if not math.isnan(cost)]
    return fmean(known) if known else None


def _about_solved_tasks(pair: Pair, alpha: float) -> tuple[CostVerdict, float | None]:
    """Judge the cost per solved task, and find the break-even value of one.

    Costs are read as if no trial had used another's cache, and each unknown trial goes against the claim.
    """
    tasks = pair.cost_tasks
    scores = np.array([[fmean(map(pair.rule, side)) for side in sides] for sides in tasks]).reshape(-1, 2).T
    if len(tasks) < FEWEST_TASKS or scores.sum(axis=1).min() < FEWEST_SOLVED or scores.min() < 0:
        return "unclear", None
    ends = np.array([savings.task_means(side) for side in savings.costs(tasks, own_cache=True)]) / money.MICRO
    against, in_favour = np.array([ends[0, :, 0], ends[1, :, 1]]), np.array([ends[0, :, 1], ends[1, :, 0]])
    unknown = pair.unknown_trials / sum(1 for _ in pair.trials()) * 2 * len(tasks)
    doubt = 1 + unknown / scores.sum(axis=1).min()
    if not np.isfinite(against).all() or not np.isfinite(in_favour).all():
        return "unclear", None
    verdict: CostVerdict = "unclear"
    if stats.per_solved_interval(against, scores, alpha)[1] * doubt < 1:
        verdict = "cheaper"
    elif stats.per_solved_interval(in_favour, scores, alpha)[0] / doubt > 1:
        verdict = "dearer"
    differences = scores[1] - scores[0] - unknown / len(tasks)
    return verdict, stats.break_even(differences.tolist(), (against[0] - against[1]).tolist(), alpha)


def _reliability(pair: Pair, margin: float) -> Literal["no-worse", "unclear", "worse"]:
    """Compare the share of trials that the routes' own faults decided. A rerun does not mend this record."""
    ours, theirs = ([o.fault == "route" for o in arm.with_reruns if not o.stored] for arm in pair.arms)
    if not ours or not any(theirs):
        return "no-worse"
    if stats.excess_p(sum(theirs), len(theirs), sum(ours), len(ours)) < stats.ALPHA / 2:
        return "worse"
    return "unclear" if fmean(theirs) - fmean(ours) > margin / 2 else "no-worse"


def _cost_to_settle(pair: Pair, margin: float, routes: int) -> float | None:
    """Price the trials that would take this pair to the last look."""
    stage, levels = pair.other.stage, [per_task(arm) for arm in pair.arms]
    if not margin or not pair.shared or not all(levels) or (stage and stage.ending):
        return None
    seen = np.array([[mean_cost(side) for side in sides] for sides in pair.shared]).T
    costs = settling.planning_costs(np.where(np.isnan(seen).all(), np.array(levels)[:, None], seen))
    made = np.array([[len(side) for side in sides] for sides in pair.shared]).T
    plan = settling.design(len(pair.shared), 1, margin, routes, continued=not pair.is_repeated)
    return settling.cost_to_last_look(plan, costs, made)
