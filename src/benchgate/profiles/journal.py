"""The result of every paid step, so that a resumed run replays it and does not pay for it again."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from benchgate.halt import StopSignal
from benchgate.meter import ledger
from benchgate.profiles.answer import Answer, TurnFailed
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.files import Json


class AppendLog:
    """One of our JSON Lines files, open for appending from any thread."""

    def __init__(self, path: Path, stop_signal: StopSignal) -> None:
        self._path, self._stop_signal, self._lock = path, stop_signal, threading.Lock()
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        self._size = max((end for _, end in self.spans()), default=0)
        os.ftruncate(self._file, self._size)  # a line that a crash tore

    def spans(self) -> Iterator[tuple[int, int]]:
        """Where each whole line starts and ends."""
        start = 0
        with self._path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    yield start, (start := start + len(line))

    def read(self, start: int, end: int) -> Json:
        return files.checked_format(json.loads(os.pread(self._file, end - start, start)), str(self._path))

    def append(self, row: Json) -> None:
        data = rest = (json.dumps({"format": files.FORMAT, **row}) + "\n").encode()
        with self._lock:
            try:
                while rest:
                    rest = rest[os.write(self._file, rest) :]
                self._size += len(data)
            except OSError as error:
                os.ftruncate(self._file, self._size)
                self._stop_signal.request("disk", f"Cannot write {self._path}: {error.strerror}.")
                self._stop_signal.check()

    def close(self) -> None:
        try:
            os.fsync(self._file)
        finally:
            os.close(self._file)


class Journal:
    """It remembers where earlier processes' steps are, and nothing of its own, so its memory stays flat.

    A step that was under way when the run stopped has no line, so a resume takes it again.
    """

    def __init__(self, run: Run, stop_signal: StopSignal) -> None:
        path = _path(run)
        self._lines = AppendLog(path, stop_signal)
        keys = (row["key"] for _, row in files.read_lines(path))
        self._earlier = dict(zip(keys, self._lines.spans(), strict=True))

    def once(self, key: str, request: object, step: Callable[[], Answer]) -> Answer:
        """Take the step, unless it was taken before. Its calls must carry `key` in the ledger."""
        request_digest = files.digest(request)[:16]
        if key in self._earlier:
            row = self._lines.read(*self._earlier[key])
            answer = Answer.from_json(row["answer"])
            if row["request"] != request_digest:
                raise TurnFailed("Lost", "Its journalled answer is to another request", "ours", answer)
            if row["failure"]:
                raise TurnFailed(**row["failure"], answer=answer)
            return answer
        try:
            answer = step()
        except TurnFailed as error:
            failure = {"kind": error.kind, "message": str(error), "fault": error.fault}
            self._lines.append(
                {"key": key, "request": request_digest, "answer": error.answer.as_json(), "failure": failure}
            )
            raise
        self._lines.append(
            {"key": key, "request": request_digest, "answer": answer.as_json(), "failure": None}
        )
        return answer

    def close(self) -> None:
        self._lines.close()


def abandoned(run: Run, calls: list[ledger.Call]) -> set[str]:
    """The ids of the calls that a stop cut short, and whose step a resume took again."""
    by_step = defaultdict(set)
    for call in calls:
        if call.kind != "released":
            by_step[call.session].add(call.id)
    repeated = {key: ids for key, ids in by_step.items() if len(ids) > 1}
    rows = files.read_lines(_path(run)) if repeated else ()
    return {id for _, row in rows for id in repeated.get(row["key"], set()) - set(row["answer"]["calls"])}


def _path(run: Run) -> Path:
    return run.folder / "turns.jsonl"
