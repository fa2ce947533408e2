"""How many attempts each task gets next, and what the attempts that are still to come will cost.

Arrays have a row for each route, the baseline first, and a column for each task. This run's rewards never
steer its attempts, since that would make verdicts false.
"""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass

import numpy as np

from benchgate.results import savings, settling, stats, stopping_rule
from benchgate.results.settling import Counts, Estimate, Floats
from benchgate.results.stopping_rule import StoppingRule

MOST_LOOKS = 20
"""After the first, under one approval."""
FEWEST_ADDED = 10
"""The trials of a route that make a job worth starting."""
SMALLEST_SAVING = 0.05
"""A smaller one would take too many trials to show."""
COST_STEP = 1.5
"""The factor by which a look at the cost has less variance than the one before."""
_ROUTE_TO_BASELINE = (1 / 2, 3 / 2)
"""Bounds on the ratio of their attempts, so that a step tells about as much as the stopping rule needs."""
_COST_VARIANCE = 0.25
"""For planning: that of the logarithm of one trial's cost."""
_POWER_Z = 0.8416
_WALKS = 1000


def planning_costs(seen: Floats) -> Floats:
    """Smooth the mean costs of the first look, where NaN is unknown: a route's level times a task's share."""
    known = np.isfinite(seen) & (seen > 0)
    amounts = np.where(known, seen, 0)
    levels = amounts.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    levels = np.where(levels > 0, levels, levels.max() or 1)
    shares = np.where(known.any(axis=0), (amounts / levels).sum(axis=0) / np.maximum(known.sum(axis=0), 1), 1)
    return np.array(levels * shares.clip(0.1, 10))


def expected_noise(scores: list[float]) -> float:
    """Return the standard deviation to expect of a trial, from the baseline's earlier scores at its task."""
    if not scores:
        return math.sqrt(settling.TRIAL_VARIANCE)
    solved = sum(min(max(score, 0), 1) for score in scores)
    passes = solved + 0.5
    failures = len(scores) - solved + 0.3
    return math.sqrt(passes * failures / ((passes + failures) * (passes + failures + 1)))


def for_quality(rule: StoppingRule, costs: Floats, made: Counts, noise: Floats | float = 1) -> Counts:
    """Return the attempts that each task should have had by the next look.

    Cheap tasks and noisy tasks get more, and so does the cheaper side. This is Neyman's allocation.
    """
    weights = noise / np.sqrt(costs)
    weights /= weights.mean(axis=1, keepdims=True)
    route_to_baseline = np.sqrt(costs[0].sum() / costs[1:].sum()).clip(*_ROUTE_TO_BASELINE)
    weights[0] /= route_to_baseline

    step = max(rule.step / rule.margin**2, FEWEST_ADDED) / costs.shape[1]
    before = made[1:].mean()
    attempts = max(before + step, 2)
    while True:
        wanted = np.maximum(np.rint(attempts * weights).astype(np.int64), np.maximum(made, 2))
        if wanted[1:].mean() >= before + step / 2:
            return np.array(wanted)
        attempts += step / 2


def for_a_cost_verdict(made: Counts) -> Counts:
    """Return the fewest attempts on which a cost verdict is given."""
    return np.maximum(made, max(2, math.ceil(savings.FEWEST_TASKS / made.shape[1])))


def for_cost(costs: Floats, made: Counts, variance: float = math.inf) -> Counts:
    """Return attempts that leave the ratio of costs at most this variance. Dear tasks get more."""
    goal = min(variance, _cost_variance(costs, made) / COST_STEP) if made.all() else variance
    fewest = for_a_cost_verdict(made)
    weights = np.sqrt(costs / costs.max(axis=1, keepdims=True))
    wanted = fewest
    most = 2.0
    while _cost_variance(costs, wanted) > goal:
        most *= 1.1
        wanted = np.maximum(np.rint(most * weights).astype(np.int64), fewest)
    return wanted


def _cost_variance(costs: Floats, attempts: Counts) -> float:
    shares = costs / costs.sum(axis=1, keepdims=True)
    by_route = _COST_VARIANCE * (shares**2 / attempts).sum(axis=1)
    return float(by_route[0] + by_route[1:].mean())


@dataclass(frozen=True)
class Forecast:
    """What further looks will take, in the unit of the amounts that it was given."""

    mean: float
    high: float
    """One run in twenty takes more."""
    most: float
    looks: float

    @classmethod
    def total(cls, forecasts: Iterable["Forecast"]) -> "Forecast":
        parts = [astuple(forecast) for forecast in forecasts]
        return cls(*(sum(part[index] for part in parts) for index in range(4)))


def forecast_quality(
    rule: StoppingRule,
    costs: Floats,
    made: Counts,
    *,
    difference: float = 0,
    now: Estimate | None = None,
    noise: Floats | float = 1,
    pause: float = stopping_rule.PAUSE,
    amounts: Floats | None = None,
) -> Forecast:
    """Forecast the looks that follow the trials `made`, for routes that truly differ by `difference`.

    `now` is what those trials showed, if they have run and the user goes on regardless. `amounts` are what
    to add up, by default the costs.
    """
    random = np.random.default_rng(0)
    amounts = costs if amounts is None else amounts
    shape = (_WALKS, len(costs) - 1)
    variance = settling.planned_variance(made)
    if now:
        scale = now.error**2 / variance
        seen = np.full(shape, now.difference)
    else:
        scale = 1
        seen = random.normal(difference, math.sqrt(variance), shape)

    going_on = np.ones(shape, dtype=bool)
    total = np.zeros(_WALKS)
    looks = most = 0.0
    for look in range(MOST_LOOKS):
        if look or not now:
            ratio = rule.log_likelihood_ratio(seen, scale * variance)
            going_on &= (pause + rule.extra_overshoot < ratio) & (ratio < rule.threshold)
        wanted = for_quality(rule, costs, made, noise)
        added = ((wanted - made) * amounts).sum(axis=1)
        total += added[0] * going_on.any(axis=1) + going_on @ added[1:]
        looks += float(going_on.any(axis=1).mean())
        most += float(added.sum())

        before = variance
        made = wanted
        variance = settling.planned_variance(made)
        of_new_trials = 1 / (1 / variance - 1 / before)
        new = random.normal(difference, math.sqrt(scale * of_new_trials), shape)
        seen = variance * (seen / before + new / of_new_trials)
    return Forecast(float(total.mean()), float(np.quantile(total, 0.95)), most, looks)


def forecast_cost(costs: Floats, made: Counts, saving: float, alpha: float) -> Forecast:
    """Forecast the looks that show a saving of this size: half of the time, and four times in five."""

    def dollars(z: float, saving: float) -> float:
        variance = (math.log(1 - min(max(saving, SMALLEST_SAVING), 0.9)) / z) ** 2
        return float(((for_cost(costs, made, variance) - made) * costs).sum())

    z = stats.z_quantile(alpha / 2)
    high = dollars(z + _POWER_Z, saving)
    return Forecast(dollars(z, saving), high, dollars(z + _POWER_Z, SMALLEST_SAVING), looks=1)
