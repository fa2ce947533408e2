"""Plan the rest of a run, and protect what `harbor job resume` would delete."""

import json
import shutil
from pathlib import Path

from benchgate import approval, files, money
from benchgate.analysis import harborjobs
from benchgate.errors import BadInput, NotApproved
from benchgate.harbor import collect, describe
from benchgate.harbor.terms import SET_BY_INSTALLS, Job, Terms
from benchgate.markup import count
from benchgate.meter import ledger
from benchgate.plan import Budget, Plan
from benchgate.runs import Run


def remaining(run: Run, job: Job) -> int:
    trials = (run.jobs / job.name).glob("*/result.json")
    return max(job.trials - sum(harborjobs.finished(result.parent) is not None for result in trials), 0)


def set_aside(run: Run, job: Job) -> None:
    """Harbor deletes cancelled trials, and every folder that has no result, before it checks anything."""
    folder = run.jobs / job.name
    if not folder.exists():
        return
    aside = run.folder / "set-aside" / job.name
    trials = [path for path in folder.iterdir() if path.is_dir()]
    unfinished = [path for path in trials if not harborjobs.finished(path)]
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


def plan(run: Run, fresh: Plan, *, raised: Budget | None = None, rerun_faults: bool = False) -> Plan:
    """`fresh` is the run's spec, resolved again.

    Anything in it that differs from what was approved is refused.
    """
    history = approval.history(run)
    last = approval.latest_plan(run)
    if changed := fresh.changes_since(
        last, ignore=(*SET_BY_INSTALLS, "jobs", "action", "resume", *Budget.model_fields)
    ):
        raise NotApproved(
            "\n  ".join(
                [
                    f"Run {run.id} cannot continue, since what was "
                    "approved has changed. Restore it, or start a new run:",
                    *changed,
                ]
            )
        )
    terms, budget = Terms.of(last), raised or last.budget
    terms.installs, terms.routers = Terms.of(fresh).installs, Terms.of(fresh).routers
    if rerun_faults:
        terms.jobs += _reruns(run, terms)
    left = {job.name: trials for job in terms.jobs if (trials := remaining(run, job))}
    totals = ledger.Totals.of(ledger.read(run.ledger))
    if left and budget.ceiling and totals.committed >= budget.ceiling:
        raise BadInput(
            f"The ceiling of {money.show(budget.ceiling)} is used up: "
            f"{money.show(totals.committed)} is spent. Raise it with --ceiling."
        )

    available, room = budget.ceiling - totals.committed, describe.headroom(terms)[1]
    change = f", changed from {money.show(last.budget.ceiling)}" * (budget.ceiling != last.budget.ceiling)
    unsure = f", counting {count(totals.unknown_calls, 'call')} of unknown cost at the worst case" * bool(
        totals.unknown_calls
    )
    rows = [
        ("Ceiling", f"{money.show(budget.ceiling)} for the whole run{change}"),
        ("Left", f"{money.show(available)}, after {money.show(totals.committed)} spent{unsure}"),
        *[("Limits", f"{budget.requests} requests and {budget.tokens} tokens")] * bool(budget.requests),
        (
            "Remaining",
            "; ".join(f"{job}: {count(trials, 'trial')}" for job, trials in left.items()) or "Nothing",
        ),
        (
            "Unchanged",
            "Tasks, agent, routing and versions are as first approved. Finished trials are kept as they are.",
        ),
        *(row for row in fresh.rows if row[0] in ("Not covered", "Route", "Endpoint", "Installs")),
        (
            "Keeps",
            f"Everything in {run.folder}. Cancelled trials are "
            "copied to set-aside/ before Harbor deletes them.",
        ),
    ]
    tight = (
        f"What is left is below the headroom of {money.show(room)}, "
        "so the run may stop at the ceiling again. --ceiling raises it."
    )
    return last.model_copy(
        update={
            "action": "resume",
            "budget": budget,
            "terms": terms.model_dump(mode="json")
            | {"resume": {"run": run.id, "approvals": len(history), "remaining": left}},
            "title": f"Resume {run.id}: {count(sum(left.values()), 'trial')} left"
            + " (simulated models)" * terms.routers.simulated,
            "trials": sum(left.values()),
            "rows": rows,
            "warnings": [tight] if left and available < room else [],
        }
    )


def _reruns(run: Run, terms: Terms) -> list[Job]:
    """One supplementary job for each job with trials that a fault decided, and that have not been
    repeated.
    """
    repeated = {trial for job in terms.jobs for trial in job.reruns}
    added: list[Job] = []
    for job, arm in collect.arms_by_job(run, terms):
        faulted = {o.trial: o.selector for o in arm.outcomes if o.fault and o.trial not in repeated}
        if faulted:
            number = 1 + len(added) + sum(bool(other.reruns) for other in terms.jobs)
            name = f"{job.name.partition('.')[0]}.rerun-{number}"
            added.append(Job(name=name, cell=job.cell, route=job.route, trials=len(faulted), reruns=faulted))
    return added
