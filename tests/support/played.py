"""Runs whose jobs, ledger and router records the test writes, around the product's real decisions."""

import shutil
from datetime import UTC, datetime, timedelta

from benchgate.benchmark import looks, resume, rotation, stored_trials
from benchgate.benchmark.terms import HarborTerms
from benchgate.lifecycle import finish_run
from benchgate.operations import sources
from benchgate.runs import approval, folder
from benchgate.simulator.tasks import Task
from support import jobs

TASKS = [Task(f"task-{n:02}", "Do it.", "true", "true") for n in range(50)]


def approve(bench, name, plan=None):
    run, plan = folder.Run(bench.output / name), plan or bench.plan()
    if not run.exists:
        run.update(state="running", created_at=datetime.now(UTC).isoformat(), spec=str(bench.path))
        shutil.copy(bench.path, run.spec)
    rotation.begin(granted := approval.claim(run, plan, flow_run=f"flow-{plan.digest}", approver="the test"))
    stored_trials.keep(granted)
    return run


def run_jobs(run, reward, days_ago=0):
    """Write each trial that is left. `reward(route, task number)` may be an error's name."""
    terms = HarborTerms.of(approval.latest_plan(run), run)
    ended = datetime.now(UTC) - timedelta(days=days_ago)
    for job in (job for job in terms.jobs if resume.remaining(run, job)):
        cell = terms.cell(job.cell)
        names = (
            job.tasks or list(job.reruns.values()) or [t.name for t in cell.benchmark.tasks] * cell.attempts
        )
        for name in names:
            got, number = reward(job.route, int(name[-2:])), int(name[-2:])
            times = {
                "started_at": (ended - timedelta(seconds=number)).isoformat(),
                "finished_at": ended.isoformat(),
            }
            error = got if isinstance(got, str) else None
            jobs.trial(run.jobs / job.name, name, None if error else got, error=error, **times)


def look(run):
    plan = approval.latest_plan(run)
    terms = HarborTerms.of(plan, run)
    if looks.is_open(run, terms, terms.cells[0]) and (
        decision := resume.next_decision(run, plan, terms.cells[0])
    ):
        run.events.append(decision)
        return decision
    return None


def report(run):
    return finish_run.record(run, sources.of_run(run), sources.of_run)[0]


def to_the_end(run, reward, days_ago=0):
    run_jobs(run, reward, days_ago)
    while look(run):
        run_jobs(run, reward, days_ago)
    return report(run)
