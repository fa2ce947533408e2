"""The terms of a Harbor plan. A run is carried out from these and from nothing else."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from benchgate import upstreams
from benchgate.benchmark.events import JOB_CHANGES
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.spec import Publish, Recover, Rotate
from benchgate.harbor.terms import Cell, Launcher
from benchgate.router.terms import Route, Routers
from benchgate.router.upstream import Upstream
from benchgate.runs.folder import Run
from benchgate.runs.installs import Install
from benchgate.runs.plan import Notes, Plan, Terms, when_set
from benchgate.util.files import Json


class Reused(BaseModel):
    """Earlier results that stand in for a route's job."""

    cell: str
    route: str
    position: int
    """Among the spec's routes."""
    folder: Path
    """A run, or a Harbor job."""
    arm: tuple[str, str] | None
    """In a run: the group and the route."""
    digest: str
    ended: datetime | None

    @property
    def source(self) -> str:
        return f"{self.folder.name}/{self.arm[1]}" if self.arm else str(self.folder)


class Settle(BaseModel):
    """Repeat the tasks until each route has a verdict."""

    reuse_days: float = 0
    """How old the baseline's stored trials may be, to count as evidence."""
    continued: bool = False
    """Whether the user chose to go on, with `settle`."""
    looks_before: dict[str, int] | None = when_set()
    """The looks that each cell had taken by then."""
    race: bool = False
    """Whether only the cheapest route that is no worse is wanted."""


class Reuse(BaseModel, serialize_by_alias=True, validate_by_name=True):
    """What a route's `from` asks for. With neither results nor a source, those are its last trials.

    The last ones are chosen after the approval, so that a sweep has one digest from night to night.
    """

    position: int
    """Among the spec's routes."""
    max_age_days: float | None
    results: list[str] | None = when_set()
    """For a route with no model: the digest of its results in each cell."""
    source: Annotated[str | None, Field(alias="from")] = when_set()


class HarborTerms(Terms):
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
    recover: Recover | None = when_set()
    until: Settle | None = when_set()
    rotate: Rotate | None = when_set()
    reward: str | None = when_set()
    """The key of the reward that is scored."""
    reuse: dict[str, Reuse] | None = when_set()
    task_value_usd: float | None = when_set()

    @classmethod
    def of(cls, plan: Plan, run: Run | None = None) -> "HarborTerms":
        """Read the terms, with the jobs as `run` has since narrowed them and added to them."""
        terms = super().of(plan).less(reused_by(plan))
        changes = [job for event in run.events.of(*JOB_CHANGES) for job in event.jobs] if run else []
        jobs = {job.name: job for job in (*terms.jobs, *changes)}
        terms.jobs = [job for job in jobs.values() if job.trials]
        return terms

    @property
    def route_names(self) -> list[str]:
        """Name the routes in the spec's order, with those that only reuse results."""
        names = [route.name for route in self.routers.routes]
        for name, reuse in (self.reuse or {}).items():
            if reuse.results is not None:
                names.insert(reuse.position, name)
        return names

    def less(self, reused: list[Reused]) -> "HarborTerms":
        """Copy the terms without the jobs that earlier results stand in for."""
        spared = {(item.cell, item.route) for item in reused}
        return self.model_copy(
            update={"jobs": [job for job in self.jobs if (job.cell, job.route) not in spared]}
        )

    @property
    def baseline(self) -> Route:
        """The route that the others are held against. If that only reuses results, the first to run."""
        return self.routers.routes[0]

    @property
    def variants(self) -> list[Cell]:
        """Each cell, in each way that a route may run it."""
        return [variant for cell in self.cells for variant in cell.variants]

    def upstream(self, route: Route) -> Upstream:
        return upstreams.of(self.routers, route)

    def cell(self, name: str) -> Cell:
        return next(cell for cell in self.cells if cell.name == name)

    def label(self, route: str, cell: str) -> str:
        """Name a route, with its cell where there are several."""
        return f"{route} ({cell})" if len(self.cells) > 1 else route

    def jobs_of(self, cell: Cell) -> list[Job]:
        return [job for job in self.jobs if job.cell == cell.name]


class HarborNotes(Notes):
    config_classes: dict[str, Json] = {}
    """How each routing config stands to the official template."""
    reused: list[Reused] = []
    """Where to find the results that the terms name by their digests."""
    to_watch: Json = {}
    """The spec's settings that a sweep of the winning route starts from."""
    tasks_per_month: int | None = None
    usd_per_month: float | None = None
    task_labels: dict[str, dict[str, str]] = {}


def reused_by(plan: Plan) -> list[Reused]:
    return HarborNotes.of(plan).reused
