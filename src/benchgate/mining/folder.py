"""The output folder: the tasks, which are the user's to edit, and our record of what was tried."""

import re
import shutil
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import filelock
from pydantic import BaseModel, ValidationError

from benchgate.errors import BadInput
from benchgate.mining import layout
from benchgate.mining.history import Change
from benchgate.mining.records import Image, Outcome
from benchgate.util import files

_LONGEST_NAME = 48


class TaskFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / ".benchgate"
        self.flagged = self.state / "flagged"
        self.logs = self.state / "logs"
        self.review = path / "review.html"
        self._drafts = self.state / "drafts"
        self._read_records()

    def _read_records(self) -> None:
        self.outcomes = {outcome.commit: outcome for outcome in _read_all(self.state / "changes", Outcome)}
        self.images = {image.tag: image for image in _read_all(self.state / "images", Image)}

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Hold the folder against a second miner, and finish what a kill interrupted."""
        if not self.state.exists():
            self._create()
        try:
            lock = filelock.FileLock(self.state / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise BadInput(f"Another `benchgate tasks` is writing to {self.path}.") from None
        with lock:
            self._read_records()
            for outcome in self.outcomes.values():
                self._move_into_place(outcome)
            shutil.rmtree(self._drafts, ignore_errors=True)
            yield

    def _create(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise BadInput(f"{self.path} is a file. Name a folder with --output.")
        entries = (entry for entry in self.path.glob("*") if not entry.name.startswith("."))
        others = sorted(entry.name for entry in entries if not (entry / "task.toml").exists())
        if others:
            raise BadInput(f"{self.path} holds more than tasks, such as {others[0]}. Name another --output.")
        is_new = not any(self.path.glob("*"))
        self.state.mkdir(parents=True, exist_ok=True)
        if is_new:
            files.write_text(self.path / ".gitignore", "# These tasks hold private code and answers.\n*\n")

    def add_image(self, image: Image) -> None:
        self.images[image.tag] = image
        files.write_json(self.state / "images" / f"{image.tag.rpartition(':')[2]}.json", image.model_dump())

    def new_name(self, change: Change, title: str) -> str:
        """Name a task by its day and its title. Its commit's hash would tell an agent where to look."""
        letters = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
        name = f"{change.date:%Y%m%d}"
        for word in re.findall(r"[a-z0-9]+", letters):
            if len(name) + len(word) >= _LONGEST_NAME:
                break
            name += f"-{word}"
        taken = {outcome.task.name for outcome in self.outcomes.values() if outcome.task}
        numbered = (f"{name}-{number}".removesuffix("-1") for number in range(1, len(taken) + 1000))
        return next(free for free in numbered if free not in taken and not (self.path / free).exists())

    def add(self, outcome: Outcome, task_files: Mapping[str, bytes]) -> None:
        """Record an outcome. Its task appears whole, and only once it is on record."""
        if outcome.task:
            for name, content in task_files.items():
                path = self._drafts / outcome.task.name / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                if path.suffix == ".sh":
                    path.chmod(0o755)
        files.write_json(self.state / "changes" / f"{outcome.commit}.json", outcome.model_dump(mode="json"))
        self.outcomes[outcome.commit] = outcome
        self._move_into_place(outcome)

    def _move_into_place(self, outcome: Outcome) -> None:
        if outcome.task and (self._drafts / outcome.task.name).exists():
            home = self.flagged if outcome.task.flags else self.path
            home.mkdir(exist_ok=True)
            (self._drafts / outcome.task.name).rename(home / outcome.task.name)

    def locate(self, name: str) -> Path | None:
        """Return a task's folder, among the kept or the flagged, unless the user has removed it."""
        return next((home / name for home in (self.path, self.flagged) if (home / name).is_dir()), None)

    def keep_flagged(self) -> None:
        for task in self.flagged.glob("*/"):
            if not (self.path / task.name).exists():
                task.rename(self.path / task.name)

    def stop_expecting(self, name: str, tests: set[str]) -> None:
        task = self.locate(name)
        if task:
            lines = (task / layout.EXPECTED).read_bytes().splitlines(keepends=True)
            kept = [line for line in lines if line.decode(errors="replace").rstrip("\n") not in tests]
            (task / layout.EXPECTED).write_bytes(b"".join(kept))

    def withdraw(self, name: str) -> None:
        task = self.locate(name)
        if task:
            shutil.rmtree(task)


def _read_all[Record: BaseModel](folder: Path, kind: type[Record]) -> list[Record]:
    records = []
    for path in sorted(folder.glob("[!.]*.json")):
        try:
            records.append(kind.model_validate(files.read_json(path)))
        except ValidationError:
            raise BadInput(f"{path} is damaged. Remove it, and its change will be tried again.") from None
    return records
