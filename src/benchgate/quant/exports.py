"""Read one CSV file of daily bars, as a broker or a spreadsheet exports it."""

import csv
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from benchgate.errors import BadInput, Problems
from benchgate.quant import cells
from benchgate.quant.cells import Cell
from benchgate.quant.market import FIELDS
from benchgate.quant.settings import Data
from benchgate.util import headers
from benchgate.util.userfiles import read_text

MAX_BYTES = 256 << 20
_SLACK = 1.001
"""Vendors round, so a close may lie this far outside its day's range."""
_MENDABLE = 1.01
"""An open or a close this far outside is a vendor's usual slip, and the range is widened to hold it."""
_MOST_MENDED = 0.05
_TIME_ONLY = re.compile(r"(?i)\d{1,2}:\d\d(:\d\d)?( ?[ap]m)?( [a-z]{2,4})?")
_PREFIXED = re.compile(r"(?i)(.+)[._ ](open|high|low|close|volume|adjusted)")
_SYMBOL = re.compile(r"[\w^][\w.^=&+ -]{0,39}")
_NAMES = {  # the earlier name is preferred
    "date": ("date", "tradedate", "datetime", "timestamp", "time", "day"),
    "open": ("open", "openprice", "o"),
    "high": ("high", "highprice", "h"),
    "low": ("low", "lowprice", "l"),
    "close": ("close", "closelast", "closeprice", "last", "lastprice", "price", "c"),
    "volume": ("volume", "tickvol", "vol", "v"),
    "adjusted": ("adjclose", "adjustedclose", "adjusted"),
    "symbol": ("symbol", "ticker", "stock"),
    "name": ("name",),
}
_NEEDED = ("date", *FIELDS)
_BLANK = ("", "-", "--", "n/a", "na", "null", "nan")


@dataclass
class Series:
    """One symbol's bars."""

    symbol: str
    path: Path
    bars: dict[date, list[float]] = field(default_factory=dict)
    places: dict[date, str] = field(default_factory=dict)
    adjusted_differs: bool = False
    """The file has an adjusted close that is not its close."""
    lacks_volume: bool = False
    widened: list[str] = field(default_factory=list)
    """The days whose range was widened to hold the open and the close."""
    left_out: list[str] = field(default_factory=list)
    """The places of rows that are a quote from an unfinished day."""


def read(path: Path, dialect: Data) -> list[Series]:
    """Read one file of prices.

    The symbol is the file's name, unless the header or a column gives it. Names every bad row at once.
    """
    problems = Problems()
    delimiter, own_symbol, rows = _rows(path, problems)
    quotes = [row["date"] for row in (*rows[:1], *rows[-1:]) if _TIME_ONLY.fullmatch(row["date"].text)]
    rows = [row for row in rows if row["date"] not in quotes]
    if not rows and not problems:
        raise BadInput(f"{path} has a header and no bars.")
    result: dict[str, Series] = {}
    with problems.collecting():
        days = cells.dates([row["date"] for row in rows], dialect.date_order, problems)
        mark = {"point": ".", "comma": ","}.get(dialect.decimal or "") or cells.decimal_mark(
            [row[name] for row in rows for name in FIELDS[:4]], delimiter
        )
        if dialect.adjust and rows and "adjusted" not in rows[0]:
            raise BadInput(f"{path} has no column `Adj Close`, which `adjust` needs.")
        for day, row in zip(days, rows, strict=True):
            place, symbol = row.get("symbol", (str(path), own_symbol))
            with problems.collecting():
                if not _SYMBOL.fullmatch(symbol):
                    raise BadInput(
                        f"{place}: `{symbol[:60]}` cannot be a symbol. Use up to 40 letters and digits."
                    )
                if day:
                    series = result.setdefault(symbol, Series(symbol, path))
                    _add(series, day, row, mark, adjust=dialect.adjust)
    problems += [
        f"{path}: {one.symbol} opens or closes outside its range on {len(one.widened):,} of "
        f"{len(one.bars):,} days, which is too many to mend. Check that the columns have the right names."
        for one in result.values()
        if len(one.widened) > max(3, _MOST_MENDED * len(one.bars))
    ]
    problems.sort(key=_line_of)
    problems.check()
    next(iter(result.values())).left_out = [quote.place for quote in quotes]
    return list(result.values())


def has_header(path: Path) -> bool:
    try:
        _header(path, read_text(path, limit=MAX_BYTES).split("\n", headers.WITHIN_LINES))
    except BadInput:
        return False
    return True


def _line_of(problem: str) -> int:
    line = re.search(r", line (\d+)", problem)
    return int(line[1]) if line else 0


def _add(series: Series, day: date, row: dict[str, Cell], mark: str, *, adjust: bool) -> None:
    place = row["date"].place
    if (first := series.places.setdefault(day, place)) != place:
        raise BadInput(
            f"{place}: {day} is a duplicate of {first.rpartition(', ')[2]}. Keep one row for each day."
        )
    bar = _bar(row, mark)
    if _is_outside(bar, _SLACK):
        bar[1:3] = max(bar[:4]), min(bar[:4])
        series.widened.append(str(day))
    if adjust:
        scale = _price(row["adjusted"], "adjusted close", mark) / bar[3]
        bar[:4] = [price * scale for price in bar[:4]]
    elif "adjusted" in row:
        series.adjusted_differs |= row["adjusted"].text != row["close"].text
    series.lacks_volume |= row["volume"].text.lower() in _BLANK
    series.bars[day] = bar


