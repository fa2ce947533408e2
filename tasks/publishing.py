"""The stages of an upload."""

from collections.abc import Callable

from benchgate.benchmark import upload
from benchgate.benchmark.events import Uploaded
from benchgate.infra.prefect import hooks
from benchgate.infra.prefect.decorators import stage
from benchgate.lifecycle import finish_run
from benchgate.operations import sources
from benchgate.runs.approval import Approval
from benchgate.runs.plan import Plan


@stage("Audit")
def audit(make: Callable[[], Plan]) -> Plan:
    return hooks.current().plan or make()


@stage("Upload")
def send(approval: Approval) -> None:
    before = len(approval.run.events.of(Uploaded))
    try:
        upload.send(approval)
    finally:
        # Only after an upload: a new inventory would hide a job that was refused for having changed.
        if len(approval.run.events.of(Uploaded)) > before:
            finish_run.refresh(approval.run, sources.of_run)
