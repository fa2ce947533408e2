"""Search every byte under a folder, archives included. What cannot be read is a finding."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from benchgate.audit import patterns, values
from benchgate.util import files

CHUNK_BYTES = 4 << 20
OVERLAP_BYTES = 64 << 10
_LOOK_AHEAD_BYTES = 8 << 10
THREADS = min(os.cpu_count() or 1, 4)
"""RE2 and SHA-256 work outside the interpreter's lock."""
MAX_DEPTH = 4
MAX_EXPANDED_BYTES = 1 << 30
"""For one file, with all that is nested in it."""
REDACTED = b"[REDACTED]"

_WIDE = [
    (patterns.compiled(rb"(?:[!-~]\x00){6}"), ("utf-16-le", "utf-16-be")),
    (patterns.compiled(rb"(?:[!-~]\x00{3}){6}"), ("utf-32-le", "utf-32-be")),
]
_ESCAPED_NUL = rb"\u0000"
_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {b"\x1f\x8b\x08": gzip.open, b"\xfd7zXZ\x00": lzma.open}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""With bzip2 or LZMA, zipfile unpacks a member in one piece, whatever its size."""
_UNSUPPORTED = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x04\x22\x4d\x18": "LZ4",
}
_DAMAGE = (
    OSError,
    EOFError,
    MemoryError,  # an archive's header can ask for gigabytes
    RuntimeError,
    ValueError,
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
)


@dataclass(frozen=True)
class Finding:
    file: str
    """`outer!inner` for a member of an archive."""
    line: int | None
    kind: str
    level: str
    """`own`, `credential`, `unreadable` and `integrity` block an upload. `review` and `waived` do not."""
    fingerprint: str | None = None
    redactable: bool = False
    harmless: str | None = None
    """Why a credential is only for review."""
    match_fingerprint: str | None = None
    """Of all that the pattern matched. A stored waiver may name this in place of the value's."""

    @property
    def blocks(self) -> bool:
        return self.level not in ("review", "waived")


@dataclass
class Scan:
    findings: list[Finding] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)
    """Of exactly the bytes that were searched."""


def _expand(stream: IO[bytes], copy: IO[bytes], left: list[int]) -> None:
    """Copy a member of an archive. `left` holds the bytes to which the outermost file may still expand."""
    while data := stream.read(CHUNK_BYTES):
        left[0] -= len(data)
        if left[0] < 0:
            raise ValueError(f"it expands past the limit of {MAX_EXPANDED_BYTES:,} bytes")
        copy.write(data)


