"""The stages of an upload."""

from collections.abc import Callable

from benchgate.benchmark import upload
from benchgate.infra.prefect import hooks
from benchgate.infra.prefect.decorators import stage
from benchgate.lifecycle import finish_run
from benchgate.runs.approval import Approval
from benchgate.runs.plan import Plan


@stage("Audit")
def audit(make: Callable[[], Plan]) -> Plan:
    return hooks.current().plan or make()


@stage("Upload")
def send(approval: Approval) -> None:
    before = len(approval.run.notices())
    try:
        upload.send(approval)
    finally:
        if (
            len(approval.run.notices()) > before
        ):  # never for a job that changed: a new inventory would bless it
            finish_run.refresh(approval.run)