def _is_outside(bar: list[float], slack: float) -> bool:
    opening, high, low, close = bar[:4]
    return max(opening, close) > high * slack or min(opening, close) * slack < low


def _price(cell: Cell, name: str, mark: str) -> float:
    value = cells.number(cell.text, mark)
    if value is None or not 1e-12 <= value <= 1e12:
        message = f"`{cell.text[:40]}`" if cell.text else "empty"
        raise BadInput(
            f"{cell.place}: the {name} is {message}, which is not a price above 0. Correct the row."
        )
    return value


def _bar(row: dict[str, Cell], mark: str) -> list[float]:
    opening, high, low, close = (_price(row[name], name, mark) for name in FIELDS[:4])
    place, written = row["volume"]
    if low > high * _SLACK or _is_outside([opening, high, low, close], _MENDABLE):
        prices = ", ".join(f"{name} {row[name].text}" for name in FIELDS[:4])
        raise BadInput(
            f"{place}: the prices do not lie between the low and the high: {prices}. Correct the row."
        )
    volume = 0.0 if written.lower() in _BLANK else cells.number(written, mark)  # an index has none
    if volume is None or not 0 <= volume < math.inf:
        raise BadInput(f"{place}: the volume `{written[:40]}` is not a number of shares. Correct the row.")
    return [opening, high, low, close, volume]


def _rows(path: Path, problems: Problems) -> tuple[str, str, list[dict[str, Cell]]]:
    """Return the delimiter, the symbol of rows that name none, and the rows that are whole."""
    lines = read_text(path, limit=MAX_BYTES).split("\n")
    start, delimiter, prefix, names = _header(path, lines)
    columns, rows = _columns(names), []
    reader = csv.reader((line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            texts = [text.strip().removeprefix('="').removesuffix('"') for text in raw]
            place = f"{path}, line {start + reader.line_num}"
            if _is_remark(texts, columns["date"]):
                continue
            if len(texts) <= max(columns.values()) or any(texts[len(names) :]):
                problems.append(
                    f"{place} has {len(texts)} cells, and the header has {len(names)}. "
                    f"Complete the row, or put quotes around a value that holds `{delimiter}`."
                )
                continue
            rows.append({name: Cell(place, texts[column]) for name, column in columns.items()})
    except csv.Error as error:
        raise BadInput(f"{path}, line {start + reader.line_num}: {error}.") from None
    if "symbol" not in columns and len({row["name"].text for row in rows if "name" in row}) > 1:
        rows = [row | {"symbol": row["name"]} for row in rows]
    return delimiter, prefix or path.stem, rows


def _is_remark(texts: list[str], date_column: int) -> bool:
    """Say whether a row is an empty row, a comment, a repeated header, or a footer such as a disclaimer."""
    filled = [text for text in texts if text]
    if not filled or filled[0].startswith("#"):
        return True
    when = texts[date_column] if date_column < len(texts) else ""
    if _name(when) in (*_NAMES["date"], "price", "ticker"):
        return True
    return len(filled) == 1 and not filled[0][0].isdigit() and len(filled[0].split()) > 1


def _name(title: str) -> str:
    return re.sub(r"\(.*?\)|\[.*?\]|[^a-z]", "", title.lower())


def _columns(names: list[str]) -> dict[str, int]:
    return {
        column: names.index(present[0])
        for column, spellings in _NAMES.items()
        if (present := [spelling for spelling in spellings if spelling in names])
    }


def _unprefixed(titles: list[str]) -> tuple[str, list[str]]:
    """Split titles such as `AAPL.Open`, which R's quantmod writes, into the symbol and plain titles."""
    parts = [_PREFIXED.fullmatch(title) for title in titles]
    prefixes = Counter(part[1] for part in parts if part)
    shared = [prefix for prefix, uses in prefixes.items() if uses >= 4]
    if len(shared) != 1 or "close" in _columns([_name(title) for title in titles]):
        return "", titles
    symbol = "" if _name(shared[0]) in ("adj", "adjusted") else shared[0]
    plain = [p[2] if p and p[1] == shared[0] else title for p, title in zip(parts, titles, strict=True)]
    return symbol, plain


def _header(path: Path, lines: list[str]) -> tuple[int, str, str, list[str]]:
    """Return the header's line number, the delimiter, its symbol and the names.

    Titles above it are passed over.
    """
    nearest: list[str] = list(_NEEDED)
    for number, delimiter, written in headers.candidates(lines):
        prefix, titles = _unprefixed([title.strip().strip('"') for title in written])
        names = [_name(title) for title in titles]
        if names[0] in ("", "price", "index") and "close" in names and "date" not in _columns(names):
            names[0] = "date"  # pandas, yfinance and R leave the column of dates without its name
        columns = _columns(names)
        missing = [column for column in _NEEDED if column not in columns]
        if not missing:
            headers.refuse_repeats(path, number, names, (names[at] for at in columns.values()))
            return number, delimiter, prefix, names
        nearest = min(nearest, missing, key=len)
    raise BadInput(
        f"{path} needs a header with Date, Open, High, Low, Close and Volume. "
        f"It lacks {', '.join(name.capitalize() for name in nearest)}."
    )
