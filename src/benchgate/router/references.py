"""Keep what may be a secret out of a router's config, and so out of all that is stored or shown of it.

A variable stays a reference. Text that may hold a key is replaced by a stand-in, which is a variable of ours.
"""

import re
from collections.abc import Callable
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from benchgate.util import files, secrets
from benchgate.util.trees import Place

SIMULATED_URL = "BENCHGATE_SIMULATED_URL"
"""A provider at this variable is our scripted one, which a run starts for itself."""
LITERAL = "BENCHGATE_LITERAL_"
"""The prefix of a stand-in."""

type Lookup = Callable[[str], str | None]
"""Gives the value that the router will have for a variable."""
type Role = Literal["credential", "argument", "url", "name", "setting"]

_ROUTING = (
    "providers", "models", "presets", "routers", "variants", "policy", "policy_table", "decision_model",
    "server_tools", "upstream",
)  # fmt: skip
_NAMES = (
    "model", "id", "provider_model_id", "provider", "service_id", "base_model", "policy", "derives", "label",
    "judge", "synthesizer", "alias", "outer_model", "panel", "only", "ignore", "require_tags", "tags",
    "class", "kind", "strategy", "account_strategy", "api_key_env", "path", "mode",
)  # fmt: skip
_URL = re.compile(r"[A-Za-z][\w+.-]*://\S*")
_USUAL_PATH = re.compile(r"(/(api|mcp|sse|openai|anthropic|messages|v\d\w{0,5}|))*")
"""Some services put the key in the path, so any other path may be one."""
_OF_THIS_MACHINE = re.compile(r"HOME|PATH|PWD|USER|TMPDIR|XDG_\w+|\w+_(DIR|HOME|PATH|ROOT)")
_SET_FOR_A_LAUNCH = ("${HOME", "${XDG_DATA_HOME")
"""A launched router has folders of its own under these names."""
_FLAG = re.compile(r"(--?[a-z]+(-[a-z]+)*=)?")


def role(place: Place, value: object) -> Role:
    keys = [part for part in place if isinstance(part, str)]
    if secrets.is_secret_field(place) or keys[0] == "database" or {"headers", "env"} & set(keys):
        return "credential"
    if keys[-1] in ("args", "command"):
        return "argument"
    if keys[-1].endswith(("url", "api_base", "endpoint")) or "protocol_endpoints" in keys:
        return "url"
    is_followed = keys[-1] in _NAMES or bool({"api_protocol", "timeouts", "tiers"} & set(keys))
    if is_followed and keys[0] in _ROUTING and "params" not in keys:
        return "name"
    return "url" if isinstance(value, str) and _URL.fullmatch(filled(value, _nothing)) else "setting"


def _nothing(_: str) -> None:
    return None


def filled(text: str, lookup: Lookup, unset: str | None = None) -> str:
    """Substitute as BitRouter does. A variable with no value and no default becomes `unset`, or stays."""

    def value_of(variable: re.Match[str]) -> str:
        options = (lookup(variable[1]), variable[2], unset, variable[0])
        return next(option for option in options if option is not None)

    return secrets.VARIABLE.sub(value_of, text)


def stand_in(place: Place) -> str:
    return LITERAL + files.digest(place)[:8].upper()


def is_of_this_machine(variable: str) -> bool:
    """Say whether a variable names a folder or the user, which is no secret and no term."""
    return bool(_OF_THIS_MACHINE.fullmatch(variable))


def needs_a_stand_in(place: Place, value: object) -> bool:
    if may_hold_a_key(place, value):
        return True
    is_kept = place[0] == "database" or role(place, value) == "name"
    return not is_kept and any(start in str(value) for start in _SET_FOR_A_LAUNCH)


def may_hold_a_key(place: Place, value: object) -> bool:
    """Say whether the text that was written here, defaults included, may be a key."""
    if value is None or isinstance(value, bool) or value == "":
        return False
    if secrets.is_literal(place, value):
        return True
    kind = role(place, value)
    if not isinstance(value, str):  # YAML may have read a key as a number
        return kind == "argument" or (kind == "credential" and place[0] != "database")
    written = filled(value, _nothing, unset="")
    if kind == "credential":
        if place[0] == "database" or str(place[-1]).endswith("_env"):
            return False
        return written.strip().lower() not in ("", "bearer", "basic", "token")
    if kind == "argument":
        return not _FLAG.fullmatch(written)
    return kind == "url" and _url_may_hold_a_key(place, written)


def _url_may_hold_a_key(place: Place, written: str) -> bool:
    """`written` is the URL less its variables. A provider's path names its API, and is kept."""
    address, _, query = written.partition("?")
    host, slash, path = address.rpartition("://")[2].partition("/")
    if host.rpartition("@")[0].strip(":") or "#" in written or any(value for _, value in parse_qsl(query)):
        return True
    if query and "=" not in query:
        return True
    return place[0] not in ("providers", "decision_model") and not _USUAL_PATH.fullmatch(slash + path)


def origin(url: str) -> str | None:
    """Return a URL's scheme, host and port, unless they are not known."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    host = parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}" if parts.scheme and host and "${" not in host else None


def covered(place: Place, value: object, lookup: Lookup) -> str | None:
    """Return what an approval must cover of a value that is withheld. A key is never part of that."""
    match role(place, value):
        case "url":
            address = filled(str(value), lookup).partition("?")[0]
            return re.sub(r"(?<=://)[^/]*@", "", address)
        case "argument":
            return str(value)
        case "setting":
            return filled(str(value), lambda name: None if is_of_this_machine(name) else lookup(name))
        case _:
            return None


def is_only_an_address(url: str, variable: re.Match[str], lookup: Lookup) -> bool:
    """Say whether a variable in a URL gives no more than the host, which the plan shows."""
    value = filled(variable[0], lookup)
    if "?" in url[: variable.start()] or "@" in url[variable.end() :] or "${" in value:
        return False
    shown = origin(filled(url, lookup)) or ""
    host = origin(value) or value.partition("/")[0]
    return bool(host) and host in shown and bool(_USUAL_PATH.fullmatch(value.removeprefix(host)))
