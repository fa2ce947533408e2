"""Run an approved matrix: the smokes, the check of each model judge, and the trials that remain."""

import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from itertools import product

from benchgate.errors import BadInput, NotApproved
from benchgate.halt import Halt
from benchgate.matrix import adapters, grading, records, trial
from benchgate.matrix.events import AllWrong, JudgeChecked
from benchgate.matrix.records import Trial
from benchgate.matrix.suite import Suite
from benchgate.matrix.terms import Benchmark, MatrixTerms
from benchgate.matrix.trial import Job
from benchgate.profiles import journal, runner
from benchgate.profiles.answer import TurnFailed
from benchgate.runs import approval
from benchgate.session.live import Session
from benchgate.util.jsonl import AppendLog
from benchgate.util.logs import log

FAULTS_IN_A_ROW = 10
ALL_WRONG_TRIALS, ALL_WRONG_TASKS = 30, 10
"""A benchmark on which no cell has passed stops the run after this many trials, over this many tasks."""


def smoke(session: Session) -> None:
    """Try each backend, then have the model judge grade a right and a wrong answer of each benchmark."""
    run, terms = session.run, MatrixTerms.of(session.approval.plan)
    checked = {check.benchmark for check in run.events.of(JudgeChecked)}
    with runner.TurnRunner(session, terms) as turns:
        turns.smoke()
        for benchmark in terms.benchmarks:
            if benchmark.needs_judge and benchmark.name not in checked:
                _check_judge(session, turns, terms, benchmark)
    left_out = records.unavailable(run, terms)
    if all(benchmark.name in left_out for benchmark in terms.benchmarks):
        reasons = (f"{name}: {why}" for name, why in left_out.items())
        raise Halt("smoke", "\n  ".join(["No benchmark is available.", *reasons]))


def _check_judge(
    session: Session, turns: runner.TurnRunner, terms: MatrixTerms, benchmark: Benchmark
) -> None:
    suite, key = _approved(benchmark), f"gold-{len(approval.history(session.run))}/{benchmark.name}"
    try:
        objection = adapters.objection(suite, trial.asking_judge(turns, terms, key, "smoke"))
    except TurnFailed as failure:  # that says nothing of the benchmark, so a resume asks again
        raise Halt("smoke", f"The judge did not answer for {benchmark.name}: {failure}") from None
    text = objection or "The judge accepts a gold answer, and rejects a wrong one."
    session.run.events.append(JudgeChecked(text=text, benchmark=benchmark.name, passed=not objection))
    if objection:
        log.warning("A benchmark is unavailable", benchmark=benchmark.name, reason=objection)


def _approved(benchmark: Benchmark) -> Suite:
    with suppress(BadInput):
        if adapters.digest(suite := adapters.load(benchmark.source)) == benchmark.digest:
            if suite.judge is grading.automatic:  # the approved grading holds, whatever we would choose now
                return replace(suite, judge=grading.BY_NAME.get(benchmark.grading, suite.judge))
            return suite
    raise NotApproved(
        f"The tasks of {benchmark.name} have changed since the approval. Restore them, and resume."
    )


def _jobs(terms: MatrixTerms, suites: dict[str, Suite], done: set[str]) -> Iterator[Job]:
    """Yield the trials that remain.

    Cells take turns on each task, so a provider's bad hour or an early stop falls on them all.
    """
    reruns = set(terms.reruns)
    for name, suite in suites.items():
        for repetition, task, cell in product(range(1, terms.repetitions + 1), suite.tasks, terms.cells):
            trial_id = records.trial_id(name, cell.name, task.id, repetition)
            while trial_id in done and trial_id in reruns:
                trial_id += records.AGAIN
            if trial_id not in done:
                yield Job(trial_id, name, suite, cell, task, repetition)


