"""Find runs: by id, under an output folder, by their spec, or all that this user has started."""

import os
import uuid
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from benchgate import __version__
from benchgate.errors import BadInput, suggest
from benchgate.runs import approval
from benchgate.runs.folder import Run, RunState
from benchgate.runs.mirrored_files import Part
from benchgate.runs.named_spec import NamedSpec, default_name
from benchgate.runs.working_copy import LEASES, WorkingCopy, in_parallel
from benchgate.store import location
from benchgate.util import files, plugins


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"


def first_state(spec: NamedSpec, flow_run: str, *, is_sweep: bool = False) -> RunState:
    """Return what a new run records of where it comes from."""
    return {
        "state": "waiting",
        "version": __version__,
        "spec": str(spec.path),
        "name": spec.name,
        "reference": spec.reference,
        "is_sweep": is_sweep,
        "flow_run": flow_run,
        "created_at": files.now(),
    }


def known() -> list[Run]:
    """Return every run that was started under this user and is still there, oldest first."""
    entries = sorted((files.home() / "runs").glob("*.json"))
    return [run for entry in entries if (run := Run(Path(files.read_json(entry)["folder"]))).exists]


def under(output: Path) -> list[Run]:
    """Return each run under an output folder once, however many copies of it are there."""
    copies = defaultdict(list)
    for run in _in_bucket(output) if location.address_of(output) else map(Run, sorted(output.glob("*/"))):
        if run.exists:
            copies[run.origin].append(run)
    return sorted(map(_original, copies.values()), key=lambda run: run.id)


def _in_bucket(output: Path) -> list[Run]:
    """Fetch the summary of each run. One whose lease is unchanged costs no request."""
    store = location.store_of(output)
    leases = store.versions(LEASES)
    names = [name for name in sorted(store.versions("")) if name.endswith("/") and name[0] not in "./"]
    runs = [Run(output / name) for name in names]
    changed = [
        run
        for run in runs
        if not WorkingCopy(run.folder).is_current(Part.SUMMARY, leases.get(f"{run.id}.json"))
    ]
    in_parallel(lambda run: run.fetch(Part.SUMMARY), changed)
    return runs


def _original(copies: list[Run]) -> Run:
    """Choose the copy that has got furthest, and of those the one that still has the run's id."""
    if len(copies) == 1:
        return copies[0]
    return max(
        copies, key=lambda run: (len(approval.history(run)), run.id == approval.first_id(run), -len(run.id))
    )


def refuse_copy(run: Run) -> None:
    """Refuse to spend in a folder that no budget or history counts."""
    for other in under(run.folder.parent):
        if other.origin == run.origin and not other.folder.samefile(run.folder):
            raise BadInput(
                f"{run.location} is a copy of run {other.id}. "
                "Continue that run, or move the copy to its place."
            )


def by_spec(output: Path, *current: NamedSpec) -> dict[str, list[Run]]:
    """Group the runs under an output folder by the name of their spec, oldest first.

    A spec that is given a `name` keeps the runs that its file made without one. The `current` specs may have
    been given theirs since their last run.
    """
    states = {run: run.recorded() for run in under(output)}
    runs = sorted(states, key=lambda run: states[run].get("created_at", ""))
    specs = [*(_as_recorded(states[run], output) for run in runs), *current]
    names = [spec.name for spec in specs]
    renamings = set()
    for position, spec in enumerate(specs):
        default = default_name(spec.path)
        if spec.name == default or (default, spec.name) in renamings:
            continue
        renamings.add((default, spec.name))
        for earlier in range(position):
            if names[earlier] == default and _is_or_was(specs[earlier].path, spec.path):
                names[earlier] = spec.name
    groups = defaultdict(list)
    for run, name in zip(runs, names, strict=False):
        groups[name].append(run)
    return dict(groups)


def _is_or_was(earlier: Path, path: Path) -> bool:
    """Say whether two spec files of one name are the same. One that cannot be seen is taken to have moved."""
    return earlier.resolve() == path.resolve() or not os.path.exists(earlier)  # noqa: PTH110


def _as_recorded(state: RunState, output: Path) -> NamedSpec:
    """Releases up to 0.3.1 recorded only the spec's path."""
    path = Path(state.get("spec", "/unknown"))
    return NamedSpec(state.get("name") or default_name(path), output, path, state.get("reference"))


def runs_of(spec: NamedSpec) -> list[Run]:
    """Return a spec's runs, oldest first."""
    return by_spec(spec.output, spec).get(spec.name, [])


def spec_of(run: Run) -> NamedSpec:
    """Return the run's spec, under the name that it had then."""
    return _as_recorded(run.recorded(), run.folder.parent)


def with_siblings(run: Run) -> list[Run]:
    """Return all the runs of this run's spec, oldest first. It stands among them in place of any copy."""
    origin = run.origin
    for runs in by_spec(run.folder.parent).values():
        origins = [other.origin for other in runs]
        if origin in origins:
            runs[origins.index(origin)] = run
            return runs
    return [run]


def find(name: str, part: Part = Part.WHOLE) -> Run:
    """Find a run by its folder, its URL, its id or its flow run's id. Of one in a bucket, fetch `part`."""
    run = Run(location.folder_of(name))
    if "/" not in name and not run.exists:
        run = _by_id(name) or run
    run.fetch(part)
    if run.exists:
        return run
    if run.folder != location.folder_of(name):
        raise BadInput(f"Run {name} is at {run.location}, which this machine cannot see.")
    raise BadInput(
        f"`{name}` is not a run's id or folder.{suggest(name, [other.id for other in known()])} "
        "`benchgate status` lists runs."
    )


def _by_id(name: str) -> Run | None:
    for run in known():
        if run.id == name:
            return run
    place = plugins.load("benchgate.runs", "prefect")(name)
    return Run(location.folder_of(place)) if place else None


def locate(name: str) -> Path:
    """Return the path of results that may or may not be a run's. What lies in a bucket is downloaded."""
    path = location.folder_of(name)
    if location.is_url(name) and path.parent.name == "jobs":
        find(location.name_of(path.parents[1]))
    elif location.is_url(name):
        find(name)
    elif not path.exists() and "/" not in name:
        with suppress(BadInput):
            return find(name).folder
    return path
