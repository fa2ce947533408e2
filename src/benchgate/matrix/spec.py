"""The spec of a matrix: benchmarks x cells x tasks x repetitions."""

from pathlib import PurePath
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from benchgate.profiles.profile import Settings
from benchgate.profiles.spec import TIMEOUT_SECONDS, Actor, Profiled
from benchgate.runs.plan import when_set
from benchgate.spec.fields import Count, Dollars, LocalPath, Section, Text, Word, listed, not_bool
from benchgate.util.files import Json

JUDGE, ANALYST = "judge", "analyst"
"""The seats that are not cells."""
MAX_CONCURRENCY = 256


def _by_file_name(value: object) -> object:
    """Expand a shorthand. One file, or a list of them, stands for benchmarks with the files' names."""
    paths = listed(value)
    if isinstance(paths, list) and all(isinstance(path, str) for path in paths):
        if len(named := {PurePath(path).stem: path for path in paths}) < len(paths):
            raise ValueError("two files have one name; write `name: file` lines")
        return named
    return value


def _by_route(value: object) -> object:
    """Expand a shorthand.

    A list of routes stands for a cell on each, and so does a name with nothing after it.
    """
    if isinstance(value, dict):
        return {name: {} if cell is None else cell for name, cell in value.items()}
    return {str(route): route for route in (value if isinstance(value, list) else [value])}


class Benchmark(Section):
    adapter: Text = "questions"
    path: LocalPath | None = None
    split: Text | None = None
    """Takes the tasks of this split. In a file that has no splits, it names the split of them all."""
    ids: Annotated[list[Text], Field(min_length=1), BeforeValidator(listed)] | None = None
    limit: Count | None = None
    """The first so many."""
    sample: Count | None = when_set()
    """So many, drawn at random."""
    seed: Annotated[int, BeforeValidator(not_bool)] | None = when_set()
    """Of the sample. By default 0."""
    options: Json = Field(default={})
    """The adapter's own."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"path": value}

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> Self:
        if self.limit and self.sample:
            raise ValueError("give `limit` or `sample`, not both")
        if self.seed is not None and not self.sample:
            raise ValueError("`seed` goes with `sample`")
        return self


class Cell(Actor):
    best_of: Count | None = None
    rounds: Count | None = None


class MatrixSpec(Profiled):
    CHOICES: ClassVar[dict[str, str]] = {
        "benchmarks": "a file of questions, or {NAME: {adapter: hotpotqa, path: FILE}}",
        "ceiling_usd": "the most that the run may spend, in dollars",
    }

    workload: Annotated[Literal["matrix"], Word]
    benchmarks: Annotated[dict[str, Benchmark], BeforeValidator(_by_file_name)]
    ceiling_usd: Dollars
    cells: Annotated[dict[str, Cell], Field(min_length=1), BeforeValidator(_by_route)] | None = None
    """The first is the baseline. By default, one for each route."""
    profile: Settings = Field(default_factory=Settings)
    """Fields for every cell's profile. A cell's own win."""
    judge: Actor | None = None
    analyst: Actor | None = None
    repetitions: Count = 1
    best_of: Count = 1
    rounds: Count = 1
    concurrency: Annotated[Count, Field(le=MAX_CONCURRENCY)] = 4
    """Trials at once, over all cells."""
    timeout_sec: Count = TIMEOUT_SECONDS
    """For each call."""
    margin_points: Annotated[float, Field(ge=0, le=100), BeforeValidator(not_bool)] = 5

    @model_validator(mode="after")
    def _seats_fit(self) -> Self:
        if taken := {JUDGE, ANALYST} & set(self.cells or {}):
            raise ValueError(f"a cell cannot be called `{min(taken)}`")
        rounds = [cell.rounds or self.rounds for cell in (self.cells or {}).values()]
        if self.analyst and max(rounds, default=self.rounds) < 2:
            raise ValueError("an `analyst` steers the next round, so it needs `rounds` of 2 or more")
        return self
