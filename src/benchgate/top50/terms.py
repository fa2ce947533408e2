"""The terms of a Top50 plan, and where a run keeps what is Top50's own."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from benchgate import upstreams
from benchgate.router.terms import Routers
from benchgate.router.upstream import Upstream
from benchgate.runs.folder import Run
from benchgate.runs.installs import Install
from benchgate.runs.plan import Notes, Terms
from benchgate.spec.fields import Protocol
from benchgate.util import files
from benchgate.util.files import Json

JOB = "top50"
"""The name of the one job and its route."""


class Counters(BaseModel):
    """The benchmark's built-in limits. The defaults are those of runner 0.11.0."""

    rules: int = 50
    triage_generations: int = 8
    generations: int = 10
    shell_actions: int = 12
    pred_calls: int = 24
    solves: int = 10
    characters: int = 10_000
    submits: int = 2
    max_tokens: int = 8192

    @property
    def all_generations(self) -> int:
        return self.triage_generations + self.rules * self.generations


class Checkout(BaseModel):
    path: Path
    version: str
    ref: str
    """The problem-reductions revision that this round targets."""
    published_image: str
    digest: str
    """Of the Makefile and the benchmark's code."""
    counters: Counters


class Engine(BaseModel):
    name: Literal["docker", "podman"]
    flags: list[str] = []
    relabel: bool = False
    """Whether SELinux needs `:z` on the mount."""
    listen: str | None = None
    """Where the meter binds, so that a container reaches it as `host`."""
    host: str | None = None
    forward: bool = False
    """Whether the meter's one port is forwarded into the container's own loopback."""


class Image(BaseModel):
    source: Literal["pull", "pull or build", "build", "local"]
    name: str
    id: str | None = None
    """Known beforehand only for a `local` one."""


class Model(BaseModel):
    name: str
    """The runner's MODEL_NAME."""
    protocol: Protocol = "chat"
    provider: bool = False
    """Whether calls go to a provider or a plain gateway, and not to BitRouter."""
    api_base: str | None = None
    """A plain gateway's address, as the user wrote it."""


class Top50Terms(Terms):
    intent: Literal["private", "official"]
    checkout: Checkout
    stamp: str
    engine: Engine
    image: Image
    model: Model
    metering: Literal["meter", "direct"]
    routers: Routers
    installs: list[Install] = []
    notify: str | None = None
    checked_image: str | None = None
    """In the second plan: the id of the image that passed the preflight."""

    @property
    def submission(self) -> Path:
        return self.checkout.path / "out" / self.stamp / "submission.json"

    @property
    def upstream(self) -> Upstream:
        return upstreams.of(self.routers, self.routers.route(JOB))

    @property
    def spend_is_unseen(self) -> bool:
        return self.metering == "direct" and not self.routers.has_records


class Top50Notes(Notes):
    generations: int
    version: Json
    submission: str
    warnings: list[str]
    """Those that the second plan repeats."""


def result_file(run: Run) -> Path:
    """Return counts and the validator's verdict.

    It holds nothing of the answer key, so it may be exported.
    """
    return run.folder / "top50.json"


def kept_file(run: Run) -> Path:
    return run.folder / ".private" / "submission.json"


def private_folder(run: Run) -> Path:
    """Closed to other users, ignored by git wherever the run lies, and left out of an export."""
    folder = kept_file(run).parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.write_text(folder / ".gitignore", "*\n")
    return folder
