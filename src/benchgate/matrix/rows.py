"""Read a user's file of questions as rows: CSV as spreadsheets write it, JSON Lines, or a JSON array."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.util import headers
from benchgate.util.files import Json
from benchgate.util.headers import column_name
from benchgate.util.markup import some
from benchgate.util.userfiles import read_text

MAX_BYTES = 1 << 30
_TOTALS = ("total", "totals", "grand total", "sum")
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")

MMLU_COLUMNS = ["question", "a", "b", "c", "d", "answer"]
"""MMLU's own CSV files have these columns, and no header."""
MMLU_LETTERS = ["A", "B", "C", "D"]

type Columns = Mapping[str, Sequence[str]]
"""Each field that we want, with the names that a file may give it."""


def files_in(path: Path) -> list[Path]:
    """Return the file itself, or the files of questions in a folder."""
    if not path.is_dir():
        return [path]
    visible = path.glob("[!.~]*")
    return sorted(file for file in visible if file.suffix.lower() in _SUFFIXES and file.is_file())


def read(path: Path, columns: Columns) -> Iterator[tuple[str, Json]]:
    """Yield each row's place, and its values by `column_name`. A JSON number keeps its spelling."""
    if path.suffix.lower() in (".parquet", ".arrow", ".xlsx", ".xls"):
        raise BadInput(f"{path} is not a text file. Save it as JSON Lines or CSV.")
    text = read_text(path, limit=MAX_BYTES)
    if path.suffix.lower() not in (".json", ".jsonl", ".ndjson") and not re.match(r"\s*(\[\s*)?\{", text):
        yield from _table(path, text, columns)
        return
    for place, row in _objects(path, text):
        lists = [v for v in row.values() if isinstance(v, list) and v and all(isinstance(i, dict) for i in v)]
        if len(lists) == 1 and not row.keys() & {*columns["question"]}:  # as in BIG-Bench Hard
            shared = {"canary": row["canary"]} if "canary" in row else {}
            yield from ((f"{path}, item {n}", shared | item) for n, item in enumerate(lists[0], 1))
        else:
            yield place, row


def unknown_form(place: object, missing: str, columns: Iterable[str]) -> BadInput:
    names = [f"`{name[:40]}`" for name in columns if name]
    return BadInput(
        f"{place} has no {missing}. It has {some(names, 20) or 'nothing'}. Say which is which, as in "
        "`options: {columns: {question: NAME, answer: NAME, choices: NAME, context: NAME}}`."
    )


def _once(pairs: list[tuple[str, object]]) -> Json:
    row = {column_name(key): value for key, value in pairs}
    if len(row) < len(pairs):
        names = [column_name(key) for key, _ in pairs]
        raise ValueError(f"`{next(name for name in names if names.count(name) > 1)}` is there twice")
    return row


def _objects(path: Path, text: str) -> Iterator[tuple[str, Json]]:
    """Yield one object after another, or the items of an array, each parsed alone to keep memory down."""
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


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _header(path: Path, text: str, columns: Columns) -> tuple[int, str, list[str]]:
    """Return the number of lines before the first row, the delimiter, and the columns' names."""
    lines = text.split("\n", headers.WITHIN_LINES)[: headers.WITHIN_LINES]
    for number, delimiter, titles in headers.candidates(lines):
        names = [column_name(title) for title in titles]
        if all(set(columns[field]) & set(names) for field in ("question", "answer")):
            headers.refuse_repeats(path, number, names, chain(*columns.values()))
            return number, delimiter, [column_name(cell) for cell in _cells(lines[number - 1], delimiter)]
    for delimiter in headers.DELIMITERS:
        if (start := _mmlu_start(text, delimiter)) is not None:
            return start, delimiter, MMLU_COLUMNS
    widest = max((_cells(line, delimiter) for line in lines[:3] for delimiter in headers.DELIMITERS), key=len)
    wanted = f"header with the columns `{columns['question'][0]}` and `{columns['answer'][0]}`"
    raise unknown_form(path, wanted, widest)


def _mmlu_start(text: str, delimiter: str) -> int | None:
    """Return the number of lines before the first row, if the rows are MMLU's.

    Only titles may come before it.
    """
    reader, start = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 0
    for row in islice(reader, headers.WITHIN_LINES):
        cells = [cell.strip() for cell in row]
        if sum(map(bool, cells)) > 2:
            options, rest = cells[1:5], [cell for cell in cells[5:] if cell]
            is_mmlu = len(rest) == 1 and cells[5] in MMLU_LETTERS and options[1:] != MMLU_LETTERS[:3]
            return start if is_mmlu else None
        start = reader.line_num
    return None


def _table(path: Path, text: str, columns: Columns) -> Iterator[tuple[str, Json]]:
    """Yield the rows of a CSV file.

    Titles above the header, blank rows and a repeated header are passed over.
    """
    csv.field_size_limit(sys.maxsize)
    start, delimiter, names = _header(path, text, columns)
    body = io.StringIO("".join(text.split("\n", start)[start:]))
    reader, line = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True), start + 1
    width = max(number for number, name in enumerate(names, 1) if name)
    try:
        for cells in reader:
            place, line = f"{path}, line {line}", start + 1 + reader.line_num
            cells = [cell.strip() for cell in cells]
            if not any(cells) or [column_name(cell) for cell in cells] == names:
                continue
            if any(cells[width:]):
                raise BadInput(
                    f"{place} has more cells than the header. Quote text that holds `{delimiter}`."
                )
            if next(filter(None, cells)).lower() in _TOTALS:
                raise BadInput(f"{place} looks like a total, not a question. Remove it.")
            yield place, dict(zip_longest(names[:width], cells[:width], fillvalue=""))
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: a quote is not closed where it should be ({error}).") from None
