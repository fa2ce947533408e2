"""Repeat a fixed set of tasks until a comparison is settled. See docs/reference/methods.md.

The claim is about these very tasks, so only the luck of each trial is noise, and more attempts remove it.
Arrays have a row for each route, the baseline first, and a column for each task.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from benchgate.results import sequential, stats
from benchgate.results.figures import Ending, Verdict

TRIAL_VARIANCE = 0.09
"""For planning: the mean of p(1 - p) over the tasks of 82 submissions to Terminal-Bench."""
SLACK = 1.25
"""How much more information the design plans than one look would need, for its looks and early stops."""
SHARES = (0.25, 0.5, 0.75, 1.0)
"""The information at each later look, as a share of the last one's."""
MOST_ATTEMPTS = 30
CONTINUED_SHARES = 10
"""A run that is continued after its verdict gets one of this many parts of the usual error rate."""
FEWEST_TRIALS = 40
"""A route needs this many for a verdict on its cost, so it is not declared settled before."""
MEAN_SHARE = 0.69
"""Between equal routes, the mean cost of a run over the cost of its last look."""
_MADE_UP_TRIALS = 2
_POWER_Z, _UNLIKELY_Z = 0.8416, -1.645

type Floats = NDArray[np.float64]
type Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Design:
    margin: float
    variance: float
    """The planned variance of a difference at the last look."""
    shares: tuple[float, ...]
    alphas: tuple[float, ...]
    """The nominal, two-sided error rate of each look."""
    has_power: bool
    """False where the tasks are too few for the margin, even at the most attempts."""

    @property
    def looks(self) -> int:
        return len(self.shares)


@cache
def design(tasks: int, attempts: int, margin: float, routes: int, *, continued: bool = False) -> Design:
    """Plan the looks for `routes` routes against one baseline. The first look has `attempts` of each task.

    A run that is `continued` has already had one verdict of its own, which used most of the error rate.
    """
    claims = routes * (CONTINUED_SHARES if continued else 1)
    wanted = (margin / (stats.z_quantile(stats.ALPHA / claims) + _POWER_Z)) ** 2 / SLACK
    variance = max(wanted, 2 * TRIAL_VARIANCE / (MOST_ATTEMPTS * tasks))
    first = min(max(variance * tasks * attempts / (2 * TRIAL_VARIANCE), 0.01), 0.5)
    shares = (first, *(share for share in SHARES if share >= 1.9 * first))
    sizes = [round(1000 * (now - before)) for before, now in pairwise((0, *shares))]
    alphas = tuple(look.alpha for look in sequential.schedule(sizes, claims))
    return Design(margin, variance, shares, alphas, has_power=variance == wanted)


@dataclass(frozen=True)
class Tally:
    """The count, the sum and the sum of squares of some amount, by route and task."""

    counts: Counts
    sums: Floats
    squares: Floats

    @classmethod
    def of(cls, routes: Sequence[Sequence[Sequence[float]]]) -> "Tally":
        """Tally the amounts of each route's trials of each task."""

        def table(total: Callable[[Sequence[float]], float]) -> Floats:
            return np.array([[total(trials) for trials in tasks] for tasks in routes], dtype=float)

        return cls(table(len).astype(int), table(sum), table(lambda trials: sum(x * x for x in trials)))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.counts + other.counts, self.sums + other.sums, self.squares + other.squares)

    def pair(self, route: int) -> "Tally":
        return Tally(self.counts[[0, route]], self.sums[[0, route]], self.squares[[0, route]])

    @property
    def means(self) -> Floats:
        return self.sums / self.counts

    @property
    def variances(self) -> Floats:
        """The variance of each mean. It is 0 where there is one attempt."""
        return np.maximum(self.squares / self.counts - self.means**2, 0) / np.maximum(self.counts - 1, 1)


@dataclass(frozen=True)
class Estimate:
    difference: float
    error: float

    def interval(self, alpha: float) -> stats.Interval:
        half = stats.z_quantile(alpha) * self.error
        return self.difference - half, self.difference + half

    def verdict(self, alpha: float, margin: float) -> Verdict:
        low, high = self.interval(alpha)
        if low > -margin:
            return "better" if low > 0 else "no-worse"
        return "worse" if high < 0 else "inconclusive"

    @property
    def p_value(self) -> float:
        return math.erfc(abs(self.difference) / self.error / math.sqrt(2))


