"""Turn a spec file into a `Spec`, or into one message that lists all that is missing or wrong."""

from pathlib import Path
from typing import cast

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from benchgate import secrets, workloads
from benchgate.errors import BadInput, Problems, Unresolved, suggest
from benchgate.files import Json
from benchgate.sections import UnknownKey, as_word
from benchgate.spec import Common, Spec
from benchgate.trees import Place, dig, dotted
from benchgate.userfiles import Document, read_yaml


def load(path: Path, *, base: Path | None = None) -> Common:
    """Relative paths in the spec start from `base`, by default the spec's own folder."""
    document = read_yaml(path)
    data = document.data
    try:
        model = model_of(str(as_word(data.get("workload")) or workloads.DEFAULT))
    except BadInput as error:
        raise BadInput(f"{document.where(('workload',))}: {error}") from None
    known = [name for name, field in model.model_fields.items() if not field.exclude]
    unknown = [key for key in data if key not in known]
    problems = Problems(
        f"{document.where((key,))}: unknown key `{key}`.{suggest(key, known)}" for key in unknown
    )
    missing = model.missing(data)
    problems += [f"{name} is missing: {hint}" for name, hint in missing.items()]
    problems += literal_secrets(document, skip=("endpoint", "routing", "routes", "search", "bridge"))

    given = {key: value for key, value in data.items() if key not in unknown and key not in missing}
    try:
        spec = model.model_validate(
            _choose(given) if model is Spec else given, context={"base": base or path.absolute().parent}
        )
    except ValidationError as error:
        problems += explain(error, document, ignore=set(missing))
    if problems:
        hint = " (`benchgate init` can write a spec)" * (model is Spec)
        raise Unresolved(list(dict.fromkeys(problems)), f"{path} is not ready{hint}:")
    return spec


def model_of(workload: str) -> type[Common]:
    return (
        Spec
        if workload == workloads.DEFAULT
        else cast(type[Common], workloads.part(workload, "spec", "Spec"))
    )


def _choose(data: Json) -> Json:
    """Replace each `any` by our choice, and keep the list for the plan to show."""
    routes = data.get("routes")
    intent = "comparison" if isinstance(routes, dict) and len(routes) > 1 else "private"
    ours: dict[str, tuple[object, str]] = {
        "dataset": ({"bundled": "demo"}, "the bundled demo tasks"),
        "agent": ("terminus-2", "terminus-2"),
        "endpoint": ({"launch": "local"}, "a private BitRouter on this machine"),
        "routing": ({"template": "auto-router"}, "the official template"),
        "intent": (intent, intent),
    }
    if dig(data, "dataset", "job_config"):
        ours["agent"] = ("any", "the job config's")
    left = [name for name in ours if str(data.get(name)).strip().lower() == "any"]
    chosen = [f"{name}: {ours[name][1]}" for name in left]
    return {**data, **{name: ours[name][0] for name in left}, "chosen": chosen}


def literal_secrets(document: Document, *, skip: tuple[str, ...] = ()) -> list[str]:
    """Name each field that holds a key.

    Under `skip`, a field called `key` holds a name and is checked as one.
    """
    return [
        f"{document.where(place)}: `{dotted(place)}` holds a literal secret. Write ${{NAME}} and export NAME."
        for place in secrets.literal_fields(document.data)
        if place[0] not in skip or not secrets.is_secret_field(place)
    ]


def explain(error: ValidationError, document: Document, *, ignore: set[str] | None = None) -> list[str]:
    """Pydantic's findings with file and line. No value is repeated, since one may be a key."""
    found = [item for item in error.errors() if not (item["loc"] and item["loc"][0] in (ignore or ()))]
    found = [item for item in found if "literal[False]" not in item["loc"]]
    return [_explain(item, document) for item in found]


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