class Scanner:
    def __init__(self, own: Mapping[str, str]) -> None:
        secret = patterns.for_secrets(own)
        self._each = [(pattern, patterns.compiled(pattern.source)) for pattern in secret]
        self._any = patterns.compiled(b"|".join(b"(?:%s)" % pattern.source for pattern in secret))
        self._review = {kind: patterns.compiled(text.encode()) for kind, text in patterns.FOR_REVIEW.items()}

    def redact(self, data: bytes) -> bytes:
        if self._any.search(data):
            for _, regex in self._each:
                data = regex.sub(REDACTED, data)
        for view, encode in list(_views(data))[1:]:
            for value in {match.group() for match in self._any.finditer(view)}:
                data = data.replace(encode(value), encode(REDACTED))
        return data

    def folder(self, root: Path) -> Scan:
        scan = Scan()
        if root.is_file():
            scan.findings += [*self._named(root.name), *self._file(root, root.name, scan.checksums)]
            return scan

        def unreadable(error: OSError) -> None:
            name = os.path.relpath(error.filename, root)
            scan.findings.append(self._unreadable(name, error.strerror or "unreadable"))

        walk = root.walk(on_error=unreadable)
        paths = [parent / name for parent, folders, names in walk for name in sorted([*folders, *names])]
        with ThreadPoolExecutor(THREADS) as pool:
            for part in pool.map(partial(self._entry, root), paths):
                scan.findings += part.findings
                scan.checksums |= part.checksums
        return scan

    def _entry(self, root: Path, path: Path) -> Scan:
        name = str(path.relative_to(root))
        scan = Scan(list(self._named(name)))
        if path.is_symlink():
            scan.checksums[name] = files.digest(str(path.readlink()))
            if not Path(os.path.realpath(path)).is_relative_to(root.resolve()):
                scan.findings.append(self._unreadable(name, "it is a link out of the folder"))
        elif path.is_file():
            scan.findings += self._file(path, name, scan.checksums)
        elif not path.is_dir():
            scan.findings.append(self._unreadable(name, "it is not a regular file"))
        return scan

    def shown(self, name: str) -> str:
        return self.redact(os.fsencode(name)).decode(errors="replace")

    def _named(self, name: str) -> Iterator[Finding]:
        last_part = io.BytesIO(os.fsencode(name.rpartition("/")[2]))
        for finding in self._search(last_part, name, nested=True, review=False):
            yield replace(finding, line=None, kind=f"{finding.kind}, in its name")

    def _unreadable(self, name: str, why: str) -> Finding:
        fingerprint = files.digest([name, why])[:16]
        return Finding(self.shown(name), None, f"not searched: {self.shown(why)}", "unreadable", fingerprint)

    def _file(self, path: Path, name: str, checksums: dict[str, str]) -> Iterator[Finding]:
        try:
            with path.open("rb") as file:
                checksum = hashlib.sha256()
                yield from self._search(file, name, nested=False, also=checksum.update)
                checksums[name] = checksum.hexdigest()
                yield from self._inside(file, name, 1, [MAX_EXPANDED_BYTES])
        except _DAMAGE as error:
            why = getattr(error, "strerror", None) or str(error) or "it needs too much memory to unpack"
            yield self._unreadable(name, why)

    def _inside(self, file: IO[bytes], name: str, depth: int, left: list[int]) -> Iterator[Finding]:
        for inner, stream in _members(file):
            if depth > MAX_DEPTH:
                raise ValueError(f"its archives nest deeper than the limit of {MAX_DEPTH}")
            member = f"{name}!{inner}" if inner else name
            yield from self._named(member) if inner else ()
            with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as copy:
                _expand(stream, copy, left)
                copy.seek(0)
                if copy.read(262)[257:] != b"ustar":  # a tar's members are searched under their own names
                    copy.seek(0)
                    yield from self._search(copy, member, nested=True)
                yield from self._inside(copy, member, depth + 1, left)

    def _search(
        self,
        file: IO[bytes],
        name: str,
        *,
        nested: bool,
        review: bool = True,
        also: Callable[[bytes], None] = lambda _: None,
    ) -> Iterator[Finding]:
        """Report each secret once for each line; and each kind for review once for the file."""
        seen: set[tuple[str, str, int | None]] = set()
        wanted, carried, lines = dict(self._review) if review else {}, b"", 1
        chunk = file.read(CHUNK_BYTES)
        while chunk:
            also(chunk)
            data, chunk = carried + chunk, file.read(CHUNK_BYTES)
            for view, _ in _views(data):
                for finding in self._secrets(view, name, lines, nested=nested, is_last=not chunk):
                    key = finding.fingerprint or finding.kind, finding.level, finding.line
                    if key not in seen:
                        seen.add(key)
                        yield finding
            for kind in list(wanted):
                if match := wanted[kind].search(data):
                    del wanted[kind]
                    line = lines + data.count(b"\n", 0, match.start())
                    yield Finding(self.shown(name), line, kind, "review")
            carried = data[-OVERLAP_BYTES:]
            lines += data.count(b"\n", 0, len(data) - len(carried))

    def _secrets(
        self, data: bytes, name: str, line: int, *, nested: bool, is_last: bool
    ) -> Iterator[Finding]:
        if not self._any.search(data):
            return
        matches = [
            (match.start(), match.end(), pattern)
            for pattern, regex in self._each
            for match in regex.finditer(data)
        ]
        matches.sort(key=lambda match: (match[0], match[2].level != "own", -match[1]))
        shown, counted, taken = self.shown(name), 0, (0, 0)
        for start, end, pattern in matches:
            if not is_last and start > len(data) - _LOOK_AHEAD_BYTES:
                break  # it may be cut short here, and the next chunk begins with it
            line, counted = line + data.count(b"\n", counted, start), start
            redactable = not nested and pattern.kind != "Private Key"  # only its first line matches
            is_repeat = start - taken[0] in (0, len(b"\\n")) and end <= taken[1]  # two patterns, one value
            if not is_repeat:
                taken = start, end
            if pattern.level == "own":
                yield Finding(shown, line, pattern.kind, "own", None, redactable)
            elif not is_repeat:
                value = values.of(pattern.kind, data, start, end)
                harmless = values.why_harmless(value, data[end : end + 300])
                level = "review" if harmless else "credential"
                matched = _fingerprint(data[start : end + 300 if pattern.kind == "Private Key" else end])
                yield Finding(
                    shown, line, pattern.kind, level, _fingerprint(value), redactable, harmless, matched
                )


def _fingerprint(value: bytes) -> str:
    return hashlib.sha256(value).hexdigest()[:16]


def _views(data: bytes) -> Iterator[tuple[bytes, Callable[[bytes], bytes]]]:
    """Yield the bytes as they are, and decoded from each wide encoding that some of them are in.

    Each comes with its way back to the original bytes.

    Logs mix encodings and have no byte order mark, so no one encoding is chosen for a file.
    """
    yield data, bytes
    for run, encodings in _WIDE if b"\0" in data else ():
        for encoding in encodings if run.search(data) else ():
            yield data.decode(encoding, "replace").encode(), partial(_encoded, encoding)
    if _ESCAPED_NUL in data:  # a UTF-16 file that was printed, and then quoted in JSON
        yield data.replace(_ESCAPED_NUL, b""), lambda text: _ESCAPED_NUL.join(bytes([byte]) for byte in text)


def _encoded(encoding: str, text: bytes) -> bytes:
    return text.decode(errors="replace").encode(encoding)


def _members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield what is packed in a file, told by its first bytes and not by its name."""
    file.seek(0)
    head = file.read(262)
    file.seek(0)
    if kind := next((kind for magic, kind in _UNSUPPORTED.items() if head.startswith(magic)), None):
        raise ValueError(f"{kind} archives are not supported")
    if head[:3] == b"BZh" and head[4:10] == b"1AY&SY":
        with bz2.open(file) as stream:
            yield "", stream
    elif unpack := next((unpack for magic, unpack in _STREAMS.items() if head.startswith(magic)), None):
        yield "", unpack(file)
    elif head.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as archive:
            bounded = [item for item in archive.infolist() if item.compress_type in _ZIP_METHODS]
            yield from ((item.filename, archive.open(item)) for item in bounded)
            if len(bounded) < len(archive.infolist()):
                raise ValueError("it is a zip with a member that is neither stored nor deflated")
    elif head[257:] == b"ustar":
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for item in tar:
                content = tar.extractfile(item) if item.isfile() else None
                yield item.name, content or io.BytesIO(os.fsencode(item.linkname))
