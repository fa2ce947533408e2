"""An exact profile: the only source of a turn's behaviour. A transport adds a URL, a key and a deadline."""

import hashlib
import random
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

import rfc8785
from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from benchgate.errors import BadInput
from benchgate.spec.fields import Count, Section, Text, Word, listed, not_bool
from benchgate.util.files import Json

ROUTER_HARNESS, ROUTER_PROVIDER = "cli-base", "bitrouter"
SAMPLING = ("temperature", "max_tokens", "seed", "reasoning_effort")
"""Each goes into a request under its own name, and only when it is set."""

_OWNED = {*SAMPLING, "model", "messages", "stream", "stream_options", "tools", "tool_choice"}
_STEERING = {"models", "provider", "n"}
_LABELS = {"name", "harness", "provider", "model", "metadata"}
_GENERATION = ("temperature", "max_tokens", "seed", "max_turns", "tool_choice", "extra_body", "stream")
_UNNESTED = ("tools", "permissions", "mcp", "hooks", "subagents", "metadata")

Whole = Annotated[int, Field(ge=0), BeforeValidator(not_bool)]


class Retry(Section):
    """Each attempt is a call of its own in the ledger."""

    max_attempts: Count = 5
    """In all, the first included."""
    initial_backoff_ms: Whole = 1_000
    max_backoff_ms: Whole = 30_000
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.25
    request_timeout_ms: Whole = 120_000
    """Until the reply's headers. 0 is off."""
    retry_statuses: list[Annotated[int, Field(ge=400, le=599)]] = Field(
        default=[408, 425, 429, 500, 502, 503, 504, 520, 522, 524]
    )

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {} if value is True else value

    def pause(self, failures: int) -> float:
        """Return seconds to wait after this many failed attempts."""
        doubled = min(self.initial_backoff_ms << (failures - 1), self.max_backoff_ms)
        return doubled / 1000 * (1 + random.uniform(-self.jitter, self.jitter))


class Settings(Section):
    """Any of a profile's fields, as a spec gives them."""

    name: Text | None = None
    harness: Annotated[Text, Word] | None = None
    provider: Text | None = None
    model: Text | None = None
    system_prompt: Text | None = None
    instructions: Annotated[list[Text], BeforeValidator(listed)] | None = None
    """Lines that follow the system prompt."""
    temperature: Annotated[float, Field(ge=0, le=2), BeforeValidator(not_bool)] | None = None
    max_tokens: Count | None = None
    seed: Annotated[int, BeforeValidator(not_bool)] | None = None
    reasoning_effort: Annotated[Text, Word] | None = None
    max_turns: Whole | None = None
    """For a backend that loops. 0 is no cap."""
    tools: dict[str, bool] | None = None
    tool_choice: Annotated[Literal["auto", "required", "none"], Word] | None = None
    extra_body: Json | None = None
    stream: bool | None = None
    retry: Annotated[Retry | None, BeforeValidator(lambda value: None if value is False else value)] = None
    """Off unless given. `true` takes the defaults."""
    permissions: Json | None = None
    mcp: Json | None = None
    hooks: Json | None = None
    subagents: Json | None = None
    metadata: Json | None = None
    """The user's own labels. They count in the hash and change nothing else."""

    @model_validator(mode="after")
    def _exact(self) -> Self:
        if self.model == "runtime-selected":
            raise ValueError("`model` must name a model, not leave the choice to the runtime")
        if taken := sorted(_OWNED & set(self.extra_body or {})):
            raise ValueError(f"`extra_body` cannot set `{taken[0]}`, which the profile's own fields decide")
        if taken := sorted(_STEERING & set(self.extra_body or {})):
            raise ValueError(f"`extra_body` cannot set `{taken[0]}`: it could buy what no plan has shown")
        try:
            rfc8785.dumps(self.model_dump(mode="json"))
        except rfc8785.CanonicalizationError as error:
            raise ValueError(f"a value has no canonical JSON form ({error})") from None
        return self

    def given(self) -> Json:
        return self.model_dump(exclude_unset=True)


class Profile(Settings):
    model_config = ConfigDict(frozen=True)

    harness: Annotated[Text, Word]
    provider: Text
    model: Text

    def derive(self, **changes: Any) -> "Profile":
        """Return a profile that differs in these fields alone, validated afresh. None unsets a field."""
        return Profile.model_validate(self.model_dump() | changes)

    def canonical(self) -> Json:
        """Return the nested form that is hashed, and that a CLI bridge is sent."""
        own = self.model_dump(mode="json")
        generation = {to_camel(name): own[name] for name in _GENERATION}
        generation["retry"] = own["retry"] and {to_camel(key): item for key, item in own["retry"].items()}
        model = {"provider": self.provider, "default": self.model, "reasoningEffort": self.reasoning_effort}
        return _set_only(
            {
                "name": self.name,
                "harness": self.harness,
                "model": _set_only(model | {"metadata": _set_only(generation)}),
                "prompt": _set_only({"systemPrompt": self.system_prompt, "instructions": self.instructions}),
                **{name: own[name] for name in _UNNESTED},
            }
        )

    @property
    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(rfc8785.dumps(self.canonical())).hexdigest()

    @property
    def sampling(self) -> Json:
        return _set_only({name: getattr(self, name) for name in SAMPLING})

    @property
    def enabled_tools(self) -> list[str]:
        return sorted(name for name, enabled in (self.tools or {}).items() if enabled)

    @property
    def behaviour(self) -> Json:
        """The fields that are set, and that say how a turn goes."""
        return _set_only(self.model_dump(mode="json", exclude=_LABELS))

    def opening(self, prompt: str) -> list[Json]:
        """Return the messages that put `prompt` to this profile."""
        system = "\n".join(filter(None, [self.system_prompt, *(self.instructions or [])]))
        asked = {"role": "user", "content": prompt}
        return [{"role": "system", "content": system}, asked] if system else [asked]

    def check_carried(self, backend: str, carried: Collection[str]) -> None:
        if dropped := [f"`{name}`" for name in self.behaviour if name not in carried]:
            raise BadInput(f"{backend} cannot carry the profile's {', '.join(dropped)}. Remove it.")


def _set_only(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
