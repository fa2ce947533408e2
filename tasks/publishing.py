"""The stages of an upload."""

from collections.abc import Callable

from benchgate.analysis import conclusion
from benchgate.approval import Approval
from benchgate.plan import Plan
from benchgate.publishing import upload
from benchgate.tasks import attendant
from benchgate.tasks.define import stage


@stage("Audit")
def audit(make: Callable[[], Plan]) -> Plan:
    return attendant.current().plan or make()


@stage("Upload")
def send(approval: Approval) -> None:
    before = len(approval.run.notices())
    try:
        upload.send(approval)
    finally:
        if (
            len(approval.run.notices()) > before
        ):  # never for a job that changed: a new inventory would bless it
            conclusion.refresh(approval.run)
