"""Change values in YAML text, and keep its comments and layout."""

import re
from collections.abc import Iterator

import yaml

from benchgate.util.files import Json
from benchgate.util.trees import Place

REMOVED = object()
_COMMENT = re.compile(r"[ \t]*#.*")


def changes(old: object, new: object, place: Place = ()) -> Iterator[tuple[Place, object]]:
    """Yield the smallest set of places to set, or to remove, that turns one tree into another."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or (place and not new):  # `{}` must be written
        if old != new:
            yield place, new
        return
    for key, value in new.items():
        yield from changes(old[key], value, (*place, key)) if key in old else [((*place, key), value)]
    yield from (((*place, key), REMOVED) for key in old if key not in new)


def edited(text: str, place: Place, value: object) -> str:
    """Set one value, whose parent is there.

    An alias shares its anchor's text, so callers check the result.
    """
    parent = yaml.compose(text, Loader=yaml.BaseLoader)
    for part in place[:-1]:
        parent = _child(parent, part)[1]
    key, node = _child(parent, place[-1])
    if node and value is not REMOVED:
        start = key.end_mark.index if key and not _is_inline(node) else node.start_mark.index
        colon = ": " if start != node.start_mark.index else ""
        return text[:start] + colon + _flow(value) + text[_end(node) :]
    assert isinstance(parent, yaml.MappingNode)
    if value is REMOVED:
        return _without(text, parent, key, node) if key and node else text
    entry, at = f"{_flow(place[-1])}: {_flow(value)}", parent.start_mark.index
    if parent.flow_style:
        at = text.index("{", at) + 1
        return text[:at] + entry + (", " if parent.value else "") + text[at:]
    at = len(text) if (line_end := text.find("\n", _end(parent))) < 0 else line_end
    return f"{text[:at]}\n{' ' * parent.value[0][0].start_mark.column}{entry}{text[at:]}"


def with_value(tree: Json, place: Place, value: object) -> Json:
    """Copy a tree with the edit that `edited` makes in its text."""
    key = str(place[0])
    if len(place) > 1:
        value = with_value(tree[key], place[1:], value)
    return {name: item for name, item in (tree | {key: value}).items() if item is not REMOVED}


def without_comments(text: str) -> str:
    """Remove every comment, and keep each value on its line."""
    pieces = []
    position = 0
    for token in yaml.scan(text, Loader=yaml.BaseLoader):
        start = max(token.start_mark.index, position)
        own = text[start : token.end_mark.index]
        if isinstance(token, yaml.ScalarToken) and token.style in ("|", ">"):
            own = _COMMENT.sub("", own.partition("\n")[0]) + "".join(own.partition("\n")[1:])
        pieces += [_COMMENT.sub("", text[position:start]), own]
        position = max(token.end_mark.index, position)
    return "".join(pieces)


def _child(parent: yaml.Node | None, part: str | int) -> tuple[yaml.Node | None, yaml.Node | None]:
    if isinstance(parent, yaml.SequenceNode):
        return None, parent.value[part]
    if not isinstance(parent, yaml.MappingNode):
        raise LookupError(part)
    return next(((key, node) for key, node in parent.value if key.value == part), (None, None))


def _is_inline(node: yaml.Node) -> bool:
    return bool(node.flow_style) if isinstance(node, yaml.CollectionNode) else bool(node.value)


def _end(node: yaml.Node) -> int:
    """Find where a value's own text ends. A block's end mark lies after the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
    return int(node.end_mark.index)


def _without(text: str, parent: yaml.MappingNode, key: yaml.Node, node: yaml.Node) -> str:
    before, after = text[: key.start_mark.index], text[_end(node) :]
    if not parent.flow_style:
        return before.rstrip(" ") + after[1:] if after.startswith("\n") else before + after.lstrip(" ")
    if after.lstrip().startswith(","):
        return before + after.lstrip()[1:].lstrip(" ")
    return before.rstrip().removesuffix(",") + after


def _flow(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10_000).strip()[1:-1]
