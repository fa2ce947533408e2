"""What happened during a run, as typed lines of `notices.jsonl`. A workload may add events of its own."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from benchgate.runs import migrations
from benchgate.util import files, jsonl


class Event(BaseModel):
    at: str = Field(default_factory=files.now)
    kind: str
    text: str
    """A sentence for the report. Nothing is decided from it."""


class Smoke(Event):
    """A smoke ended. One that passed is not paid for again."""

    kind: Literal["smoke"] = "smoke"
    job: str
    passed: bool
    requests: int


class Invocation(Event):
    """A harness was started, with the command in `text`."""

    kind: Literal["invocation"] = "invocation"
    job: str
    phase: str
    variables: list[str] = []
    """The names of the environment variables that it was given."""


class RouterNotice(Event):
    """Something befell a router, its host or its records."""

    kind: Literal["router"] = "router"
    waited_seconds: int | None = None
    """Set for an outage that the run waited out."""


class ConfigChanged(Event):
    """A routing config changed on disk, so the router may have followed one that was not approved."""

    kind: Literal["config-changed"] = "config-changed"


class Sleep(Event):
    """The machine slept."""

    kind: Literal["sleep"] = "sleep"
    began: str
    ended: str


class Canary(Event):
    """A smoke's cloud sandboxes came and went as they should."""

    kind: Literal["canary"] = "canary"
    instances: list[str]


DISTURBANCES: tuple[type[Event], ...] = (RouterNotice, ConfigChanged, Sleep)
"""The events that every report lists among its limits."""


class EventLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, event: Event) -> None:
        """Append an event. Only the process that owns the run may call this."""
        jsonl.append(self.path, event.model_dump(mode="json"))

    def of[E: Event](self, *types: type[E]) -> list[E]:
        """Read the events of these types, oldest first."""
        by_kind = {type_.model_fields["kind"].default: type_ for type_ in types}
        rows = (migrations.event(row) for _, row in files.read_lines(self.path))
        return [by_kind[row["kind"]].model_validate(row) for row in rows if row["kind"] in by_kind]

    def last[E: Event](self, type_: type[E]) -> E | None:
        return next(reversed(self.of(type_)), None)

    def texts(self, *types: type[Event]) -> list[str]:
        return [event.text for event in self.of(*types)]
