"""Simulated truths for a baseline and its routes, fitted to 82 submissions to Terminal-Bench 2.0."""

import csv
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchgate.results.outcomes import Cost, Outcome, RouteResults

BASELINE_USD, ROUTE_USD = 330.70 / 88, 222.22 / 88
"""A trial of the control and of the route r2, in BitRouter's experiment 001."""
TRIAL_SPREAD, MODEL_SPREAD = 0.41, 0.30
"""On the log scale: between attempts at one task, as measured, and between models at one task, as assumed."""
PASS_OVER_FAILURE = 0.755
"""What a pass costs, over a failure at the same task."""

type Array = NDArray[np.float64]
type Random = np.random.Generator


def _chance(logit: Array) -> Array:
    return np.array(1 / (1 + np.exp(-logit)))


@dataclass(frozen=True)
class Data:
    posterior: Array
    """The two parameters of a Beta distribution, by submission and task."""
    scores: Array
    costs: Array
    """Each task's cost over the mean."""
    noise: Array
    """Each task's mean p(1 - p)."""
    strong_passes: Array
    """Of five attempts by a later, stronger agent."""
    joint: Array
    """The passes and the failures of each task, in the run from which the costs come."""


@cache
def read(folder: Path) -> Data:
    """Fit ability plus ease on the logit scale, and a Beta distribution around that."""
    head, *rows = csv.reader((folder / "tb2.0-leaderboard-counts.csv").read_text().splitlines())
    passes, tries = np.moveaxis(
        np.array([[cell.split("/") for cell in row[1:]] for row in rows], dtype=float), 2, 0
    )
    ability, ease = np.zeros((len(passes), 1)), np.zeros((1, passes.shape[1]))
    for _ in range(60):
        for axis, values, ridge in ((1, ability, 0), (0, ease, 1 / 16)):
            fitted = _chance(ability + ease)
            slope = (passes - tries * fitted).sum(axis, keepdims=True) - ridge * values
            values += slope / ((tries * fitted * (1 - fitted)).sum(axis, keepdims=True) + ridge)
    shape, log_gamma = np.array([fitted, 1 - fitted]), np.vectorize(math.lgamma)
    seen = np.array([passes, tries - passes])

    def evidence(weight: float) -> float:
        gained = (log_gamma(weight * shape + seen) - log_gamma(weight * shape)).sum()
        return float(gained - (log_gamma(weight + tries) - math.lgamma(weight)).sum())

    weight = max((quarters / 4 for quarters in range(6, 17)), key=evidence)
    dollars = defaultdict(list)
    rewards = defaultdict(list)
    for row in csv.DictReader((folder / "tb2.1-deepseek-v4-flash-costs.csv").read_text().splitlines()):
        dollars[row["task_name"]].append(float(row["cost_usd"]))
        rewards[row["task_name"]].append(float(row["reward"]))
    joint = np.array([[sum(rewards[task]), rewards[task].count(0)] for task in head[1:]]).T
    costs, rates = np.array([np.mean(dollars[task]) for task in head[1:]]), passes / tries
    strong = dict(csv.reader((folder / "tb2.0-capy-gpt-5.5-passes.csv").read_text().splitlines()))
    later = np.array([float(strong[task]) for task in head[1:]])
    return Data(
        weight * shape + seen,
        rates.mean(1),
        costs / costs.mean(),
        (rates * (1 - rates)).mean(0),
        later,
        joint,
    )


def with_mean(rates: Array, mean: float) -> Array:
    """Move every task's logit by the one amount that gives this mean."""
    clipped = rates.clip(1e-6, 1 - 1e-6)
    logits, shift = np.log(clipped / (1 - clipped)), 0.0
    for _ in range(30):
        moved = _chance(logits + shift)
        if abs(gap := mean - moved.mean()) < 1e-7:
            break
        shift += min(max(gap / max((moved * (1 - moved)).mean(), 1e-3), -1), 1)
    return moved


def _failing(rates: Array, order: NDArray[np.intp], loss: float) -> Array:
    """Fail tasks outright, in this order, until the loss is reached."""
    result = rates.copy()
    result[order] = (rates[order].cumsum() - loss * len(rates)).clip(0, rates[order])
    return result


