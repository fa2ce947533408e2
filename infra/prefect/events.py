"""Tell Prefect's Automations what befalls a run. Each event's resource is the run's spec."""

from prefect.events import emit_event

from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.util import secrets


def emit(event: str, run: Run, text: str, **facts: object) -> None:
    """Emit `benchgate.EVENT`. Prefect sends it in the background, and adds the flow run as related."""
    name = registry.spec_of(run).name
    emit_event(
        f"benchgate.{event}",
        resource={"prefect.resource.id": f"benchgate.spec.{name}", "prefect.resource.name": name},
        payload={"run": run.id, "location": run.location, "text": secrets.redact(text), **facts},
    )
