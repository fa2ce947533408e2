"""The default store: a folder, on a file system with hard links and `flock`."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from benchgate.store.base import Conflict, Stored
from benchgate.util import files


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.url = str(root.resolve())

    def read(self, key: str) -> Stored | None:
        path = self._root / key
        with suppress(FileNotFoundError, NotADirectoryError):
            data = path.read_bytes()
            return Stored(data, _version(data), time.time() - path.stat().st_mtime)
        return None

    def write(self, key: str, data: bytes, *, replacing: str | None) -> str:
        path = self._root / key
        with _only_writer(path.parent):
            stored = self.read(key)
            if (stored and stored.version) != replacing:
                raise Conflict(f"Another process has written {path}.")
            try:
                files.write_bytes(path, data, exclusive=replacing is None)
            except FileExistsError:  # by another machine, where a folder's lock does not reach
                raise Conflict(f"Another process has written {path}.") from None
        return _version(data)

    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)

    def versions(self, folder: str, *, deep: bool = False) -> dict[str, str]:
        root = self._root / folder
        listed = {}
        for path in sorted(root.glob("**/*" if deep else "*")):
            name = path.relative_to(root).as_posix()
            with suppress(FileNotFoundError):
                if not path.is_dir():
                    listed[name] = _version(path.read_bytes())
                elif not deep:
                    listed[f"{name}/"] = ""
        return listed

    def lock(self, key: str) -> AbstractContextManager[object]:
        path = self._root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path)


def _version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def _only_writer(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
