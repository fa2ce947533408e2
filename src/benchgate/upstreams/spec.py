"""An `endpoint` that may also be a provider or a gateway, with no BitRouter between."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from benchgate.router import spec as router_spec
from benchgate.spec.fields import Protocol, Text, Word, as_word, listed
from benchgate.upstreams.providers import KNOWN

_OF_AN_API = {"provider", "gateway", "url", "key", "protocols"}


class Endpoint(router_spec.Endpoint):
    provider: Annotated[Text, Word, Field(pattern=r"^[\w.-]+$")] | None = None
    """Call this provider with no router: `anthropic`, `openai`, `simulated`, or any name with a `url`."""
    gateway: Annotated[Literal["litellm", "openrouter"], Word] | None = None
    """Call LiteLLM's proxy at `url`, or OpenRouter."""
    protocols: Annotated[list[Annotated[Protocol, Word]], BeforeValidator(listed)] = []
    """With `provider`: those that it speaks. For one that benchgate does not know, `chat` by default."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        if as_word(value) in ("litellm", "openrouter"):
            return {"gateway": value}
        return {"provider": value} if str(as_word(value)) in KNOWN else super().shorthand(value)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.provider in ("litellm", "openrouter", "bitrouter"):
            how = "`url` alone" if self.provider == "bitrouter" else f"`gateway: {self.provider}`"
            raise ValueError(f"{self.provider} chooses among providers, so name it with {how}")
        if self.protocols and not self.provider:
            raise ValueError("`protocols` goes with `provider`")
        if not (self.provider or self.gateway):
            return self.as_one_router()
        if extra := sorted(self.model_fields_set - _OF_AN_API):
            raise ValueError(f"`{extra[0]}` is for a BitRouter, and not for a provider or another gateway")
        if self.provider == "simulated" and (self.url or self.key):
            raise ValueError("benchgate starts the simulated provider, so it has no `url` or `key`")
        return self.exactly_one("provider", "gateway")


def is_api(endpoint: router_spec.Endpoint | None) -> bool:
    return isinstance(endpoint, Endpoint) and bool(endpoint.provider or endpoint.gateway)
