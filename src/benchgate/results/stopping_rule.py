"""The one rule by which results may be looked at again and again. See docs/reference/methods.md.

It is Wald's sequential test between an equal route and one that is worse by the margin.
"""

import math
from dataclasses import dataclass

from benchgate.results import stats
from benchgate.results.figures import Verdict
from benchgate.results.settling import TRIAL_VARIANCE, Estimate, Floats

THRESHOLD = 3.2
"""The log likelihood ratio at which one route is no worse. It holds for looks that are `STEP` apart."""
STEP = 0.22
"""Each look adds this many trials to a route, divided by the square of the margin."""
WIDEST_STEP = 4 * STEP
"""About what an equal route needs in all."""
TRIALS_PER_SLOT = 10
"""With fewer in a look, most of Harbor's slots stand idle while its slowest trial ends."""
PAUSE = -1.05
PAUSE_IN_A_RACE = -1.7
PLAIN_DIFFERENCE = 0.002
"""A difference with a smaller p needs no allowance for the looks, as in Haybittle and Peto's boundary."""
_OVERSHOOT = 0.583
"""How far a walk passes a boundary, in standard deviations of its step (Siegmund)."""
_GREATEST_TRIAL_VARIANCE = 0.25


def step_of_a_run(margin: float, concurrency: int) -> float:
    """Return a step that keeps this many trials of a route running at once."""
    return min(max(TRIALS_PER_SLOT * concurrency * margin**2, STEP), WIDEST_STEP)


def step_of_a_user(margin: float, trials: int) -> float:
    """Return the step of a user who may look after every so many trials of a route."""
    return min(trials * margin**2, STEP)


@dataclass(frozen=True)
class StoppingRule:
    margin: float
    claims: int = 1
    """How many claims share the error rate, such as one for each route."""
    step: float = STEP
    share: float = 1
    """Of the error rate, where another verdict may follow."""

    @property
    def extra_overshoot(self) -> float:
        """How much further than at `STEP` these looks pass a boundary, which can then be that much nearer.

        Wider looks are credited with the least that they gain, which is on the noisiest tasks.
        """
        variance = TRIAL_VARIANCE if self.step < STEP else _GREATEST_TRIAL_VARIANCE
        return _OVERSHOOT * (math.sqrt(self.step) - math.sqrt(STEP)) / math.sqrt(2 * variance)

    @property
    def threshold(self) -> float:
        return THRESHOLD + math.log(self.claims / self.share) - self.extra_overshoot

    def log_likelihood_ratio[T: (float, Floats)](self, difference: T, variance: float) -> T:
        return self.margin * (difference + self.margin / 2) / variance

    def interval(self, estimate: Estimate) -> stats.Interval:
        """Bound the difference at every look at once."""
        half = stats.z_quantile(PLAIN_DIFFERENCE / self.claims) * estimate.error
        if self.margin:
            half = min(half, self.margin / 2 + self.threshold * estimate.error**2 / self.margin)
        return estimate.difference - half, estimate.difference + half

    def verdict(self, estimate: Estimate) -> Verdict:
        return verdict_of(self.interval(estimate), self.margin)

    def p_value(self, estimate: Estimate) -> float:
        """Return a p that is under 0.05 just when the interval leaves out 0."""
        against_equal = self.log_likelihood_ratio(abs(estimate.difference) - self.margin, estimate.error**2)
        sequential = math.exp(min(self.threshold - against_equal, -math.log(stats.ALPHA)))
        plain = estimate.p_value * self.claims / PLAIN_DIFFERENCE
        return min(stats.ALPHA * min(sequential, plain), 1)


def verdict_of(interval: stats.Interval, margin: float) -> Verdict:
    low, high = interval
    if low > -margin:
        return "better" if low > 0 else "no-worse"
    return "worse" if high < 0 else "inconclusive"
