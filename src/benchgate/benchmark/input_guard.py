"""Stop a run when a task or another input changes. Harbor reads them afresh for each trial."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchgate.benchmark.events import TasksChanged
from benchgate.errors import BadInput
from benchgate.harbor import datasets, inputs
from benchgate.harbor.terms import Cell
from benchgate.session.live import Session
from benchgate.util import files, trees
from benchgate.util.markup import some

SHARE_OF_TIME = 0.05
"""A large dataset is checked less often than once a second, so that checking takes no more than this."""


class InputGuard:
    """Holds one cell's files to what was approved, for as long as one batch of jobs runs."""

    def __init__(self, session: Session, cell: Cell) -> None:
        self._session = session
        self._cell = cell
        self._stamps: object = None
        self._unchanged_at = files.now()
        self._next_check = 0.0
        self._tasks: list[str] = []
        self._others: list[str] = []

    def check_if_due(self) -> None:
        if time.monotonic() >= self._next_check:
            self.check()

    def check(self) -> None:
        began = time.monotonic()
        now = files.now()
        stamps = list(_stamps(self._cell))
        self._next_check = began + max(1, (time.monotonic() - began) / SHARE_OF_TIME)
        if stamps != self._stamps:
            self._stamps = stamps
            self._tasks = sorted({*self._tasks, *changed_tasks(self._cell)})
            self._others = sorted(
                {*self._others, *(path for own in self._cell.variants for path in changed_inputs(own))}
            )
            if self._tasks or self._others:
                text = f"{self._changes} Restore them to resume, or start a new run."
                self._session.stop_signal.request("policy", text)
        if not self._tasks and not self._others:
            self._unchanged_at = now

    def finish(self) -> None:
        """Check once more after Harbor has ended, and record which trials may have read a change."""
        self.check()
        if self._tasks or self._others:
            tasks = None if self._others else self._tasks
            self._session.run.events.append(
                TasksChanged(text=self._changes, since=self._unchanged_at, tasks=tasks)
            )

    @property
    def _changes(self) -> str:
        return f"These changed after the plan was approved: {some([*self._tasks, *self._others])}."


def changed_tasks(cell: Cell) -> list[str]:
    """Name the local tasks that were edited, removed or added."""
    approved = {task.name: task.digest for task in cell.benchmark.tasks}
    local = datasets.local_part(cell.config)
    if not any(local.values()):
        return []
    try:
        now = {task.name: task.digest for task in datasets.listing(local, None)}
    except (BadInput, OSError):
        return list(approved)
    is_all_local = local["datasets"] == (cell.config.get("datasets") or [])
    names = approved | now if is_all_local else now
    return [name for name in names if approved.get(name) != now.get(name)]


def changed_inputs(cell: Cell) -> Iterator[str]:
    approved = cell.inputs or {}
    for place, path in inputs.paths(cell.config):
        if wanted := approved.get(trees.dotted(place)):
            content = None
            with suppress(OSError):
                content = inputs.digest(path)
            if content != wanted:
                yield str(path)


def _stamps(cell: Cell) -> Iterator[tuple[Path, int, int]]:
    """Yield what shows, without reading a file, whether any may have changed."""
    local = datasets.local_part(cell.config)
    roots = [Path(task["path"]) for task in local["tasks"]]
    roots += [path for own in cell.variants for _, path in inputs.paths(own.config)]
    for dataset in local["datasets"]:
        roots += sorted(path.parent for path in Path(dataset["path"]).glob("*/task.toml"))
    for root in roots:
        for path in files.files_under(root) if root.is_dir() else [root]:
            with suppress(OSError):
                status = path.stat()
                yield path, status.st_size, status.st_ctime_ns
