"""A matrix run's results: a line for each finished trial, with every shot in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from benchgate.errors import BadInput
from benchgate.matrix.events import JudgeChecked
from benchgate.matrix.terms import MatrixTerms
from benchgate.meter import ledger
from benchgate.meter.pricing import Usage
from benchgate.profiles.answer import Answer, total_cost
from benchgate.profiles.profile import Profile
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.files import Json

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


@dataclass(frozen=True)
class Shot:
    """An attempt with all that is known about it, for readers outside the matrix."""

    id: str
    parent: str | None
    """The round before."""
    trial: str
    benchmark: str
    cell: str
    task: str
    repetition: int
    sample: int
    round: int
    split: str
    official: bool
    profile: Profile
    served: str | None
    messages: list[Json]
    tools: list[Json]
    reward: float | None
    score: float | None
    detail: Json
    reward_source: str
    error: str | None
    message: str
    truncated: bool
    usage: Usage | None
    cost: int | None
    at: str


def path(run: Run) -> Path:
    return run.folder / "trials.jsonl"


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


def shots(run: Run) -> Iterator[Shot]:
    """Yield every shot of every finished trial, at the cost that the ledger now has for it."""
    terms = MatrixTerms.of(approval.latest_plan(run))
    benchmarks = {benchmark.name: benchmark for benchmark in terms.benchmarks}
    costs = {call.id: call.cost for call in ledger.read(run.ledger)}
    for trial in trials(run):
        benchmark = benchmarks[trial.benchmark]
        for attempt in trial.attempts:
            yield Shot(
                id=shot_id(trial.id, attempt.sample, attempt.round),
                parent=shot_id(trial.id, attempt.sample, attempt.round - 1) if attempt.round > 1 else None,
                trial=trial.id,
                **trial.model_dump(include={"benchmark", "cell", "task", "repetition", "split"}),
                **attempt.model_dump(
                    include={"sample", "round", "score", "detail", "error", "message", "at"}
                ),
                official=benchmark.official,
                profile=terms.seats[trial.cell].profile,
                served=attempt.reply.served,
                messages=attempt.reply.messages,
                tools=attempt.reply.tools,
                reward=None if attempt.score is None else float(attempt.resolved),
                reward_source=MODEL_LABELLED if benchmark.needs_judge else benchmark.grading,
                truncated=attempt.error == "Truncated",
                usage=attempt.reply.usage,
                cost=total_cost([costs.get(call) for call in attempt.reply.calls]),
            )
