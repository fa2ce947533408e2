"""Runs whose jobs, ledger and router records the test writes, around the product's real decisions."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchgate.benchmark import looks, resume, rotation, steering
from benchgate.benchmark.reuse import stored, whole
from benchgate.benchmark.terms import HarborTerms
from benchgate.lifecycle import finish_run
from benchgate.meter.pricing import Usage
from benchgate.operations import sources
from benchgate.runs import approval, folder
from benchgate.simulator.tasks import Task
from benchgate.util import files
from support import jobs
from support.provider import RATES

A_RECORD = Path(__file__).parents[1] / "stored/0.3.1/between-looks/router/records.jsonl"
TASKS = [Task(f"task-{n:02}", "Do it.", "true", "true") for n in range(50)]


def approve(bench, name, plan=None):
    run, plan = folder.Run(bench.output / name), plan or bench.plan()
    if not run.exists:
        run.update(state="running", created_at=datetime.now(UTC).isoformat(), spec=str(bench.path))
        shutil.copy(bench.path, run.spec)
    rotation.begin(granted := approval.claim(run, plan, flow_run=f"flow-{plan.digest}", approver="the test"))
    whole.keep(granted)
    stored.keep(granted)
    steering.keep(granted)
    return run


def run_jobs(run, reward, days_ago=0, tokens=None):
    """Write each trial that is left. `reward(route, task number)` may be an error's name.

    With `tokens(route, task number)`, each trial made one call of that size, which the router recorded.
    """
    terms = HarborTerms.of(approval.latest_plan(run), run)
    ended = datetime.now(UTC) - timedelta(days=days_ago)
    for job in (job for job in terms.jobs if resume.remaining(run, job)):
        cell = terms.cell(job.cell)
        names = (
            job.tasks or list(job.reruns.values()) or [t.name for t in cell.benchmark.tasks] * cell.attempts
        )
        suffix = terms.jobs.index(job)  # Harbor's is random, so no two jobs share a trial's name
        for name in names:
            number = int(name[-2:]) if name[-2:].isdigit() else 0
            got = reward(job.route, number)
            times = {
                "started_at": (ended - timedelta(seconds=number)).isoformat(),
                "finished_at": ended.isoformat(),
            }
            error = got if isinstance(got, str) else None
            trial = jobs.trial(
                run.jobs / job.name, name, None if error else got, error=error, attempt=suffix, **times
            )
            if tokens:
                book(run, job, trial, tokens(job.route, number))


def book(run, job, trial, tokens):
    call = {"format": 1, "id": f"{job.name}-{trial.name}"}
    cost = RATES["large"].cost(Usage(input=tokens))
    sent = {"job": job.name, "phase": "run", "entry": "", "reserved": cost, "session": f"{trial.name}__agent"}
    answered = {
        "kind": "computed",
        "cost": cost,
        "usage": {"input": tokens},
        "served": "large",
        "status": 200,
    }
    record = {"request_id": call["id"], "provider_id": "sim", "model_id": "large", "prompt_tokens": tokens}
    record |= {"format": 1, "completion_tokens": 0, "usage_origin": "provider_reported"}
    record = dict.fromkeys(json.loads(A_RECORD.read_text().splitlines()[0])) | record
    with run.ledger.open("a") as ledger:
        print(json.dumps(call | {"event": "pending", "at": files.now()} | sent), file=ledger)
        print(json.dumps(call | {"event": "settled"} | answered), file=ledger)
    (run.folder / "router").mkdir(exist_ok=True)
    with (run.folder / "router/records.jsonl").open("a") as file:
        print(json.dumps(record), file=file)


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


def to_the_end(run, reward, days_ago=0, tokens=None):
    run_jobs(run, reward, days_ago, tokens)
    while look(run):
        run_jobs(run, reward, days_ago, tokens)
    return report(run)
