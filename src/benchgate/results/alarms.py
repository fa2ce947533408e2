"""Raise and end the alarms of one route, by a self-starting CUSUM on each signal.

See docs/reference/alarms.md.
"""

from collections import deque
from collections.abc import Collection, Iterator
from itertools import pairwise
from statistics import fmean

import numpy as np

from benchgate.results import signals
from benchgate.results.history_figures import Alarm, Signal
from benchgate.results.route_runs import RouteRun, Runs
from benchgate.util.markup import some

type Accepted = Collection[tuple[str, Signal]]
"""Each run after which the user accepted a signal's new level."""
type _Setup = tuple[object, ...]

REFERENCE_RUNS = 7
EARLY_LIMIT = 4.2
"""Without a reference or that many runs, only one run that is this many standard errors out is alarming."""
RECENT_RUNS = 4
"""After the first seven, the last runs stay out of the usual level, since a change may have begun in them."""
SCORE_RULE = (0.5, 5.5)
"""What is taken off each run's departure, and the sum that raises an alarm."""
OTHER_RULE = (1.0, 5.0)
"""The score gets most of the error rate."""
OUTCOMES: tuple[Signal, ...] = ("score", "cost", "faults")
"""These mean the same under any setup. So a reference holds for them, and no change ends their alarm."""


class _Watch:
    """The state of one signal under one setup."""

    def __init__(self, signal: Signal, tasks: int, usual: Runs) -> None:
        self._signal = signal
        self._tasks = tasks
        self._allowance, self._limit = SCORE_RULE if signal == "score" else OTHER_RULE
        self._total = 0.0
        self.suspect: list[RouteRun] = []
        """The runs since the sum last left zero."""
        self._departures: list[float] = []
        self._raised = ""
        self._learn(usual)

    def _learn(self, usual: Runs) -> None:
        self._usual: list[RouteRun] = []
        self._level = signals.LEVELS[self._signal](self._tasks)
        self._recent = deque[RouteRun]()
        for run in usual:
            self.add(run)

    def add(self, run: RouteRun) -> None:
        if len(self._usual) < REFERENCE_RUNS:
            self._level.add(run)
        else:
            self._recent.append(run)
        if len(self._recent) > RECENT_RUNS:
            self._level.add(self._recent.popleft())
        self._usual.append(run)

    def raises_alarm(self, run: RouteRun) -> bool:
        """Judge a run, and count it as usual unless it raises an alarm. That freezes the level."""
        departure = None if run.is_reference else self._level.departure(run)
        if departure is None or not self._passes_limit(run, departure):
            self.add(run)
            return False
        suspect = {one.run for one in self.suspect}
        self._learn([one for one in self._usual if one.run not in suspect])
        while self._recent:
            self._level.add(self._recent.popleft())
        self._total = self._limit
        self._raised = run.run
        self._departures = [self._level.departure(one) or 0 for one in self.suspect]
        return True

    def _passes_limit(self, run: RouteRun, departure: float) -> bool:
        if not self._total or departure > self._allowance + self._limit:
            self.suspect = []
        self.suspect.append(run)
        if len(self._usual) < REFERENCE_RUNS and not any(one.is_reference for one in self._usual):
            return departure > EARLY_LIMIT
        self._total = max(self._total + departure - self._allowance, 0)
        return self._total > self._limit

    def ends_alarm(self, run: RouteRun) -> bool:
        """Say whether enough runs have now been closer to the old level than to the new one."""
        departure = None if run.is_reference else self._level.departure(run)
        if departure is not None:
            halfway = max(self._allowance, fmean(self._departures) / 2)
            self._total = min(self._total + departure - halfway, self._limit)
            self._departures.append(departure)
            if self._total <= 0:
                return True
            self.suspect.append(run)
        return False

    def alarm(self) -> Alarm:
        first = self.suspect[0]
        size, tasks = self._level.change(self.suspect)
        return Alarm(
            route=first.name,
            group=first.group,
            signal=self._signal,
            since=first.run,
            raised=self._raised,
            ended=None,
            accepted=False,
            tasks=tasks,
            text=f"{size}, since {first.run}" + (f". Most of all at {some(tasks)}" if tasks else ""),
        )

    def end(self, run: RouteRun, *, accepted: bool = False) -> Alarm:
        self._total = 0
        return self.alarm() | {"ended": run.run, "accepted": accepted}


def find_alarms(runs: Runs, accepted: Accepted = ()) -> list[Alarm]:
    """Watch the runs of one route, oldest first."""
    alarms: list[Alarm] = []
    for signal in signals.LEVELS:
        watched = [run for run in runs if signal in OUTCOMES or not run.is_reference]
        alarms += _watch(signal, watched, accepted)
    return alarms


def _watch(signal: Signal, runs: Runs, accepted: Accepted) -> Iterator[Alarm]:
    """Hold each run against the earlier ones of its setup, or during an alarm against the level before it."""
    setups = dict(zip((run.run for run in runs), _setups(signal, runs), strict=True))
    tasks = len(runs[0].task_names)
    watches = {setup: _Watch(signal, tasks, []) for setup in set(setups.values())}
    alarmed: _Watch | None = None
    for run in runs:
        setup = setups[run.run]
        watch = watches[setup]
        if alarmed and alarmed is not watch and signal not in OUTCOMES:
            yield alarmed.end(run)
            alarmed = None
        if not alarmed:
            alarmed = watch if watch.raises_alarm(run) else None
        elif alarmed.ends_alarm(run):
            yield alarmed.end(run)
            alarmed = None
            watch.add(run)
        if alarmed and (run.run, signal) in accepted:
            yield alarmed.end(run, accepted=True)
            watches[setup] = _Watch(
                signal, tasks, [one for one in alarmed.suspect if setups[one.run] == setup]
            )
            alarmed = None
    if alarmed:
        yield alarmed.alarm()


def _setups(signal: Signal, runs: Runs) -> Iterator[_Setup]:
    """Yield, for each run, those of the user's choices that set the signal's level."""
    parts = ("config", "agent", "prices") if signal == "cost" else ("config", "agent")
    is_share = signal in ("cache", "model-mix")
    for run, task_set in zip(runs, _task_sets(runs) if is_share else [0] * len(runs), strict=True):
        yield (task_set, *map(run.setup.get, parts))


def _task_sets(runs: Runs) -> Iterator[int]:
    """Number each run's set of tasks. A new set begins when the user has replaced most of them."""
    number = 0
    seen = np.zeros(len(runs[0].task_names), dtype=bool)
    for before, run in pairwise([runs[0], *runs]):
        tasks = run.scores.tasks
        if run.setup.get("tasks") != before.setup.get("tasks") and 2 * seen[tasks].sum() < len(tasks):
            number += 1
        seen[tasks] = True
        yield number
