"""Read one CSV file of daily bars, as a broker or a spreadsheet exports it."""

import csv
import math
import re
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.quant import cells
from benchgate.quant.cells import Cell
from benchgate.quant.market import FIELDS
from benchgate.quant.settings import Data
from benchgate.userfiles import read_text

MAX_BYTES = 256 << 20
_HEADER_WITHIN = 40
_SLACK = 1.001
"""Vendors round, so a close may lie this far outside its day's range."""
_SYMBOL = re.compile(r"[\w^][\w.^=&+ -]{0,39}")
_NAMES = {  # the earlier name is preferred
    "date": ("date", "tradedate", "datetime", "timestamp", "time", "day"),
    "open": ("open", "openprice", "o"),
    "high": ("high", "highprice", "h"),
    "low": ("low", "lowprice", "l"),
    "close": ("close", "closelast", "closeprice", "last", "lastprice", "price", "c"),
    "volume": ("volume", "tickvol", "vol", "v"),
    "adjusted": ("adjclose", "adjustedclose"),
    "symbol": ("symbol", "ticker"),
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


def read(path: Path, dialect: Data) -> list[Series]:
    """The symbol is the file's name, unless a column gives it."""
    delimiter, rows = _rows(path)
    days = cells.dates([row["date"] for row in rows], dialect.date_order)
    mark = {"point": ".", "comma": ","}.get(dialect.decimal or "") or cells.decimal_mark(
        [row[name] for row in rows for name in FIELDS[:4]], delimiter
    )
    found: dict[str, Series] = {}
    for day, row in zip(days, rows, strict=True):
        place, symbol = row["date"].place, row["symbol"].text if "symbol" in row else path.stem
        if not _SYMBOL.fullmatch(symbol):
            where = place if "symbol" in row else path
            raise BadInput(f"{where}: `{symbol[:60]}` cannot be a symbol. Use up to 40 letters and digits.")
        series = found.setdefault(symbol, Series(symbol, path))
        if day in series.bars:
            raise BadInput(
                f"{place}: {day} is a duplicate of {series.places[day].rpartition(', ')[2]}. "
                "Keep one row for each day."
            )
        bar = _bar(row, mark)
        if dialect.adjust:
            if "adjusted" not in row:
                raise BadInput(f"{path} has no column `Adj Close`, which `adjust` needs.")
            scale = _price(row["adjusted"], "adjusted close", mark) / bar[3]
            bar[:4] = [price * scale for price in bar[:4]]
        elif "adjusted" in row:
            series.adjusted_differs |= row["adjusted"].text != row["close"].text
        series.lacks_volume |= row["volume"].text.lower() in _BLANK
        series.bars[day], series.places[day] = bar, place
    return list(found.values())


def _price(cell: Cell, name: str, mark: str) -> float:
    value = cells.number(cell.text, mark)
    if value is None or not 1e-12 <= value <= 1e12:
        said = f"`{cell.text[:40]}`" if cell.text else "empty"
        raise BadInput(f"{cell.place}: the {name} is {said}, which is not a price above 0. Correct the row.")
    return value


def _bar(row: dict[str, Cell], mark: str) -> list[float]:
    opening, high, low, close = (_price(row[name], name, mark) for name in FIELDS[:4])
    place, written = row["volume"]
    if max(opening, low, close) > high * _SLACK or min(opening, close) * _SLACK < low:
        prices = ", ".join(f"{name} {row[name].text}" for name in FIELDS[:4])
        raise BadInput(
            f"{place}: the prices do not lie between the low and the high: {prices}. Correct the row."
        )
    volume = 0.0 if written.lower() in _BLANK else cells.number(written, mark)  # an index has none
    if volume is None or not 0 <= volume < math.inf:
        raise BadInput(f"{place}: the volume `{written[:40]}` is not a number of shares. Correct the row.")
    return [opening, high, low, close, volume]


def _rows(path: Path) -> tuple[str, list[dict[str, Cell]]]:
    lines = read_text(path, limit=MAX_BYTES).split("\n")
    start, delimiter, names = _header(path, lines)
    columns, rows = _columns(names), []
    reader = csv.reader((line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            texts = [text.strip().removeprefix('="').removesuffix('"') for text in raw]
            place = f"{path}, line {start + reader.line_num}"
            if _is_remark(texts, columns["date"]):
                continue
            if len(texts) <= max(columns.values()) or any(texts[len(names) :]):
                raise BadInput(
                    f"{place} has {len(texts)} cells, and the header has {len(names)}. "
                    f"Complete the row, or put quotes around a value that holds `{delimiter}`."
                )
            rows.append({name: Cell(place, texts[column]) for name, column in columns.items()})
    except csv.Error as error:
        raise BadInput(f"{path}, line {start + reader.line_num}: {error}.") from None
    if not rows:
        raise BadInput(f"{path} has a header and no bars.")
    return delimiter, rows


def _is_remark(texts: list[str], date_column: int) -> bool:
    """An empty row, a comment, a repeated header, or a footer such as a disclaimer."""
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


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, the delimiter and the names. Titles above it are passed over."""
    nearest: list[str] = list(_NEEDED)
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for delimiter in ",;\t|":
            names = [_name(title) for title in line.split(delimiter)]
            if names[0] in ("", "price") and "close" in names and "date" not in _columns(names):
                names[0] = "date"  # pandas and yfinance leave the column of dates without its name
            columns = _columns(names)
            missing = [column for column in _NEEDED if column not in columns]
            if not missing:
                if twice := [column for column, at in columns.items() if names.count(names[at]) > 1]:
                    raise BadInput(
                        f"{path}, line {number}: the column `{twice[0]}` is there twice. Keep one."
                    )
                return number, delimiter, names
            nearest = min(nearest, missing, key=len)
    raise BadInput(
        f"{path} needs a header with Date, Open, High, Low, Close and Volume. "
        f"It lacks {', '.join(name.capitalize() for name in nearest)}."
    )
