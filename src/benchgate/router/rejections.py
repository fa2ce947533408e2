"""Restate why BitRouter rejects a config. It saw a rewritten copy, whose lines are not the user's."""

import re
from contextlib import suppress
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.router.config import CONFIG_NAME
from benchgate.util import trees
from benchgate.util.userfiles import read_yaml

_AT_A_LINE = re.compile(r"invalid (?P<file>\S+): error: line (?P<line>\d+) column \d+: (?P<cause>.*)")


def explain(complaint: str, copy: Path, original: str | None) -> str:
    """Return one sentence, with the line of the `original` file where the complaint has one of the `copy`."""
    located = _AT_A_LINE.match(complaint)
    if not located:
        return complaint.replace(f"{copy.parent}/", "").rstrip(".") + "."
    cause = located["cause"].partition(", expected one of ")[0]
    if located["file"] != CONFIG_NAME:
        return f"{cause}, in {located['file']}."
    return f"{cause}{_place(copy, int(located['line']), original)}."


def _place(copy: Path, line: int, original: str | None) -> str:
    places = [place for place, number in read_yaml(copy).lines.items() if number == line]
    if not places:
        return ""
    place = max(places, key=len)
    where = f", in `{trees.dotted(place)}`" if len(place) > 1 else ""
    with suppress(BadInput):
        if original and (number := read_yaml(Path(original)).lines.get(place)):
            where += f", at line {number} of {Path(original).name}"
    return where
