"""Observations in the compact form that the watch works on, with each task followed by its digest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchgate.results.observations import Observation
from benchgate.results.settling import Floats

type Runs = Sequence["RouteRun"]


@dataclass(frozen=True, slots=True)
class Amounts:
    """One amount of each trial, with the number of its task."""

    tasks: NDArray[np.intp]
    values: Floats

    def counts(self, size: int) -> Floats:
        return np.bincount(self.tasks, minlength=size).astype(np.float64)

    def sums(self, size: int, power: int = 1) -> Floats:
        return np.bincount(self.tasks, self.values**power, size).astype(np.float64)


@dataclass(slots=True)
class RouteRun:
    """What one run saw of one route. The fields are those of an `Observation`."""

    run: str
    at: str | None
    group: str
    name: str
    simulated: bool
    complete: bool
    is_measured: bool
    margin_points: float
    setup: dict[str, str]
    trials: int
    faults: int
    unknown: int
    cache_share: float | None
    model_mix: dict[str, int]
    classifier: str | None
    cache_subsidy: float
    repeated: bool
    scores: Amounts
    costs: Amounts
    task_names: list[str]
    """By number. All the runs of one history share this list."""
    is_reference: bool = False


def task_means(amounts: Iterable[Amounts], size: int) -> Floats:
    """Return each task's mean over all these trials, and NaN for a task that has none."""
    counts = np.zeros(size)
    sums = np.zeros(size)
    for one in amounts:
        counts += one.counts(size)
        sums += one.sums(size)
    return sums / np.where(counts > 0, counts, np.nan)


def in_both(first: Floats, second: Floats) -> NDArray[np.intp]:
    """Return the numbers of the tasks that have a mean on both sides."""
    return np.flatnonzero(~np.isnan(first + second))


class _Task(NamedTuple):
    number: int
    checksum: str | None
    dataset: str | None
    """The digest of all the tasks beside which it was last seen."""


class Packer:
    """Turns the observations of one history into route runs, and numbers their tasks alike."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._by_name: dict[str, _Task] = {}
        self._by_checksum: dict[str, int] = {}

    def pack(self, seen: Observation) -> RouteRun:
        dataset = seen["setup"].get("tasks")
        tasks = seen["tasks"]
        numbers = [self._number(name, task.get("checksum"), dataset) for name, task in tasks.items()]
        return RouteRun(
            run=seen["run"],
            at=seen["at"],
            group=seen["group"],
            name=seen["name"],
            simulated=seen["simulated"],
            complete=seen["complete"],
            is_measured=bool(tasks) and seen.get("is_measured", True),
            margin_points=seen["margin_points"],
            setup=seen["setup"],
            trials=seen["trials"],
            faults=seen["faults"],
            unknown=seen["unknown"],
            cache_share=seen["cached_tokens"] / seen["prompt_tokens"] if seen["prompt_tokens"] else None,
            model_mix=seen["model_mix"],
            classifier=seen["classifier"],
            cache_subsidy=seen.get("cache_subsidy", 0),
            repeated=seen.get("repeated", False),
            scores=_amounts(numbers, [task["scores"] for task in tasks.values()]),
            costs=_amounts(numbers, [task["costs"] for task in tasks.values()]),
            task_names=self._names,
        )

    def _number(self, name: str, checksum: str | None, dataset: str | None) -> int:
        """Number a task: an edited one is new, and a renamed one is not.

        Harbor's checksum also covers litter such as `__pycache__`. So while the digest of the whole dataset
        holds, or where a checksum is missing, a task goes by its name.
        """
        known = self._by_name.get(name)
        if known and (known.checksum, known.dataset) == (checksum, dataset):
            return known.number
        if known and (not checksum or not known.checksum or (dataset and dataset == known.dataset)):
            number = known.number
        elif checksum in self._by_checksum:
            number = self._by_checksum[checksum]
            self._names[number] = name
        else:
            number = len(self._names)
            self._names.append(name)
        self._by_name[name] = _Task(number, checksum, dataset)
        if checksum:
            self._by_checksum[checksum] = number
        return number


def _amounts(numbers: list[int], by_task: list[list[float]]) -> Amounts:
    tasks = np.repeat(np.array(numbers, dtype=np.intp), [len(values) for values in by_task])
    return Amounts(tasks, np.array([value for values in by_task for value in values], dtype=np.float64))
