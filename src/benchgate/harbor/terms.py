"""The terms of a Harbor plan. A run is carried out from these and from nothing else."""

from typing import Literal

from pydantic import BaseModel

from benchgate.files import Json
from benchgate.installs import Install
from benchgate.plan import Plan
from benchgate.router.terms import Routers
from benchgate.spec import Protocol, Publish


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


class Agent(BaseModel):
    name: str
    version: str
    protocol: Protocol
    in_sandbox: bool
    """Whether its model calls come from the sandbox, and not from Harbor's own process."""


class Address(BaseModel, frozen=True):
    listen: str
    host: str


class Smoke(BaseModel):
    requests: int
    timeout_sec: int
    image: str | None = None
    environment_of: str | None = None
    """The task whose Dockerfile the smoke borrows, where no task names an image."""


class Cell(BaseModel):
    """One dataset with one agent. Its jobs differ by route alone."""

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


class Job(BaseModel):
    name: str
    cell: str
    route: str
    trials: int
    reruns: dict[str, str] = {}
    """For a supplementary job: each trial that it repeats, with its task."""


class Terms(BaseModel):
    intent: Literal["private", "comparison", "official"]
    harbor: Launcher
    routers: Routers
    cells: list[Cell]
    jobs: list[Job]
    metering: Literal["meter", "direct"]
    order: Literal["parallel", "sequential"]
    margin_points: float
    deviations: list[str]
    installs: list[Install]
    notify: str | None = None
    publish: Publish | None = None
    hub: str | None = None

    @classmethod
    def of(cls, plan: Plan) -> "Terms":
        return cls.model_validate(plan.terms)

    def cell(self, name: str) -> Cell:
        return next(cell for cell in self.cells if cell.name == name)

    def jobs_of(self, cell: Cell) -> list[Job]:
        return [job for job in self.jobs if job.cell == cell.name]
