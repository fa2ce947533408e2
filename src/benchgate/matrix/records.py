"""A matrix run's results: a line for each finished trial, with every shot in it."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from benchgate.errors import BadInput
from benchgate.matrix.events import JudgeChecked
from benchgate.matrix.terms import MatrixTerms
from benchgate.meter import ledger
from benchgate.profiles.answer import Answer
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.files import Json

FILE = "trials.jsonl"
AGAIN = "+"
"""Ends the id of a trial that repeats another."""
MODEL_LABELLED = "model-labelled"


class Attempt(BaseModel):
    """One answer of a cell, and its verdict."""

    sample: int
    round: int
    at: str
    reply: Answer
    final: str = ""
    resolved: bool = False
    score: float | None = None
    """None if it was never judged."""
    detail: Json = {}
    error: str | None = None
    message: str = ""
    fault: str | None = None


class Trial(BaseModel):
    id: str
    benchmark: str
    cell: str
    task: str
    repetition: int
    checksum: str
    split: str
    profile: str
    """The digest of the cell's profile."""
    started: str
    ended: str
    attempts: list[Attempt]

    @property
    def best(self) -> Attempt:
        return max(self.attempts, key=lambda a: (a.resolved, a.score or 0, not a.error))

    @property
    def fault(self) -> str | None:
        """Who, if not the model, kept it from passing."""
        faults = {attempt.fault for attempt in self.attempts}
        return None if self.best.resolved else next((who for who in ("ours", "route") if who in faults), None)


def path(run: Run) -> Path:
    return run.folder / FILE


def trial_id(benchmark: str, cell: str, task: str, repetition: int) -> str:
    return "/".join(
        quote(part, safe="", errors="replace") for part in (benchmark, cell, task, str(repetition))
    )


def shot_id(trial: str, sample: int, round: int) -> str:
    """Name a shot. The ledger's `session` of each of a shot's calls starts with this."""
    return f"{trial}#{sample}.{round}"


def trial_of(call: ledger.Call) -> str:
    return (call.session or "").partition("#")[0]


def trials(run: Run) -> Iterator[Trial]:
    for number, row in files.read_lines(path(run)):
        try:
            yield Trial.model_validate(row)
        except ValidationError:
            raise BadInput(f"{path(run)}, line {number} is damaged. Restore the file from a copy.") from None


def unavailable(run: Run, terms: MatrixTerms) -> dict[str, str]:
    """Return each benchmark that the plan or the model judge has ruled out, and why."""
    failed = {check.benchmark: check.text for check in run.events.of(JudgeChecked) if not check.passed}
    return terms.unavailable | failed
