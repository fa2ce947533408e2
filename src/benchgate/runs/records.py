"""The small records that a spec keeps under its output folder, and that outlive its runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from benchgate.errors import BadInput
from benchgate.runs.named_spec import NamedSpec
from benchgate.util import files

FOLDER = ".specs"


class Record(BaseModel, extra="forbid"):
    """A spec has one record of each kind. Every field has a default, for one that was never written."""

    KIND: ClassVar[str]


def read[R: Record](spec: NamedSpec, kind: type[R]) -> R:
    return _read(_folder(spec), kind)


@contextmanager
def updating[R: Record](spec: NamedSpec, kind: type[R]) -> Iterator[R]:
    """Yield the record, and keep what the block makes of it. No other writer comes between."""
    with locked(spec, kind.KIND):
        record = read(spec, kind)
        before = record.model_dump(mode="json")
        yield record
        after = record.model_dump(mode="json")
        if after != before:
            files.write_json(_folder(spec) / f"{kind.KIND}.json", after)


@contextmanager
def locked(spec: NamedSpec, purpose: str) -> Iterator[None]:
    folder = _folder(spec)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{purpose}.lock"):
        yield


def specs_with(output: Path, kind: type[Record]) -> list[NamedSpec]:
    """List the specs that have such a record under an output folder."""
    paths = sorted((output / FOLDER).glob(f"*/{kind.KIND}.json"))
    return [NamedSpec(path.parent.name, output, Path()) for path in paths]


def _folder(spec: NamedSpec) -> Path:
    return spec.output / FOLDER / re.sub(r"^\.|/", "_", spec.name)


def _read[R: Record](folder: Path, kind: type[R]) -> R:
    path = folder / f"{kind.KIND}.json"
    if not path.exists():
        return kind()
    try:
        return kind.model_validate(files.read_json(path))
    except ValidationError:
        raise BadInput(f"{path} is damaged. Restore the file from a copy.") from None
