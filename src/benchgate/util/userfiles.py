"""Read the files that people write: any common encoding, and errors that name the line."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from benchgate.errors import BadInput
from benchgate.util.files import Json
from benchgate.util.trees import Place

MAX_YAML_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_VALUES = 200_000
MAX_CHARACTERS = 4 * MAX_YAML_BYTES
"""Values and characters are counted after aliases are expanded."""


def read_text(path: Path, *, limit: int | None = None) -> str:
    """Read UTF-8, UTF-16 or UTF-32, with any line ending."""
    try:
        with path.open("rb") as file:
            raw = file.read(-1 if limit is None else limit + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if limit is not None and len(raw) > limit:
        raise BadInput(f"{path} is larger than the limit of {limit:,} bytes.")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line} is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


class Written(float):
    """A number that remembers its spelling, so that version 0.10 does not become 0.1."""

    text: str


def as_text(value: object) -> object:
    """Read a value as text. This is for fields that hold a name or a version, whatever YAML took it for."""
    if isinstance(value, Written):
        return value.text
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    return value.strip() if isinstance(value, str) else value


@dataclass
class Document:
    path: Path
    data: Json = field(default_factory=dict)
    lines: dict[Place, int] = field(default_factory=dict)

    def where(self, place: Place) -> str:
        """Return the file and the line of `place`, or of the nearest thing that holds it."""
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.path}, line {self.lines[place]}" if place else str(self.path)


@dataclass
class _Size:
    values: int = 0
    characters: int = 0


def yaml_text(path: Path) -> str:
    """Read a YAML or JSON file's text, with plain spaces where the parser needs them."""
    text = read_text(path, limit=MAX_YAML_BYTES)
    # Text that was pasted from a page has no-break spaces.
    text = re.sub(r"(?m)(?<=[:-])\u00a0|^\u00a0+", lambda spaces: " " * len(spaces[0]), text)
    if text.lstrip().startswith("{"):
        text = re.sub(r"(?m)^\t+", lambda tabs: " " * len(tabs[0]), text)  # JSON may indent with tabs
    return text


def read_yaml(path: Path) -> Document:
    """Read a YAML or JSON mapping. Scalars follow YAML 1.2, so `no` and `1:30` stay text."""
    text = yaml_text(path)
    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise BadInput(_syntax_error(path, error)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(f"{path}, line {line} holds a control character. Remove it.") from None
    except RecursionError:
        raise BadInput(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels.") from None
    document = Document(path)
    if root is not None:
        if not isinstance(root, yaml.MappingNode):
            raise BadInput(f"{path} must hold `key: value` lines.")
        document.data = _build(root, (), document, _Size())
    return document


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    problem, mark = error.problem or "", error.problem_mark
    if "'@'" in problem:
        problem = 'a value that starts with @ needs quotes, as in "@preset"'
    elif "'\\t'" in problem:
        problem = "YAML does not allow a tab here; use spaces"
    elif error.context and error.context_mark:
        problem += f" ({error.context}, from line {error.context_mark.line + 1})"
    return f"{path}, line {mark.line + 1 if mark else 1}: {problem}."


def _build(node: yaml.Node, place: Place, document: Document, size: _Size) -> Any:
    size.values += 1
    if isinstance(node, yaml.ScalarNode):
        size.characters += len(node.value)
    if len(place) > MAX_DEPTH or size.values > MAX_VALUES or size.characters > MAX_CHARACTERS:
        raise BadInput(
            f"{document.where(place)}: the file is past the limit of {MAX_DEPTH} levels, "
            f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, aliases included."
        )
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style or node.tag.endswith(":binary") else _scalar(node.value)
    if isinstance(node, yaml.SequenceNode):
        document.lines.update({(*place, i): item.start_mark.line + 1 for i, item in enumerate(node.value)})
        return [_build(item, (*place, i), document, size) for i, item in enumerate(node.value)]
    inherited: Json = {}
    own: Json = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise BadInput(f"{document.path}, line {line}: a key must be plain text.")
        if key.value in own:
            first = document.lines[(*place, key.value)]
            raise BadInput(f"{document.path}, line {line}: `{key.value}` repeats line {first}. Keep one.")
        document.lines[(*place, key.value)] = line
        size.characters += len(key.value)
        built = _build(value, (*place, key.value), document, size)
        if key.value != "<<":
            own[key.value] = built
            continue
        for layer in built if isinstance(built, list) else [built]:
            if not isinstance(layer, dict):
                raise BadInput(f"{document.path}, line {line}: `<<` needs a mapping.")
            inherited = layer | inherited
    return inherited | own


def _scalar(text: str) -> object:
    if text.lower() in ("", "~", "null"):
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30})", text):
        return int(text)
    if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?", text):
        number = Written(text)
        number.text = text
        return number
    return text