def trials(session: Session) -> None:
    run, terms, stop_signal = session.run, MatrixTerms.of(session.approval.plan), session.stop_signal
    left_out = records.unavailable(run, terms)
    suites = {b.name: _approved(b) for b in terms.benchmarks if b.name not in left_out}
    tasks = sum(len(suite.tasks) for suite in suites.values())
    tally = _Tally(session, tasks * len(terms.cells) * terms.repetitions + len(terms.reruns))
    all_wrong = _AllWrong(session, terms, suites)
    jobs, taking = _jobs(terms, suites, tally.earlier), threading.Lock()

    def work() -> None:
        try:
            while not stop_signal.halt:
                with taking:
                    job = next(jobs, None)
                if not job:
                    return
                finished = trial.run(turns, terms, job)
                journal.append(results, finished.model_dump(mode="json"), stop_signal)
                with taking:
                    tally.add(finished)
                    all_wrong.add(finished)
        except Halt:
            pass  # the stop signal has it, and the journal has the trial's steps so far
        except BaseException as error:
            stop_signal.request("harness", f"A trial broke on {error!r}.")
            raise

    with (
        runner.TurnRunner(session, terms) as turns,
        closing(AppendLog(records.path(run))) as results,
        ThreadPoolExecutor(terms.concurrency, "trial") as pool,
    ):
        try:
            for worker in [pool.submit(work) for _ in range(terms.concurrency)]:
                worker.result()
        except BaseException:
            stop_signal.request("user", "The run was ended from outside.")
            raise
    progress = session.progress.current
    if halt := stop_signal.after_work(finished=progress.finished >= progress.planned):
        raise halt


class _AllWrong:
    """Stops a run once if no cell passes anything on a benchmark, since the file is probably misread."""

    def __init__(self, session: Session, terms: MatrixTerms, suites: dict[str, Suite]) -> None:
        self._session, self._suites = session, suites
        self._trials_per_task = len(terms.cells) * terms.repetitions
        stopped = {event.benchmark for event in session.run.events.of(AllWrong)}
        self._failed_tasks = {name: list[str]() for name in suites if name not in stopped}
        for finished in records.trials(session.run):
            self._count(finished)

    def _count(self, finished: Trial) -> None:
        if finished.best.resolved:
            self._failed_tasks.pop(finished.benchmark, None)
        elif finished.benchmark in self._failed_tasks and not finished.fault:
            self._failed_tasks[finished.benchmark].append(finished.task)

    def add(self, finished: Trial) -> None:
        self._count(finished)
        name, best = finished.benchmark, finished.best
        failed, tasks = self._failed_tasks.get(name, []), self._suites[name].tasks
        is_widespread = len(set(failed)) >= min(ALL_WRONG_TASKS, len(tasks))
        if is_widespread and ALL_WRONG_TRIALS <= len(failed) < len(tasks) * self._trials_per_task:
            gold = next(task.gold[0] for task in tasks if task.id == finished.task)
            reason = (
                f"Every cell is still at 0 after {len(failed)} trials of {name}. On task {finished.task}, "
                f"{finished.cell} gave {best.error or repr(best.final[:80])}, and the gold is {gold[:80]!r}. "
                "Check the file and its grading. If they are right, `resume` goes on."
            )
            del self._failed_tasks[name]
            self._session.run.events.append(AllWrong(text=reason, benchmark=name))
            self._session.stop_signal.request("smoke", reason)


class _Tally:
    """Keeps the progress line, and notices a cell whose trials keep breaking."""

    def __init__(self, session: Session, planned: int) -> None:
        self._session, self._broken = session, Counter[str]()
        self.earlier: set[str] = set()
        passed = errored = 0
        for done in records.trials(session.run):
            self.earlier.add(done.id)
            passed += done.best.resolved
            errored += bool(done.best.error)
        session.progress.begin("Trials")
        session.progress.count(planned=planned, finished=len(self.earlier), passed=passed, errored=errored)

    def add(self, finished: Trial) -> None:
        best = finished.best
        self._session.progress.add(passed=best.resolved, errored=bool(best.error))
        is_broken = best.fault and best.error != "Lost"
        self._broken[finished.cell] = self._broken[finished.cell] + 1 if is_broken else 0
        if self._broken[finished.cell] == FAULTS_IN_A_ROW:
            self._session.stop_signal.request(
                "errors",
                f"{FAULTS_IN_A_ROW} trials of {finished.cell} broke in a row, the last with "
                f"{best.error}: {best.message}. `resume --rerun-faults` repeats them.",
            )
