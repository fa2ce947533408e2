"""The change that turns a user's routing config into the measured one, as `ship/change.json` holds it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from benchgate.errors import BadInput
from benchgate.router import choices, reach
from benchgate.router.config import Config, is_replaced
from benchgate.util import files, trees
from benchgate.util.files import Json
from benchgate.util.trees import Place

FILE_NAME = "change.json"
_ABSENT: Any = object()
_RELOADED = {"presets", "models", "variants", "policy"}
"""BitRouter reads most other sections, `routers` and `trajectory` among them, only when it starts."""


class Edit(BaseModel):
    """The parts of one file that change, and no others."""

    before: Json
    after: Json

    @classmethod
    def between(cls, old: Json, new: Json) -> "Edit":
        return cls(before=_differing(old, new), after=_differing(new, old))

    def reversed(self) -> "Edit":
        return Edit(before=self.after, after=self.before)

    def made_in(self, now: Json) -> tuple[Json, list[Place]]:
        """Return the tree with the edit in it, and the places where another edit stands in its way."""
        conflicts: list[Place] = []
        return _merged(now, self.before, self.after, (), conflicts), conflicts


class Change(BaseModel):
    run: str
    route: str
    entry: str
    config: Path
    """The user's file, where the run read it."""
    main: Edit
    lock: Edit
    empty_lock: Json | None
    """What a lock holds besides the edit, where the user had none."""
    routing: Json | None
    """What the entry model picked in the run, and with which settings."""
    release: str | None

    @property
    def then(self) -> Literal["reload", "restart"]:
        """The command of BitRouter's that puts the change into effect."""
        return "reload" if {*self.main.before, *self.main.after} <= _RELOADED else "restart"

    @property
    def is_empty(self) -> bool:
        return not any((self.main.before, self.main.after, self.lock.before, self.lock.after))

    def write(self, folder: Path) -> None:
        files.write_json(folder / FILE_NAME, self.model_dump(mode="json"))


def edits(old: Config, new: Config) -> tuple[Edit, Edit, Json | None]:
    """Return the edits of the config and of its lock, and the lock to start from if there was none."""
    main = Edit.between(_measured(old.main), _measured(new.main))
    if new.lock is None:
        return main, Edit(before={}, after={}), None
    if old.lock is not None:
        return main, Edit.between(old.lock, new.lock), None
    empty: Json = {key: value for key, value in new.lock.items() if key != "certificates"} | {"policies": {}}
    return main, Edit.between(empty, new.lock), empty


def _measured(tree: Json, place: Place = ()) -> Json:
    """Leave out where the router listens and keeps its files, which no run measures."""
    return {
        key: _measured(value, (key,)) if key in ("server", "policy") and not place and value else value
        for key, value in tree.items()
        if not is_replaced((*place, key))
        and (*place, key) not in (("policy", "path"), ("server", "skip_auth"))
    }


def routing_of(config: Config, entry: str) -> Json | None:
    """Describe what decides an entry model's results. Prices, keys and timeouts do not.

    None where only BitRouter's own policy can tell.
    """
    with suppress(BadInput):
        picked = choices.of(config, entry, None, {})
        targets = reach.of_config(config, entry).serving
        return {
            "picks": {
                f"{pick.targets} ({number})": json.loads(pick.settings) | {"providers": None}
                for number, pick in enumerate(sorted(picked.picks, key=lambda pick: pick.targets), 1)
            },
            "policy": picked.policy,
            "models": {target.name: target.wire_name or target.model for target in targets},
            "decision_model": picked.policy and trees.dig(config.main, "decision_model", "model"),
        }
    return None


def _differing(tree: Json, other: Json) -> Json:
    """Return the parts of `tree` that `other` lacks, or has otherwise."""
    result = {}
    for key, value in tree.items():
        theirs = other.get(key, _ABSENT)
        if value != theirs:
            are_sections = isinstance(value, dict) and isinstance(theirs, dict)
            result[key] = _differing(value, theirs) if are_sections else value
    return result


def _merged(now: Any, before: Any, after: Any, place: Place, conflicts: list[Place]) -> Any:
    """Merge three ways. Wherever the edit changes nothing, what is there now stays."""
    if before == after:
        return now
    if now in (before, after):
        return after
    old = {} if before is _ABSENT else before
    new = {} if after is _ABSENT else after
    if not all(isinstance(side, dict) for side in (now, old, new)):
        conflicts.append(place)
        return now
    merged = {
        key: _merged(
            now.get(key, _ABSENT), old.get(key, _ABSENT), new.get(key, _ABSENT), (*place, key), conflicts
        )
        for key in now | old | new
    }
    return {key: value for key, value in merged.items() if value is not _ABSENT}
