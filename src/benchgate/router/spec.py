"""The parts of a spec that say where the router is, how it routes, and what its models cost."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from benchgate.router.binary import Release
from benchgate.spec.aws import Aws
from benchgate.spec.common import Common
from benchgate.spec.fields import (
    Command,
    LocalPath,
    Protocol,
    Reference,
    Section,
    Text,
    Url,
    Word,
    as_reference,
    as_word,
    beside_spec,
    listed,
)
from benchgate.util import secrets


def _records(value: str, info: ValidationInfo) -> str:
    if value.partition(":")[0] in secrets.SCHEMES:
        return as_reference(value, info)
    if value.startswith(("postgres://", "postgresql://")):
        return value
    return str(beside_spec(Path(value.removeprefix("sqlite://").partition("?")[0]), info))


def _release(value: object) -> object:
    """Take `v1.0.0-alpha.33` and `alpha.33` for 1.0.0-alpha.33."""
    return re.sub(r"^v?(1\.0\.0-)?", "1.0.0-", str(value).strip().lower())


class Endpoint(Section):
    url: Annotated[Url, AfterValidator(lambda url: url.removesuffix("/v1"))] | None = None
    """A BitRouter that is already running."""
    launch: Annotated[Literal["local", "simulated"], Word] | None = None
    """`local` starts a private BitRouter. `simulated` starts a scripted stand-in, for nothing."""
    block: Text | None = None
    """The name of a BitRouter endpoint block."""
    aws: Aws | None = None
    """Deploy a BitRouter on EC2 for this run."""
    release: Annotated[Release, BeforeValidator(_release)] | None = None
    """The BitRouter to launch, by default the newest that is supported.

    With `url`, the one that runs there.
    """
    key: Reference | None = None
    """Where the router's inbound key is kept."""
    records: Annotated[Text, AfterValidator(_records)] | None = None
    """The router's SQLite file, PostgreSQL URL or usage export."""
    decisions: LocalPath | None = None
    """The file that the router's BITROUTER_POLICY_DECISION_JSONL names."""
    command: Command | None = None
    """How to run the router's executable: a path, or a command such as `docker exec router bro`."""
    config_path: Text | None = None
    """The config's path as `command` sees it, where that differs from ours."""
    credentials: dict[str, Reference] = {}
    """With `launch: local`: sources for the config's variables, where not the environment.
    With `aws`: the secrets that the host reads for them."""
    restricted_to: list[Text] = []
    """For a public endpoint: the source ranges that its firewall admits."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"launch" if as_word(value) in ("local", "simulated") else "url": value}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        return self.as_one_router()

    def as_one_router(self) -> Self:
        if (self.launch or self.aws) and (self.key or self.records):
            raise ValueError("a router that benchgate launches has its own `key` and `records`")
        if self.release and (self.aws or self.launch == "simulated"):
            raise ValueError("`release` goes with `launch: local` or `url`. On AWS, say `aws.release`")
        if self.aws and (self.decisions or self.config_path or self.restricted_to):
            raise ValueError("`decisions`, `config_path` and `restricted_to` are for a router at a `url`")
        return self.exactly_one("url", "launch", "block", "aws")


class Template(Section):
    name: Annotated[Text, Field(pattern=r"^[\w-]+$")] = "auto-router"
    repo: Text | None = None
    """Another repository or a work tree. Alone, it is taken as a mirror of the official one."""
    ref: Text | None = None
    """A branch, tag or commit; `worktree` reads the files as they are."""
    path: Text | None = None

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"name": value}

    @model_validator(mode="after")
    def _named_in_full(self, info: ValidationInfo) -> Self:
        if (self.ref or self.path) and not (self.repo and self.ref and self.path):
            raise ValueError("a template from another revision needs `repo`, `ref` and `path` together")
        if self.repo and self.repo.startswith((".", "~")):
            self.repo = str(beside_spec(Path(self.repo), info))
        return self


class Provider(Section):
    url: Text
    """The provider's API base, with its /v1."""
    key: Annotated[Text, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]
    """The name of the variable that holds its key."""
    protocols: Annotated[list[Annotated[Protocol, Word]], BeforeValidator(listed)] = ["chat"]


class Custom(Section):
    entry: Annotated[Text, Field(pattern=r"^@?[a-z][a-z0-9_-]*$")]
    """The name that agents ask for, as @name."""
    providers: dict[str, Provider]
    targets: Annotated[list[Text], BeforeValidator(listed)] = []
    """provider:model, tried in order."""
    tiers: dict[str, Text] = {}
    """Tier name to provider:model. The first is the default."""
    fallbacks: Annotated[list[Text], BeforeValidator(listed)] = []

    @model_validator(mode="after")
    def _known_providers(self) -> Self:
        for target in (*self.targets, *self.tiers.values(), *self.fallbacks):
            provider, _, model = target.partition(":")
            if provider not in self.providers or not model:
                raise ValueError(f"`{target}` must be provider:model, with a provider from `providers`")
        if self.tiers and self.fallbacks:
            raise ValueError(
                "BitRouter sends a policy's request to one target only, so `tiers` can have no `fallbacks`"
            )
        return self.exactly_one("targets", "tiers")


class Routing(Section):
    template: Template | Literal[False] | None = None
    """The official template. Beside `config`: the template to compare with, or false for none."""
    config: LocalPath | None = None
    custom: Custom | None = None
    declared: Annotated[list[Text], BeforeValidator(listed)] = []
    """Every model that a router can reach, when we cannot see its config."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"config" if str(value).endswith((".yaml", ".yml", ".json")) else "template": value}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        return self.exactly_one("config" if self.config else "template", "custom", "declared")


class Route(Section):
    model: Text
    """The entry model: what the agent asks the router for."""
    routing: Routing | None = None

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"model": value}


class Routed(Common):
    """A spec whose calls go through BitRouter."""

    endpoint: Endpoint
    routing: Routing = Field(default_factory=lambda: Routing(template=Template()))
    routes: dict[str, Route] = {}
    """The first is the baseline."""
