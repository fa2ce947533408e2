"""Which of a run's files go to a store, and which of them a reader needs."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

LEDGER = "ledger.jsonl"
STATE = "state.json"
RESULT = "result.json"
"""Harbor writes it last, so a trial counts only once it has this file."""

_SHARED_DOT_FILES = (".question.json", ".progress.json", ".ending.json", ".private/submission.json")
_LOCAL_ONLY = re.compile(r"^\.|^router/[^/]+/bitrouter\.db|(^|/)\.[^/]+\.([0-9a-f]{32}|redacted)$")
"""Locks and scratch files, a launched router's database with its keys, and drafts."""
_LONG_LOGS = (LEDGER, "turns.jsonl", "trials.jsonl")
MAX_NAME_BYTES = 800

type Stamp = tuple[int, int]


class Part(IntEnum):
    """How much of a run to download. Each part includes those before it."""

    SUMMARY = 1
    """Enough for its history and its limits."""
    STATUS = 2
    """Also its ledger and its report."""
    WHOLE = 3


FOLDERS_OF_A_STATUS = ("approvals", "aws", "report")


def part_of(name: str) -> Part:
    folder = name.rpartition("/")[0]
    if name == LEDGER or (
        folder == "report" and name not in ("report/report.json", "report/observations.json")
    ):
        return Part.STATUS
    if folder in FOLDERS_OF_A_STATUS or (not folder and name not in _LONG_LOGS):
        return Part.SUMMARY
    return Part.WHOLE


def is_mirrored(name: str) -> bool:
    if {"", ".", ".."} & set(name.split("/")):
        return False
    return name in _SHARED_DOT_FILES or not _LOCAL_ONLY.search(name)


def can_be_a_key(name: str) -> bool:
    return name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES


def stamp(path: Path) -> Stamp | None:
    """Return what tells that a regular file has changed. A link, which an agent may make, has none."""
    with suppress(OSError):
        facts = path.lstat()
        if stat.S_ISREG(facts.st_mode):
            return facts.st_size, facts.st_mtime_ns
    return None


def walk(root: Path, enter: Callable[[str], bool] = lambda folder: True) -> Iterator[str]:
    """Yield the names of the run's mirrored files, in the folders that `enter` admits."""
    for parent, folders, names in os.walk(root):
        lead = f"{parent}/".removeprefix(f"{root}/")
        folders[:] = [name for name in folders if enter(lead + name)]
        yield from (lead + name for name in names if is_mirrored(lead + name))


def is_trial(folder: str) -> bool:
    return folder.startswith("jobs/") and folder.count("/") == 2
