"""The events of a Harbor run."""

from typing import Literal

from benchgate.benchmark.jobs import Job
from benchgate.results.figures import Ending
from benchgate.runs.events import Event

type UploadState = Literal["complete", "partial", "timed out", "failed"]


class Look(Event):
    """The decision at a look. It is saved, so that a resumed run keeps to it."""

    kind: Literal["look"] = "look"
    cell: str
    round: int
    stopped: list[str]
    """The routes that take no further part."""
    endings: dict[str, Ending] = {}
    jobs: list[Job] = []
    """What the next look needs, in a run that repeats its tasks."""


class JobAdded(Event):
    """A job that the approved terms allow, but could not name in advance."""

    kind: Literal["added-job"] = "added-job"
    added: Job


class TrialsStored(Event):
    """Stored trials were chosen for a route, so that its first job shrinks to `job`."""

    kind: Literal["stored"] = "stored"
    job: Job
    trials: int


class Sampled(Event):
    """This run's turn of a rotating sample was chosen, so that its jobs shrink to these."""

    kind: Literal["sampled"] = "sampled"
    jobs: list[Job]


class StoredSetAside(Event):
    """The baseline has drifted from its stored trials. `job` runs the tasks that only they covered."""

    kind: Literal["set-aside"] = "set-aside"
    job: Job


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