def estimate(scores: Tally, span: float = 1) -> Estimate:
    """Estimate the mean difference of a route from its baseline, on these tasks. `span` is the scores' range.

    A task with one attempt on a side counts its whole difference as noise. Two made-up trials allow for
    rare failures that no attempt has shown yet.
    """
    differences = scores.means[1] - scores.means[0]
    noise = np.where((scores.counts < 2).any(axis=0), differences**2, scores.variances.sum(axis=0))
    made_up = _MADE_UP_TRIALS * span**2 * (1 / scores.counts**2).mean(axis=1).max()
    return Estimate(float(differences.mean()), math.sqrt(noise.sum() + made_up) / len(differences))


def cost_interval(costs: Tally, alpha: float) -> stats.Interval:
    """Bound the route's cost over the baseline's on these tasks, from two or more attempts of each.

    Costs are skewed, so the task that varied most is counted twice.
    """
    totals = costs.means.sum(axis=1)
    if not totals.all():
        return 0, math.inf
    relative = costs.variances / totals[:, None] ** 2
    degrees = max(int((costs.counts - 1).sum(axis=1).min()), 10)
    half = stats.t_quantile(alpha, degrees) * math.sqrt(relative.sum() + relative.max())
    return totals[1] / totals[0] * math.exp(-half), totals[1] / totals[0] * math.exp(half)


def planning_costs(seen: Floats) -> Floats:
    """Smooth the mean costs of the first look, where NaN is unknown: a route's level times a task's share."""
    known = np.isfinite(seen) & (seen > 0)
    amounts = np.where(known, seen, 0)
    levels = amounts.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    levels = np.where(levels > 0, levels, levels.max() or 1)
    shares = np.where(known.any(axis=0), (amounts / levels).sum(axis=0) / np.maximum(known.sum(axis=0), 1), 1)
    return np.array(levels * shares.clip(0.1, 10))


def attempts_for(plan: Design, look: int, costs: Floats, made: Counts) -> Counts:
    """Choose the attempts that each task should have had by a look. Rewards never steer this.

    Cheap tasks get more, in inverse proportion to the root of their cost. A baseline that several routes
    share gets more too, since each of its trials serves them all.
    """
    routes, tasks = len(costs) - 1, costs.shape[1]
    allowed = plan.variance / plan.shares[look - 1] * tasks**2 / TRIAL_VARIANCE
    weights = 1 / np.sqrt(costs)
    fewest = np.maximum(made, 2)
    if look == plan.looks:
        fewest[1:] = np.maximum(fewest[1:], math.ceil(FEWEST_TRIALS / tasks))

    def noise(attempts: Counts) -> Floats:
        return np.array((1 / attempts).sum(axis=-1))

    weights[0] *= math.sqrt(routes)
    baseline = _least(weights, fewest, lambda n: noise(n[0]) + noise(n[1:]).mean() <= allowed)[0]
    left = allowed - noise(baseline)
    others = [_least(weights[row], fewest[row], lambda n: noise(n) <= left) for row in range(1, routes + 1)]
    return np.array([baseline, *others])


def _least(weights: Floats, fewest: Counts, is_enough: Callable[[Counts], object]) -> Counts:
    """Scale the weights to the fewest attempts that are enough, or else to the most that are allowed."""

    def scaled(scale: float) -> Counts:
        return np.array(np.maximum(np.minimum(np.rint(scale * weights), MOST_ATTEMPTS).astype(int), fewest))

    low, high = 0.0, MOST_ATTEMPTS / float(weights.min())
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(scaled(middle)) else (middle, high)
    return scaled(high)


def ending(plan: Design, look: int, verdict: Verdict, at_best: Estimate, trials: int) -> Ending | None:
    """Say why a route stops at this look, if it does. `at_best` scores all that is unknown in its favour."""
    is_last = look == plan.looks
    if verdict != "inconclusive" and (
        verdict not in ("better", "no-worse") or trials >= FEWEST_TRIALS or is_last
    ):
        return "verdict"
    if is_last:
        return "last-look"
    share, z = plan.shares[look - 1], (at_best.difference + plan.margin) / at_best.error
    needed = stats.z_quantile(plan.alphas[-1]) * math.sqrt(share)
    return "unlikely" if (z - needed) / math.sqrt(1 - share) < _UNLIKELY_Z else None


def is_clearly_dearer(costs: Floats, than: Floats) -> bool:
    """Say whether one route's mean costs, task by task, are clearly above another's."""
    known = np.isfinite(costs) & np.isfinite(than)
    if known.sum() < stats.FEWEST_FOR_RATIO or costs[known].sum() <= than[known].sum():
        return False
    return stats.ratio_interval(than[known].tolist(), costs[known].tolist())[0] > 1


def cost_to_last_look(plan: Design, costs: Floats, made: Counts) -> float:
    """Work out what the further trials would cost if no route stopped early."""
    return float(((attempts_for(plan, plan.looks, costs, made) - made) * costs).sum())
