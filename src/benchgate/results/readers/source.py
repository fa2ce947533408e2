"""A file or folder that may hold results. It is read at most once, however many readers look at it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from benchgate.errors import BadInput, suggest
from benchgate.util import files
from benchgate.util.userfiles import read_text

MAX_BYTES = 256 << 20
MAX_TRIALS = 1_000_000
ROLES = ("task", "reward", "cost", "route", "attempt", "dataset", "checksum", "error")

_JSON_START = re.compile(rb'\{\s*["}]|\[\s*[{\]]')
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")
_GENERAL_NAMES = ("results", "eval_results", "per_instance_details", "report")


@dataclass(frozen=True)
class ReadOptions:
    """What a user may say about files that do not speak for themselves."""

    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of a table's columns, by their role."""
    one_route: bool = False
    """Whether each source is one route, whatever its jobs or rows differ in."""

    def __post_init__(self) -> None:
        for role in self.columns:
            if role not in ROLES:
                raise BadInput(f"--column: `{role}` is not one of {', '.join(ROLES)}.{suggest(role, ROLES)}")


@dataclass
class Source:
    path: Path
    options: ReadOptions = field(default_factory=ReadOptions)
    checksums: dict[str, str] = field(default_factory=dict)
    """SHA-256 of each file that has been read for it."""
    _inner: dict[str, "Source"] = field(default_factory=dict)

    def inner(self, name: str) -> "Source":
        return self._inner.setdefault(name, Source(self.path / name, self.options, self.checksums))

    @property
    def name(self) -> str:
        """A name for its route: the file's, or the folder's where every run calls the file the same."""
        if self.path.is_dir():
            return self.path.name
        if self.path.suffix == ".json" and self.path.stem in _GENERAL_NAMES:
            return self.path.parent.name
        return self.path.stem.removesuffix(".rewards")

    @cached_property
    def head(self) -> bytes:
        """The first bytes of a file, and none for anything else."""
        if not self.path.is_file():
            return b""
        try:
            with files.open_regular(self.path) as file:
                return file.read(1 << 16)
        except OSError as error:
            raise BadInput(f"Cannot read {self.path}: {error.strerror}.") from None

    @cached_property
    def start(self) -> bytes:
        """Those bytes as ASCII, in whichever encoding of Unicode the file is."""
        return self.head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")

    @property
    def is_binary(self) -> bool:
        return bool(re.search(rb"[\x01-\x08]|^%PDF", self.start[:1000])) and not self.head.startswith(_UTF_16)

    @property
    def is_json(self) -> bool:
        return bool(_JSON_START.match(self.start))

    @cached_property
    def is_json_lines(self) -> bool:
        if self.path.suffix in (".jsonl", ".ndjson"):
            return self.start.startswith(b"{")
        return self.is_json and bool(re.match(rb"\{[^\r\n]*\}\s*[\r\n]\s*\{", self.start))

    @cached_property
    def document(self) -> Any:
        """The content of a JSON file, and None for any other."""
        if not self.is_json or self.is_json_lines:
            return None
        try:
            raw = files.read_limited(self.path, MAX_BYTES)
            self.checksums[str(self.path)] = hashlib.sha256(raw).hexdigest()
            return files.parse(raw.rstrip(b"\x1a"))
        except (OSError, ValueError) as error:
            raise BadInput(f"Cannot read {self.path} as JSON: {getattr(error, 'strerror', error)}.") from None

    @cached_property
    def lines(self) -> list[str]:
        text = read_text(self.path, limit=MAX_BYTES)
        self.check_size(text.count("\n") - 1, "lines")
        if len(text) > files.MAX_JSON_VALUES and sum(map(text.count, ",;\t|")) > files.MAX_JSON_VALUES:
            raise BadInput(f"{self.path} is past the limit of {files.MAX_JSON_VALUES:,} values.")
        if self.is_json and text.count("{") + text.count("[") > files.MAX_JSON_CONTAINERS:
            raise BadInput(
                f"{self.path} is past the limit of {files.MAX_JSON_CONTAINERS:,} objects and arrays."
            )
        self.checksums[str(self.path)] = files.file_digest(self.path)
        return text.split("\n")

    @cached_property
    def json_lines(self) -> dict[int, Any]:
        """The value of each line that is not blank, by its number. That of a damaged line is None."""
        values = {}
        for number, line in enumerate(self.lines, 1):
            if line.strip():
                try:
                    values[number] = files.parse(line.encode(errors="replace"))
                except ValueError:
                    values[number] = None
        return values

    def check_size(self, number: int, what: str = "trials") -> None:
        if number > MAX_TRIALS:
            raise BadInput(f"{self.path} is past the limit of {MAX_TRIALS:,} {what}.")
