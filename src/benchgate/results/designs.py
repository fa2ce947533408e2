"""The designs of an experiment: from the trials so far, which trials come next, and which routes stop.

A design is a pure value. The flow, the plan and the studies of error rates all use the same one.
"""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from benchgate.results import compare, endings
from benchgate.results.figures import Ending
from benchgate.results.outcomes import Cost, LookPosition, Outcome, RouteResults

type Endings = Mapping[str, Ending | None]
"""The routes that one look stopped. None marks a route that had stopped, and now goes on."""


@dataclass(frozen=True)
class Decision:
    text: str
    endings: Endings = field(default_factory=dict)
    trials: Mapping[str, list[str]] = field(default_factory=dict)
    """For each route, the task of each trial to run next."""
    sets_aside_stored: bool = False
    """Set, in place of a look, where the baseline has drifted from its stored trials."""


class Design(Protocol):
    """`routes` has the baseline first, and `taken` has the endings of each look so far."""

    def first_trials(self) -> list[str]:
        """Name the task of each trial with which a route starts."""

    def is_open(self, routes: Sequence[str], taken: Sequence[Endings]) -> bool:
        """Say whether a look is still to be taken."""

    def look(self, routes: list[RouteResults], taken: Sequence[Endings]) -> Decision | None:
        """Decide what follows. There is no decision while no route can be judged."""

    def as_seen(self, routes: list[RouteResults], taken: Sequence[Endings]) -> list[RouteResults]:
        """Mark each route with the last look in which it took part."""


@dataclass(frozen=True)
class FixedAttempts:
    tasks: Sequence[str]
    attempts: int

    def first_trials(self) -> list[str]:
        return list(self.tasks) * self.attempts

    def is_open(self, routes: Sequence[str], taken: Sequence[Endings]) -> bool:
        return False

    def look(self, routes: list[RouteResults], taken: Sequence[Endings]) -> Decision | None:
        return None

    def as_seen(self, routes: list[RouteResults], taken: Sequence[Endings]) -> list[RouteResults]:
        return routes


def rotating_sample(tasks: Sequence[str], attempts: int, size: int, turn: int) -> FixedAttempts:
    """Make the design of one turn. No result has a say in the order of the tasks."""
    order = _shuffled(tasks, seed=0)
    size = min(size, len(order))
    return FixedAttempts([order[(turn * size + n) % len(order)] for n in range(size)], attempts)


def deal(tasks: Sequence[str], rounds: int, seed: int) -> list[list[str]]:
    order = _shuffled(tasks, seed)
    return [sorted(order[start::rounds]) for start in range(rounds)]


def _shuffled(tasks: Sequence[str], seed: int) -> list[str]:
    order = sorted(tasks)
    random.Random(seed).shuffle(order)
    return order


@dataclass(frozen=True)
class Rounds:
    """More tasks after each look. A route that runs them all is judged as in a plain run."""

    rounds: Sequence[Sequence[str]]
    attempts: int
    margin: float

    def first_trials(self) -> list[str]:
        return list(self.rounds[0]) * self.attempts

    def is_open(self, routes: Sequence[str], taken: Sequence[Endings]) -> bool:
        return len(taken) < len(self.rounds) and bool(still_running(routes[1:], taken))

    def look(self, routes: list[RouteResults], taken: Sequence[Endings]) -> Decision:
        number = len(taken) + 1
        running = still_running([route.name for route in routes[1:]], taken)
        baseline, *others = (self._up_to(route, number) for route in routes)
        pairs = compare.paired(baseline, others, "reward-kept", "similar-tasks")
        stopped: dict[str, Ending] = {}
        sentences = []
        for pair, quality in zip(pairs, compare.qualities(pairs, self.margin), strict=True):
            name = pair.other.name
            if name not in running:
                continue
            if quality.verdict != "inconclusive":
                stopped[name] = "verdict"
            elif number == len(self.rounds):
                stopped[name] = "last-look"
            elif not quality.obstacle and endings.pause(pair, self.margin) == "unlikely":
                stopped[name] = "unlikely"
            sentences.append(endings.at_a_look(name, quality.verdict, stopped.get(name)))

        text = f"After round {number} of {len(self.rounds)}: {'; '.join(sentences)}"
        going_on = [route for route in routes[1:] if route.name in running and route.name not in stopped]
        if not going_on:
            return Decision(text, stopped)
        wanted = list(self.rounds[number]) * self.attempts
        trials = {route.name: missing(wanted, route.outcomes) for route in (routes[0], *going_on)}
        return Decision(text, stopped, trials)

    def as_seen(self, routes: list[RouteResults], taken: Sequence[Endings]) -> list[RouteResults]:
        stops = [last_look(route.name, taken) for route in routes[1:]]
        rounds = [number if ending else len(self.rounds) for number, ending in stops]
        others = [
            self._up_to(route, number, ending)
            for route, number, (_, ending) in zip(routes[1:], rounds, stops, strict=True)
        ]
        return [self._up_to(routes[0], max(rounds)), *others]

    def _up_to(self, route: RouteResults, number: int, ending: Ending | None = None) -> RouteResults:
        """Return the route's trials of the first rounds. Stored ones may be of later tasks."""
        later = {bare_name(task) for tasks in self.rounds[number:] for task in tasks}
        outcomes = [outcome for outcome in route.outcomes if bare_name(outcome.selector) not in later]
        if len(outcomes) < len(route.outcomes):
            cost = Cost.total([outcome.latest.cost for outcome in outcomes])
            route = replace(route, outcomes=outcomes, cost=cost, traffic={})
        position = LookPosition(number, len(self.rounds), sum(map(len, self.rounds)), ending=ending)
        planned = sum(map(len, self.rounds[:number])) * self.attempts
        return replace(route, position=position, planned=planned, harbor_mean=None)


def last_look(route: str, taken: Sequence[Endings]) -> tuple[int, Ending | None]:
    """Return the last look in which a route took part, or 0, and why it stopped there, if it did."""
    last = 0
    ending = None
    for number, stopped in enumerate(taken, 1):
        if not ending or route in stopped:
            last = number
            ending = stopped.get(route)
    return last, ending


def still_running(routes: Sequence[str], taken: Sequence[Endings]) -> list[str]:
    return [route for route in routes if not last_look(route, taken)[1]]


def missing(wanted: Sequence[str], outcomes: Sequence[Outcome]) -> list[str]:
    """Name the task of each wanted trial that is not among the outcomes."""
    made = Counter(bare_name(outcome.selector) for outcome in outcomes)
    return [task for task, times in Counter(wanted).items() for _ in range(times - made[bare_name(task)])]


def bare_name(task: str) -> str:
    """Return the last part of a task's name, on which a dataset's listing and a trial's result agree."""
    return task.rpartition("/")[2]
