"""The stages of the Harbor workload."""

from functools import partial

from benchgate.benchmark import collect, execute, planning, recovery, rounds
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.infra.aws import planning as aws
from benchgate.infra.prefect.decorators import stage
from benchgate.session.live import Session


@stage("Check the jobs with the new Harbor")
def check(session: Session) -> None:
    planning.check_with_harbor(HarborTerms.of(session.approval.plan))


@stage("Start the router and the meter")
def prepare(session: Session) -> None:
    execute.prepare(session)


@stage("Smoke")
def smoke(session: Session, cell: Cell) -> None:
    canary = partial(aws.canary, session.approval, cell.environment)
    recovery.through_outages(session, cell, partial(execute.run_smokes, session, cell, canary))


@stage("Run the trials")
def trials(session: Session, cell: Cell) -> None:
    _run_jobs(session, cell)


@stage("Run a round, and look")
def round_and_look(session: Session, cell: Cell, number: int) -> None:
    _run_jobs(session, cell, number)
    run, terms = session.run, HarborTerms.of(session.approval.plan)
    arms = [arm for arm in collect.arms(run, session.approval.plan) if arm.group == cell.name]
    rounds.look(run, terms, cell, number, arms)


def _run_jobs(session: Session, cell: Cell, round: int | None = None) -> None:
    recovery.through_outages(session, cell, partial(execute.run_jobs, session, cell, round))
    if recovery.add_reruns(session, cell):
        recovery.through_outages(session, cell, partial(execute.run_jobs, session, cell))
