"""Read a user's file of questions as rows: CSV as spreadsheets write it, JSON Lines, or a JSON array."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.files import Json
from benchgate.userfiles import read_text

MAX_BYTES = 1 << 30
_HEADER_WITHIN = 30
_TOTALS = ("total", "totals", "grand total", "sum")

type Columns = Mapping[str, Sequence[str]]
"""Each field that we want, with the names that a file may give it. The first name that it has wins."""


def read(path: Path, columns: Columns) -> Iterator[tuple[str, Json]]:
    """Each row's place and fields, with a `question` and an `answer`. A JSON number keeps its spelling."""
    text = read_text(path, limit=MAX_BYTES)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r"\s*(\[\s*)?\{", text)
    for place, row in _objects(path, text) if is_json else _table(path, text, columns):
        found = {
            field: next((row[name] for name in names if name in row), None)
            for field, names in columns.items()
        }
        for field in ("question", "answer"):
            if found[field] in (None, []) or not str(found[field]).strip():
                raise BadInput(f"{place} has no {field}. Fill it in, or remove the row.")
        yield place, found


def _name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().strip("\"'").strip().lower())


def _once(pairs: list[tuple[str, object]]) -> Json:
    row = {_name(key): value for key, value in pairs}
    if len(row) < len(pairs):
        names = [_name(key) for key, _ in pairs]
        raise ValueError(f"`{next(name for name in names if names.count(name) > 1)}` is there twice")
    return row


def _objects(path: Path, text: str) -> Iterator[tuple[str, Json]]:
    """One object after another, or the items of an array, each parsed alone to keep memory down."""
    decoder = json.JSONDecoder(object_pairs_hook=_once, parse_int=str, parse_float=str)
    between, start, line = re.compile(r"[\s,\ufeff]*"), re.match(r"\s*(\[?)", text), 1
    assert start
    at, counted, number = start.end(), 0, 0
    while (gap := between.match(text, at)) and (at := gap.end()) < len(text):
        if start[1] and text[at] == "]" and not text[at + 1 :].strip():
            return
        line, counted, number = line + text.count("\n", counted, at), at, number + 1
        place = f"{path}, item {number}" if start[1] else f"{path}, line {line}"
        try:
            row, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{place} is not valid JSON: {getattr(error, 'msg', error)}.") from None
        if not isinstance(row, dict):
            raise BadInput(f"{place} is not a JSON object.")
        yield place, row
    if start[1]:
        raise BadInput(f"{path} ends inside its array, so it is cut short.")


def _header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = [_name(name) for name in line.split(delimiter)]
            if all(set(columns[field]) & set(names) for field in ("question", "answer")):
                if twice := [name for wanted in columns.values() for name in wanted if names.count(name) > 1]:
                    raise BadInput(f"{path}, line {number + 1}: the column `{twice[0]}` is there twice.")
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                return number, delimiter, [_name(cell) for cell in cells]
    raise BadInput(
        f"{path} has no header with the columns `{columns['question'][0]}` and `{columns['answer'][0]}`."
    )


def _table(path: Path, text: str, columns: Columns) -> Iterator[tuple[str, Json]]:
    """Titles above the header, blank rows and a repeated header are passed over."""
    csv.field_size_limit(sys.maxsize)
    lines = text.split("\n", _HEADER_WITHIN)
    start, delimiter, names = _header(path, lines[:_HEADER_WITHIN], columns)
    body = io.StringIO("\n".join(lines[start + 1 :]))
    reader, line = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True), start + 2
    width = max(number for number, name in enumerate(names, 1) if name)
    try:
        for cells in reader:
            place, line = f"{path}, line {line}", start + 2 + reader.line_num
            cells = [cell.strip() for cell in cells]
            if not any(cells) or [_name(cell) for cell in cells] == names:
                continue
            if any(cells[width:]):
                raise BadInput(
                    f"{place} has more cells than the header. Quote text that holds `{delimiter}`."
                )
            if next(filter(None, cells)).lower() in _TOTALS:
                raise BadInput(f"{place} looks like a total, not a question. Remove it.")
            yield place, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: a quote is not closed where it should be ({error}).") from None
