"""The alarm of a watch that sees nothing: its runs end early, or measure nothing."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from benchgate.results.alarms import Accepted
from benchgate.results.history_figures import Alarm
from benchgate.results.route_runs import Runs
from benchgate.util.markup import count


class RunEnding(NamedTuple):
    run: str
    problem: str | None
    """Why the watch learnt nothing from it, as a sentence."""


def problem_with(routes: Runs) -> str | None:
    """Say what keeps one run's routes from being watched, if anything does."""
    fresh = [route for route in routes if route.trials]
    if not all(route.complete for route in routes):
        return "Some trials did not finish."
    if not fresh:
        return "It has no trials of its own."
    for route in fresh:
        if not route.is_measured:
            return f"Nothing was measured for {route.name}."
        if 2 * route.unknown > route.trials:
            return f"Faults decided most trials of {route.name}."
    return None


def find_alarms(name: str, endings: Iterable[RunEnding], accepted: Accepted = ()) -> Iterator[Alarm]:
    """Yield one alarm for each stretch of runs that have a problem."""
    stretch: list[RunEnding] = []
    for ending in endings:
        if ending.problem:
            stretch.append(ending)
        is_accepted = bool(ending.problem) and (ending.run, "stopped") in accepted
        if stretch and (is_accepted or not ending.problem):
            yield _of_stretch(name, stretch) | {"ended": ending.run, "accepted": is_accepted}
            stretch = []
    if stretch:
        yield _of_stretch(name, stretch)


def _of_stretch(name: str, stretch: list[RunEnding]) -> Alarm:
    first = stretch[0].run
    reason = " ".join(str(stretch[-1].problem).split()).removesuffix(".")
    return alarm(name, first, f"{count(len(stretch), 'run')} gave no whole result, since {first}. {reason}")


def alarm(name: str, since: str, text: str) -> Alarm:
    return Alarm(
        route=name,
        group="",
        signal="stopped",
        since=since,
        raised=since,
        ended=None,
        accepted=False,
        tasks=[],
        text=text,
    )
