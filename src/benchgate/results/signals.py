"""What is watched of a route. Each level learns what is usual, and says how far one run departs from it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import NormalDist, fmean
from typing import Protocol

from benchgate.results import stats, task_levels
from benchgate.results.history_figures import Signal
from benchgate.results.route_runs import RouteRun, Runs

STEADY_SHARE = 0.03
"""How much a whole run's shares are taken to wander, however many trials it has."""


class Level(Protocol):
    def add(self, run: RouteRun) -> None:
        """Count a run as usual."""

    def departure(self, run: RouteRun) -> float | None:
        """Return how many standard errors the run lies on the bad side, or None if it does not show."""

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        """Say how these runs differ from the usual, and name the tasks that moved most."""


class _Faults:
    def __init__(self) -> None:
        self._faults = self._trials = 0

    def add(self, run: RouteRun) -> None:
        self._faults, self._trials = self._faults + run.faults, self._trials + run.trials

    def departure(self, run: RouteRun) -> float | None:
        if not (self._trials and run.trials):
            return None
        chance = stats.excess_p(run.faults, run.trials, self._faults, self._trials) if run.faults else 1
        return -NormalDist().inv_cdf(min(max(chance, 1e-15), 0.9))

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        now = sum(run.faults for run in runs) / sum(run.trials for run in runs)
        return f"fault rate: from {self._faults / self._trials:.1%} to {now:.1%}", []


class _Shares:
    """Watches for the largest rise among some shares of a whole run."""

    def __init__(
        self, shares: Callable[[RouteRun], dict[str, float]], words: Callable[[str, float, float], str]
    ) -> None:
        self._shares, self._words, self._runs = shares, words, 0
        self._sums, self._squares = defaultdict[str, float](float), defaultdict[str, float](float)

    def add(self, run: RouteRun) -> None:
        if run.complete and (shares := self._shares(run)):
            self._runs += 1
            for name, share in shares.items():
                self._sums[name] += share
                self._squares[name] += share**2

    def departure(self, run: RouteRun) -> float | None:
        if not (self._runs and run.complete and (shares := self._shares(run))):
            return None

        def rise(name: str) -> float:
            mean = self._sums[name] / self._runs
            variance = max(self._squares[name] / self._runs - mean**2, mean * (1 - mean) / run.trials)
            return (shares[name] - mean) / math.sqrt((variance + STEADY_SHARE**2) * (1 + 1 / self._runs))

        return max(map(rise, shares))

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        each = [shares for run in runs if (shares := self._shares(run))]
        now = {name: fmean(shares.get(name, 0) for shares in each) for shares in each for name in shares}
        name = max(now, key=lambda name: now[name] - self._sums[name] / self._runs)
        return self._words(name, self._sums[name] / self._runs, now[name]), []


def _uncached(run: RouteRun) -> dict[str, float]:
    return {} if run.cache_share is None else {"": 1 - run.cache_share}


def _mix(run: RouteRun) -> dict[str, float]:
    return {model: calls / sum(run.model_mix.values()) for model, calls in run.model_mix.items()}


class _Classifier:
    """A learned route is tied to its classifier, so any new version counts in full."""

    CERTAIN = 100.0

    def __init__(self) -> None:
        self._seen = Counter[str]()

    def add(self, run: RouteRun) -> None:
        self._seen.update(filter(None, [run.classifier]))

    def departure(self, run: RouteRun) -> float | None:
        if not self._seen or not run.model_mix:
            return None
        return 0 if run.classifier in self._seen else self.CERTAIN

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        usual = self._seen.most_common(1)[0][0]
        return f"classifier: from {usual} to {runs[-1].classifier or 'none that answers'}", []


LEVELS: dict[Signal, Callable[[int], Level]] = {
    "score": task_levels.Score,
    "cost": task_levels.Cost,
    "faults": lambda _: _Faults(),
    "cache": lambda _: _Shares(
        _uncached, lambda _, before, now: f"cache share: from {1 - before:.0%} to {1 - now:.0%}"
    ),
    "model-mix": lambda _: _Shares(
        _mix, lambda model, before, now: f"model mix: {model} from {before:.0%} to {now:.0%}"
    ),
    "classifier": lambda _: _Classifier(),
}
"""Makes each signal's level, given how many tasks the history has."""
