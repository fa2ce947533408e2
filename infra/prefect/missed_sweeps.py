"""Notice a sweep that has not run when it should have: in `history`, on the server, and in `serve`."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError
from prefect import get_client, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.events.actions import DoNothing, SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture

from benchgate.errors import BenchgateError
from benchgate.infra.prefect import notifications, server
from benchgate.lifecycle import schedule
from benchgate.runs.named_spec import NamedSpec
from benchgate.util.logs import log

EVERY_SECONDS = 60


def expect_further_runs(spec: NamedSpec, block: str | None) -> None:
    """Have a deployment's schedule watched by what goes on when its workers do not."""
    if not runtime.deployment.id:
        return
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment(runtime.deployment.id)
        active = [one.schedule for one in deployment.schedules if one.active]
        if not active:
            return
        if len(active) == 1 and isinstance(active[0], CronSchedule) and _is_plain(active[0].cron):
            schedule.remember(spec, active[0].cron, active[0].timezone or "UTC")
        if not server.served():
            _automate(client, deployment, spec, block)


def _is_plain(cron: str) -> bool:
    """Say whether it is a form that Prefect and we read alike."""
    try:
        CronSim(cron, datetime.now(UTC))
    except CronSimError:
        return False
    return len(cron.split()) == 5


def _automate(
    client: SyncPrefectClient, deployment: DeploymentResponse, spec: NamedSpec, block: str | None
) -> None:
    """Create the deployment's Automation once, and leave it to its owners from then on."""
    name = f"benchgate: {deployment.name} has not run"
    if client.read_automations_by_name(name):
        return
    action: DoNothing | SendNotification = DoNothing()
    if block and "/" in block:  # our own webhook block holds a reference, which the server cannot read
        slug, _, own_name = block.partition("/")
        action = SendNotification(
            block_document_id=client.read_block_document_by_name(own_name, slug, include_secrets=False).id,
            subject=f"benchgate sweep {spec.name}: alarm",
            body="A run has not begun, an hour after it was due. Check the workers of its pool.",
        )
    trigger = EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": f"prefect.deployment.{deployment.id}"},
        after={"prefect.flow-run.Late", "prefect.flow-run.Pending"},
        expect={"prefect.flow-run.Running", "prefect.flow-run.Cancelled"},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=schedule.GRACE,
    )
    client.create_automation(AutomationCore(name=name, trigger=trigger, actions=[action]))


def check(spec: NamedSpec, block: str | None) -> None:
    """Announce a missed run or its return, in at most one message.

    If it is not delivered, the next check tries again."""
    try:
        known = schedule.read(spec)
        alarm = schedule.missed(spec)
        if not known.cron or bool(alarm) == bool(known.told):
            return
        subject, text = ("alarm", alarm["text"]) if alarm else ("the alarm has ended", "it has run again")
        log.warning(f"{spec.path}: {text}.")
        if block:
            notifications.send(block, f"benchgate sweep {spec.name}: {subject}", f"{spec.path}: {text}.")
        schedule.write(spec, known.model_copy(update={"told": alarm["since"] if alarm else None}))
    except (BenchgateError, OSError) as error:
        log.warning(f"Could not check the schedule of {spec.path}. {error}")
