"""Users' text stays text, wherever it is shown."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*\[\]|#~!$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def plain(text: object) -> str:
    """Return the text without the control characters that move a terminal's cursor or reorder a line."""
    shown = str(text)
    return shown if shown.isprintable() else _CONTROL.sub("\ufffd", shown)


def markdown(text: object) -> str:
    """Safe in a paragraph or a table cell, also where raw HTML is rendered, as in Prefect's UI."""
    escaped = _MARKDOWN.sub(lambda match: "\\" + match[0], plain(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", "<br>")


def cell(value: object) -> object:
    """Make a CSV cell that no spreadsheet takes for a formula."""
    if not isinstance(value, str):
        return value
    return "'" + plain(value) if value.lstrip().startswith(("=", "+", "-", "@")) else plain(value)


def count(number: float, noun: str) -> str:
    return f"{number:,.15g} {noun}{'' if number == 1 else 's'}"


def some(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
