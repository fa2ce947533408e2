"""The kinds of value that a spec holds, each forgiving of how people write it."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from benchgate.errors import suggest
from benchgate.util import secrets
from benchgate.util.money import parse_dollars
from benchgate.util.userfiles import as_text


def beside_spec(value: Path, info: ValidationInfo) -> Path:
    return _noted(_from_base(value, info).resolve(), value, info)


def _from_base(value: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("base", ""), value.expanduser())


def _noted(path: Path, written: Path, info: ValidationInfo) -> Path:
    """Keep how the spec wrote a path, for `Common.written_paths`."""
    if info.context is not None:
        info.context.setdefault("written", {})[str(path)] = str(written)
    return path


def as_reference(value: str, info: ValidationInfo) -> str:
    scheme, _, name = secrets.check_reference(value).partition(":")
    return f"file:{beside_spec(Path(name), info)}" if scheme == "file" else f"{scheme}:{name}"


def as_word(value: object) -> object:
    """Normalize a word. `Claude Code` is `claude-code`. An import path keeps its case."""
    if isinstance(value, str) and ":" not in value:
        return re.sub(r"[\s_]+", "-", value.strip().lower())
    return value


def as_url(value: str) -> str:
    if not re.fullmatch(r"(?i)https?://(\[[0-9a-f:.]+\]|[\w.-]+)(:\d{1,5})?(/[^\s?#]*)?", value):
        raise ValueError("expected a URL such as http://127.0.0.1:4356, with no user name or query")
    return value.rstrip("/")


def not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def as_command(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str):
        value = [value] if beside_spec(Path(value), info).is_file() else shlex.split(value)
    if isinstance(value, list) and value and "/" in str(value[0]):
        program = Path(value[0])
        value = [str(_noted(_from_base(program, info).absolute(), program, info)), *value[1:]]
    return value


Word = BeforeValidator(as_word)
Text = Annotated[str, Field(min_length=1), BeforeValidator(as_text)]
Count = Annotated[int, Field(ge=1), BeforeValidator(not_bool)]
Dollars = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False), BeforeValidator(parse_dollars)]
LocalPath = Annotated[Path, BeforeValidator(as_text), AfterValidator(beside_spec)]
Url = Annotated[Text, AfterValidator(as_url)]
Reference = Annotated[Text, AfterValidator(as_reference)]
Command = Annotated[list[Text], Field(min_length=1), BeforeValidator(as_command)]
type Protocol = Literal["chat", "responses", "messages"]


class Section(BaseModel):
    """Part of a spec. Unknown keys are errors, and an empty value is the same as none."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict | BaseModel):
            value = cls.shorthand(as_text(value))
        if not isinstance(value, dict):
            return value
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value:
            if key not in known:
                raise UnknownKey(key, suggest(key, known))
        return {key: item for key, item in value.items() if item is not None}

    @classmethod
    def shorthand(cls, value: object) -> object:
        """Return the mapping that a bare value stands for."""
        return value

    def exactly_one(self, *names: str) -> Self:
        if sum(bool(getattr(self, name)) for name in names) != 1:
            raise ValueError("give exactly one of " + ", ".join(f"`{name}`" for name in names))
        return self


class UnknownKey(ValueError):
    def __init__(self, key: str, suggestion: str) -> None:
        super().__init__(f"unknown key.{suggestion}")
        self.key = key
