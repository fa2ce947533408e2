"""The stages of the Harbor workload."""

from benchgate.harbor import execute, planning
from benchgate.harbor.terms import Cell, Terms
from benchgate.session import Session
from benchgate.tasks.define import stage


@stage("Check the jobs with the new Harbor")
def check(session: Session) -> None:
    planning.check_with_harbor(Terms.of(session.approval.plan))


@stage("Start the router and the meter")
def prepare(session: Session) -> None:
    execute.prepare(session)


@stage("Smoke")
def smoke(session: Session, cell: Cell) -> None:
    execute.run_smokes(session, cell)


@stage("Run the trials")
def trials(session: Session, cell: Cell) -> None:
    execute.run_jobs(session, cell)
