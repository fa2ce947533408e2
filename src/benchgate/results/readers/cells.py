"""Read a cell as an outcome or as dollars, the way people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable

from benchgate.results.outcomes import Cost
from benchgate.util import money

BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"})
_PASSES = ("true", "yes", "pass", "passed", "resolved", "solved", "success", "correct", "✓", "✔", "✅")
_FAILURES = ("false", "no", "fail", "failed", "unresolved", "unsolved", "failure", "incorrect", "✗", "❌")
WORDS: dict[str, float | None] = {
    **dict.fromkeys(_PASSES, 1.0),
    **dict.fromkeys(_FAILURES, 0.0),
    **dict.fromkeys(("error", "errored", "skipped")),
    "1": 1.0,
    "0": 0.0,
}
"""The reward that each word stands for. None is a trial that was never graded."""

_CURRENCY = re.compile(r"(?i)^(us\$|\$|usd)\s*|\s*(\$|usd)$")
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
"""A number such as 1,250, whose mark may be for decimals or for thousands."""
_WITH_MARK = {
    ".": re.compile(
        r"[-+]?(\d*|[1-9]\d{0,2}([,' ]\d{3})+)\.\d+([eE][-+]?\d+)?|[-+]?[1-9]\d{0,2}(,\d{3}){2,}"
    ),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([.' ]\d{3})+),\d+([eE][-+]?\d+)?"),
}


class AmbiguousError(ValueError):
    """The message gives both readings."""


def decimal_mark(column: Iterable[str]) -> str | None:
    """Find a column's decimal mark, if its numbers show one and only one."""
    marks = set()
    joined = "\n".join(column)
    if "," not in joined:
        return "."
    for text in map(_bare, joined.split("\n")):
        if not _EITHER.fullmatch(text):
            marks |= {mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(text)}
    return marks.pop() if len(marks) == 1 else None


def _bare(text: str) -> str:
    return " ".join(_CURRENCY.sub("", text).removesuffix("%").split())


def number(text: str, mark: str | None) -> float:
    """Read a finite number. `mark` is its column's decimal mark, which decides a number such as 1,250."""
    if mark != "," and _PLAIN.fullmatch(text):
        value = float(text)
    elif _EITHER.fullmatch(text):
        decimal = text.replace(",", ".")
        whole = decimal.replace(".", "")
        if not mark or (mark not in text and mark == ","):
            raise AmbiguousError(f"may be {float(decimal):g} or {whole}. Write it as one of those")
        value = float(decimal if mark in text else whole)
    elif _WITH_MARK[","].fullmatch(text):
        value = float(re.sub(r"[.' ]", "", text).replace(",", "."))
    elif _PLAIN.fullmatch(text) or _WITH_MARK["."].fullmatch(text):
        value = float(re.sub(r"[,' ]", "", text))
    else:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(text)
    return value


def outcome(value: object, mark: str | None = ".") -> float | None:
    """Read a reward, or None for a trial that has none."""
    if value is None:
        return None
    if isinstance(value, bool):
        return float(value)
    text = str(value).strip().lower()
    if text in WORDS or text in BLANKS:
        return WORDS.get(text)
    if text.endswith("%"):
        return number(_bare(text), mark) / 100
    return number(text, mark)


def cost(text: str, mark: str | None) -> Cost:
    if not text.replace(".", "").isdigit():
        if text.lower() in BLANKS:
            return Cost()
        text = " ".join(_CURRENCY.sub("", text).split())
    dollars = number(text, mark)
    if not 0 <= dollars < 1e9:
        raise ValueError(text)
    amount = round(dollars * money.MICRO)
    return Cost(amount, amount, "stated")
