"""While `benchgate serve` runs, announce a sweep that has not run when it should have, and its return."""

from benchgate.errors import BenchgateError
from benchgate.infra.prefect import notifications
from benchgate.lifecycle import schedule
from benchgate.runs.named_spec import NamedSpec
from benchgate.util.logs import log

EVERY_SECONDS = 60


def check(spec: NamedSpec, block: str | None) -> None:
    """Send at most one message. If it is not delivered, the next check tries again."""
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
