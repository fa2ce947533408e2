"""A route's trials as columns, from which the statistics are made."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from benchgate.results.figures import Rule
from benchgate.results.outcomes import Outcome
from benchgate.results.settling import Counts, Floats, Tally
from benchgate.util import money

type Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Trials:
    """Each column has a value for each trial. Sums and means have one for each task."""

    outcomes: list[Outcome]
    places: Counts
    """Where each trial's task is in `tasks`."""
    tasks: list[str]

    @classmethod
    def of(cls, outcomes: list[Outcome], names: Iterable[str], tasks: list[str]) -> "Trials":
        """Take the trials of these tasks, each as it was last rerun. `names` has the task of each trial."""
        place = {task: number for number, task in enumerate(tasks)}
        places = np.array([place.get(name, -1) for name in names], dtype=np.int64)
        return cls([o.latest if o.rerun else o for o in outcomes], places, tasks).where(places >= 0)

    def where(self, kept: Flags) -> "Trials":
        """Keep some of the trials, and all the tasks."""
        if kept.all():
            return self
        return Trials(list(compress(self.outcomes, kept)), self.places[kept], self.tasks)

    def on(self, kept: Flags) -> "Trials":
        """Keep some of the tasks."""
        if kept.all():
            return self
        own = self.where(kept[self.places])
        return Trials(own.outcomes, kept.cumsum()[own.places] - 1, list(compress(self.tasks, kept)))

    @cached_property
    def by_task(self) -> dict[str, list[Outcome]]:
        tasks = defaultdict(list)
        for place, outcome in zip(self.places.tolist(), self.outcomes, strict=True):
            tasks[self.tasks[place]].append(outcome)
        return dict(tasks)

    @cached_property
    def attempts(self) -> Counts:
        return np.bincount(self.places, minlength=len(self.tasks))

    def sums(self, values: Floats | Flags) -> Floats:
        return np.bincount(self.places, values, len(self.tasks)).astype(float)

    def means(self, values: Floats | Flags) -> Floats:
        """Average the values that are not NaN. A task that has none gets NaN."""
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return self.sums(np.where(known, values, 0)) / self.sums(known)

    @cached_property
    def errored(self) -> Flags:
        return np.array([bool(o.error) for o in self.outcomes], dtype=bool)

    @cached_property
    def faulted(self) -> Flags:
        return np.array([bool(o.fault) for o in self.outcomes], dtype=bool)

    @cached_property
    def stored(self) -> Flags:
        return np.array([o.stored for o in self.outcomes], dtype=bool)

    @property
    def of_first_look(self) -> Flags:
        return np.array([o.look == 1 for o in self.outcomes], dtype=bool)

    @cached_property
    def rewards(self) -> Floats:
        return np.array([o.score for o in self.outcomes], dtype=float)

    def scores(self, rule: Rule) -> Floats:
        return np.array([o.score_under(rule) for o in self.outcomes]) if self.errored.any() else self.rewards

    @cached_property
    def paid(self) -> Floats:
        """Two rows of micro-dollars: the least that each trial cost, and the most, which may be infinite."""
        return _bounds([o.cost.low for o in self.outcomes], [o.cost.high for o in self.outcomes])

    @cached_property
    def with_own_cache(self) -> Floats:
        """The same, as if no trial had read from the cache more than it had itself sent."""
        if not any(o.cache_subsidy for o in self.outcomes):
            return self.paid
        return self.paid + _bounds(*zip(*(o.cache_subsidy or (0, 0) for o in self.outcomes), strict=True))

    def mean_costs(self, *, own_cache: bool = False) -> Floats:
        """Average the dollars of the trials whose cost is known, and that no fault cut short."""
        known = np.array([None if o.fault else o.cost.value for o in self.outcomes], dtype=float)
        if own_cache:
            known += self.with_own_cache[0] - self.paid[0]
        return self.means(known) / money.MICRO


def _bounds(least: Sequence[int | None], most: Sequence[int | None]) -> Floats:
    bounds = np.array([least, most], dtype=float)
    return np.where(np.isnan(bounds), np.inf, bounds)


def attempts(routes: Iterable[Trials]) -> Counts:
    return np.array([trials.attempts for trials in routes])


def tally(routes: Sequence[Trials], amounts: Sequence[Floats]) -> Tally:
    columns = list(zip(routes, amounts, strict=True))
    sums = np.array([trials.sums(values) for trials, values in columns])
    squares = np.array([trials.sums(values**2) for trials, values in columns])
    return Tally(attempts(routes), sums, squares)
