"""The Harbor workload, as the shared flow runs it: one part for each pair of dataset and agent."""

from collections.abc import Iterator
from functools import partial

from benchgate.benchmark import collect, execute, looks, planning, recovery, resume, rounds, study
from benchgate.benchmark.events import Look
from benchgate.benchmark.execute import HarborSession
from benchgate.benchmark.spec import HarborSpec
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.lifecycle.workload import Batch, Part, Workload
from benchgate.session.execution import Execution
from benchgate.util.logs import log


def _prepare(execution: Execution) -> list[Part]:
    terms = HarborTerms.of(execution.approval.plan, execution.run)
    session = execute.prepare(execution)
    return [Part(partial(_smoke, session, cell), _batches(session, terms, cell)) for cell in terms.cells]


def _smoke(session: HarborSession, cell: Cell) -> None:
    recovery.through_outages(session, cell, partial(execute.run_smokes, session, cell))


def _batches(session: HarborSession, terms: HarborTerms, cell: Cell) -> Iterator[Batch]:
    yield Batch("Run the trials", partial(_run_jobs, session, cell))
    for number in rounds.due(session.run, terms, cell):
        yield Batch(f"Run round {number}, and look", partial(_run_round, session, cell, number))
    while looks.is_open(session.run, terms, cell) and _look(session, cell):
        yield Batch("Run the trials of the next look", partial(_run_jobs, session, cell))


def _look(session: HarborSession, cell: Cell) -> bool:
    """Take the next look, and say whether the run goes on."""
    run, plan = session.run, session.approval.plan
    if not (decision := resume.next_decision(run, plan, cell)):
        return False
    run.events.append(decision)
    log.info(decision.text)
    for job in decision.jobs if isinstance(decision, Look) else [decision.job]:
        session.add_job(job.name, job.route)
    return looks.is_open(run, HarborTerms.of(plan), cell)


def _run_round(session: HarborSession, cell: Cell, number: int) -> None:
    _run_jobs(session, cell, number)
    run, plan = session.run, session.approval.plan
    arms = [arm for arm in collect.arms(run, plan) if arm.group == cell.name]
    rounds.look(run, HarborTerms.of(plan, run), cell, number, arms)


def _run_jobs(session: HarborSession, cell: Cell, round: int | None = None) -> None:
    recovery.through_outages(session, cell, partial(execute.run_jobs, session, cell, round))
    if recovery.add_reruns(session, cell):
        recovery.through_outages(session, cell, partial(execute.run_jobs, session, cell))


WORKLOAD = Workload(
    spec=HarborSpec,
    plan=planning.plan,
    prepare=_prepare,
    collect=study.of,
    plan_resume=resume.plan,
    plan_settle=resume.plan_settle,
    spec_for_resume=resume.spec_for_resume,
    clean_up_after_crash=resume.clean_up_after_crash,
)
