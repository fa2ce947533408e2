"""Where benchgate keeps things, and how it writes and hashes its own files."""

import errno
import hashlib
import json
import os
import stat
import uuid
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from pydantic_core import from_json

from benchgate.errors import BadInput

FORMAT = 1
"""The version stamped on every file that we write."""

MAX_JSON_BYTES = 256 << 20
MAX_JSON_DEPTH = 200
MAX_JSON_CONTAINERS = 2_000_000
MAX_JSON_VALUES = 20_000_000
"""In memory, a small value takes up to 50 times its size in the file."""

_LITTER = (".git", "__pycache__", ".DS_Store")

type Json = dict[str, Any]


def home() -> Path:
    """Return the folder that holds the index of runs and Prefect's database."""
    return _folder("BENCHGATE_HOME", "XDG_STATE_HOME", "~/.local/state")


def cache() -> Path:
    """Return the folder of installed tools and fetched templates. It is safe to delete."""
    return _folder("BENCHGATE_CACHE", "XDG_CACHE_HOME", "~/.cache")


def data_home() -> Path:
    """Return where other programs, BitRouter among them, keep this user's logins."""
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser()


def _folder(own: str, xdg: str, default: str) -> Path:
    chosen = os.environ.get(own) or Path(os.environ.get(xdg) or default, "benchgate")
    return Path(chosen).expanduser().absolute()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def write_text(path: Path, text: str, *, exclusive: bool = False) -> None:
    write_bytes(path, text.encode(errors="replace"), exclusive=exclusive)


def write_bytes(path: Path, data: bytes, *, exclusive: bool = False, durable: bool = True) -> None:
    """Write all of `data` or none of it. With `exclusive`, exactly one writer ever succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if exclusive:
            os.link(draft, path)
        else:
            draft.replace(path)
        if durable:
            sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, data: Mapping[str, object], *, exclusive: bool = False) -> None:
    write_text(path, json.dumps({"format": FORMAT, **data}, indent=2) + "\n", exclusive=exclusive)


def parse(raw: bytes) -> Any:
    """Parse JSON, in half the time of `json.loads`, which is left the rest: UTF-16, a mark, half a surrogate.

    Raises a ValueError for a document that is too deep or too large to work with.
    """
    if len(raw) > MAX_JSON_CONTAINERS and (
        raw.count(b"{") + raw.count(b"[") > MAX_JSON_CONTAINERS or raw.count(b",") > MAX_JSON_VALUES
    ):
        limits = f"{MAX_JSON_CONTAINERS:,} objects and arrays or {MAX_JSON_VALUES:,} values"
        raise ValueError(f"it is past the limit of {limits}")
    try:
        return from_json(raw)  # which has the same limit on depth
    except ValueError:
        with suppress(RecursionError):
            if not _is_too_deep(data := json.loads(raw)):
                return data
    raise ValueError(f"it is nested deeper than the limit of {MAX_JSON_DEPTH} levels")


def _is_too_deep(data: object) -> bool:
    level = [data]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for item in containers if isinstance(item, ValuesView | list) for child in item]
        if not level:
            return False
    return True


def open_regular(path: Path | str) -> BinaryIO:
    """Open a file that another program wrote. A FIFO or a device raises an OSError, and never blocks."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    return os.fdopen(descriptor, "rb")


def read_limited(path: Path | str, limit: int = MAX_JSON_BYTES) -> bytes:
    """Read the bytes of a regular file, or an OSError if it is larger than `limit`."""
    with open_regular(path) as file:
        if (size := os.fstat(file.fileno()).st_size) > limit:
            raise OSError(errno.EFBIG, f"it is larger than the limit of {limit:,} bytes", str(path))
        return file.read(size)


def lines_from(path: Path, offset: int, limit: int = 1 << 20) -> Iterator[tuple[bytes, int]]:
    """Yield the lines of another program's log from an offset on, each with the offset of its end.

    One longer than `limit` is skipped, and never held whole.
    """
    with open_regular(path) as file:
        is_whole = True
        file.seek(offset)
        while piece := file.readline(limit):
            ends, offset = piece.endswith(b"\n") or len(piece) < limit, offset + len(piece)
            if is_whole and ends:
                yield piece, offset
            is_whole = ends


def tail(path: Path, size: int = 64 << 10) -> str:
    """Return the last `size` bytes of a log, as text."""
    with open_regular(path) as file:
        file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
        return file.read(size).decode(errors="replace")


def read_json(path: Path) -> Json:
    """Read one of our own files."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {error}") from None
    return checked_format(data, str(path))


def write_lines(path: Path, rows: Iterable[Json]) -> None:
    write_text(path, "".join(json.dumps({"format": FORMAT, **row}) + "\n" for row in rows))


def read_lines(path: Path) -> Iterator[tuple[int, Json]]:
    """Yield the numbered rows of one of our own JSON Lines files, less a last line that a crash tore."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                row = parse(line)
            except ValueError:
                raise BadInput(f"{path}, line {number} is damaged. Restore the file from a copy.") from None
            if type(row) is dict and row.get("format") == FORMAT:
                del row["format"]
                yield number, row
            else:
                yield number, checked_format(row, f"{path}, line {number}")


def checked_format(data: object, place: str) -> Json:
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise BadInput(f"{place} has no format version, so benchgate did not write it.")
    if data["format"] > FORMAT:
        raise BadInput(f"{place} is in format {data['format']}. Upgrade benchgate to read it.")
    del data["format"]
    return data


def digest(value: object) -> str:
    """SHA-256 of a JSON value's meaning: key order and spacing do not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def stamp(*paths: Path) -> list[list[int] | None]:
    """Return what tells whether these files have changed, for a cache that was made from them."""
    return [[(s := path.stat()).st_size, s.st_mtime_ns] if path.exists() else None for path in paths]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files under a folder, less litter. Links are followed, as a reader would follow them."""
    real = folder.resolve()
    if real in _above or not folder.is_dir():
        return
    for path in sorted(folder.iterdir()):
        if path.name in _LITTER:
            continue
        if path.is_dir():
            yield from files_under(path, _above | {real})
        elif path.is_file():
            yield path


def tree_digest(folder: Path) -> str:
    """Return one hash for the names and contents of all files under `folder`."""
    return digest({str(path.relative_to(folder)): file_digest(path) for path in files_under(folder)})
