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
    round: int | None = when_set()
    look: int | None = when_set()
    """The look for which it was added."""
    tasks: list[str] | None = when_set()
    """The task of each trial, in the order to run them, if it does not run all the cell's."""

    @property
    def is_first(self) -> bool:
        """Of its route's jobs in its cell."""
        return not self.reruns and not self.look and (self.round or 1) == 1

    def for_look(self, look: int, tasks: list[str]) -> "Job":
        """Make a further job of the same route and cell."""
        name = f"{self.name.partition('.')[0]}.look-{look}"
        return Job(name=name, cell=self.cell, route=self.route, trials=len(tasks), look=look, tasks=tasks)


def series(job: str) -> str:
    """Name the first of the jobs whose trials make one route's results together."""
    return job.partition(".round-")[0].partition(".look-")[0]


def bare_name(task: str) -> str:
    """Return the last part of a task's name, on which a dataset's listing and a trial's result agree."""
    return task.rpartition("/")[2]
