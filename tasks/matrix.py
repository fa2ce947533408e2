"""The stages of the matrix workload."""

from benchgate.infra.prefect.decorators import stage
from benchgate.matrix import execute
from benchgate.session.live import Session


@stage("Start the router and the meter")
def prepare(session: Session) -> None:
    execute.prepare(session)


@stage("Smoke")
def smoke(session: Session) -> None:
    execute.smoke(session)


@stage("Run the trials")
def trials(session: Session) -> None:
    execute.trials(session)
