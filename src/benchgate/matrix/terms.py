"""The terms of a matrix plan. A run is carried out from these and from nothing else."""

from collections.abc import Iterable

from pydantic import BaseModel

from benchgate.matrix.spec import ANALYST
from benchgate.matrix.spec import Benchmark as Source
from benchgate.profiles.terms import ActorTerms


class Benchmark(BaseModel):
    name: str
    source: Source
    tasks: int
    digest: str
    """Of the chosen tasks: ids, prompts and gold answers."""
    grading: str
    needs_judge: bool
    official: bool
    plugin: str | None = None
    """The distribution and version of an adapter that is not ours."""


class Cell(BaseModel):
    name: str
    """Also the name of its seat."""
    best_of: int
    rounds: int


class MatrixTerms(ActorTerms):
    benchmarks: list[Benchmark]
    unavailable: dict[str, str]
    """Each benchmark that cannot run, and why."""
    cells: list[Cell]
    repetitions: int
    concurrency: int
    timeout_sec: int
    margin_points: float
    reruns: list[str] = []
    """Trials that a fault decided, and that a resume was approved to repeat."""

    @property
    def trials(self) -> int:
        return self.questions(self.benchmarks) * len(self.cells)

    def questions(self, benchmarks: Iterable[Benchmark]) -> int:
        """Count one cell's trials of these benchmarks."""
        return sum(benchmark.tasks for benchmark in benchmarks) * self.repetitions

    def method(self, cell: Cell) -> str:
        """Return how a cell goes about a task, apart from its model."""
        actor = self.seats[cell.name]
        parts = [actor.backend + (f" by {actor.search}" if actor.search else "")]
        if cell.best_of > 1:
            parts.append(f"best of {cell.best_of}")
        if cell.rounds > 1:
            analyst = " with an analyst" if ANALYST in self.seats else ""
            parts.append(f"up to {cell.rounds} rounds{analyst}")
        return ", ".join(parts)
