"""Carry out a design in a simulated world, as the flow does on Harbor, and get the product's own report."""

from dataclasses import dataclass, field, replace

import worlds
from worlds import World

from benchgate.results import summary
from benchgate.results.designs import Design, Endings
from benchgate.results.figures import Report, Scope
from benchgate.results.outcomes import Outcome, RouteResults, Study
from benchgate.results.until_settled import UntilSettled


@dataclass
class Experiment:
    world: World
    design: Design
    margin: float = 0.05
    task_value_usd: float | None = None
    trials: list[list[Outcome]] = field(default_factory=list)
    taken: list[Endings] = field(default_factory=list)

    def start(self, stored: list[Outcome] | None = None, fresh: list[str] | None = None) -> "Experiment":
        """Run it to its end. With `stored` trials, the baseline starts with only the `fresh` ones."""
        first = self.design.first_trials()
        self.trials = [list(stored or []), *([] for _ in self.world.rates[1:])]
        for row in range(len(self.trials)):
            self._run(row, fresh if fresh and not row else first)
        return self._look_until_it_ends()

    def settle(self) -> "Experiment":
        """Go on, as `benchgate settle` does."""
        design = self.design
        if not isinstance(design, UntilSettled):
            design = UntilSettled(self.world.tasks, 1, self.margin)
        self.design = replace(design, goes_on_after=len(self.taken))
        return self._look_until_it_ends()

    def _look_until_it_ends(self) -> "Experiment":
        names = [str(row) for row in range(len(self.trials))]
        while self.design.is_open(names, self.taken):
            decision = self.design.look(self.routes, self.taken)
            if not decision:
                break
            if decision.sets_aside_stored:
                self.trials[0] = [outcome for outcome in self.trials[0] if not outcome.stored]
            else:
                self.taken.append(decision.endings)
            for name, tasks in decision.trials.items():
                self._run(int(name), tasks)
        return self

    def _run(self, row: int, tasks: list[str]) -> None:
        self.trials[row] += self.world.run(row, list(map(int, tasks)), len(self.taken) + 1)

    @property
    def routes(self) -> list[RouteResults]:
        return [worlds.route(row, list(trials)) for row, trials in enumerate(self.trials)]

    @property
    def spent(self) -> float:
        return sum(o.cost.low for route in self.routes for o in route.with_reruns if not o.stored) / 1e6

    def report(self) -> Report:
        scope: Scope = "these-tasks" if isinstance(self.design, UntilSettled) else "similar-tasks"
        routes = self.design.as_seen(self.routes, self.taken)
        return summary.summarize(
            Study("simulated", routes, 100 * self.margin, task_value_usd=self.task_value_usd, scope=scope)
        )