@dataclass(frozen=True)
class World:
    """True pass rates and mean dollars, by route and task. The baseline is the first row."""

    rates: Array
    costs: Array
    random: Random
    fractional: bool = False
    faults: float = 0
    """The share of trials that a fault ends, on every route."""

    def draw(self, cells: NDArray[np.intp]) -> tuple[Array, Array]:
        rates = self.rates.ravel()[cells]
        parts = 4 if self.fractional else 1
        scores = self.random.binomial(parts, rates) / parts
        shape = (1 - (1 - PASS_OVER_FAILURE) * scores) / (1 - (1 - PASS_OVER_FAILURE) * rates)
        luck = self.random.lognormal(-(TRIAL_SPREAD**2) / 2, TRIAL_SPREAD, len(cells))
        return scores, self.costs.ravel()[cells] * shape * luck

    def run(self, row: int, tasks: list[int], look: int = 1) -> list[Outcome]:
        """Run one trial of a route at each of these tasks, and rerun once those that a fault decided."""
        outcomes = self._trials(row, tasks, look)
        struck = [number for number, outcome in enumerate(outcomes) if outcome.fault]
        for number, rerun in zip(struck, self._trials(row, [tasks[n] for n in struck], look), strict=True):
            outcomes[number].rerun = rerun
        return outcomes

    def _trials(self, row: int, tasks: list[int], look: int) -> list[Outcome]:
        scores, dollars = self.draw(row * self.rates.shape[1] + np.array(tasks, dtype=np.intp))
        struck = self.random.random(len(tasks)) < self.faults
        paid = (dollars * np.where(struck, self.random.random(len(tasks)), 1) * 1e6).astype(int)
        return [
            Outcome(
                str(task),
                "",
                None if is_struck else score,
                fault="route" if is_struck else None,
                cost=Cost(amount, amount, "computed"),
                selector=str(task),
                look=look,
            )
            for task, score, amount, is_struck in zip(
                tasks, scores.tolist(), paid.tolist(), struck.tolist(), strict=True
            )
        ]

    def results(self, attempts: int = 1) -> list[RouteResults]:
        tasks = list(range(self.rates.shape[1])) * attempts
        return [route(row, self.run(row, tasks)) for row in range(len(self.rates))]

    @property
    def tasks(self) -> list[str]:
        return [str(task) for task in range(self.rates.shape[1])]


def route(row: int, outcomes: list[Outcome]) -> RouteResults:
    paid = sum(outcome.latest.cost.low for outcome in outcomes)
    return RouteResults(
        str(row), outcomes, planned=len(outcomes), cost=Cost(paid, paid, "computed"), cost_by_task=True
    )


def world(
    data: Data, kind: str, differences: list[float], random: Random, usd: list[float] | None = None
) -> World:
    """Draw a baseline, and a route of this kind for each true difference."""
    gaps = abs(data.scores[:, None] - data.scores) + np.eye(len(data.scores))
    near = np.argwhere((gaps < 0.05) & (data.scores > 0.45)[:, None])
    first = near[random.integers(len(near)), 0]
    base = random.beta(*data.posterior[:, first])
    if kind == "quiet":
        base = random.beta(0.25 + data.strong_passes, 5.07 - data.strong_passes)
    elif kind == "joint":
        base = random.beta(0.5 + data.joint[0], 0.3 + data.joint[1])
    elif kind in ("flaky", "fixed"):
        base = np.round(base)
    others = random.choice(near[near[:, 0] == first, 1], len(differences))
    routes = [
        _route(data, kind, base, random.beta(*data.posterior[:, other]), difference, random)
        for other, difference in zip(others, differences, strict=True)
    ]
    costs = data.costs * random.lognormal(0, MODEL_SPREAD, (len(routes) + 1, len(base)))
    levels = np.array([BASELINE_USD, *(usd or [ROUTE_USD] * len(routes))])[:, None]
    return World(
        np.array([base, *routes]), costs * levels / costs.mean(1, keepdims=True), random, kind == "fractional"
    )


def _route(data: Data, kind: str, base: Array, other: Array, difference: float, random: Random) -> Array:
    if kind in ("broken", "fixed"):
        return _failing(base, random.permutation(len(base)), -difference)
    if kind == "hidden":  # it fails the dear, steady tasks, which get the fewest attempts
        return _failing(base, np.argsort((data.noise + 0.02) / data.costs), -difference)
    if kind == "flaky":
        return np.array(base * (1 + difference / base.mean()))
    share = {"twin": 0, "quiet": 0.1, "joint": 0.3, "router": 0.3, "fractional": 0.3, "model": 1}[kind]
    if kind in ("quiet", "joint"):
        other = with_mean(other, base.mean())
    return with_mean((1 - share) * base + share * other, base.mean() + difference)
