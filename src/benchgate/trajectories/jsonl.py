"""Write a file of JSON Lines whole or not at all, in an order that Hugging Face's `datasets` can load.

That library takes every column's type from a file's first 10 MiB, and fails on a later line with a new key,
or with a value where there were only nulls. So in a longer file, one line of each new shape comes first.
"""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from benchgate.util.files import Json

TYPED_FROM_BYTES = 10 << 20
_LINE_BREAKS = "\x85\u2028\u2029"
"""Legal in JSON, but some readers split lines at them."""
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:]{2,8}(Z|[-+][\d:]{2,5})?)?")


@contextmanager
def writing(target: Path) -> Iterator[Callable[[Json], None]]:
    """Open a JSON Lines file.

    This gives a function that adds a line. A file that would be empty is not written.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, reordered = (target.with_name(f".{target.name}.{uuid.uuid4().hex}") for _ in range(2))
    seen: set[tuple[str, object]] = set()
    novel_offsets: list[int] = []

    def add(row: Json) -> None:
        if not seen.issuperset(shape := set(_shape(row))):
            seen.update(shape)
            novel_offsets.append(file.tell())
        file.write(_encoded(row))

    try:
        with draft.open("w+b") as file:
            yield add
            if novel_offsets and novel_offsets[-1] >= TYPED_FROM_BYTES:
                with reordered.open("wb") as other:
                    other.writelines(_novel_first(file, set(novel_offsets)))
                    _publish(other, reordered, target)
            elif novel_offsets:
                _publish(file, draft, target)
    finally:
        draft.unlink(missing_ok=True)
        reordered.unlink(missing_ok=True)


def _encoded(row: Json) -> bytes:
    text = json.dumps(row, ensure_ascii=False)
    for character in _LINE_BREAKS:
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text.encode(errors="replace") + b"\n"


def _shape(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield the type that Arrow would infer at each path."""
    if isinstance(value, dict):
        yield path, frozenset(value)
        for key, item in value.items():
            yield from _shape(item, f"{path}.{key}")
    elif isinstance(value, list):
        yield path, list
        for item in value:
            yield from _shape(item, f"{path}[]")
    else:
        yield path, "timestamp" if isinstance(value, str) and _TIMESTAMP.fullmatch(value) else type(value)


def _novel_first(file: IO[bytes], novel_offsets: set[int]) -> Iterator[bytes]:
    for wanted in (True, False):
        offset = file.seek(0)
        for line in file:
            if (offset in novel_offsets) == wanted:
                yield line
            offset += len(line)


def _publish(file: IO[bytes], draft: Path, target: Path) -> None:
    file.flush()
    os.fsync(file.fileno())
    draft.replace(target)
