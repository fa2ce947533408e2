"""The design that repeats a fixed set of tasks until each route has a verdict, or pauses."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from benchgate.results import (
    allocation,
    compare,
    economics,
    endings,
    savings,
    stats,
    stopping_rule,
    stored_baseline,
    trials,
)
from benchgate.results.allocation import Forecast
from benchgate.results.designs import Decision, Endings, bare_name, last_look, missing
from benchgate.results.figures import Ending
from benchgate.results.outcomes import LookPosition, Outcome, RouteResults
from benchgate.results.pairs import Pair
from benchgate.results.settling import Counts, Estimate, Floats
from benchgate.results.stopping_rule import StoppingRule
from benchgate.results.trials import Trials

type Need = Literal["quality", "cost", "enough-for-cost"]
"""What a route's next trials are for."""
type Step = Ending | Need

_NEEDS: tuple[Need, ...] = ("quality", "cost", "enough-for-cost")


@dataclass(frozen=True)
class UntilSettled:
    tasks: Sequence[str]
    attempts: int
    margin: float
    is_race: bool = False
    """Whether only the cheapest route that is no worse is wanted."""
    goes_on_after: int | None = None
    """The looks that had been taken when the user last chose `settle`. That also settles an unclear cost."""
    noise: Mapping[str, float] = field(default_factory=dict)
    """What to expect of each task, by the baseline's earlier trials. It steers, and is no evidence."""
    dropped: Collection[str] = ()
    """The candidates whose providers failed."""
    task_value_usd: float | None = None
    concurrency: int = 1
    """How many trials of a route run at once. Many make the looks fewer and larger."""

    def first_trials(self) -> list[str]:
        return list(self.tasks) * self.attempts

    def is_open(self, routes: Sequence[str], taken: Sequence[Endings]) -> bool:
        is_running = any(not self._last_look(route, taken)[1] for route in routes[1:])
        return is_running or len(taken) == self.goes_on_after

    def as_seen(self, routes: list[RouteResults], taken: Sequence[Endings]) -> list[RouteResults]:
        return [self._at(route, *self._last_look(route.name, taken)) for route in routes]

    def look(self, routes: list[RouteResults], taken: Sequence[Endings]) -> Decision | None:
        number = len(taken) + 1
        if number == 1 and (drifted := self._drift(routes[0])):
            return drifted
        before = {route.name: self._last_look(route.name, taken) for route in routes[1:]}
        is_fresh_start = len(taken) == self.goes_on_after
        in_play = [
            name
            for name, (_, ending) in before.items()
            if not ending or (is_fresh_start and ending not in ("dearer", "dropped"))
        ]
        others = [
            self._at(route, number) if route.name in in_play else self._at(route, *before[route.name])
            for route in routes[1:]
        ]
        pairs = compare.paired(
            self._at(routes[0], number), others, "reward-kept", "these-tasks", self.task_value_usd
        )
        qualities = dict(zip(before, compare.qualities(pairs, self.margin), strict=True))
        steps = {
            pair.other.name: self._step(pair, qualities[pair.other.name], len(pairs), is_fresh_start)
            for pair in pairs
            if pair.other.name in in_play
        }
        if all(step == "unfit" for step in steps.values()):
            return None
        if self.is_race:
            passed = [name for name, quality in qualities.items() if quality.passes]
            unsettled = [name for name in steps if name not in passed and steps[name] != "unfit"]
            steps |= dict.fromkeys(self._outpriced(routes, unsettled, passed), "dearer")
        if is_fresh_start:
            steps |= dict.fromkeys(_to_go_on(steps, any(q.passes for q in qualities.values())), "quality")

        needs: dict[str, Need] = {name: need for name in steps for need in _NEEDS if steps[name] == need}
        if number == self._looks:
            steps |= dict.fromkeys(needs, "last-look")
            needs = {}
        stopped = {name: None if name in needs else _as_ending(step) for name, step in steps.items()}
        sentences = []
        for name, ending in stopped.items():
            for_cost = (
                ", and goes on until its cost can be judged"
                if needs.get(name, "quality") != "quality"
                else ""
            )
            sentences.append(endings.at_a_look(name, qualities[name].verdict, ending) + for_cost)
        return Decision(f"After look {number}: {'; '.join(sentences)}", stopped, self._trials(routes, needs))

    def forecast(
        self,
        costs: Floats,
        made: Counts,
        *,
        difference: float = 0,
        now: Estimate | None = None,
        amounts: Floats | None = None,
    ) -> Forecast:
        """Forecast the looks that follow the trials `made`."""
        return allocation.forecast_quality(
            replace(self._rule, claims=len(costs) - 1),
            costs,
            made,
            difference=difference,
            now=now,
            noise=self._noise,
            pause=self._pause,
            amounts=amounts,
        )

    @property
    def _looks(self) -> int:
        return (self.goes_on_after or 0) + 1 + allocation.MOST_LOOKS

    @property
    def _rule(self) -> StoppingRule:
        return StoppingRule(self.margin, step=stopping_rule.step_of_a_run(self.margin, self.concurrency))

    @property
    def _pause(self) -> float:
        return stopping_rule.PAUSE_IN_A_RACE if self.is_race else stopping_rule.PAUSE

    @property
    def _noise(self) -> Floats:
        return np.array([self.noise.get(task, allocation.expected_noise([])) for task in self.tasks])

    def _last_look(self, route: str, taken: Sequence[Endings]) -> tuple[int, Ending | None]:
        return (0, "dropped") if route in self.dropped else last_look(route, taken)

    def _at(self, route: RouteResults, look: int, ending: Ending | None = None) -> RouteResults:
        position = LookPosition(
            max(look, 1), self._looks, len(self.tasks), repeats=True, looked=bool(look), ending=ending
        )
        trials_a_look = self._rule.step / self.margin**2
        return replace(route, position=position, trials_a_look=trials_a_look, harbor_mean=None)

    def _step(self, pair: Pair, quality: compare.Quality, routes: int, is_fresh_start: bool) -> Step:
        if quality.obstacle not in (None, "faults") or not pair.is_mostly_known:
            return "unfit"
        if not quality.passes:
            pause = endings.pause(pair, self.margin, self._pause)
            if pause == "unlikely" and quality.verdict == "worse":
                return "verdict"
            return pause or "quality"
        saving = savings.judge(pair, compare.cost_alpha(pair, routes))
        is_unclear = saving["cost_verdict"] == "unclear"
        made = trials.attempts(pair.shared)
        if is_unclear and (allocation.for_a_cost_verdict(made) > made).any():
            return "enough-for-cost"
        if self.goes_on_after is None or saving["cost_verdict"] in ("dearer", "unknown"):
            return "verdict"
        if is_unclear and savings.could_be_shown(saving):
            if is_fresh_start or savings.least_seen(saving) >= allocation.SMALLEST_SAVING:
                return "cost"
        elif not is_unclear and economics.reliability(pair, self.margin) == "unclear":
            return "quality"
        return "verdict"

    def _of_tasks(self, outcomes: list[Outcome]) -> Trials:
        names = (bare_name(outcome.selector) for outcome in outcomes)
        return Trials.of(outcomes, names, list(map(bare_name, self.tasks)))

    def _outpriced(self, routes: list[RouteResults], unsettled: list[str], passed: list[str]) -> list[str]:
        """Name the routes that are clearly dearer than the baseline, or than one that is no worse."""
        cheap_enough = [routes[0].name, *passed]
        costs = {
            route.name: self._of_tasks(route.outcomes).mean_costs()
            for route in routes
            if route.name in (*cheap_enough, *unsettled)
        }
        return [
            name for name in unsettled if any(_is_dearer(costs[name], costs[other]) for other in cheap_enough)
        ]

    def costs_and_attempts(self, routes: list[RouteResults]) -> tuple[Floats, Counts]:
        """Return each task's cost at the first look, by which attempts are shared out, and those made."""
        made = [self._of_tasks(route.outcomes) for route in routes]
        seen = np.array([own.where(own.of_first_look).mean_costs() for own in made])
        return allocation.planning_costs(seen), trials.attempts(made)

    def _trials(self, routes: list[RouteResults], needs: dict[str, Need]) -> dict[str, list[str]]:
        """Choose the next trials. The slow tasks come first, so that nobody waits long for the last one."""
        if not needs:
            return {}
        routes = [routes[0], *(route for route in routes[1:] if route.name in needs)]
        costs, made = self.costs_and_attempts(routes)
        fresh = made.copy()
        fresh[0] = self._of_tasks([o for o in routes[0].outcomes if not o.stored]).attempts
        added = np.zeros_like(made)
        for need in set(needs.values()):
            rows = [0, *(row for row in range(1, len(routes)) if needs[routes[row].name] == need)]
            counted = (fresh if need == "cost" else made)[rows]
            added[rows] = np.maximum(added[rows], self._attempts(need, costs[rows], counted) - counted)
        order = np.argsort(-self._seconds(routes, costs), kind="stable").tolist()
        return {
            route.name: [self.tasks[task] for task in order for _ in range(more[task])]
            for route, more in zip(routes, added.tolist(), strict=True)
        }

    def _seconds(self, routes: list[RouteResults], costs: Floats) -> Floats:
        """Return what each task took at the first look. Where no time is known, its cost stands in."""
        first = self._of_tasks([o for route in routes for o in route.outcomes if o.look == 1])
        seconds = np.zeros(len(self.tasks))
        np.maximum.at(seconds, first.places, [outcome.seconds or 0 for outcome in first.outcomes])
        return seconds if seconds.any() else np.array(costs[0])

    def _attempts(self, need: Need, costs: Floats, made: Counts) -> Counts:
        match need:
            case "quality":
                return allocation.for_quality(self._rule, costs, made, self._noise)
            case "cost":
                return allocation.for_cost(costs, made)
            case "enough-for-cost":
                return allocation.for_a_cost_verdict(made)

    def _drift(self, baseline: RouteResults) -> Decision | None:
        """Hold the baseline's fresh trials against its stored ones."""
        known = [outcome for outcome in baseline.outcomes if not outcome.latest.fault]
        stored = self._of_tasks([outcome for outcome in known if outcome.stored])
        fresh = self._of_tasks([outcome for outcome in known if not outcome.stored])
        both = trials.attempts([stored, fresh]).all(axis=0)
        if not both.any() or not (how := stored_baseline.drift(stored.on(both), fresh.on(both))):
            return None
        ran = [outcome for outcome in baseline.outcomes if not outcome.stored]
        return Decision(
            f"The stored trials of {baseline.name} were set aside, since {how}.",
            trials={baseline.name: missing(self.first_trials(), ran)},
            sets_aside_stored=True,
        )


def _as_ending(step: Step) -> Ending:
    assert step not in ("quality", "cost", "enough-for-cost")
    return step


def _to_go_on(steps: dict[str, Step], has_a_pass: bool) -> list[str]:
    """Name the routes that `settle` keeps from pausing. Unlikely ones go on only if no other is left."""
    paused = [name for name, step in steps.items() if step == "paused"]
    if paused or has_a_pass or any(step in _NEEDS for step in steps.values()):
        return paused
    return [name for name, step in steps.items() if step == "unlikely"]


def _is_dearer(costs: Floats, than: Floats) -> bool:
    """Say whether one route's mean costs, task by task, are clearly above another's."""
    known = np.isfinite(costs) & np.isfinite(than)
    if known.sum() < stats.FEWEST_FOR_RATIO or costs[known].sum() <= than[known].sum():
        return False
    return stats.ratio_interval(than[known], costs[known])[0] > 1
