"""Upload a run's jobs to Harbor's Hub, after an audit and behind a gate of its own."""

from functools import partial
from typing import Literal

from benchgate.benchmark import upload
from benchgate.benchmark.spec import Publish
from benchgate.infra.prefect import gate as prefect_gate
from benchgate.infra.prefect.decorators import workflow
from benchgate.runs import registry
from benchgate.tasks import publishing


@workflow("benchgate-publish")
def publish(
    run: str,
    visibility: Literal["private", "public"] = "private",
    org: str | None = None,
    share: list[str] | None = None,
    share_users: list[str] | None = None,
    redact: bool = False,
) -> str:
    """Audit a run, show where it would go, ask, and upload it.

    Args:
        run: The run's folder or id.
        visibility: Who can read the upload.
        org: The organisation that will own it.
        share: Organisations to share it with.
        share_users: Users to share it with.
        redact: Upload a copy without the secrets that the audit finds.
    """
    finished = registry.find(run)
    to = Publish(visibility=visibility, org=org, share=share or [], share_users=share_users or [])
    resolve = partial(upload.plan, finished, to, redact=redact)
    plan = publishing.audit(resolve)
    with prefect_gate.passed(
        finished, plan, resolve, in_advance=partial(upload.already_approved_by, finished)
    ) as approval:
        publishing.send(approval)
    return "The upload is complete. It is not an official result."
