"""An agent's options, as any harness records them: which tell routes apart, and how a report shows them."""

import json
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from benchgate.results.outcomes import RouteResults
from benchgate.util import files, secrets, trees

type Options = dict[str, str]
"""Each value as text, by its dotted name."""

PREFIX = "agent."
"""What an option's name starts with, among a route's settings."""

_ADDRESS = re.compile(r"(?i)(base.?url|api.?base|endpoint|api.?url)$|^url$")
_PRIVATE = re.compile(r"(?i)url|header|(^|\.)env\.|args\[")
_LABEL = re.compile(
    r"(?i)(^|[._-])((run|job|trial|session|experiment|batch|attempt|repeat|pass|shard|trace|submission)"
    r"[_-]?(id|uuid|name|index|number)|label|tags?(\[\d+\])?|seed|(logs?|output|artifacts?)_(dir|path))$"
)
_UUID_OR_TIME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|20\d\d-?\d\d-?\d\d[T_ -]+\d\d\W?\d\d")
_NUMBER = re.compile(r"-?\d{1,9}(\.\d+)?")
_MAY_BE_SECRET = re.compile(r"://|[A-Za-z0-9+]{20}|.{41}|\n")


def flatten(tree: object) -> Options:
    """List the options that are set, less those that hold a key."""
    return {
        trees.dotted(place): as_text(value)
        for place, value in trees.leaves(tree)
        if place and value is not None and not secrets.is_secret_field(place)
    }


def as_text(value: object) -> str:
    """Spell a value one way, since tools that rewrite a file turn 5 into 5.0 or into text."""
    text = value if isinstance(value, str) else json.dumps(value)
    return text.removesuffix(".0") if _NUMBER.fullmatch(text) else text


def is_address(name: str) -> bool:
    return bool(_ADDRESS.search(name))


def is_label(name: str, value: str) -> bool:
    """Say whether an option only names one run of a route, as an id, a seed or a folder for logs does."""
    return bool(_LABEL.search(name) or ("model" not in name.lower() and _UUID_OR_TIME.search(value)))


def is_private(name: str, value: str) -> bool:
    """Say whether a value may hold a key or an address. Reports are forwarded, so they show neither."""
    if _NUMBER.fullmatch(value) or value in ("true", "false"):
        return False
    return bool(is_address(name) or _PRIVATE.search(name) or _MAY_BE_SECRET.search(value))


def shown(name: str, value: str) -> str:
    return _hash(value) if is_private(name, value) else value


def summary(tree: object) -> str:
    """Show a group of options as one setting: in full if it is short, and otherwise by its hash."""
    options = flatten(tree)
    text = " ".join(f"{name}={shown(name, value)}" for name, value in sorted(options.items()))
    return _hash(options) if len(text) > 80 else text or "none"


def _hash(value: object) -> str:
    return f"hash {files.digest(value)[:6]}"


def describe(route: RouteResults, options: Options) -> None:
    """Record all of a route's options, as its settings, its gateway and its labels."""
    route.lists_options = True
    addresses = []
    for name, value in options.items():
        if is_address(name):
            addresses.append(value)
        elif is_label(name, value):
            route.labels[name] = value
        elif value != route.entry:  # an option that repeats the model's name is the route itself
            route.settings[PREFIX + name] = shown(name, value)
    hosts = {host(address) for address in addresses}
    if None not in hosts:
        route.settings["gateway"] = ", ".join(sorted(map(str, hosts))) or "none named"


def host(address: str) -> str | None:
    """Return an address's host and port. One that is only a variable's name is unknown."""
    try:
        name = urlsplit(address).netloc.rpartition("@")[2]
    except ValueError:
        return None
    return name.lower() if name and "$" not in name else None


def differing(mappings: Iterable[dict[str, str]]) -> list[str]:
    """Name the keys that do not have one value in all these mappings."""
    every = list(mappings)
    names = dict.fromkeys(name for mapping in every for name in mapping)
    return [name for name in names if len({mapping.get(name) for mapping in every}) > 1]


def unequal(baseline: RouteResults, route: RouteResults) -> dict[str, str]:
    """Describe each setting that is known to differ, by its name."""
    can_be_unset = baseline.lists_options and route.lists_options
    is_other_agent = bool(baseline.agent and route.agent and baseline.agent != route.agent)
    is_metered = bool(baseline.traffic and route.traffic)
    result = {}
    for name in differing([baseline.settings, route.settings]):
        if is_other_agent and name.startswith(PREFIX) and not is_about_reasoning(name):
            continue  # another agent has other options altogether
        is_known = name in baseline.settings and name in route.settings
        if is_known or (can_be_unset and name.startswith(PREFIX)):
            before = baseline.settings.get(name, "unset")
            after = route.settings.get(name, "unset")
            label = "upstream" if name == "gateway" and is_metered else name
            result[label] = f"{label}: {before} against {after}"
    return result


def is_about_reasoning(name: str) -> bool:
    return "reasoning" in name or "thinking" in name
