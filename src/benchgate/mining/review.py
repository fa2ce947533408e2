"""One page on which to read every task's instruction beside its solution and its tests."""

import os
import shlex
from collections import defaultdict
from pathlib import Path

import jinja2

from benchgate.mining.instruction import CLOSING_START
from benchgate.mining.records import EXPLANATIONS
from benchgate.mining.results import MinedTask, MinedTasks
from benchgate.report import render
from benchgate.util import files

_MOST_CHARACTERS = 20_000


def write_page(mined: MinedTasks) -> None:
    environment = render.templates()
    environment.loader = jinja2.ChoiceLoader(
        [jinja2.PackageLoader("benchgate.mining"), jinja2.PackageLoader("benchgate.report")]
    )
    by_reason = defaultdict(list)
    for change in mined.left_out:
        by_reason[EXPLANATIONS[change.reason]].append(change)
    page = environment.get_template("review.html").render(
        mined=mined,
        left_out=sorted(by_reason.items(), key=lambda item: -len(item[1])),
        explanations=EXPLANATIONS,
        closing_start=CLOSING_START,
        read=_read,
        hidden_tests=_hidden_tests,
        quote=lambda path: shlex.quote(os.fspath(path)),
    )
    files.write_text(mined.review, page)


def _read(path: Path) -> str:
    """Read a task's file as it is now. The user may have saved it in any way, or removed it."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MOST_CHARACTERS)
        return text + (f"\n... the rest is in {path}" if file.read(1) else "")


def _hidden_tests(task: MinedTask) -> str:
    inline = sorted((task.path / "tests/appended").rglob("*.rs"))
    return "\n".join(map(_read, [task.path / "tests/tests.patch", *inline]))
