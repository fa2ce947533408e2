"""What a comparison means in money: per solved task, at a task's value, a month, and to settle it."""

import math
from dataclasses import replace
from statistics import NormalDist, fmean
from typing import Literal

import numpy as np

from benchgate.results import allocation, compare, saving_parts, savings, stats, trials
from benchgate.results.allocation import Forecast
from benchgate.results.figures import CostVerdict, Economics, Ending, Judgement
from benchgate.results.outcomes import RouteResults, Study
from benchgate.results.pairs import Pair, trials_of
from benchgate.results.stopping_rule import StoppingRule, step_of_a_run
from benchgate.results.trials import Trials
from benchgate.util import money

FEWEST_TASKS, FEWEST_SOLVED = 30, 10
"""What a statement about solved tasks needs, the second on each side."""
WIDEST_MARGIN_POINTS = 20
"""However little a solved task is worth."""
CLOSE_ERRORS = 3
"""Routes whose savings are this many standard errors apart are still rivals for being the cheapest."""


def of(
    pair: Pair, judged: Judgement, *, margin: float, rivals: list[Judgement], tasks_per_month: float | None
) -> Economics:
    """`rivals` are all the routes that share the baseline, this one too."""
    stands = judged["obstacle"] in (None, "faults")
    per_solved: CostVerdict = "unknown" if judged["cost_verdict"] == "unknown" else "unclear"
    break_even = None
    if stands and per_solved != "unknown" and not judged["cost_reason"]:
        per_solved, break_even = _about_solved_tasks(pair, compare.cost_alpha(pair, len(rivals)))
    forecast = cost_to_settle(pair, judged, margin, len(rivals)) if _is_open(pair, judged, margin) else None
    each = per_new_task(pair.baseline) if tasks_per_month else None
    expected = _expected_saving(judged, rivals, compare.cost_alpha(pair, len(rivals)))
    monthly = tasks_per_month * each * expected if tasks_per_month and each and expected is not None else None
    parts, factors = saving_parts.split(pair, judged["saving"])
    return {
        "loss_ruled_out": max(-judged["interval"][0], 0) if stands and judged["interval"] else None,
        "break_even_usd": break_even,
        "per_solved_verdict": per_solved,
        "reliability": reliability(pair, margin),
        "settle_usd": forecast.mean if forecast else None,
        "settle_high_usd": forecast.high if forecast else None,
        "settle_most_usd": forecast.most if forecast else None,
        "expected_saving": expected,
        "monthly_saving_usd": monthly,
        "saving_parts": parts,
        "cost_factors": factors,
    }


def passes(judged: Judgement) -> bool:
    return judged["verdict"] in ("better", "no-worse") and judged["pays"] is not False


def has_lost(judged: Judgement, margin: float) -> bool:
    """Say whether the route is out on quality. Its estimate must itself be beyond what is allowed."""
    is_given_up = judged["verdict"] == "worse" or ending_of(judged) == "unlikely"
    is_beyond = (judged["difference"] or 0) <= -margin or (judged["net_gain_usd"] or 0) < 0
    return is_given_up and is_beyond


def ending_of(judged: Judgement) -> Ending | None:
    return judged["stage"]["ending"] if judged["stage"] else None


def _is_open(pair: Pair, judged: Judgement, margin: float) -> bool:
    if judged["obstacle"] not in (None, "faults") or ending_of(judged) in ("dearer", "dropped"):
        return False
    is_settled = (
        passes(judged) and judged["cost_verdict"] == "cheaper" and reliability(pair, margin) != "unclear"
    )
    return not is_settled and not has_lost(judged, margin)


def margin_points(saving_usd: float, task_value_usd: float) -> float:
    """Return the loss of score that a saving on each task pays for, rounded down to half a point."""
    points = min(math.floor(200 * saving_usd / task_value_usd) / 2, WIDEST_MARGIN_POINTS)
    return points if points >= 1 else 0


def _expected_saving(judged: Judgement, rivals: list[Judgement], alpha: float) -> float | None:
    """Take from a saving what the best of as many equal routes shows by luck, by Blom's approximation."""
    saving = judged["saving"]
    interval = judged["saving_interval"]
    if saving is None or not interval or max(saving, interval[1]) >= 1:
        return saving
    error = math.log((1 - interval[0]) / (1 - interval[1])) / (2 * stats.z_quantile(alpha / 2))
    close = sum(
        (passes(rival) or ending_of(rival) == "dearer")
        and 1 - (1 - saving) * math.exp(CLOSE_ERRORS * error) <= savings.least_seen(rival) <= saving
        for rival in rivals
    )
    if close < 2:
        return saving
    luck = NormalDist().inv_cdf((close - 0.375) / (close + 0.25)) * error / math.sqrt(2)
    return 1 - (1 - saving) * math.exp(luck)


