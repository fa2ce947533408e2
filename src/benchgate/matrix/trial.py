"""One trial: a task put to a cell, as often and in as many rounds as the cell allows."""

import json
from dataclasses import dataclass
from functools import partial
from itertools import count

from benchgate.halt import Halt
from benchgate.matrix import adapters, answers, grading, records
from benchgate.matrix.records import Attempt, Trial
from benchgate.matrix.spec import ANALYST, JUDGE
from benchgate.matrix.suite import Ask, Suite, Task
from benchgate.matrix.terms import Cell, MatrixTerms
from benchgate.profiles.answer import Answer, TurnFailed
from benchgate.profiles.runner import TurnRunner
from benchgate.util import files

SHOWN_CHARS = 4_000
ANALYST_BRIEF = """\
Another model's attempt at the task below was marked wrong. You are not told the right answer. In a few \
sentences, say what probably went wrong and what it should do differently in its next attempt.

"""


def asking_judge(runner: TurnRunner, terms: MatrixTerms, key: str, phase: str = "run") -> Ask:
    numbers = count(1)
    ask = partial(runner.ask, JUDGE, timeout_sec=terms.timeout_sec, phase=phase)
    return lambda prompt: ask(prompt, key=f"{key}/judge-{next(numbers)}").text


@dataclass(frozen=True)
class Job:
    id: str
    benchmark: str
    suite: Suite
    cell: Cell
    task: Task
    repetition: int


def run(runner: TurnRunner, terms: MatrixTerms, job: Job) -> Trial:
    """Run one trial. Samples are independent, and all are taken. Each stops refining once it passes."""
    started, attempts = files.now(), list[Attempt]()
    for sample in range(1, job.cell.best_of + 1):
        chain = [_attempt(runner, terms, job, sample, [])]
        while len(chain) < job.cell.rounds and not chain[-1].resolved and not chain[-1].fault:
            chain.append(_attempt(runner, terms, job, sample, chain))
        attempts += chain
    return Trial(
        id=job.id,
        benchmark=job.benchmark,
        cell=job.cell.name,
        task=job.task.id,
        repetition=job.repetition,
        checksum=adapters.checksum(job.task),
        split=job.task.split or "holdout",
        profile=terms.seats[job.cell.name].digest,
        started=started,
        ended=files.now(),
        attempts=attempts,
    )


def _attempt(
    runner: TurnRunner, terms: MatrixTerms, job: Job, sample: int, earlier: list[Attempt]
) -> Attempt:
    key = records.shot_id(job.id, sample, len(earlier) + 1)
    attempt = Attempt(sample=sample, round=len(earlier) + 1, at=files.now(), reply=Answer())

    def failed(kind: str, message: object, fault: str | None) -> Attempt:
        return attempt.model_copy(update={"error": kind, "message": str(message), "fault": fault})

    parts = [job.task.prompt, *(_recalled(before, job.task) for before in earlier)]
    if earlier and ANALYST in terms.seats:
        case = f"{ANALYST_BRIEF}Task:\n{job.task.prompt}\n\n{parts[-1]}"
        try:
            advice = runner.ask(ANALYST, case, key=f"{key}/analyst", timeout_sec=terms.timeout_sec).text
        except TurnFailed as failure:
            return failed("Lost" if failure.kind == "Lost" else "AnalystError", failure, failure.fault)
        parts.append(f"An analyst's advice:\n{advice[:SHOWN_CHARS]}")
    if earlier:
        parts.append("Try again.")

    try:
        attempt.reply = runner.ask(job.cell.name, "\n\n".join(parts), key=key, timeout_sec=terms.timeout_sec)
    except TurnFailed as failure:
        attempt.reply = failure.answer
        return failed(failure.kind, failure, failure.fault)
    attempt.final = answers.final_answer(attempt.reply.text)
    if not attempt.final:
        return failed("EmptyAnswer", "The reply has no answer", None)

    try:
        verdict = adapters.verdict(job.suite, job.task, attempt.final, asking_judge(runner, terms, key))
    except Halt:
        raise
    except Exception as error:  # a plug-in's too. The cell did its part, so the fault is ours
        lost = isinstance(error, TurnFailed) and error.kind == "Lost"
        return failed("Lost" if lost else "JudgeError", f"{type(error).__name__}: {error}", "ours")
    attempt.resolved, attempt.score, attempt.detail = verdict.resolved, verdict.score, verdict.detail
    return attempt


def _recalled(attempt: Attempt, task: Task) -> str:
    """Describe an earlier round, as the next one and the analyst see it."""
    verdict = {"error": attempt.error} if attempt.error else grading.feedback(attempt.detail, task)
    return (
        f"Attempt {attempt.round}, which was not accepted:\n"
        f"{attempt.reply.text[-SHOWN_CHARS:] or '(no reply)'}\n"
        f"Verdict: {json.dumps(verdict, ensure_ascii=False)}"
    )
