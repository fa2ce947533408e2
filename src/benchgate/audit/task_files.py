"""Find the files of the tasks that a job ran. A credential in them came with the benchmark."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchgate.audit.scan import Finding, Scanner
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.trees import dig

HARBOR_CACHE = "~/.cache/harbor/tasks"
IN_TASK = "in the task's own files"
_PARTS = ("instruction.md", "task.toml", "README.md", "environment", "tests", "solution", "steps")
"""Harbor's layout. A task's folder may also hold its author's .env, or jobs."""


def excuse(findings: list[Finding], root: Path, scanner: Scanner, *, run_folder: Path) -> list[Finding]:
    """Pass to review each credential that is in the files of a task which has findings under `root`.

    A task under `run_folder` does not count, since benchgate wrote it from the user's own prompts.
    """
    flagged = {finding.file.partition("!")[0] for finding in findings if finding.level == "credential"}
    shipped = {
        finding.fingerprint
        for task in _tasks(root, flagged)
        if not task.is_relative_to(run_folder.resolve())
        for part in _PARTS
        if (task / part).exists() and not (task / part).is_symlink()
        for finding in scanner.folder(task / part).findings
    }
    return [
        replace(finding, level="review", harmless=IN_TASK)
        if finding.level == "credential" and finding.fingerprint in shipped
        else finding
        for finding in findings
    ]


def _tasks(root: Path, names: Iterable[str]) -> set[Path]:
    result: set[Path] = set()
    for parent in {Path(name).parent for name in names}:
        for folder in (root / part for part in (*reversed(parent.parents), parent)):
            if task := _task_config(folder):  # the outermost, since an agent can write to those within
                with suppress(OSError, ValueError):
                    located = _locations(task, folder.parent)
                    result |= {path.resolve() for path in located if (path / "task.toml").is_file()}
                break
    return result


def _task_config(trial: Path) -> Json | None:
    for name, place in (("config.json", ("task",)), ("result.json", ("config", "task"))):
        with suppress(OSError, ValueError):
            if isinstance(task := dig(files.parse(files.read_limited(trial / name)), *place), dict):
                return task
    return None


def _locations(task: Json, job: Path) -> Iterator[Path]:
    """Yield where Harbor keeps a package, a task from a Git repository, or a local task."""
    cache = Path(HARBOR_CACHE).expanduser()
    if name := task.get("name"):
        ref = str(task.get("ref"))
        version = glob.escape(ref.removeprefix("sha256:")) if ref.startswith("sha256:") else "*"
        yield from cache.glob(f"packages/{glob.escape(str(name))}/{version}")
    elif task.get("git_url"):
        yield from cache.glob(f"*/{glob.escape(Path(str(task.get('path'))).name)}")
    elif path := task.get("path"):  # a relative one starts where Harbor ran, usually beside its jobs/
        yield from (start / Path(str(path)).expanduser() for start in (job.parent.parent, job.parent))
