"""A spec as its history and its limits know it: by its name, under its output folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class NamedSpec:
    name: str
    output: Path
    path: Path
    """Where its file is, or was. Only what was stored before the spec had this name is found by it."""
    reference: str | None = None
    """The id of the run that its first runs are held against."""


def default_name(path: Path) -> str:
    return path.resolve().stem
