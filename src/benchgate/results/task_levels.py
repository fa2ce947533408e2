"""A route's usual score and cost. Each task is held against its own earlier trials, so a sample will do."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchgate.results import settling
from benchgate.results.route_runs import Amounts, RouteRun, Runs, in_both, task_means
from benchgate.results.settling import Floats
from benchgate.util import money

PRIOR_TRIALS = 10
"""The usual spread of real trials counts for this many, so that a short history raises no alarm."""
COST_VARIANCE = 0.41**2
"""Of the logarithm of a trial's cost, within a task."""
MOST_TRIALS = 5
"""One run counts for at most this many trials of a task, since its trials share whatever befell that run."""
LEAST_SCORE_ERROR = 0.028
"""A whole run's score wanders too, so more trials never take its standard error below this."""
COST_WANDER = 0.045
"""How much a whole run's cost is taken to wander, however many trials it has."""
SCORE_PRIOR_RUNS = 10
COST_PRIOR_RUNS = 3
"""In how much a route wanders, the belief that it does not counts for this many runs."""
TASKS_NAMED = 5


class _Gaps(NamedTuple):
    """How far a run lies above the usual, at each task that has both."""

    tasks: NDArray[np.intp]
    sizes: Floats
    variances: Floats
    usual_variances: Floats
    """The part of each variance that comes from the usual mean."""

    def in_errors(self, weights: Floats, *, wander: float = 0, bias: float = 0) -> float:
        """Return the weighted sum of the gaps, in standard errors."""
        variance = weights**2 @ self.variances + wander**2
        return float((weights @ self.sizes + bias) / math.sqrt(variance)) if variance else 0


class _TaskMeans:
    """The mean of each task, and the variance within tasks, updated run by run."""

    def __init__(self, size: int, variance: float) -> None:
        self.means = np.zeros(size)
        self._counts = np.zeros(size)
        self._squares = PRIOR_TRIALS * variance
        self._degrees = float(PRIOR_TRIALS)

    def add(self, amounts: Amounts) -> None:
        counts = amounts.counts(len(self.means))
        tasks = np.flatnonzero(counts)
        counts = counts[tasks]
        means = amounts.sums(len(self.means))[tasks] / counts
        before = self._counts[tasks]
        gaps = means - self.means[tasks]
        within_run = (amounts.values**2).sum() - counts @ means**2
        self._squares += float(within_run + (counts * before / (counts + before)) @ gaps**2)
        self._degrees += float(counts.sum() - (before == 0).sum())
        weights = np.minimum(counts, MOST_TRIALS)
        self.means[tasks] += gaps * weights / (weights + before)
        self._counts[tasks] += weights

    def gaps(self, amounts: Amounts) -> _Gaps | None:
        counts = amounts.counts(len(self.means))
        tasks = np.flatnonzero(counts * self._counts)
        if not len(tasks):
            return None
        sizes = amounts.sums(len(self.means))[tasks] / counts[tasks] - self.means[tasks]
        variance = self._squares / self._degrees
        usual_variances = variance / self._counts[tasks]
        return _Gaps(tasks, sizes, variance / counts[tasks] + usual_variances, usual_variances)


class _Wander:
    """Shrinks departures, for a route whose usual runs have varied more than their standard errors say."""

    def __init__(self, prior_runs: int) -> None:
        self._runs = prior_runs
        self._squares = float(prior_runs)

    def add(self, departure: float) -> None:
        self._runs += 1
        self._squares += departure**2

    def shrunk(self, departure: float) -> float:
        return departure / math.sqrt(max(self._squares / self._runs, 1))


def _moved(before: Floats, now: Floats, names: list[str], sign: int) -> tuple[float, float, list[str]]:
    """Return both means over the tasks that both sides have, and those that moved most in this direction."""
    tasks = in_both(before, now)
    gaps = {names[task]: sign * (now[task] - before[task]) for task in tasks}
    worst = sorted((name for name in gaps if gaps[name] > 0), key=lambda name: (-gaps[name], name))
    return float(before[tasks].mean()), float(now[tasks].mean()), worst[:TASKS_NAMED]


class Score:
    def __init__(self, size: int) -> None:
        self._size = size
        self._scores = _TaskMeans(size, settling.TRIAL_VARIANCE)
        self._wander = _Wander(SCORE_PRIOR_RUNS)
        self._usual: list[Amounts] = []

    def add(self, run: RouteRun) -> None:
        if not (run.complete and run.is_measured):
            return
        if gaps := self._scores.gaps(run.scores):
            self._wander.add(_drop(gaps))
        self._scores.add(run.scores)
        self._usual.append(run.scores)

    def departure(self, run: RouteRun) -> float | None:
        gaps = self._scores.gaps(run.scores)
        return self._wander.shrunk(_drop(gaps)) if gaps and run.complete else None

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        usual = task_means(self._usual, self._size)
        lately = task_means((run.scores for run in runs), self._size)
        before, now, tasks = _moved(usual, lately, runs[0].task_names, -1)
        return f"score: from {before:.1%} to {now:.1%}", tasks


def _drop(gaps: _Gaps) -> float:
    error = math.sqrt(gaps.variances.sum()) / len(gaps.tasks)
    return float(-gaps.sizes.mean() / max(error, LEAST_SCORE_ERROR))


class Cost:
    """Watches the typical task, and a bill that the dear tasks raise. Both are on the log scale."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._logs = _TaskMeans(size, COST_VARIANCE)
        self._wander = _Wander(COST_PRIOR_RUNS)
        self._dear_wander = _Wander(COST_PRIOR_RUNS)
        self._usual: list[Amounts] = []

    def add(self, run: RouteRun) -> None:
        if not (run.complete and run.is_measured):
            return
        logs = _logarithms(run.costs)
        if gaps := self._logs.gaps(logs):
            rises = self._rises(gaps)
            self._wander.add(rises.typical)
            self._dear_wander.add(rises.dear)
        self._logs.add(logs)
        self._usual.append(run.costs)

    def departure(self, run: RouteRun) -> float | None:
        gaps = self._logs.gaps(_logarithms(run.costs))
        if not (gaps and run.complete):
            return None
        rises = self._rises(gaps)
        return max(self._wander.shrunk(rises.typical), min(self._dear_wander.shrunk(rises.dear), rises.bill))

    def _rises(self, gaps: _Gaps) -> "_Rises":
        equal = np.full(len(gaps.tasks), 1 / len(gaps.tasks))
        usual_costs = np.exp(self._logs.means[gaps.tasks])
        shares = usual_costs / usual_costs.sum()
        # A task whose usual cost is too high by luck weighs more and rises less. This makes up for that.
        luck = float((shares * (1 - shares)) @ gaps.usual_variances)
        return _Rises(
            typical=gaps.in_errors(equal, wander=COST_WANDER),
            bill=gaps.in_errors(shares, bias=luck),
            dear=gaps.in_errors(shares - equal, bias=luck),
        )

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        usual = task_means(self._usual, self._size)
        lately = task_means((run.costs for run in runs), self._size)
        before, now, tasks = _moved(usual, lately, runs[0].task_names, 1)
        amounts = f"from {money.show_usd(before)} to {money.show_usd(now)}"
        return f"cost of a task: {amounts}, {now / before - 1:+.0%}", tasks


class _Rises(NamedTuple):
    """In standard errors."""

    typical: float
    bill: float
    """Each task weighs its usual share of the bill."""
    dear: float
    """The bill less the typical task, so that what a whole run shares cancels."""


def _logarithms(costs: Amounts) -> Amounts:
    paid = costs.values > 0
    return Amounts(costs.tasks[paid], np.log(costs.values[paid]))
