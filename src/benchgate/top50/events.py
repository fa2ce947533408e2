"""The events of a Top50 run."""

from typing import Literal

from benchgate.runs.events import Event

type ImageOrigin = Literal["pulled", "built", "local"]
type UploadState = Literal["sending", "queued", "refused", "unknown"]


class ImageReady(Event):
    kind: Literal["image"] = "image"
    id: str
    origin: ImageOrigin


class PullFailed(Event):
    """The copy of the image from an earlier pull was used."""

    kind: Literal["fallback"] = "fallback"


class Preflight(Event):
    kind: Literal["preflight"] = "preflight"
    passed: bool


class EpisodesStarted(Event):
    kind: Literal["episodes"] = "episodes"


class RunnerEnded(Event):
    kind: Literal["ended"] = "ended"


class Uploaded(Event):
    """An upload is recorded twice: as `sending` before it leaves, and with how it ended."""

    kind: Literal["upload"] = "upload"
    attempt: int
    test: bool
    state: UploadState
    submission_id: str | None = None
