"""The parts of a spec that say what Harbor runs, and where."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo, model_validator

from benchgate.harbor import inputs
from benchgate.router.spec import Routed
from benchgate.spec.aws import Ec2
from benchgate.spec.common import Meter
from benchgate.spec.fields import (
    Command,
    Count,
    LocalPath,
    Protocol,
    Section,
    Text,
    Url,
    Word,
    beside_spec,
    listed,
)
from benchgate.util import trees
from benchgate.util.files import Json


def _located(config: Json, info: ValidationInfo) -> Json:
    """Make the paths in part of a job config absolute, since Harbor starts in an empty folder."""

    def locate(place: trees.Place, value: Any) -> object:
        return str(beside_spec(Path(value), info)) if inputs.names_a_path(config, place, value) else value

    located: Json = trees.rewrite(config, locate)
    return located


def _located_options(options: Json, info: ValidationInfo) -> Json:
    located: Json = _located({"agents": [{"kwargs": options}]}, info)["agents"][0]["kwargs"]
    return located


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
    _spec_folder: Path | None = PrivateAttr(default=None)

    @property
    def spec_folder(self) -> Path | None:
        """Where the relative paths inside `job_config` start."""
        return self._spec_folder

    @classmethod
    def shorthand(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return {"path": value} if value.startswith((".", "/", "~")) else {"name": value}

    @model_validator(mode="after")
    def _one_source(self, info: ValidationInfo) -> Self:
        self._spec_folder = beside_spec(Path(), info) if self.job_config else None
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
    install: Annotated[Literal["once", "each-trial"], Word] = "once"
    """`once` fetches the agent for all sandboxes, where that can be done. `each-trial` is Harbor's way."""
    kwargs: Annotated[dict[str, Any], AfterValidator(_located_options)] = {}

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"name": value}


class Tasks(Section):
    names: list[Text] = []
    """Names or globs."""
    exclude: Annotated[list[Text], BeforeValidator(listed)] = []
    """Names or globs to leave out."""
    sample: Count | None = None
    seed: int = 0

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"names": listed(value)}


class Harbor(Section):
    command: Command | None = None
    """How to launch Harbor: a path, `uvx harbor`, or a container command."""
    config: Annotated[dict[str, Any], AfterValidator(_located)] = {}
    """Merged into Harbor's job config."""
    env: list[Text] = []
    """Host variables that Harbor may see, such as a remote sandbox's key."""
    ec2: Ec2 | None = None
    """With `environment: ec2`: the authority to check, open and clean up Harbor's sandboxes."""


class Smoke(Section):
    requests: Count = 8
    timeout_sec: Count = 180
    image: Text | None = None
    """By default the smoke runs in the image of the first task."""


class ReachableMeter(Meter):
    """The meter of a Harbor run, whose sandboxes may be on other machines."""

    listen: Text = "127.0.0.1"
    """The address on this machine that the meter binds."""
    port: Annotated[Count, Field(le=65535)] | None = None
    """A fixed port, for a firewall rule or a tunnel. By default, any that is free."""
    url: Annotated[Url, AfterValidator(lambda url: url.removesuffix("/v1"))] | None = None
    """Where agents call: a tunnel or proxy of yours that adds TLS, and forwards to `listen` and `port`."""

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if self.url and not self.port:
            raise ValueError("`url` needs the `port` that your tunnel forwards to")
        if self.url and self.host:
            raise ValueError("give `host` or `url`, not both")
        if self.url and urlsplit(self.url).path:
            raise ValueError("`url` takes a host and a port, with no path")
        if not self.url and "listen" not in self.model_fields_set:
            raise ValueError("give `listen`, or a tunnel's `url`")
        return self


def _rules(value: str, info: ValidationInfo) -> str:
    return str(beside_spec(Path(value), info)) if value.endswith((".yaml", ".yml", ".json")) else value


class JobSpec(Routed):
    """The settings from which Harbor job configs are made."""

    intent: Annotated[Literal["private", "comparison", "official"], Word]
    tasks: Tasks | None = None
    environment: Annotated[Text, Word] | None = None
    attempts: Count | None = None
    concurrency: Count | None = None
    """Trials at once, for each route."""
    reward: Text | None = None
    """The key to score, where the tasks give several rewards and none is called `reward`."""
    metering: Annotated[Literal["meter", "direct"], Word] = "meter"
    meter: ReachableMeter | None = None
    smoke: Smoke = Field(default_factory=Smoke)
    harbor: Harbor = Field(default_factory=Harbor)
    deviations: Annotated[list[Text], BeforeValidator(listed)] = []
    """The settings of a benchmark's job config that this spec may override."""
    rules: Annotated[Text, AfterValidator(_rules)] | None = None
    """For an official run: a rules file, or the name of shipped ones. By default, those for the dataset."""
