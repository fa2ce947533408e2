"""The Harbor workload, as the shared flow runs it: one part for each pair of dataset and agent."""

from functools import partial

from benchgate.benchmark import execute, looks, planning, recovery, resume, study
from benchgate.benchmark.drop_outs import without_failing_candidates
from benchgate.benchmark.execute import HarborSession
from benchgate.benchmark.spec import HarborSpec
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.lifecycle.workload import Batch, Part, Workload
from benchgate.session.execution import Execution
from benchgate.util.logs import log


def _prepare(execution: Execution) -> list[Part]:
    terms = HarborTerms.of(execution.approval.plan)
    session = execute.prepare(execution)
    return [
        Part(
            smoke=partial(_smoke, session, cell),
            batches=[Batch("Run the trials", partial(_run_jobs, session, cell))],
            needs_a_look=partial(looks.is_open, session.run, terms, cell),
            look=partial(_look, session, cell),
        )
        for cell in terms.cells
    ]


def _smoke(session: HarborSession, cell: Cell) -> None:
    without_failing_candidates(session, cell, partial(execute.run_smokes, session, cell))


def _run_jobs(session: HarborSession, cell: Cell) -> None:
    _smoke(session, cell)  # a route that had only stored trials gets its smoke with its first job
    without_failing_candidates(session, cell, partial(execute.run_jobs, session, cell))
    if recovery.add_reruns(session, cell):
        without_failing_candidates(session, cell, partial(execute.run_jobs, session, cell))


def _look(session: HarborSession, cell: Cell) -> Batch | None:
    decision = resume.next_decision(session.run, session.approval.plan, cell)
    if not decision:
        return None
    session.run.events.append(decision)
    log.info(decision.text)
    for job in decision.jobs:
        session.add_job(job.name, job.route)
    if not looks.is_open(session.run, HarborTerms.of(session.approval.plan), cell):
        return None
    return Batch("Run the trials of the next look", partial(_run_jobs, session, cell))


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
