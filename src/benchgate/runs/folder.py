"""The run folder: the record of a run, of which Prefect's database is only a view."""

import fcntl
import json
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict, Unpack, cast

from benchgate.errors import BadInput, BenchgateError
from benchgate.runs import mirror
from benchgate.runs.events import EventLog
from benchgate.runs.mirrored_files import Part
from benchgate.runs.working_copy import WorkingCopy
from benchgate.store import location
from benchgate.store.base import Busy, Conflict
from benchgate.util import files

if TYPE_CHECKING:
    from benchgate.runs.plan import PlanJson

type State = Literal[
    "waiting", "running", "ready", "completed", "failed", "declined", "stopped", "interrupted", "crashed"
]

STATES: dict[int, State] = {
    0: "completed",
    1: "failed",
    2: "failed",
    3: "declined",
    4: "stopped",
    130: "interrupted",
}
"""The state that each exit code leaves."""
INVENTORY = "inventory.sha256"
ENDING_BYTES = 4096


class RunState(TypedDict, total=False):
    """What `state.json` holds."""

    state: State
    exit_code: int | None
    reason: str | None
    workload: str
    """Set for a run that only holds a file to upload, and so has no plan yet."""
    version: str
    spec: str
    name: str
    """Its spec's name."""
    reference: str | None
    is_sweep: bool
    ledger_lines: int
    """How long the ledger was when it was last opened or closed."""
    flow_run: str
    created_at: str
    updated_at: str


def ended(exit_code: int, reason: str | None) -> RunState:
    return {"state": STATES[exit_code], "exit_code": exit_code, "reason": reason}


