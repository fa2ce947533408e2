"""What is fixed about Harbor, a dataset and an agent once they have been inspected."""

from typing import Literal

from pydantic import BaseModel

from benchgate.runs.plan import when_set
from benchgate.spec.fields import Protocol
from benchgate.util import trees
from benchgate.util.files import Json

_HOOKS = ("config", "hooks", "PreToolUse")


class Launcher(BaseModel):
    command: list[str]
    """Empty for the Harbor that was installed with us."""
    source: str
    version: str


class Task(BaseModel):
    name: str
    """As Harbor's filters know it."""
    digest: str


class Benchmark(BaseModel):
    name: str
    revision: str
    tasks: list[Task]


class Agent(BaseModel, frozen=True):
    name: str
    version: str
    protocol: Protocol
    in_sandbox: bool
    """Whether its model calls come from the sandbox, and not from Harbor's own process."""
    supply: Literal["required", "preferred"] | None = when_set()
    """Set where benchgate fetches it for the sandboxes. It is required where they could not install it."""


class Relay(BaseModel, frozen=True):
    """The way to the meter from a sandbox that has no network."""

    image: str
    meter_host: str


class Address(BaseModel, frozen=True):
    listen: str
    host: str
    port: int | None = when_set()
    url: str | None = when_set()
    """Where agents call, if not at `host` by plain HTTP."""
    relay: Relay | None = when_set()


class Smoke(BaseModel):
    requests: int
    timeout_sec: int
    image: str | None = None
    environment_of: str | None = None
    """The task whose Dockerfile the smoke borrows, where no task names an image."""
    offline: bool | None = when_set()
    """Whether it has no internet, as some task has none."""


class Instructions(BaseModel):
    name: str
    """Of the file."""
    text: str


class Setup(BaseModel):
    """How one route runs a cell's tasks, where that is not as the cell says."""

    agent: Agent
    entry: Json
    """The agent's entry in Harbor's job config."""
    host_variables: list[str]
    address: Address
    inputs: dict[str, str] | None = when_set()
    instructions: Instructions | None = when_set()


class Cell(BaseModel):
    """One dataset, on whose tasks the routes are paired. `as_run_by` gives each route's agent."""

    name: str
    benchmark: Benchmark
    agent: Agent
    environment: str
    attempts: int
    concurrency: int
    concurrency_source: str
    config: Json
    """Harbor's job config, less the model and the folders."""
    host_variables: list[str]
    address: Address
    smoke: Smoke
    rules: Json | None = None
    """For an official run."""
    inputs: dict[str, str] | None = when_set()
    """The digest of each other file or folder that its jobs read, by its place in `config`."""
    rounds: list[list[str]] | None = when_set()
    """The tasks of each round."""
    route_settings: dict[str, Json] | None = when_set()
    """For each route, the agent's options that follow from the route's models."""
    setups: dict[str, Setup] | None = when_set()
    """For each route whose agent, its settings or its instructions are not the cell's."""
    sandboxes_per_trial: int | None = when_set()
    """On EC2, where a verifier gets an instance of its own."""

    def as_run_by(self, route: str) -> "Cell":
        """Return the cell with that route's agent and instructions."""
        setup = (self.setups or {}).get(route)
        if not setup:
            return self
        config = self.config | {"agents": [setup.entry]}
        if setup.instructions:
            config["extra_instructions"] = [*config.get("extra_instructions", []), setup.instructions.text]
        own = {name: getattr(setup, name) for name in ("agent", "host_variables", "address", "inputs")}
        return self.model_copy(update=own | {"config": config})

    @property
    def variants(self) -> list["Cell"]:
        """The cell in each way that a route may run it."""
        return [self, *map(self.as_run_by, self.setups or {})]

    def for_route(self, config: Json, route: str) -> Json:
        """Return a job config of this cell, with the route's settings wherever it has none of its own."""
        if not (settings := (self.route_settings or {}).get(route)):
            return config
        agent = trees.merge({"kwargs": settings}, config["agents"][0])
        if ours := trees.dig(settings, *_HOOKS):  # the user's hooks add to ours
            hooks = [*ours, *(trees.dig(config, "agents", 0, "kwargs", *_HOOKS) or [])]
            agent = trees.merge(agent, {"kwargs": {"config": {"hooks": {"PreToolUse": hooks}}}})
        return config | {"agents": [agent]}
