"""A BitRouter config with its policy lock, read for meaning and with no secret in it."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml
from pydantic import BaseModel

from benchgate.errors import BadInput, Problems
from benchgate.router import lint, references
from benchgate.router.references import LITERAL, SIMULATED_URL, Lookup
from benchgate.runs.plan import when_set
from benchgate.util import files, secrets, trees
from benchgate.util.files import Json
from benchgate.util.trees import Place, dig
from benchgate.util.userfiles import Document, Written, read_yaml

CONFIG_NAME = "bitrouter.yaml"
LOCK_NAME = "policy-lock.yaml"
is_replaced = trees.matcher(["database", "server.listen", "server.control_socket", "control", "agent_api"])
"""Says whether a router that benchgate starts does not take this place from the user's config."""
_PATH_OR_WORD = re.compile(r"/\w+(/|$)|[a-z]{1,12}$")


class Withheld(BaseModel):
    """What is known of the values that a config holds only as variables and stand-ins."""

    digest: str
    """Of those that decide what is run or where requests go."""
    hosts: dict[str, str]
    """The origin of each URL, by its text in the config."""
    inside: list[str]
    """The variables that stand-ins hide."""
    settings: list[str]
    """The variables that hold no secret."""
    needed: list[str]
    """The variables without which a router that benchgate starts would not do as the user's does."""


class Config(BaseModel):
    main: Json
    lock: Json | None = None
    withheld: Withheld | None = when_set()

    @property
    def digest(self) -> str:
        return files.digest(self.model_dump())

    @property
    def variables(self) -> list[str]:
        """The variables that are still to be filled in, stand-ins among them."""
        names = {variable[1] for _, variable in self.uses()}
        return sorted(names | set(self.withheld.inside if self.withheld else ()))

    @property
    def settings(self) -> list[str]:
        return self.withheld.settings if self.withheld else []

    @property
    def secret_variables(self) -> list[str]:
        """The user's variables that may hold a secret."""
        others = (SIMULATED_URL, *self.settings)
        return [name for name in self.variables if name not in others and not name.startswith(LITERAL)]

    @property
    def stand_ins(self) -> dict[Place, str]:
        """Each place where the user's file may hold a key itself, with the variable that stands for it."""
        return {place: variable[1] for place, variable in self.uses() if variable[1].startswith(LITERAL)}

    def uses(self) -> Iterator[tuple[Place, re.Match[str]]]:
        """Yield each use of a variable."""
        for place, value in trees.leaves(self.main):
            if isinstance(value, str):
                yield from ((place, variable) for variable in secrets.VARIABLE.finditer(value))

    def shown[T](self, section: T) -> T:
        """Copy a section with each URL that is withheld as its origin."""
        hosts = self.withheld.hosts if self.withheld else {}
        copy: T = trees.rewrite(section, lambda _, value: hosts.get(value, value))
        return copy

    @property
    def inherits(self) -> bool:
        return self.main.get("inherit_defaults") is not False

    @property
    def has_catalog(self) -> bool:
        """Whether the running router adds providers from its registry, which it does unless told not to."""
        return self.inherits and dig(self.main, "registry", "enabled") is not False

    def changed(self, **parts: Json | None) -> "Config":
        """Copy the config with another `main` or `lock`."""
        return self.model_copy(update=parts)

    def texts(self, patch: Json | None = None) -> dict[str, str]:
        """Return each file's name, with its content."""
        main = trees.merge(self.main, patch or {})
        lock = {}
        if self.lock is not None:
            lock = {LOCK_NAME: yaml.safe_dump(self.lock, sort_keys=False)}
            main = trees.merge(main, {"policy": {"path": f"./{LOCK_NAME}"}})
        text = yaml.dump(trees.rewrite(main, _quoted), Dumper=_Dumper, sort_keys=False, width=sys.maxsize)
        return lock | {CONFIG_NAME: text}

    def write(self, folder: Path, patch: Json | None = None) -> Path:
        for name, text in self.texts(patch).items():
            files.write_text(folder / name, text)
        return folder / CONFIG_NAME


class _Quoted(str):
    pass


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"')
)


def _quoted(place: Place, value: object) -> object:
    """Quote text that holds a variable, since BitRouter substitutes before it parses.

    A variable that is a whole setting may be a number, and so stays bare.
    """
    if not isinstance(value, str) or not secrets.VARIABLE.search(value):
        return value
    may_be_a_number = references.role(place, value) == "setting" and place[-1] != "system_prompt"
    if may_be_a_number and secrets.VARIABLE.fullmatch(value) and LITERAL not in value:
        return value
    return _Quoted(value)


def load(path: Path, lookup: Lookup = os.environ.get, *, strict: bool = True) -> Config:
    """Read and check a config. Only the variables in names, which the plan must follow, are filled in.

    Unless `strict`, one that is not set stays a reference.
    """
    document = read_yaml(path)
    problems = Problems([] if document.data else [f"{path} is empty."])
    if strict:
        problems += _unset_variables(document, lookup)

    def settle(place: Place, value: object) -> object:
        if references.needs_a_stand_in(place, value):
            return "${" + references.stand_in(place) + "}"
        if isinstance(value, Written):
            return float(value)
        if not isinstance(value, str) or references.role(place, value) != "name":
            return value
        name = references.filled(value, lookup)
        return int(name) if "timeouts" in place and name.isdecimal() else name

    main = trees.rewrite(document.data, settle)
    problems += lint.unknown_keys(main, lint.CONFIG, document)
    problems.check()

    locked = lock_path(path, main)
    lock = load_lock(locked) if dig(main, "policy", "path") or locked.is_file() else None
    config = Config(main=main, lock=lock, withheld=_withheld(document.data, main, lookup))
    problems += lint.dangling_names(main, lock, document, has_catalog=config.has_catalog)
    problems.check()
    return config