class Question(TypedDict):
    """What the gate is asking, and where an answer must go."""

    asker: str
    number: int
    key: str
    api_url: str
    flow_run: str
    suspended: bool
    expires_at: str
    remarks: list[str]
    plan: "PlanJson"
    plan_link: str
    run_link: str
    run_dir: str
    request: NotRequired[str]
    """Which spec asks, and who started it."""


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name
        self.spec = folder / "spec.yaml"
        self.plan = folder / "plan.json"
        self.ledger = folder / "ledger.jsonl"
        self.approvals = folder / "approvals"
        self.jobs = folder / "jobs"
        self.report = folder / "report"
        self.smoke = folder / "smoke"
        self.harbor = folder / "harbor"
        self.router = folder / "router"
        self.aws = folder / "aws"
        self.reused = folder / "reused"
        self.cache = folder / ".cache"
        """What only saves time. It can be deleted, and no limit on spending rests on it."""
        self.ship = folder / "ship"
        self.set_aside = folder / "set-aside"
        self.stop_request = folder / ".stop"
        self.question_file = folder / ".question.json"
        self.progress_file = folder / ".progress.json"
        self.events = EventLog(folder / "notices.jsonl")
        self._state = folder / "state.json"
        self._ending = folder / ".ending.json"

    @property
    def location(self) -> str:
        """What a command on any machine calls this run: its folder, or its place in a bucket."""
        return location.name_of(self.folder)

    @property
    def short_name(self) -> str:
        """What to show in a command. The id of a run in a bucket may mean nothing on this machine."""
        return shlex.quote(self.location) if self.working_copy else self.id

    @cached_property
    def working_copy(self) -> WorkingCopy | None:
        """Set if the run lives in a bucket, so that `folder` has only what was fetched or written here."""
        return WorkingCopy(self.folder) if location.address_of(self.folder.parent) else None

    def fetch(self, part: Part = Part.WHOLE) -> None:
        """Bring the folder up to date with its bucket, if it has one."""
        if self.working_copy and not mirror.mirror_of(self.folder):
            self.working_copy.refresh(part, self._is_owned_here)

    def save(self) -> None:
        """Return once the run's bucket, if it has one, holds all that this owner has written."""
        if uploader := mirror.mirror_of(self.folder):
            uploader.upload()

    @property
    def exists(self) -> bool:
        """Another program's state.json does not make its folder a run."""
        return {"format", "state", "updated_at"} <= self._state_in_any_format().keys()

    @property
    def origin(self) -> str:
        """What tells this run from every other, and is the same in each copy of its folder."""
        state = self._state_in_any_format()
        return f"{state.get('flow_run')} {state.get('created_at') or self.id}"

    def _state_in_any_format(self) -> files.Json:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self._state.read_bytes()))
        return {}

    @property
    def resume_command(self) -> str:
        return self.command("resume")

    def command(self, name: str) -> str:
        return f"benchgate {name} {shlex.quote(self.location)}"

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    def register(self) -> None:
        """Let the run be found by its id, from any folder."""
        files.write_json(files.home() / "runs" / f"{self.id}.json", {"folder": str(self.folder)})

    def last_question(self) -> Question | None:
        with suppress(BadInput):
            return cast(Question, files.read_json(self.question_file))
        return None

    def question(self) -> Question | None:
        """Return what the gate is asking, while an answer can still reach it."""
        if not (question := self.last_question()):
            return None
        still_open = files.now() < question["expires_at"] if question["suspended"] else self.is_owned()
        return question if still_open else None

    def is_asking(self, question: Question) -> bool:
        self.fetch(Part.SUMMARY)
        return (current := self.question()) is not None and current["key"] == question["key"]

    def recorded(self) -> RunState:
        return cast(RunState, files.read_json(self._state))

    def state(self) -> RunState:
        """Return what was last written, corrected for a process that has gone without a word."""
        state = self.recorded()
        if self.question():
            return state | {"state": "waiting", "exit_code": None, "reason": None}
        if state["state"] not in ("running", "waiting") or self.is_owned():
            return state
        self.fetch(Part.SUMMARY)
        if self.recorded() != state or self.question() or self.is_owned():  # it moved on while we looked
            return self.state()
        if state["state"] == "waiting":
            return state | {"state": "declined", "exit_code": 3, "reason": "Nobody approved it in time."}
        with suppress(OSError, ValueError):
            return state | cast(RunState, json.loads(self._ending.read_bytes()))
        return state | {"state": "crashed", "exit_code": 1, "reason": "Its process ended without a word."}

    def update(self, **changes: Unpack[RunState]) -> None:
        """Change the run's state. Only the process that owns the run may call this."""
        before = self.recorded() if self.exists else {}
        files.write_json(self._state, {**before, **changes, "updated_at": files.now()})

    def reserve_ending(self) -> None:
        """Take disk space now for `record_ending`."""
        files.write_text(self._ending, " " * ENDING_BYTES)

    def record_ending(self, error: BenchgateError) -> None:
        """Say why the run ended, where a full disk has no room for a new state file."""
        with self._ending.open("r+b") as file:
            file.write(json.dumps(ended(error.exit_code, str(error)[:600])).encode())

    def request_stop(self) -> None:
        """Ask whichever process owns the run to stop it."""
        self.stop_request.touch()
        if self.working_copy:
            with suppress(Conflict):
                self.working_copy.store.write(self.working_copy.stop_key, b"stop\n", replacing=None)

    def is_owned(self) -> bool:
        return self._is_owned_here() or bool(self.working_copy and self.working_copy.is_leased_elsewhere())

    def _is_owned_here(self) -> bool:
        try:
            with (self.folder / ".owner").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @contextmanager
    def owned(self, patience: float = 1) -> Iterator[None]:
        """Be the one process that works here. However we die, the lock comes free and the lease runs out."""
        with ExitStack() as stack:
            stack.enter_context(
                self._lock(".owner", patience, "is in use by another process. See `benchgate status`")
            )
            if self.working_copy:
                stack.enter_context(mirror.mirrored(self.working_copy, patience))
            if (question := self.question()) and not question["suspended"]:
                self.question_file.unlink()  # whoever asked it has died
            yield

    @contextmanager
    def children_gone(self) -> Iterator[int]:
        """Wait for the programs of a crashed process, and yield the lock for ours to inherit."""
        with self._lock(
            ".children", 60, "still has programs that are shutting down. Try again"
        ) as descriptor:
            yield descriptor

    @contextmanager
    def _lock(self, name: str, patience: float, busy: str) -> Iterator[int]:
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder / name, os.O_RDWR | os.O_CREAT, 0o644)
        deadline = time.monotonic() + patience
        try:
            while True:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise Busy(f"Run {self.id} {busy}.") from None
                    time.sleep(0.05)
            yield descriptor
        finally:
            os.close(descriptor)
