"""The terms of a Harbor plan. A run is carried out from these and from nothing else."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from benchgate.benchmark.spec import Publish, Recover
from benchgate.harbor.terms import Cell, Launcher
from benchgate.router.terms import Routers
from benchgate.runs.installs import Install
from benchgate.runs.plan import Plan, when_set
from benchgate.util.files import Json


class Job(BaseModel):
    name: str
    cell: str
    route: str
    trials: int
    reruns: dict[str, str] = {}
    """For a supplementary job: each trial that it repeats, with its task."""
    round: int | None = when_set()

    @property
    def is_first(self) -> bool:
        """Of its route's jobs in its cell."""
        return not self.reruns and (self.round or 1) == 1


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


class HarborTerms(BaseModel):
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
    reward: str | None = when_set()
    """The key of the reward that is scored."""
    reuse: dict[str, Json] | None = when_set()
    """For each route with `from`: the results that it names, or how old its last ones may be.

    Which results were the last is a note, so that a sweep has one digest from night to night.
    """

    @classmethod
    def of(cls, plan: Plan) -> "HarborTerms":
        """With the jobs that `recover` has added since the approval."""
        terms = cls.model_validate(plan.terms).less(reused_by(plan))
        planned = {job.name for job in terms.jobs}
        terms.jobs += [Job(**job) for job in plan.notes.get("added_jobs", []) if job["name"] not in planned]
        return terms

    def less(self, reused: list[Reused]) -> "HarborTerms":
        """Without the jobs that earlier results stand in for."""
        spared = {(item.cell, item.route) for item in reused}
        return self.model_copy(
            update={"jobs": [job for job in self.jobs if (job.cell, job.route) not in spared]}
        )

    def cell(self, name: str) -> Cell:
        return next(cell for cell in self.cells if cell.name == name)

    def jobs_of(self, cell: Cell) -> list[Job]:
        return [job for job in self.jobs if job.cell == cell.name]


def reused_by(plan: Plan) -> list[Reused]:
    return [Reused.model_validate(item) for item in plan.notes.get("reused", [])]
