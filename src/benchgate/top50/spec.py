"""What a user asks of Top50. The benchmark's counters are its own, so no key sets them."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from benchgate.router import spec as router_spec
from benchgate.router.spec import Routing
from benchgate.spec import common
from benchgate.spec.fields import Dollars, LocalPath, Protocol, Section, Text, Url, Word, as_word, listed

_INTENTS = {"local": "private", "upload": "official"}


def _model(value: str) -> str:
    if not re.fullmatch(r"[!-~]{1,200}", value) or value.endswith("/"):
        raise ValueError("expected a model id such as openai/gpt-5.4, with no spaces")
    return value


def _stamp(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", value):
        raise ValueError("expected a folder name of letters, digits, dots, dashes and underscores")
    return value


def _intent(value: object) -> object:
    return _INTENTS.get(str(word := as_word(value)), word)


class Endpoint(router_spec.Endpoint):
    provider: Annotated[Literal["standard"], Word] | None = None
    """`standard` is the API of the provider that the model id names."""
    api_base: Url | None = None
    """An OpenAI-compatible endpoint that is not a BitRouter, with its /v1."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"provider": value} if as_word(value) == "standard" else super().shorthand(value)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.aws:
            raise ValueError("Top50 deploys no router on AWS. Give a running one as `url` or `block`")
        self.exactly_one("provider", "api_base", "url", "launch", "block")
        if self.launch and (self.key or self.records):
            raise ValueError("a router that benchgate launches has its own `key` and `records`")
        extra = sorted(self.model_fields_set - {"provider", "api_base", "key"})
        if (self.provider or self.api_base) and extra:
            raise ValueError(f"`{extra[0]}` is for a BitRouter, whose address is given as `url`")
        return self


class Image(Section):
    source: Annotated[Literal["pull", "build"], Word] | None = None
    """`pull` gets the published image. `build` compiles one, whose results cannot be uploaded."""
    name: Annotated[Text, Field(pattern=r"^\w[\w./:@-]*$")] | None = None
    """An image that the engine already has. Its results cannot be uploaded."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"source" if as_word(value) in ("pull", "build") else "name": value}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        return self.exactly_one("source", "name")


class Top50Spec(common.Common):
    """One model on the problem-reductions Top50 benchmark."""

    CHOICES: ClassVar[dict[str, str]] = {
        "checkout": "the folder of a clone of CodingThrust/problem-reductions-benchmark",
        "model": "a LiteLLM id such as openai/gpt-5.4, or the name that a custom endpoint knows. "
        "With a submission.json in hand you need no spec: see `benchgate top50 --help`",
        "endpoint": "standard (the provider's own), {api_base: URL, key: env:NAME}, "
        "or a BitRouter as {url: URL, key: env:NAME}, {launch: local} or {block: NAME}",
        "intent": "private (keep the result here) or official (upload it afterwards)",
    }

    workload: Annotated[Literal["top50"], Word]
    checkout: LocalPath
    """A clone of the benchmark's repository."""
    model: Annotated[Text, AfterValidator(_model)]
    """A LiteLLM id. For a custom endpoint, `openai/` is optional and is not sent."""
    endpoint: Endpoint
    intent: Annotated[Literal["private", "official"], BeforeValidator(_intent)]
    """Whether the result is meant for upload. Finishing never uploads it."""
    routing: Routing | None = None
    """For a BitRouter endpoint. By default, the official template."""
    ceiling_usd: Dollars | None = None
    """By default, the worst case of every generation that the benchmark allows."""
    metering: Annotated[Literal["meter", "direct"], Word] = "meter"
    """`direct` gives the runner the endpoint's own address and key."""
    deviations: Annotated[list[Literal["ceiling"]], BeforeValidator(listed)] = []
    """`ceiling` accepts a `ceiling_usd` that direct metering cannot enforce."""
    meter: common.Meter | None = None
    """The address at which a container reaches this machine, where benchgate cannot tell."""
    protocol: Annotated[Protocol, Word] | None = None
    """`responses`, for a model that LiteLLM calls through that API. The preflight tells."""
    image: Image | None = None
    """By default the published image is pulled. If that fails, a private run builds one."""
    engine: Annotated[Literal["docker", "podman"], Word] | None = None
    """By default Docker if it answers, and otherwise Podman."""
    stamp: Annotated[Text, AfterValidator(_stamp)] | None = None
    """The new folder under the checkout's out/. By default, the model's name and the first free number."""
