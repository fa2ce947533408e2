"""Remember when a sweep should run, so that one which has not is noticed."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cronsim import CronSim
from pydantic import BaseModel

from benchgate.results.history_figures import Alarm
from benchgate.runs import registry
from benchgate.util import files

GRACE = timedelta(hours=1)
"""A run that has not begun this long after it was due is skipped, and so it is missed."""


class Schedule(BaseModel):
    cron: str
    since: datetime
    told: str | None = None
    """The missed run that has been announced."""


def _path(spec: Path, output: Path) -> Path:
    return output / ".schedules" / f"{files.digest(str(spec))[:16]}.json"


def read(spec: Path, output: Path) -> Schedule | None:
    return Schedule.model_validate(files.read_json(path)) if (path := _path(spec, output)).exists() else None


def write(spec: Path, output: Path, schedule: Schedule) -> None:
    files.write_json(_path(spec, output), schedule.model_dump(mode="json"))


def remember(spec: Path, output: Path, cron: str | None) -> None:
    """Record a sweep's schedule, or that it has none. One that is unchanged keeps its start."""
    if not cron:
        _path(spec, output).unlink(missing_ok=True)
    elif not (known := read(spec, output)) or known.cron != cron:
        write(spec, output, Schedule(cron=cron, since=datetime.now(UTC)))


def missed(spec: Path, output: Path, now: datetime | None = None) -> Alarm | None:
    """Raise an alarm if the first run that was due after the last one has not begun."""
    if not (schedule := read(spec, output)):
        return None
    last = registry.by_spec(output).get(str(spec), [])[-1:]
    begun = [schedule.since, *(datetime.fromisoformat(run.recorded()["created_at"]) for run in last)]
    due = next(CronSim(schedule.cron, max(begun).astimezone(UTC)), None)
    if not due or (now or datetime.now(UTC)) < due + GRACE:
        return None
    since, text = due.isoformat(), f"no run has begun since one was due at {due:%Y-%m-%d %H:%M} UTC"
    return Alarm(
        route=spec.name,
        group="",
        signal="missed",
        since=since,
        raised=since,
        ended=None,
        accepted=False,
        tasks=[],
        text=text,
    )
