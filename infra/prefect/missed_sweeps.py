"""While `benchgate serve` runs, announce a sweep that has not run when it should have, and its return."""

from pathlib import Path

from benchgate.errors import BenchgateError
from benchgate.infra.prefect import notifications
from benchgate.lifecycle import schedule
from benchgate.util.logs import log

EVERY_SECONDS = 60


def check(spec: Path, output: Path, block: str | None) -> None:
    """Send at most one message. If it is not delivered, the next check tries again."""
    try:
        known, alarm = schedule.read(spec, output), schedule.missed(spec, output)
        if not known or bool(alarm) == bool(known.told):
            return
        subject, text = ("alarm", alarm["text"]) if alarm else ("the alarm has ended", "it has run again")
        log.warning(f"{spec}: {text}.")
        if block:
            notifications.send(block, f"benchgate sweep {spec.name}: {subject}", f"{spec}: {text}.")
        schedule.write(spec, output, known.model_copy(update={"told": alarm["since"] if alarm else None}))
    except (BenchgateError, OSError) as error:
        log.warning(f"Could not check the schedule of {spec}. {error}")
