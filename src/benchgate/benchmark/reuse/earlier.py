"""Find the results of an earlier run or Harbor job, and say how they differ from what a cell would give."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchgate.benchmark import conditions, pool
from benchgate.benchmark.reuse import copies
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput, suggest
from benchgate.harbor import datasets, fitting
from benchgate.harbor.terms import Cell
from benchgate.results import harbor_jobs
from benchgate.results.designs import bare_name
from benchgate.results.outcomes import RouteResults
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.util import files, trees
from benchgate.util.files import Json
from benchgate.util.markup import some
from benchgate.util.trees import dig


@dataclass
class Earlier:
    folder: Path
    arm: RouteResults
    terms: HarborTerms | None = None
    """Known for our own runs."""

    @property
    def name(self) -> str:
        return f"{self.folder.name}/{self.arm.name}" if self.terms else str(self.folder)

    @property
    def ended(self) -> datetime | None:
        return max((outcome.ended for outcome in self.arm.outcomes if outcome.ended), default=None)

    @property
    def digest(self) -> str:
        latest = (outcome.latest for outcome in self.arm.outcomes)
        return files.digest(sorted([o.trial, o.task, o.checksum, o.reward, o.error] for o in latest))


def named(source: str, cell: Cell) -> Earlier:
    path = Path(source)
    if path.is_absolute() and path.parent.name == "jobs" and (run := Run(path.parents[1])).exists:
        jobs = {job.name: job.route for job in terms_of(run).jobs}
        return of_run(run, jobs.get(path.name, path.name), cell)
    if not path.is_absolute():
        run_id, _, route = source.partition("/")
        return of_run(registry.find(run_id), route, cell)
    for folder in (path, *path.parents):  # a route's name may hold a slash
        if (run := Run(folder)).exists and (folder == path or not path.exists()):
            return of_run(run, "/".join(path.relative_to(folder).parts), cell)
    if not path.is_dir() or not harbor_jobs.is_job(path):
        raise BadInput(f"`from`: {path} is neither RUN/ROUTE nor a Harbor job's folder.")
    first, *others = harbor_jobs.read(path)
    if others:
        raise BadInput(f"`from`: {path} has several agents or models, so it is not one route.")
    return Earlier(path, first)


def terms_of(run: Run) -> HarborTerms:
    if (plan := approval.latest_plan(run)).workload != "harbor":
        raise BadInput(f"`from`: {run.id} is a {plan.workload} run, and has no Harbor jobs.")
    return HarborTerms.of(plan, run)


def of_run(run: Run, route: str, cell: Cell) -> Earlier:
    terms, arms = terms_of(run), pool.at_their_looks(run, approval.latest_plan(run))
    names = list(dict.fromkeys(arm.name for arm in arms))
    route = names[0] if not route and len(names) == 1 else route
    if not (named := [arm for arm in arms if arm.name == route]):
        raise BadInput(
            f"`from`: name one of the routes of {run.id} as RUN/ROUTE: {some(names)}.{suggest(route, names)}"
        )
    arm = next((arm for arm in named if arm.group == cell.name), named[0])
    if arm.reused:
        raise BadInput(f"`from`: {run.id} did not run {route} itself. Name {arm.reused['source']}.")
    return Earlier(run.folder, arm, terms)


def too_old(ended: datetime | None, days: float | None) -> bool:
    return bool(days) and (not ended or (datetime.now(UTC) - ended) / timedelta(days=1) > (days or 0))


def differences(
    earlier: Earlier, cell: Cell, terms: HarborTerms, max_age_days: float | None, route: str | None = None
) -> list[str]:
    """Return each way in which the earlier results were not run as this cell's would be, tasks aside.

    What is unknown differs. `route` is the one that would run now, if they are to be its trials.
    """
    now = _conditions(cell, route if earlier.terms else None)
    if earlier.terms:
        cell_then = earlier.terms.cell(earlier.arm.group).as_run_by(earlier.arm.name)
        then = _conditions(cell_then, earlier.arm.name if route else None)
        then["protocol"] = cell_then.agent.protocol  # on another protocol, Claude is not cached
        now["protocol"] = cell.agent.protocol
    else:
        then = _conditions_of_job(earlier, cell, now)
    if earlier.terms or terms.routers.simulated:
        then["models"] = "simulated" if earlier.terms and earlier.terms.routers.simulated else "not simulated"
        now["models"] = "simulated" if terms.routers.simulated else "not simulated"
    result = [
        f"{name}: {then.get(name, 'unset')} then, {now.get(name, 'unset')} now"
        for name in sorted(then | now)
        if then.get(name) != now.get(name)
    ]
    if too_old(earlier.ended, max_age_days):
        age = copies.age_in_words(datetime.now(UTC) - earlier.ended) if earlier.ended else "unknown"
        result.append(f"age: {age}, and `max_age_days` is {max_age_days:g}")
    return result


def _conditions(cell: Cell, route: str | None) -> Json:
    config = cell.for_route(cell.config, route) if route else cell.config
    return conditions.of_job(config, cell.inputs) | {"agent": f"{cell.agent.name} {cell.agent.version}"}


def _conditions_of_job(earlier: Earlier, cell: Cell, now: Json) -> Json:
    """Read those of a job that was made elsewhere. It may have the options that fit an agent to a route."""
    config = _job_file(earlier.folder, "config.json")
    agent = earlier.arm.settings.get("agent", "unknown")
    if not cell.agent.in_sandbox:  # such an agent is part of Harbor, and has that version
        version = dig(_job_file(earlier.folder, "lock.json"), "harbor", "version")
        agent = f"{earlier.arm.agent} of Harbor {version or 'of unknown version'}"
    fitted = {f"agent.kwargs.{trees.dotted(place)}" for place in fitting.places(dig(config, "agents", 0))}
    then = {
        name: value for name, value in conditions.of_job(config).items() if name in now or name not in fitted
    }
    return then | {"agent": agent} | ({} if config else {"settings": "no readable config.json"})


def changed_tasks(earlier: Earlier, cell: Cell, terms: HarborTerms) -> set[str]:
    """Name the cell's tasks that were different then.

    Our own runs recorded a digest of each task. Any other job has Harbor's checksums.
    """
    ours: dict[str, str | None] = {bare_name(task.name): task.digest for task in cell.benchmark.tasks}
    theirs: list[tuple[str, str | None]]
    if earlier.terms:
        theirs = [
            (bare_name(t.name), t.digest) for t in earlier.terms.cell(earlier.arm.group).benchmark.tasks
        ]
    else:
        theirs = [(bare_name(outcome.selector), outcome.checksum) for outcome in earlier.arm.outcomes]
        listed = datasets.listing(cell.config, terms.harbor, checksums=True, variables=cell.host_variables)
        ours = {bare_name(task.name): task.checksum for task in listed}
    return {name for name, digest in theirs if ours.get(name, digest) != digest}


def _job_file(job: Path, name: str) -> Json:
    with suppress(OSError, ValueError):
        if isinstance(data := json.loads((job / name).read_bytes()), dict):
            return data
    return {}
