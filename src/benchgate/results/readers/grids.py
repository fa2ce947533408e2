"""Read a table's header and cells, from CSV as spreadsheets save it, JSON Lines or a JSON array."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from benchgate.errors import BadInput
from benchgate.results.readers import cells
from benchgate.results.readers.source import Source
from benchgate.util import headers, trees
from benchgate.util.files import Json

_SAMPLED_ROWS = 50
"""Nested fields are looked for in this many rows."""


@dataclass(frozen=True)
class Grid:
    titles: dict[str, str]
    """Each column's title as it is written, by its name: that title in lower case, with underscores."""
    places: list[str]
    """Where each row is, such as `line 7`."""
    column: Callable[[str], list[str]]
    """Returns the cells of the column with this name."""


@dataclass(frozen=True)
class Header:
    titles: list[str]
    line: int = 0
    delimiter: str = ""
    """Empty for JSON."""

    @property
    def names(self) -> list[str]:
        return [headers.column_name(title) for title in self.titles]


def possible_headers(source: Source) -> Iterator[Header]:
    """Yield each way to read the source as a table, of which at most one makes sense."""
    if source.is_json:
        if rows := [row for row in _json_rows(source).values() if isinstance(row, dict)]:
            yield Header(list(_json_fields(rows)))
    elif source.head and not source.is_binary:
        for number, delimiter, titles in headers.candidates(source.lines):
            if len(titles) > 1 and len(source.lines[number - 1]) < csv.field_size_limit():
                (row,) = csv.reader([source.lines[number - 1]], delimiter=delimiter, skipinitialspace=True)
                yield Header([title.strip() for title in row], number, delimiter)


def read(source: Source, header: Header) -> Grid:
    return _read_csv(source, header) if header.delimiter else _read_json(source)


def _json_rows(source: Source) -> dict[str, Any]:
    """Find the rows by their places: a file's lines, its array, or the one array of objects that it holds."""
    if source.is_json_lines:
        return {f"line {number}": row for number, row in source.json_lines.items()}
    rows = source.document
    if isinstance(rows, dict):
        arrays = [value for value in rows.values() if isinstance(trees.dig(value, 0), dict)]
        rows = arrays[0] if len(arrays) == 1 else []
    source.check_size(len(rows), "rows")
    return {f"row {number}": row for number, row in enumerate(rows, 1)}


def _json_fields(rows: list[Json]) -> dict[str, trees.Place]:
    """Find each field's place in a row, by its dotted name."""
    places = dict.fromkeys(place for row in rows[:_SAMPLED_ROWS] for place, _ in trees.leaves(row))
    nested = {place[0] for place in places if len(place) > 1}
    places |= dict.fromkeys((key,) for key in sorted(set().union(*rows) - nested))
    return {trees.dotted(place): place for place in places if not any(isinstance(p, int) for p in place)}


def _read_json(source: Source) -> Grid:
    by_place = _json_rows(source)
    for place, row in by_place.items():
        if not isinstance(row, dict):
            raise BadInput(f"{source.path}, {place} is not a JSON object. Correct or remove it.")
    rows = list(by_place.values())
    fields = _json_fields(rows)
    titles = {headers.column_name(title): title for title in fields}

    def column(name: str) -> list[str]:
        key, *inner = fields[titles[name]]
        values = [row.get(key) for row in rows]
        if inner:
            values = [trees.dig(value, *inner) for value in values]
        return ["" if value is None else str(value).strip() for value in values]

    return Grid(titles, list(by_place), column)


def _read_csv(source: Source, header: Header) -> Grid:
    names = header.names
    width = len(names)
    first_title = header.titles[0]
    lines = (line + "\n" for line in source.lines[header.line :])
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    row_after_row: list[str] = []
    places = []
    try:
        for row in reader:
            place = f"line {header.line + reader.line_num}"
            first = row[0].strip() if row else ""
            if len(row) != width or not first or first[0] == "#" or first == first_title:
                row = _unusual_row(row, names, f"{source.path}, {place}")
            if row:
                row_after_row += map(str.strip, row)
                places.append(place)
    except csv.Error as error:
        raise BadInput(f"{source.path}, line {header.line + reader.line_num}: {error}.") from None

    titles = {name: title for name, title in zip(names, header.titles, strict=True) if name}
    return Grid(titles, places, lambda name: row_after_row[names.index(name) :: width])


def _unusual_row(row: list[str], names: list[str], place: str) -> list[str]:
    """Return a row at the header's width, or nothing for a blank line, a comment or the header again."""
    row = [cell.strip() for cell in row]
    if not any(row) or [headers.column_name(cell) for cell in row] == names or _is_comment(row, names, place):
        return []
    if len(row) < 2 or any(row[len(names) :]):
        raise BadInput(
            f"{place} does not fit the header: it needs a task and a reward. Correct or remove it."
        )
    return (row + [""] * len(names))[: len(names)]


def _is_comment(row: list[str], names: list[str], place: str) -> bool:
    """Tell a comment from a row whose task is called `#101`, which has a word right after its mark."""
    if not row[0].startswith("#"):
        return False
    has_outcome = any(cell.lower() in cells.WORDS or cell.replace(".", "").isdigit() for cell in row[1:])
    is_spaced = not row[0].lstrip("#")[:1].strip()
    if is_spaced and has_outcome and len(row) == len(names):
        raise BadInput(f"{place} may be a comment or a trial. Remove it, or the space after its `#`.")
    return is_spaced or not (any(row[1:]) or row[0][1:].isdigit())
