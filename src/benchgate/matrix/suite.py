"""What an adapter gives the matrix. A plug-in needs nothing else from benchgate but `errors.BadInput`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchgate.util.files import Json


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    prompt: str
    """All that a cell is shown. Its first line is a research shot's query."""
    gold: tuple[str, ...]
    """The accepted answers."""
    split: str | None = None
    choices: tuple[str, ...] = ()
    """The options that the prompt lists, from A on."""


@dataclass(frozen=True)
class Verdict:
    resolved: bool
    score: float
    """From 0 to 1."""
    detail: Json = field(default_factory=dict)


type Ask = Callable[[str], str]
"""Puts a prompt to the run's metered judge."""
type Judge = Callable[[Task, str, Ask], Verdict]
"""Grades a task's final answer."""


@dataclass(frozen=True)
class Suite:
    tasks: Sequence[Task]
    judge: Judge
    grading: str
    """How it grades, in a word or two, for the plan and the report."""
    needs_judge: bool = False
    """Whether `judge` uses its `Ask`. Its grades are then called model-labelled."""
    official: bool = False
    """A published benchmark, which is kept out of training exports."""
    form: str | None = None
    """The public benchmark whose form the file has. Its tasks are held out by default."""
    unread: tuple[str, ...] = ()
    """The file's columns that no cell is shown."""


type Adapter = Callable[[Path | None, Json], Suite]
"""Takes the spec's `path` and `options`. An exception is a failed preflight."""
