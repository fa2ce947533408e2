"""The events of a Harbor run."""

from typing import Literal

from benchgate.runs.events import Event

type UploadState = Literal["complete", "partial", "timed out", "failed"]


class Look(Event):
    """The decision after a round. It is saved, so that a resumed run keeps to it."""

    kind: Literal["look"] = "look"
    cell: str
    round: int
    stopped: list[str]
    """The routes that take no further part."""


class TasksChanged(Event):
    kind: Literal["tasks"] = "tasks"


class TrialsBroke(Event):
    """These trials stopped the run by breaking in a row."""

    kind: Literal["fault"] = "fault"
    trials: list[str]


class Uploaded(Event):
    kind: Literal["upload"] = "upload"
    job: str
    state: UploadState
    redacted: list[str] = []


class Submitted(Event):
    """The user submitted the run to a board. `text` is their reference."""

    kind: Literal["submitted"] = "submitted"


class Accepted(Event):
    """A board accepted the run. `text` is the user's reference."""

    kind: Literal["accepted"] = "accepted"
