"""Walk, merge and compare JSON-like trees."""

import json
from collections.abc import Callable, Iterable, Iterator
from textwrap import indent
from typing import Any

import yaml

from benchgate.util.files import Json

type Place = tuple[str | int, ...]


def dotted(place: Place) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")


def matcher(patterns: Iterable[str]) -> Callable[[Place], bool]:
    """Make a test for being at or under any of these dotted paths. `*` stands for any key or position."""
    paths = [pattern.split(".") for pattern in patterns]

    def is_under(place: Place, path: list[str]) -> bool:
        parts = zip(path, place, strict=False)
        return len(place) >= len(path) and all(wanted in ("*", str(part)) for wanted, part in parts)

    return lambda place: any(is_under(place, path) for path in paths)


def leaves(tree: object, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from leaves(value, (*place, key))
    elif isinstance(tree, list):
        for index, value in enumerate(tree):
            yield from leaves(value, (*place, index))
    else:
        yield place, tree


def rewrite(tree: Any, change: Callable[[Place, Any], Any], place: Place = ()) -> Any:
    """Return a copy of `tree` with every leaf passed through `change`."""
    if isinstance(tree, dict):
        return {key: rewrite(value, change, (*place, key)) for key, value in tree.items()}
    if isinstance(tree, list):
        return [rewrite(value, change, (*place, index)) for index, value in enumerate(tree)]
    return change(place, tree)


def with_keys_of(model: Any, tree: Any) -> Any:
    """Copy `tree`, less the keys that `model` lacks in the same place."""
    if isinstance(model, dict) and isinstance(tree, dict):
        return {key: with_keys_of(model[key], value) for key, value in tree.items() if key in model}
    if isinstance(model, list) and isinstance(tree, list):
        return [*map(with_keys_of, model, tree), *tree[len(model) :]]
    return tree


def dig(tree: Any, *place: str | int) -> Any:
    """Return the value at `place`, or None."""
    for part in place:
        try:
            tree = tree[part] if isinstance(tree, (dict, list)) else None  # type: ignore[index]
        except (LookupError, TypeError):
            return None
    return tree


def merge(base: Json, layer: Json) -> Json:
    """Merge two trees. Mappings merge; anything else in `layer` replaces what `base` had."""
    merged = dict(base)
    for key, value in layer.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged


def changes(old: object, new: object) -> dict[Place, tuple[Any, Any]]:
    before, after = dict(leaves(old)), dict(leaves(new))
    return {
        place: (before.get(place), after.get(place))
        for place in before | after
        if before.get(place) != after.get(place)
    }


def difference(old: object, new: object, *, most: int | None = None) -> list[str]:
    """Return what changed, a line for each leaf."""
    lines = [f"{dotted(at)}: {_short(a)} -> {_short(b)}" for at, (a, b) in changes(old, new).items()]
    if most is not None and len(lines) > most:
        return [*lines[:most], f"and {len(lines) - most} more"]
    return lines


def _short(value: object) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 100 else text[:97] + "..."


def as_snippet(tree: Json) -> str:
    """Write a tree as YAML for a message, indented so that it stands apart from the sentences."""
    return indent(yaml.safe_dump(tree, sort_keys=False, default_flow_style=None, width=100), "    ").rstrip()
