"""The events of a Harbor run."""

from typing import Literal

from benchgate.benchmark.jobs import Job
from benchgate.results.figures import Ending
from benchgate.runs.events import Event

type UploadState = Literal["complete", "partial", "timed out", "failed"]


class JobsChanged(Event):
    """Jobs that the terms allow, but could not name in advance. Each replaces any of the same name."""

    jobs: list[Job] = []


class Look(JobsChanged):
    """The decision at a look, with the jobs for the next. It is saved, so that a resumed run keeps to it."""

    kind: Literal["look"] = "look"
    cell: str
    round: int
    endings: dict[str, Ending | None] = {}
    had_fixed_level: bool = False
    """Set for a look of an earlier release, whose report has the level of its intervals."""


class RerunsAdded(JobsChanged):
    kind: Literal["added-job"] = "added-job"


class TrialsStored(JobsChanged):
    """Stored trials were chosen for a route, so that its first job shrinks."""

    kind: Literal["stored"] = "stored"
    trials: int


class Sampled(JobsChanged):
    """This run's turn of a rotating sample was chosen, so that its jobs shrink."""

    kind: Literal["sampled"] = "sampled"


class StoredSetAside(JobsChanged):
    """The baseline has drifted from its stored trials, so the tasks that only they covered are run."""

    kind: Literal["set-aside"] = "set-aside"


class DroppedOut(JobsChanged):
    """A candidate's provider failed, so the race goes on without it."""

    kind: Literal["dropped-out"] = "dropped-out"


JOB_CHANGES = (Look, RerunsAdded, TrialsStored, Sampled, StoredSetAside, DroppedOut)


class Steered(Event):
    """What earlier runs of the baseline led this one to expect of each task, before it had any result."""

    kind: Literal["steered"] = "steered"
    cell: str
    noise: dict[str, float]


class TasksChanged(Event):
    """A task or another input changed, so the trials that may have read it are no evidence."""

    kind: Literal["tasks"] = "tasks"
    since: str | None = None
    """When all was last seen as approved. Releases up to 0.3.1 did not record it."""
    tasks: list[str] | None = None
    """None where every task reads what changed."""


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


class HandOverWithdrawn(Event):
    """Later trials changed the recommendation, so the config that had been handed over was removed."""

    kind: Literal["hand-over-withdrawn"] = "hand-over-withdrawn"


class HandedOver(Event):
    """The config of the route to ship was written and checked, or could not be."""

    kind: Literal["handed-over"] = "handed-over"
    route: str
    is_written: bool
