"""The stages of the Top50 workload."""

from benchgate.infra.prefect.decorators import stage
from benchgate.runs.approval import Approval
from benchgate.session.execution import Execution
from benchgate.session.live import Session
from benchgate.top50 import execute, images, upload


@stage("Start the router and the meter")
def prepare(execution: Execution) -> Session:
    return execute.prepare(execution)


@stage("Get the image")
def image(session: Session) -> None:
    images.get(session)


@stage("Preflight")
def preflight(session: Session) -> None:
    execute.preflight(session)


@stage("Run the episodes")
def episodes(session: Session) -> None:
    execute.episodes(session)


@stage("Validate")
def validate(session: Session) -> None:
    execute.conclude(session)


@stage("Upload")
def send(approval: Approval) -> None:
    upload.send(approval)
