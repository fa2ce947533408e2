"""Dates and numbers, as brokers and spreadsheets write them.

A spelling is settled for a whole file, and is never guessed for one cell.
"""

import re
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

from benchgate.errors import BadInput

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_TIME = re.compile(r"(t|[,;]?\s+)(\d{1,2}:\d\d|\d{6}).*$")
_CURRENCY = re.compile(r"(?i)[$€£¥₹]|\b(usd|eur|gbp|chf|jpy|cad|aud)\b|[\s'\u2019]")
_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?((\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?)(e[-+]?\d+)?", re.ASCII
    )
    for mark, group in (".,", ",.")
}


class Cell(NamedTuple):
    place: str
    text: str


def dates(cells: list[Cell], order: str | None, problems: list[str]) -> list[date | None]:
    """Parse a column of dates.

    `order` is dmy, mdy or ymd. It only decides the dates whose own form leaves it open.

    A cell that is no date gives None, and adds to `problems`.
    """
    orders = [order] if order else ["mdy", "dmy", "ymd"]
    readings: dict[str, list[date | None]] = {name: [] for name in orders}
    for cell in cells:
        fitting: dict[str, date | None] = {name: day for name in readings if (day := _date(cell.text, name))}
        if not fitting:
            like = f" in the order {' or '.join(readings)}" if len(readings) < 3 else ""
            what = f"`{cell.text[:40]}` is not a date{like}" if cell.text else "the date is empty"
            problems.append(f"{cell.place}: {what}. Write it like 2024-01-31, or remove the row.")
            fitting = dict.fromkeys(readings)
        readings = {name: readings[name] for name in fitting}
        for name, reading in fitting.items():
            readings[name].append(reading)
    # Over months of trading days, only the true order keeps them in sequence.
    in_sequence = {name: days for name, days in readings.items() if _is_daily(days)}
    readings = in_sequence or readings
    for cell, *days in zip(cells, *readings.values(), strict=True):
        if len(set(days)) > 1:
            raise BadInput(
                f"{cell.place}: the date `{cell.text}` is ambiguous: "
                f"{' or '.join(dict.fromkeys(map(str, days)))}. Set `date_order` to {' or '.join(readings)}."
            )
    return next(iter(readings.values()))


def _is_daily(days: list[date | None]) -> bool:
    distinct = set(filter(None, days))
    return len(distinct) > 60 and (max(distinct) - min(distinct)).days < 2 * len(distinct)


def _date(text: str, order: str) -> date | None:
    text = _TIME.sub("", _WEEKDAY.sub("", text.lower().lstrip("'")))
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # a spreadsheet's own count of days
            return date(1899, 12, 30) + timedelta(days=int(text[:5]))
        if re.fullmatch(r"\d{9,10}|\d{12,13}", text):  # Unix seconds or milliseconds
            return date(1970, 1, 1) + timedelta(seconds=int(text[:-3] if len(text) > 10 else text))
        if re.fullmatch(r"\d{8}", text):
            return date.fromisoformat(text)
        parts = re.findall(r"\d+|[a-z]{3,}", text)
        if len(parts) != 3:
            return None
        if len(parts[0]) == 4 and parts[0].isdigit():
            order = "ymd"
        elif parts[0].isalpha():
            order = "mdy"
        elif parts[1].isalpha():
            order = "dmy"
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        if len(year) not in (2, 4) or len(day) > 2:
            return None
        named = [n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(month)]
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        return date(century + int(year), named[0] if named else int(month), int(day))
    return None


def number(text: str, mark: str) -> float | None:
    """Parse a number.

    `mark` is the decimal mark. Currency signs, grouping, and the K, M and B of a volume are understood.
    """
    text = _CURRENCY.sub("", text).lower().replace("\u2212", "-")
    multiple = _MULTIPLES.get(text[-1:], 1)
    text = text[:-1] if multiple > 1 else text
    if _NUMBERS[mark].fullmatch(text):
        with suppress(ValueError):
            return float(text.replace("," if mark == "." else ".", "").replace(",", ".")) * multiple
    return None


def decimal_mark(prices: list[Cell], delimiter: str) -> str:
    """Find a file's decimal mark. The first price that can be read in only one way settles it."""
    doubtful = None
    for cell in prices:
        point, comma = number(cell.text, "."), number(cell.text, ",")
        if (point is None) != (comma is None):
            return "." if comma is None else ","
        if point != comma and not (delimiter == "," and "." in cell.text):
            doubtful = doubtful or cell
    if doubtful:
        raise BadInput(
            f"{doubtful.place}: the price `{doubtful.text}` is ambiguous: its mark may set off decimals or "
            "thousands. Set `decimal` to point or comma."
        )
    return "."