def monthly_tasks(study: Study, baseline: RouteResults) -> float | None:
    """Return the tasks of a month: as stated, or as many as today's bill buys from the baseline."""
    if not study.usd_per_month:
        return study.tasks_per_month
    each = per_new_task(baseline)
    return study.usd_per_month / each if each else None


def per_new_task(arm: RouteResults) -> float | None:
    """Return the dollars of a task in use, where no earlier attempt at it has filled the cache."""
    return per_task(arm, trials_of(arm), own_cache=arm.shares_cache)


def per_task(arm: RouteResults, counted: Trials, *, own_cache: bool = False) -> float | None:
    """Return the dollars of one attempt at a task. Each task weighs the same, whatever its attempts."""
    if arm.cost.value is None or not arm.outcomes:
        return None
    if not arm.cost_by_task:
        return arm.cost.value / money.MICRO / len(arm.outcomes)
    return stats.known_mean(counted.mean_costs(own_cache=own_cache))


def _about_solved_tasks(pair: Pair, alpha: float) -> tuple[CostVerdict, float | None]:
    """Judge the cost per solved task, and find the break-even value of one.

    Costs are read as if no trial had used another's cache, and each unknown trial goes against the claim.
    """
    sides = pair.costed
    tasks = pair.cost_tasks
    scores = np.array([side.means(side.scores(pair.rule)) for side in sides])
    if tasks < FEWEST_TASKS or scores.sum(axis=1).min() < FEWEST_SOLVED or scores.min() < 0:
        return "unclear", None
    ours, theirs = savings.task_means(sides, [side.with_own_cache for side in sides]) / money.MICRO
    against = np.array([ours[0], theirs[1]])
    in_favour = np.array([ours[1], theirs[0]])
    unknown = pair.unknown_trials / pair.shared_trials * 2 * tasks
    doubt = 1 + unknown / scores.sum(axis=1).min()
    if not np.isfinite(against).all() or not np.isfinite(in_favour).all():
        return "unclear", None
    verdict: CostVerdict = "unclear"
    if stats.per_solved_interval(against, scores, alpha)[1] * doubt < 1:
        verdict = "cheaper"
    elif stats.per_solved_interval(in_favour, scores, alpha)[0] / doubt > 1:
        verdict = "dearer"
    differences = scores[1] - scores[0] - unknown / tasks
    return verdict, stats.break_even(differences.tolist(), (against[0] - against[1]).tolist(), alpha)


def reliability(pair: Pair, margin: float) -> Literal["no-worse", "unclear", "worse"]:
    """Compare the share of trials that the routes' own faults decided. A rerun does not mend this record."""
    ours, theirs = (
        [o.fault == "route" for o in arm.with_reruns if arm.reused or not o.stored] for arm in pair.arms
    )
    if not ours or not any(theirs):
        return "no-worse"
    if stats.excess_p(sum(theirs), len(theirs), sum(ours), len(ours)) < stats.ALPHA / 2:
        return "worse"
    return "unclear" if fmean(theirs) - fmean(ours) > margin / 2 else "no-worse"


def cost_to_settle(pair: Pair, judged: Judgement, margin: float, routes: int) -> Forecast | None:
    """Price the attempts that would settle a pair of equal quality, if they could end in `ship`."""
    if not margin or pair.shared_tasks < 2 or not savings.could_be_shown(judged):
        return None
    seen = np.array([side.mean_costs() for side in pair.shared])
    if not (seen > 0).any(axis=1).all():
        return None
    costs = allocation.planning_costs(seen)
    made = trials.attempts(pair.shared)
    forecasts = []
    is_on_these_tasks = pair.scope == "these-tasks"
    if not (is_on_these_tasks and passes(judged) and judged["cost_verdict"] == "unclear"):
        now = (pair if is_on_these_tasks else replace(pair, scope="these-tasks")).estimate(for_route=False)
        concurrency = int(pair.other.settings.get("concurrency", 1))
        rule = StoppingRule(margin, routes, step_of_a_run(margin, concurrency))
        forecasts.append(allocation.forecast_quality(rule, costs, made, now=now))
    if judged["cost_verdict"] == "unclear" and passes(judged):
        alpha = stats.ALPHA / routes / compare.COST_LOOKS
        fresh = trials.attempts(side.where(~side.stored) for side in pair.shared)
        forecasts.append(allocation.forecast_cost(costs, fresh, savings.least_seen(judged), alpha))
    return max(forecasts, key=lambda forecast: forecast.mean)
