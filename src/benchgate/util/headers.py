"""Find the header of a CSV file as spreadsheets save it: under titles, and with any usual delimiter."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path

from benchgate.errors import BadInput

DELIMITERS = ",;\t|"
WITHIN_LINES = 30


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().strip("\"'").strip().lower())


def candidates(lines: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each way to read one of the first lines as a header: its number, delimiter and titles."""
    for (number, line), delimiter in product(enumerate(lines[:WITHIN_LINES], 1), DELIMITERS):
        yield number, delimiter, line.split(delimiter)


def refuse_repeats(path: Path, number: int, names: list[str], wanted: Iterable[str]) -> None:
    if twice := [name for name in wanted if names.count(name) > 1]:
        raise BadInput(f"{path}, line {number}: the column `{twice[0]}` is there twice. Keep one.")
