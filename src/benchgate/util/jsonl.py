"""Our own JSON Lines files: appended a whole line at a time, and read less a line that a crash tore."""

import fcntl
import json
import os
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchgate.util import files
from benchgate.util.files import Json

_TAIL_BYTES = 1 << 16


class AppendLog:
    """A file that one process appends to, from any thread. A write that fails leaves nothing behind."""

    def __init__(self, path: Path, *, exclusive: bool = False) -> None:
        """Open the log. With `exclusive`, raise a `BlockingIOError` if another writer has the file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._lock = path, threading.Lock()
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        try:
            if exclusive:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            files.sync_folder(path.parent)
        except OSError:
            os.close(self._file)
            raise
        self._size = self._end_of_last_line()
        self._is_torn = self._size < os.fstat(self._file).st_size

    def _end_of_last_line(self) -> int:
        end = os.fstat(self._file).st_size
        while end:
            start = max(end - _TAIL_BYTES, 0)
            if (newline := os.pread(self._file, end - start, start).rfind(b"\n")) >= 0:
                return start + newline + 1
            end = start
        return 0

    def append(self, *rows: Json) -> None:
        data = rest = "".join(json.dumps({"format": files.FORMAT, **row}) + "\n" for row in rows).encode()
        with self._lock:
            if self._is_torn:  # half a line was never acted on
                os.ftruncate(self._file, self._size)
                self._is_torn = False
            try:
                while rest:
                    rest = rest[os.write(self._file, rest) :]
            except OSError:
                os.ftruncate(self._file, self._size)
                raise
            self._size += len(data)

    def spans(self) -> Iterator[tuple[int, int]]:
        """Yield where each line starts and ends, for `read`."""
        start = 0
        with self.path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    yield start, (start := start + len(line))

    def read(self, start: int, end: int) -> Json:
        return files.checked_format(json.loads(os.pread(self._file, end - start, start)), str(self.path))

    def sync(self) -> None:
        os.fsync(self._file)

    def close(self) -> None:
        try:
            self.sync()
        finally:
            os.close(self._file)


_APPENDING = threading.Lock()


def append(path: Path, *rows: Json) -> None:
    """Put rows on disk, in a file that is seldom written."""
    with _APPENDING, closing(AppendLog(path)) as log:
        log.append(*rows)
