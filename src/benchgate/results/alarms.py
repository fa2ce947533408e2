"""Raise and end the alarms of one route, by a self-starting CUSUM on each signal.

See docs/reference/alarms.md.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from statistics import fmean

from benchgate.results import signals
from benchgate.results.history_figures import Alarm, Signal
from benchgate.results.signals import Level, Runs
from benchgate.util.markup import some

REFERENCE_RUNS = 7
EARLY_LIMIT = 4.2
"""Until the reference is that long, only one run that departs by this many standard
errors raises an alarm.
"""
SCORE_RULE, OTHER_RULE = (0.5, 4.6), (1.0, 5.0)
"""What is taken off each run's departure, and the sum that raises an alarm.

The score gets most of the error rate.
"""


@dataclass
class _Watch:
    """The state of one signal."""

    signal: Signal
    usual: list[int] = field(default_factory=list)
    total: float = 0
    began: int = 0
    departures: list[float] = field(default_factory=list)
    """Those of each run since an alarm began. Empty while there is none."""

    def level(self, runs: Runs) -> Level:
        level = signals.LEVELS[self.signal]()
        for number in self.usual:
            level.add(runs[number])
        return level


def of(runs: Runs, accepted: Collection[str] = ()) -> list[Alarm]:
    """Watch runs of one setup, oldest first. After a run that is `accepted`, what is alarming is usual."""
    return [alarm for signal in signals.LEVELS for alarm in _of_signal(_Watch(signal), runs, accepted)]


def _of_signal(watch: _Watch, runs: Runs, accepted: Collection[str]) -> Iterator[Alarm]:
    slack, limit = SCORE_RULE if watch.signal == "score" else OTHER_RULE
    level, raised = watch.level(runs), 0
    for number, run in enumerate(runs):
        departure = level.departure(run)
        if watch.departures:
            if departure is not None and _has_recovered(watch, departure, slack, limit):
                yield _alarm(watch, level, runs[:number], raised) | {"ended": run["run"]}
                watch.total, watch.departures = 0, []
        elif departure is not None and _is_alarming(watch, number, departure, slack, limit):
            watch.usual = [earlier for earlier in watch.usual if earlier < watch.began]
            level, raised, watch.total = watch.level(runs), number, limit
            watch.departures = [level.departure(one) or 0 for one in runs[watch.began : number + 1]]
        if not watch.departures:
            watch.usual.append(number)
            level.add(run)
        elif run["run"] in accepted:
            yield _alarm(watch, level, runs[: number + 1], raised) | {"ended": run["run"], "accepted": True}
            watch.usual, watch.total, watch.departures = list(range(watch.began, number + 1)), 0, []
            level = watch.level(runs)
    if watch.departures:
        yield _alarm(watch, level, runs, raised)


def _is_alarming(watch: _Watch, number: int, departure: float, slack: float, limit: float) -> bool:
    if not watch.total or departure > slack + limit:
        watch.began = number
    if len(watch.usual) < REFERENCE_RUNS:
        return departure > EARLY_LIMIT
    watch.total = max(watch.total + departure - slack, 0)
    return watch.total > limit


def _has_recovered(watch: _Watch, departure: float, slack: float, limit: float) -> bool:
    """Let the sum fall again.

    A run counts for the alarm if it is nearer to the alarm's level than to the usual.
    """
    watch.total = min(watch.total + departure - max(slack, fmean(watch.departures) / 2), limit)
    watch.departures.append(departure)
    return watch.total <= 0


def _alarm(watch: _Watch, level: Level, runs: Runs, raised: int) -> Alarm:
    first = runs[watch.began]
    size, tasks = level.change(runs[watch.began :])
    return Alarm(
        route=first["name"],
        group=first["group"],
        signal=watch.signal,
        since=first["run"],
        raised=runs[raised]["run"],
        ended=None,
        accepted=False,
        tasks=tasks,
        text=f"{size}, since {first['run']}" + (f". Most of all at {some(tasks)}" if tasks else ""),
    )