def _unset_variables(document: Document, lookup: Lookup) -> Iterator[str]:
    """Name the variables without which the plan cannot say which model is reached, or where."""
    for place, value in trees.leaves(document.data):
        role = references.role(place, value) if place else None
        if role == "name" or (role == "url" and place[0] in ("providers", "decision_model")):
            address = str(value).partition("?")[0]
            for variable in secrets.VARIABLE.finditer(address):
                if variable[1] != SIMULATED_URL and variable[2] is None and lookup(variable[1]) is None:
                    yield f"{document.where(place)}: the variable {variable[1]} is not set."


def _withheld(written: Json, main: Json, lookup: Lookup) -> Withheld | None:
    covered, hosts = dict[str, str](), dict[str, str]()
    inside, settings, secret, needed = set[str](), set[str](), set[str](), set[str]()
    for place, value in trees.leaves(written):
        kept = dig(main, *place)
        if not isinstance(kept, str) or not secrets.VARIABLE.search(kept) or SIMULATED_URL in kept:
            continue
        text = str(value)
        role = references.role(place, value)
        if not is_replaced(place) and (part := references.covered(place, value, lookup)):
            covered[trees.dotted(place)] = part
        if role == "url" and (origin := references.origin(references.filled(text, lookup))):
            hosts[kept] = origin
        for variable in secrets.VARIABLE.finditer(text):
            (secret if _may_be_secret(written, place, variable, lookup) else settings).add(variable[1])
            if kept != text:
                inside.add(variable[1])
            if variable[2] is None and role != "credential" and not is_replaced(place):
                needed.add(variable[1])
    if not (covered or inside or settings):
        return None
    return Withheld(
        digest=files.digest(covered),
        hosts=hosts,
        inside=sorted(inside),
        settings=sorted(settings - secret),
        needed=sorted(needed),
    )


def _may_be_secret(written: Json, place: Place, variable: re.Match[str], lookup: Lookup) -> bool:
    """Say whether the audit must search for a variable's value, which no waiver can then allow."""
    if secrets.is_secret_field((variable[1],)):
        return True
    if references.is_of_this_machine(variable[1]):
        return False
    match references.role(place, variable.string):
        case "url":
            return not references.is_only_an_address(variable.string, variable, lookup)
        case "argument":
            return _follows_a_secret_flag(written, place)
        case role:
            return role == "credential"


def lock_path(path: Path, main: Json) -> Path:
    return path.parent / str(dig(main, "policy", "path") or LOCK_NAME)


def load_lock(path: Path) -> Json:
    document = read_yaml(path)
    lock: Json = trees.rewrite(
        document.data, lambda _, value: float(value) if isinstance(value, Written) else value
    )
    Problems(lint.unknown_keys(lock, lint.LOCK, document)).check()
    Problems(lint.dangling_tiers(lock, document)).check()
    return lock


def literals(path: Path, config: Config, lookup: Lookup) -> dict[str, str]:
    """Read the value of each stand-in at the moment of use, escaped for the quotes in which it stands."""
    if not config.stand_ins:
        return {}
    written = read_yaml(path).data
    is_gone = any(dig(written, *place) is None for place in config.stand_ins)
    if is_gone or load(path, lookup).withheld != config.withheld:
        raise BadInput(f"{path} changed after the plan was made. Plan again.")
    for value in written_secrets(path, lookup).values():
        secrets.remember(value)
    values = {}
    for place, name in config.stand_ins.items():
        value = references.filled(_spelling(dig(written, *place)), lookup, unset="")
        values[name] = json.dumps(value, ensure_ascii=False)[1:-1]
    return values


def _spelling(value: object) -> str:
    return value.text if isinstance(value, Written) else str(value)


def written_secrets(path: Path, lookup: Lookup) -> dict[str, str]:
    """Return the keys that a config holds itself or inside a URL, each by its place.

    An argument counts only behind a flag such as `--api-key`. The others are words that any run may hold.
    """
    written = read_yaml(path).data
    found: dict[str, str] = {}
    for place, value in trees.leaves(written):
        text = references.filled(str(value), lookup, unset="")
        role = references.role(place, value)
        parts = secrets.inside(text)
        if references.may_hold_a_key(place, value):
            follows_a_flag = role == "argument" and _follows_a_secret_flag(written, place)
            is_whole_url = role == "url" and place[0] not in ("providers", "decision_model")
            reads_as_key = secrets.is_secret_field(place) or not _PATH_OR_WORD.match(text)
            if (role == "credential" and reads_as_key) or follows_a_flag or is_whole_url:
                parts.append(text.removeprefix("Bearer "))
        found |= {f"{trees.dotted(place)}{'+' * number}": part for number, part in enumerate(parts)}
    return found


def _follows_a_secret_flag(written: Json, place: Place) -> bool:
    position = place[-1]
    if not isinstance(position, int) or position == 0:
        return False
    flag = str(dig(written, *place[:-1], position - 1))
    return flag.startswith("-") and "=" not in flag and secrets.is_secret_field((flag.lstrip("-"),))
