"""Plan the rest of a run, and protect what `harbor job resume` would delete."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchgate.benchmark import collect, describe, rounds
from benchgate.benchmark.spec import HarborSpec
from benchgate.benchmark.terms import HarborTerms, Job
from benchgate.errors import BadInput
from benchgate.harbor import leftovers, sandbox
from benchgate.lifecycle import resume_plan
from benchgate.results import harbor_jobs
from benchgate.router import evidence
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan, Row
from benchgate.util import files


def remaining(run: Run, job: Job) -> int:
    if not rounds.kept_jobs(run, [job]):
        return 0
    trials = (run.jobs / job.name).glob("*/result.json")
    return max(job.trials - sum(harbor_jobs.finished(result.parent) is not None for result in trials), 0)


def set_aside(run: Run, job: Job) -> None:
    """Keep a copy of a job's unfinished trials.

    Harbor deletes cancelled trials, and every folder that has no result, before it checks anything.
    """
    folder = run.jobs / job.name
    if not folder.exists():
        return
    aside = run.set_aside / job.name
    trials = [path for path in folder.iterdir() if path.is_dir()]
    unfinished = [path for path in trials if not harbor_jobs.finished(path)]
    for trial in unfinished:
        shutil.copytree(trial, aside / trial.name, symlinks=True, dirs_exist_ok=True)
    stamp = files.now().replace(":", "-")
    aside.mkdir(parents=True, exist_ok=True)
    if len(unfinished) == len(trials) and not all(
        _parses(folder / name) for name in ("config.json", "lock.json", "result.json")
    ):
        folder.rename(
            aside / f"job-{stamp}"
        )  # Harbor died before the job could be resumed, or had any result
    elif (folder / "result.json").exists() and not _parses(folder / "result.json"):
        (folder / "result.json").rename(
            aside / f"result-{stamp}.json"
        )  # a torn summary, which Harbor writes anew


def _parses(path: Path) -> bool:
    try:
        return isinstance(json.loads(path.read_bytes()), dict)
    except (OSError, ValueError):
        return False


def clean_up_after_crash(run: Run) -> None:
    """Remove the sandboxes of a killed run, and keep the router's last records."""
    leftovers.remove(run)
    with suppress(BadInput):
        evidence.keep(run, HarborTerms.of(approval.latest_plan(run), run).routers)


def spec_for_resume(spec: HarborSpec) -> HarborSpec:
    """Drop the reused routes from a spec.

    The run has its own copy of what it reuses, so the source may since have aged or gone.
    """
    running = {name: route for name, route in spec.routes.items() if route.model}
    return spec.model_copy(
        update={
            "routes": {name: route.model_copy(update={"source": None}) for name, route in running.items()}
        }
    )


def _kept_settings(terms: HarborTerms) -> tuple[str, ...]:
    """Return the settings that a run keeps as they were approved, whatever this release would choose.

    An agent in a sandbox, or a paid sandbox, needs this release's own to be safe.
    """
    return tuple(
        f"cells.{number}.{name}"
        for number, cell in enumerate(terms.cells)
        if not cell.agent.in_sandbox and cell.environment in sandbox.ON_THIS_MACHINE
        for name in ("config", "route_settings", "agent.protocol")
    )


def plan(run: Run, fresh: Plan, *, raised: Budget | None = None, rerun_faults: bool = False) -> Plan:
    """Plan the rest of a run. `fresh` is the run's spec, resolved again."""
    last = resume_plan.unchanged(
        run, fresh, ignore=("jobs", "reuse"), derived=_kept_settings(HarborTerms.of(fresh))
    )
    terms = HarborTerms.of(last, run)
    terms.installs, terms.routers = HarborTerms.of(fresh).installs, HarborTerms.of(fresh).routers
    if rerun_faults:
        terms.jobs += reruns(run, terms)
    rows = [
        Row(
            "scope",
            "Unchanged",
            "Tasks, agent, routing and versions are as first approved. Finished trials are kept as they are.",
        ),
        *(row for row in fresh.rows if row.key in resume_plan.SHOWN_AGAIN),
        Row(
            "output",
            "Keeps",
            f"Everything in {run.folder}. Cancelled trials are "
            "copied to set-aside/ before Harbor deletes them.",
        ),
    ]
    left = {job.name: trials for job in terms.jobs if (trials := remaining(run, job))}
    return resume_plan.plan(
        run,
        last,
        terms,
        left,
        raised=raised,
        headroom=describe.headroom(terms)[1],
        rows=rows,
    )


def reruns(run: Run, terms: HarborTerms, wanted: Callable[[Job], bool] = lambda _: True) -> list[Job]:
    """Make a supplementary job for each wanted job that has trials which a fault decided
    and no job repeats.
    """
    added: list[Job] = []
    for job, faulted in collect.fault_decided(run, terms):
        if faulted and wanted(job):
            number = 1 + len(added) + sum(bool(other.reruns) for other in terms.jobs)
            name = f"{job.name.partition('.')[0]}.rerun-{number}"
            added.append(Job(name=name, cell=job.cell, route=job.route, trials=len(faulted), reruns=faulted))
    return added
