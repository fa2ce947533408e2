"""Say what is wrong with a spec file, with the line of each problem."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from benchgate.spec.fields import UnknownKey
from benchgate.util import secrets
from benchgate.util.trees import Place, dotted, leaves
from benchgate.util.userfiles import Document


def literal_secrets(document: Document, *, skip: tuple[str, ...] = ()) -> list[str]:
    """Name each field that holds a key.

    Under `skip`, a field called `key` holds a name and is checked as one.
    """
    return [
        f"{document.where(place)}: `{dotted(place)}` holds a literal secret. Write ${{NAME}} and export NAME."
        for place, value in leaves(document.data)
        if secrets.is_literal(place, value) and (place[0] not in skip or not secrets.is_secret_field(place))
    ]


def explain(error: ValidationError, document: Document, *, ignore: set[str] | None = None) -> list[str]:
    """Return Pydantic's findings with file and line. No value is repeated, since one may be a key."""
    result = [item for item in error.errors() if not (item["loc"] and item["loc"][0] in (ignore or ()))]
    result = [item for item in result if "literal[False]" not in item["loc"]]
    return [_explain(item, document) for item in result]


def _explain(item: ErrorDetails, document: Document) -> str:
    cause = item.get("ctx", {}).get("error")
    place: Place = ()
    for part in item["loc"]:  # leave out the steps that shorthands and unions add
        if (*place, part) in document.lines or (item["type"] == "missing" and part == item["loc"][-1]):
            place = (*place, part)
    if isinstance(cause, UnknownKey):
        place = (*place, cause.key)
    message = str(cause) if cause else item["msg"].replace("Input should be", "expected")
    message = {"missing": "this is required", "model_type": "expected `key: value` lines"}.get(
        item["type"], message
    )
    message = "expected a date, as in 2026-12-25" if item["type"].startswith("date_") else message
    return f"{document.where(place)}: " + (f"`{dotted(place)}`: " if place else "") + message
