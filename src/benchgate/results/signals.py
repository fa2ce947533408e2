"""What is watched of a route. Each level learns what is usual, and says how far one run departs from it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean
from typing import Protocol

from benchgate.results import settling, stats
from benchgate.results.history_figures import Signal
from benchgate.results.observations import Observation, TaskSeen
from benchgate.util import money

type Runs = Sequence[Observation]

PRIOR_TRIALS = 10
"""The usual spread of real trials counts for this many, so that a short history raises no alarm."""
COST_VARIANCE = 0.41**2
"""Of the logarithm of a trial's cost, within a task."""
STEADY_COST, STEADY_SHARE = 0.02, 0.03
"""How much a whole run's cost and shares are taken to wander, however many trials it has."""
TASKS_NAMED = 5


class Level(Protocol):
    def add(self, run: Observation) -> None:
        """Count a run as usual."""

    def departure(self, run: Observation) -> float | None:
        """Return how many standard errors the run lies on the bad side, or None if it does not show."""

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        """Say how these runs differ from the usual, and name the tasks that moved most."""


class _ByTask:
    """Holds each task against its own earlier trials, so that a sample of the tasks will do."""

    def __init__(self, values: Callable[[TaskSeen], list[float]], variance: float, steady: float) -> None:
        self._values, self._steady = values, steady
        self._squares, self._degrees = PRIOR_TRIALS * variance, PRIOR_TRIALS
        self._tasks: dict[str, tuple[int, float]] = {}
        self._runs: list[Observation] = []

    def add(self, run: Observation) -> None:
        if not run["complete"]:
            return
        self._runs.append(run)
        for task, seen in run["tasks"].items():
            trials, mean = self._tasks.get(task, (0, 0.0))
            for value in self._values(seen):
                self._squares += (value - mean) ** 2 * trials / (trials + 1)
                self._degrees += trials > 0
                trials, mean = self._tasks[task] = trials + 1, mean + (value - mean) / (trials + 1)

    def departure(self, run: Observation) -> float | None:
        gap = weight = tasks = 0.0
        for task, seen in run["tasks"].items() if run["complete"] else ():
            if task in self._tasks and (values := self._values(seen)):
                trials, mean = self._tasks[task]
                gap += sum(values) / len(values) - mean
                weight += 1 / len(values) + 1 / trials
                tasks += 1
        return (
            gap / math.sqrt(weight * self._squares / self._degrees + (tasks * self._steady) ** 2)
            if tasks
            else None
        )

    def _moved(
        self, runs: Runs, amounts: Callable[[TaskSeen], list[float]], sign: int
    ) -> tuple[float, float, list[str]]:
        before, now = (task_means(side, amounts) for side in (self._runs, runs))
        gaps = {task: sign * (now[task] - before[task]) for task in sorted(before.keys() & now.keys())}
        worst = sorted((task for task in gaps if gaps[task] > 0), key=lambda task: -gaps[task])
        return fmean(before[task] for task in gaps), fmean(now[task] for task in gaps), worst[:TASKS_NAMED]


def task_means(runs: Runs, amounts: Callable[[TaskSeen], list[float]]) -> dict[str, float]:
    pooled = defaultdict[str, list[float]](list)
    for run in runs:
        for task, seen in run["tasks"].items():
            pooled[task] += amounts(seen)
    return {task: fmean(own) for task, own in pooled.items() if own}


class _Score(_ByTask):
    def __init__(self) -> None:
        super().__init__(lambda seen: [-score for score in seen["scores"]], settling.TRIAL_VARIANCE, 0)

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        before, now, tasks = self._moved(runs, lambda seen: seen["scores"], -1)
        return f"score: from {before:.1%} to {now:.1%}", tasks


