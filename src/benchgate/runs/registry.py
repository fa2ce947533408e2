"""Find runs: by id, under an output folder, or all that this user has started."""

import uuid
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from benchgate.errors import BadInput, suggest
from benchgate.runs.folder import Run
from benchgate.util import files


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"


def known() -> list[Run]:
    """Return every run that was started under this user and is still there, oldest first."""
    entries = sorted((files.home() / "runs").glob("*.json"))
    return [run for entry in entries if (run := Run(Path(files.read_json(entry)["folder"]))).exists]


def under(output: Path) -> list[Run]:
    return [run for folder in sorted(output.glob("*/")) if (run := Run(folder)).exists]


def by_spec(output: Path) -> dict[str, list[Run]]:
    """Group the runs under an output folder by the path of their spec, oldest first."""
    specs = defaultdict(list)
    for state, run in sorted(
        ((run.recorded(), run) for run in under(output)), key=lambda item: item[0].get("created_at", "")
    ):
        specs[state.get("spec", "")].append(run)
    return dict(specs)


def find(name: str) -> Run:
    """Find a run by its folder or its id."""
    if (run := Run(Path(name).expanduser().resolve())).exists:
        return run
    by_id = {run.id: run for run in known()}
    if name not in by_id:
        raise BadInput(
            f"`{name}` is not a run's id or folder.{suggest(name, by_id)} `benchgate status` lists runs."
        )
    return by_id[name]
