"""Plan the rest of a run, and protect what `harbor job resume` would delete."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchgate.benchmark import collect, describe, design_plan, looks, pool, study
from benchgate.benchmark.events import Look, StoredSetAside
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.spec import HarborSpec
from benchgate.benchmark.terms import HarborTerms, Settle
from benchgate.errors import BadInput
from benchgate.harbor import leftovers, sandbox
from benchgate.harbor.terms import Cell
from benchgate.lifecycle import resume_plan
from benchgate.results import harbor_jobs
from benchgate.router import evidence
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan, Row
from benchgate.util import files


def remaining(run: Run, job: Job) -> int:
    if job.dropped:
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
        # Harbor died before the job could be resumed, or had any result.
        folder.rename(aside / f"job-{stamp}")
    elif (folder / "result.json").exists() and not _parses(folder / "result.json"):
        # Harbor writes a torn summary anew.
        (folder / "result.json").rename(aside / f"result-{stamp}.json")


def _parses(path: Path) -> bool:
    try:
        return isinstance(json.loads(path.read_bytes()), dict)
    except (OSError, ValueError):
        return False


def clean_up_after_crash(run: Run) -> None:
    """Remove the sandboxes of a killed run, keep the router's last records, and take a look that was due."""
    leftovers.remove(run)
    with suppress(BadInput):
        last = approval.latest_plan(run)
        terms = HarborTerms.of(last, run)
        evidence.keep(run, terms.routers)
        for cell in terms.cells:
            while _is_due(run, last, cell) and (decision := next_decision(run, last, cell)):
                run.events.append(decision)


def _is_due(run: Run, last: Plan, cell: Cell) -> bool:
    terms = HarborTerms.of(last, run)
    return (
        looks.is_open(run, terms, cell)
        and not any(remaining(run, job) for job in terms.jobs_of(cell))
        and not reruns(run, terms, lambda job: job.cell == cell.name and not job.reruns)
    )


def next_decision(run: Run, approved: Plan, cell: Cell) -> Look | StoredSetAside | None:
    arms = [route for route in pool.routes(run, approved) if route.group == cell.name]
    return looks.decide(run, HarborTerms.of(approved, run), cell, arms)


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
    settings = [
        f"cells.{number}.{name}"
        for number, cell in enumerate(terms.cells)
        if not any(own.agent.in_sandbox for own in cell.variants)
        and cell.environment in sandbox.ON_THIS_MACHINE
        for name in ("config", "route_settings", "agent.protocol")
    ]
    return (*settings, "cells.*.smoke.environment_of", "cells.*.smoke.offline", "until.reuse_days")


def plan(run: Run, fresh: Plan, *, raised: Budget | None = None, rerun_faults: bool = False) -> Plan:
    """Plan the rest of a run. `fresh` is the run's spec, resolved again."""
    last, terms = _as_approved(run, fresh)
    if rerun_faults or terms.until:
        terms.jobs += reruns(run, terms, lambda job: rerun_faults or not job.reruns)
    left = {job.name: trials for job in terms.jobs if (trials := remaining(run, job))}
    rows = _rows(run, fresh)
    if terms.until:
        rows.insert(0, Row("scope", "Then", "Further looks follow, until each route is settled."))
    elif any(cell.rounds for cell in terms.cells):
        rows.insert(
            0, Row("scope", "Then", "Further rounds follow, for each route that no look has stopped.")
        )
    return resume_plan.plan(
        run, last, terms, left, raised=raised, headroom=describe.headroom(terms).cost, rows=rows
    )


def plan_settle(run: Run, fresh: Plan, *, raised: Budget | None = None, rerun_faults: bool = False) -> Plan:
    """Plan to go on with a comparison that has finished or paused, until it is settled."""
    last, terms = _as_approved(run, fresh)
    if reason := study.why_not_settled(last):
        raise BadInput(f"Run {run.id} cannot be settled: {reason}.")
    if any(remaining(run, job) for job in terms.jobs):
        raise BadInput(f"Run {run.id} has trials left. Finish it first: {run.resume_command}")
    routes = pool.routes(run, last)
    if not all(route.cost_by_task and route.cost.high for route in routes if route.outcomes):
        raise BadInput(
            f"Run {run.id} cannot be settled: its trials have no costs, so no route could be shipped."
        )
    looks_before = {cell.name: len(looks.taken(run, cell)) for cell in terms.cells}
    terms.until = (terms.until or Settle()).model_copy(
        update={"continued": True, "looks_before": looks_before}
    )
    proposed = last.model_copy(update={"terms": terms})
    decisions = [decision for cell in terms.cells if (decision := next_decision(run, proposed, cell))]
    report = run.command("report")
    if not decisions:
        raise BadInput(f"Run {run.id} cannot be settled until it is mended. See `{report}`.")
    left = {job.name: job.trials for decision in decisions for job in decision.jobs}
    if not left and HarborTerms.of(last).until:
        raise BadInput(f"Run {run.id} has no question left that more trials would settle. See `{report}`.")
    headroom = describe.headroom(terms).cost
    made = resume_plan.plan(run, last, terms, left, raised=raised, headroom=headroom, rows=_rows(run, fresh))
    going_on = {(job.cell, job.route) for decision in decisions for job in decision.jobs}
    return design_plan.continued(made, run, terms, routes, going_on, headroom)


def _as_approved(run: Run, fresh: Plan) -> tuple[Plan, HarborTerms]:
    """Return the last plan and its terms. `settle` adds an `until` that the run's spec does not have."""
    now = HarborTerms.of(fresh)
    ignored = ["jobs", "reuse", *(["until.continued", "until.looks_before"] if now.until else ["until"])]
    if now.task_value_usd:  # the run's own trials would now give another margin
        ignored.append("margin_points")
    last = resume_plan.unchanged(run, fresh, ignore=tuple(ignored), derived=_kept_settings(now))
    terms = HarborTerms.of(last, run)
    terms.installs, terms.routers = now.installs, now.routers
    return last, terms


def _rows(run: Run, fresh: Plan) -> list[Row]:
    unchanged = (
        "Tasks, agent, routing and versions are as first approved. Finished trials are kept as they are."
    )
    keeps = (
        f"Everything in {run.folder}. Cancelled trials are copied to set-aside/ before Harbor deletes them."
    )
    return [
        Row("scope", "Unchanged", unchanged),
        *(row for row in fresh.rows if row.key in resume_plan.SHOWN_AGAIN),
        Row("output", "Keeps", keeps),
    ]


def reruns(run: Run, terms: HarborTerms, wanted: Callable[[Job], bool]) -> list[Job]:
    """Make a supplementary job for each wanted job with faulted trials that no job repeats yet."""
    added: list[Job] = []
    for job, faulted in collect.fault_decided(run, terms):
        if faulted and wanted(job):
            number = 1 + len(added) + sum(bool(other.reruns) for other in terms.jobs)
            rerun = job.named(f"rerun-{number}")
            added.append(rerun.model_copy(update={"trials": len(faulted), "reruns": faulted}))
    return added