class _Cost(_ByTask):
    def __init__(self) -> None:
        super().__init__(
            lambda seen: [math.log(cost) for cost in seen["costs"] if cost], COST_VARIANCE, STEADY_COST
        )

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        before, now, tasks = self._moved(runs, lambda seen: seen["costs"], 1)
        return (
            f"cost of a task: from {money.show_usd(before)} to {money.show_usd(now)}, "
            f"{now / before - 1:+.0%}",
            tasks,
        )


class _Faults:
    def __init__(self) -> None:
        self._faults = self._trials = 0

    def add(self, run: Observation) -> None:
        self._faults, self._trials = self._faults + run["faults"], self._trials + run["trials"]

    def departure(self, run: Observation) -> float | None:
        if not (self._trials and run["trials"]):
            return None
        chance = (
            stats.excess_p(run["faults"], run["trials"], self._faults, self._trials) if run["faults"] else 1
        )
        return -NormalDist().inv_cdf(min(max(chance, 1e-15), 0.9))

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        now = sum(run["faults"] for run in runs) / sum(run["trials"] for run in runs)
        return f"fault rate: from {self._faults / self._trials:.1%} to {now:.1%}", []


class _Shares:
    """Watches for the largest rise among some shares of a whole run."""

    def __init__(
        self, shares: Callable[[Observation], dict[str, float]], words: Callable[[str, float, float], str]
    ) -> None:
        self._shares, self._words, self._runs = shares, words, 0
        self._sums, self._squares = defaultdict[str, float](float), defaultdict[str, float](float)

    def add(self, run: Observation) -> None:
        if run["complete"] and (shares := self._shares(run)):
            self._runs += 1
            for name, share in shares.items():
                self._sums[name] += share
                self._squares[name] += share**2

    def departure(self, run: Observation) -> float | None:
        if not (self._runs and run["complete"] and (shares := self._shares(run))):
            return None

        def rise(name: str) -> float:
            mean = self._sums[name] / self._runs
            variance = max(self._squares[name] / self._runs - mean**2, mean * (1 - mean) / run["trials"])
            return (shares[name] - mean) / math.sqrt((variance + STEADY_SHARE**2) * (1 + 1 / self._runs))

        return max(map(rise, shares))

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        each = [shares for run in runs if (shares := self._shares(run))]
        now = {name: fmean(shares.get(name, 0) for shares in each) for shares in each for name in shares}
        name = max(now, key=lambda name: now[name] - self._sums[name] / self._runs)
        return self._words(name, self._sums[name] / self._runs, now[name]), []


def _uncached(run: Observation) -> dict[str, float]:
    return {"": 1 - run["cached_tokens"] / run["prompt_tokens"]} if run["prompt_tokens"] else {}


def _mix(run: Observation) -> dict[str, float]:
    return {model: calls / sum(run["model_mix"].values()) for model, calls in run["model_mix"].items()}


class _Classifier:
    """A learned route is tied to its classifier, so any new version counts in full."""

    CERTAIN = 100.0

    def __init__(self) -> None:
        self._seen = Counter[str]()

    def add(self, run: Observation) -> None:
        self._seen.update(filter(None, [run["classifier"]]))

    def departure(self, run: Observation) -> float | None:
        if not self._seen or not run["model_mix"]:
            return None
        return 0 if run["classifier"] in self._seen else self.CERTAIN

    def change(self, runs: Runs) -> tuple[str, list[str]]:
        return (
            f"classifier: from {self._seen.most_common(1)[0][0]} to "
            f"{runs[-1]['classifier'] or 'none that answers'}",
            [],
        )


LEVELS: dict[Signal, Callable[[], Level]] = {
    "score": _Score,
    "cost": _Cost,
    "faults": _Faults,
    "cache": lambda: _Shares(
        _uncached, lambda _, before, now: f"cache share: from {1 - before:.0%} to {1 - now:.0%}"
    ),
    "model-mix": lambda: _Shares(
        _mix, lambda model, before, now: f"model mix: {model} from {before:.0%} to {now:.0%}"
    ),
    "classifier": _Classifier,
}
