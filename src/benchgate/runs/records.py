"""The small records that a spec keeps in its store, and that outlive its runs."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from benchgate.runs.named_spec import NamedSpec
from benchgate.store.base import decode, encode
from benchgate.store.location import store_of

FOLDER = ".specs"


class Record(BaseModel, extra="forbid"):
    """A spec has one record of each kind. Every field has a default, for one that was never written."""

    KIND: ClassVar[str]


def read[R: Record](spec: NamedSpec, kind: type[R]) -> R:
    return _read(spec, kind)[0]


@contextmanager
def updating[R: Record](spec: NamedSpec, kind: type[R]) -> Iterator[R]:
    """Yield the record, and keep what the block makes of it. No other writer comes between."""
    with locked(spec, kind.KIND):
        record, version = _read(spec, kind)
        before = record.model_dump(mode="json")
        yield record
        after = record.model_dump(mode="json")
        if after != before:
            store_of(spec.output).write(_key(spec, f"{kind.KIND}.json"), encode(after), replacing=version)


def locked(spec: NamedSpec, purpose: str) -> AbstractContextManager[object]:
    return store_of(spec.output).lock(_key(spec, f"{purpose}.lock"))


def specs_with(output: Path, kind: type[Record]) -> list[NamedSpec]:
    """List the specs that have such a record in a store."""
    keys = (key.partition("/") for key in sorted(store_of(output).versions(FOLDER, deep=True)))
    return [NamedSpec(name, output, Path()) for name, _, file in keys if file == f"{kind.KIND}.json"]


def _key(spec: NamedSpec, file: str) -> str:
    folder = re.sub(r"^\.|/", "_", spec.name)
    return f"{FOLDER}/{folder}/{file}"


def _read[R: Record](spec: NamedSpec, kind: type[R]) -> tuple[R, str | None]:
    store = store_of(spec.output)
    key = _key(spec, f"{kind.KIND}.json")
    stored = store.read(key)
    if not stored:
        return kind(), None
    return decode(store, key, stored, kind.model_validate), stored.version
