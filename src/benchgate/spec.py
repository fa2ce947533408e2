"""What a user asks for. Reading a spec looks at that one file and at nothing else on the machine."""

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

from benchgate import secrets
from benchgate.errors import suggest
from benchgate.money import parse_dollars
from benchgate.userfiles import as_text


def _beside_spec(value: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("base", ""), value.expanduser()).resolve()


def _reference(value: str, info: ValidationInfo) -> str:
    scheme, _, name = secrets.check_reference(value).partition(":")
    return f"file:{_beside_spec(Path(name), info)}" if scheme == "file" else f"{scheme}:{name}"


def _records(value: str, info: ValidationInfo) -> str:
    if value.partition(":")[0] in secrets.SCHEMES:
        return _reference(value, info)
    if value.startswith(("postgres://", "postgresql://")):
        return value
    return str(_beside_spec(Path(value.removeprefix("sqlite://").partition("?")[0]), info))


def _rules(value: str, info: ValidationInfo) -> str:
    return str(_beside_spec(Path(value), info)) if value.endswith((".yaml", ".yml", ".json")) else value


def _base_url(value: str) -> str:
    if not re.fullmatch(r"(?i)https?://(\[[0-9a-f:.]+\]|[\w.-]+)(:\d{1,5})?(/[^\s?#]*)?", value):
        raise ValueError("expected a URL such as http://127.0.0.1:4356, with no user name or query")
    return value.rstrip("/").removesuffix("/v1")


def _word(value: object) -> object:
    """`Claude Code` is `claude-code`. An import path keeps its case."""
    if isinstance(value, str) and ":" not in value:
        return re.sub(r"[\s_]+", "-", value.strip().lower())
    return value


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _command(value: object, info: ValidationInfo) -> object:
    if isinstance(value, str):
        value = [value] if _beside_spec(Path(value), info).is_file() else shlex.split(value)
    if isinstance(value, list) and value and "/" in str(value[0]):
        base = (info.context or {}).get("base", "")
        value = [str(Path(base, Path(value[0]).expanduser()).absolute()), *value[1:]]
    return value


Word = BeforeValidator(_word)
Text = Annotated[str, Field(min_length=1), BeforeValidator(as_text)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_bool)]
Dollars = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False), BeforeValidator(parse_dollars)]
LocalPath = Annotated[Path, BeforeValidator(as_text), AfterValidator(_beside_spec)]
Reference = Annotated[Text, AfterValidator(_reference)]
Command = Annotated[list[Text], Field(min_length=1), BeforeValidator(_command)]
type Protocol = Literal["chat", "responses", "messages"]


class Section(BaseModel):
    """Part of a spec. Unknown keys are errors, and an empty value is the same as none."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict | BaseModel):
            value = cls.shorthand(as_text(value))
        if not isinstance(value, dict):
            return value
        for key in value:
            if key not in cls.model_fields:
                raise UnknownKey(key, suggest(key, cls.model_fields))
        return {key: item for key, item in value.items() if item is not None}

    @classmethod
    def shorthand(cls, value: object) -> object:
        """The mapping that a bare value stands for."""
        return value

    def exactly_one(self, *names: str) -> Self:
        if sum(bool(getattr(self, name)) for name in names) != 1:
            raise ValueError("give exactly one of " + ", ".join(f"`{name}`" for name in names))
        return self


class UnknownKey(ValueError):
    def __init__(self, key: str, suggestion: str) -> None:
        super().__init__(f"unknown key.{suggestion}")
        self.key = key


class Dataset(Section):
    path: LocalPath | None = None
    """A folder of Harbor tasks, or one task."""
    name: Text | None = None
    """A registry dataset with its version: org/name@version."""
    repo: Text | None = None
    """A Git repository of tasks, as URL or org/name, with @ref to pin it."""
    job_config: LocalPath | None = None
    """A benchmark's own Harbor job config. Its settings win."""
    bundled: Literal["demo"] | None = None
    """The twelve small tasks that come with benchgate."""
    folder: Text | None = None
    """With `repo`: the folder of tasks inside it."""
    registry: LocalPath | None = None
    """With `name`: a registry.json to use in place of Harbor's."""
    image: Text | None = None
    """With `bundled`: a Docker image that has bash and tmux."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return {"path": value} if value.startswith((".", "/", "~")) else {"name": value}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.name and self.name.partition("@")[2] in ("", "latest", "head"):
            raise ValueError("a registry dataset needs a fixed version, as in org/name@version")
        for extra, source in (("folder", "repo"), ("registry", "name"), ("image", "bundled")):
            if getattr(self, extra) and not getattr(self, source):
                raise ValueError(f"`{extra}` goes with `{source}`")
        return self.exactly_one("path", "name", "repo", "job_config", "bundled")


class Agent(Section):
    name: Annotated[Text, Word]
    """Any agent that the installed Harbor lists."""
    version: Text | None = None
    protocol: Annotated[Protocol, Word] | None = None
    """For agents that speak more than one."""
    kwargs: dict[str, Any] = {}

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"name": value}


class Endpoint(Section):
    url: Annotated[Text, AfterValidator(_base_url)] | None = None
    """A BitRouter that is already running."""
    launch: Annotated[Literal["local", "simulated"], Word] | None = None
    """`local` starts a private BitRouter. `simulated` starts a scripted stand-in, for nothing."""
    block: Text | None = None
    """The name of a BitRouter endpoint block."""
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
    """With `launch: local`: sources for the config's variables, where not the environment."""
    restricted_to: list[Text] = []
    """For a public endpoint: the source ranges that its firewall admits."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"launch" if _word(value) in ("local", "simulated") else "url": value}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.launch and (self.key or self.records):
            raise ValueError("a router that benchgate launches has its own `key` and `records`")
        return self.exactly_one("url", "launch", "block")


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
            self.repo = str(_beside_spec(Path(self.repo), info))
        return self


class Provider(Section):
    url: Text
    """The provider's API base, with its /v1."""
    key: Annotated[Text, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]
    """The name of the variable that holds its key."""
    protocols: Annotated[list[Annotated[Protocol, Word]], BeforeValidator(_listed)] = ["chat"]


