"""Remember when a sweep should run, so that one which has not is noticed."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from cronsim import CronSim
from pydantic import Field

from benchgate.results.history_figures import Alarm
from benchgate.runs import records, registry
from benchgate.runs.named_spec import NamedSpec
from benchgate.util import files

GRACE = timedelta(hours=1)
"""A run that has not begun this long after it was due is skipped, and so it is missed."""


class Schedule(records.Record):
    KIND = "schedule"

    cron: str | None = None
    timezone: str = "UTC"
    since: datetime = Field(default_factory=lambda: datetime.now(UTC))
    told: str | None = None
    """The missed run that has been announced."""


def _path_in_0_3(spec: NamedSpec) -> Path:
    return spec.output / ".schedules" / f"{files.digest(str(spec.path))[:16]}.json"


def read(spec: NamedSpec) -> Schedule:
    schedule = records.read(spec, Schedule)
    if not schedule.cron and _path_in_0_3(spec).exists():
        return Schedule.model_validate(files.read_json(_path_in_0_3(spec)))
    return schedule


def write(spec: NamedSpec, schedule: Schedule) -> None:
    with records.updating(spec, Schedule) as stored:
        stored.cron = schedule.cron
        stored.timezone = schedule.timezone
        stored.since = schedule.since
        stored.told = schedule.told
    _path_in_0_3(spec).unlink(missing_ok=True)


def remember(spec: NamedSpec, cron: str | None, timezone: str = "UTC") -> None:
    """Record a sweep's schedule, or that it has none. One that is unchanged keeps its start."""
    known = read(spec)
    is_unchanged = (known.cron, known.timezone) == (cron, timezone)
    write(spec, known if is_unchanged else Schedule(cron=cron, timezone=timezone))


def missed(spec: NamedSpec) -> Alarm | None:
    """Raise an alarm if the first run that was due after the last one has not begun."""
    schedule = read(spec)
    if not schedule.cron:
        return None
    begun = [datetime.fromisoformat(run.recorded()["created_at"]) for run in registry.runs_of(spec)[-1:]]
    last = max([schedule.since, *begun]).astimezone(ZoneInfo(schedule.timezone))
    due = next((time.astimezone(UTC) for time in CronSim(schedule.cron, last)), None)
    if not due or datetime.now(UTC) < due + GRACE:
        return None
    return Alarm(
        route=spec.name,
        group="",
        signal="missed",
        since=due.isoformat(),
        raised=due.isoformat(),
        ended=None,
        accepted=False,
        tasks=[],
        text=f"no run has begun since one was due at {due:%Y-%m-%d %H:%M} UTC",
    )
