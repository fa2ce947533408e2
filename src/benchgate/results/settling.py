"""Estimates about a fixed set of tasks. Only the luck of each trial is noise, and more attempts remove it.

Arrays have a row for each route, the baseline first, and a column for each task.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchgate.results import stats

TRIAL_VARIANCE = 0.09
"""For planning: the mean of p(1 - p) over the tasks of 82 submissions to Terminal-Bench."""
_MADE_UP_TRIALS = 2

type Floats = NDArray[np.float64]
type Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Tally:
    """The count, the sum and the sum of squares of some amount, by route and task."""

    counts: Counts
    sums: Floats
    squares: Floats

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


def estimate_from_sample(differences: Sequence[float]) -> Estimate:
    """Estimate the mean difference on tasks like these, with the made-up tasks of a plain run's interval."""
    span = max(1.0, *map(abs, differences))
    padded = np.array([*differences, span, -span])
    return Estimate(float(padded.mean()), float(padded.std()) / math.sqrt(len(padded)))


def planned_variance(attempts: Counts) -> float:
    """Return the variance of a route's difference that these attempts can be expected to leave."""
    noise = TRIAL_VARIANCE * (1 / attempts).sum(axis=1)
    made_up = _MADE_UP_TRIALS * (1 / attempts**2).mean(axis=1).max()
    return float(noise[0] + noise[1:].mean() + made_up) / int(attempts.shape[1]) ** 2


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