class Custom(Section):
    entry: Annotated[Text, Field(pattern=r"^@?[a-z][a-z0-9_-]*$")]
    """The name that agents ask for, as @name."""
    providers: dict[str, Provider]
    targets: Annotated[list[Text], BeforeValidator(_listed)] = []
    """provider:model, tried in order."""
    tiers: dict[str, Text] = {}
    """Tier name to provider:model. The first is the default."""
    fallbacks: Annotated[list[Text], BeforeValidator(_listed)] = []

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
    declared: Annotated[list[Text], BeforeValidator(_listed)] = []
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


class Price(Section):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    max_output_tokens: Count | None = None
    context_tokens: Count | None = None
    subscription: bool = False
    """A plan pays for this model, so its dollars are notional."""


class Limits(Section):
    """Bounds for models that have no price."""

    requests: Count
    tokens: Count


class Tasks(Section):
    names: list[Text] = []
    """Names or globs."""
    sample: Count | None = None
    seed: int = 0

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"names": _listed(value)}


class Harbor(Section):
    command: Command | None = None
    """How to launch Harbor: a path, `uvx harbor`, or a container command."""
    config: dict[str, Any] = {}
    """Merged into Harbor's job config."""
    env: list[Text] = []
    """Host variables that Harbor may see, such as a remote sandbox's key."""


class Smoke(Section):
    requests: Count = 8
    timeout_sec: Count = 180
    image: Text | None = None
    """By default the smoke runs in the image of the first task."""


class Meter(Section):
    listen: Text
    """The address on this machine that the meter binds."""
    host: Text | None = None
    """The name by which agents reach that address, where it differs."""


class Publish(Section):
    """An upload to Harbor's Hub. Naming it here spares `benchgate publish` its own question."""

    visibility: Annotated[Literal["private", "public"], Word] = "private"
    org: Text | None = None
    share: Annotated[list[Text], BeforeValidator(_listed)] = []
    share_users: Annotated[list[Text], BeforeValidator(_listed)] = []

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"visibility": value}


class Spec(Section):
    """A Harbor run: one score, a comparison, or a sweep of comparisons."""

    workload: Annotated[Literal["harbor"], Word] = "harbor"
    intent: Annotated[Literal["private", "comparison", "official"], Word]
    dataset: Annotated[list[Dataset], Field(min_length=1), BeforeValidator(_listed)]
    """One dataset, or a list for a sweep."""
    agent: Annotated[list[Agent], Field(min_length=1), BeforeValidator(_listed)]
    """One agent, or a list for a sweep."""
    endpoint: Endpoint
    routing: Routing = Field(default_factory=lambda: Routing(template=Template()))
    routes: dict[str, Route] = {}
    """The first is the baseline."""
    ceiling_usd: Dollars

    tasks: Tasks | None = None
    environment: Annotated[Text, Word] | None = None
    attempts: Count | None = None
    concurrency: Count | None = None
    """Trials at once, for each route."""
    order: Annotated[Literal["parallel", "sequential"], Word] = "parallel"
    margin_points: Annotated[float, Field(ge=0, le=100), BeforeValidator(_not_bool)] = 5
    """How many points worse still counts as no worse."""
    prices: dict[str, Price] = {}
    limits: Limits | None = None
    metering: Annotated[Literal["meter", "direct"], Word] = "meter"
    meter: Meter | None = None
    smoke: Smoke = Field(default_factory=Smoke)
    harbor: Harbor = Field(default_factory=Harbor)
    deviations: Annotated[list[Text], BeforeValidator(_listed)] = []
    """The settings of a benchmark's job config that this spec may override."""
    output: LocalPath = Field(default=Path("runs"), validate_default=True)
    publish: Publish | None = None
    rules: Annotated[Text, AfterValidator(_rules)] | None = None
    """For an official run: a rules file, or the name of shipped ones. By default, those for the dataset."""
    approval_timeout_sec: Count = 3600
    notify: Annotated[Text, Field(pattern=r"^[\w-]+/[\w-]+$")] | None = None
    """A Prefect notification block, as type/name."""

    chosen: list[str] = Field(default=[], exclude=True)
    """Filled in for each `any`."""

    @model_validator(mode="after")
    def _routes_fit_intent(self) -> Self:
        if self.intent == "comparison" and len(self.routes) < 2:
            raise ValueError("a comparison needs at least two `routes`; the first is the baseline")
        if self.intent != "comparison" and len(self.routes) > 1:
            raise ValueError(f"`intent: {self.intent}` scores one route; for several, say `comparison`")
        return self
