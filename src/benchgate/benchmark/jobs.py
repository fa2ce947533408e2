"""One Harbor job of a run."""

from pydantic import BaseModel

from benchgate.runs.plan import when_set


class Job(BaseModel):
    name: str
    cell: str
    route: str
    trials: int
    reruns: dict[str, str] = {}
    """For a supplementary job: each trial that it repeats, with its task."""
    look: int | None = when_set()
    """The first look that sees its trials, if that is not the first of all."""
    tasks: list[str] | None = when_set()
    """The task of each trial, in the order to run them, if it does not run all the cell's."""
    dropped: bool | None = when_set()
    """Set once its route has dropped out of a race, so that its other trials never run."""

    def with_tasks(self, tasks: list[str]) -> "Job":
        return self.model_copy(update={"tasks": tasks, "trials": len(tasks)})

    def named(self, suffix: str) -> "Job":
        """Make a further job of the same route and cell, with no trials yet."""
        return Job(name=f"{self.stem}.{suffix}", cell=self.cell, route=self.route, trials=0)

    def for_look(self, word: str, look: int, tasks: list[str]) -> "Job":
        return self.named(f"{word}-{look}").with_tasks(tasks).model_copy(update={"look": look})

    @property
    def stem(self) -> str:
        """The part of its name that all the jobs of its route and cell share."""
        return self.name.partition(".")[0]
