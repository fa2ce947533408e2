"""A run's checklist, before the money and on the finished job, and how far it is from being official."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchgate import upstreams
from benchgate.audit import checklist
from benchgate.audit.checklist import Item, Rules
from benchgate.benchmark.events import Accepted, Submitted, Uploaded
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput, GuardStop
from benchgate.harbor.terms import Cell
from benchgate.results import harbor_jobs
from benchgate.runs.folder import Run
from benchgate.upstreams.providers import Provider
from benchgate.util.files import Json


def is_routed(terms: HarborTerms) -> bool:
    """Say whether any call may pass a router. A gateway, or an API of no known provider, may be one."""
    return not all(isinstance(upstream, Provider) for upstream in upstreams.every(terms.routers))


def before(terms: HarborTerms, cell: Cell) -> list[Item]:
    visibility = terms.publish.visibility if terms.publish else None
    rules = Rules.model_validate(cell.rules)
    tasks = len(cell.benchmark.tasks)
    return checklist.check(cell.config, rules, tasks=tasks, routed=is_routed(terms), visibility=visibility)


def after(job: Path, rules: Rules, config: Json | None = None, *, routed: bool = True) -> list[Item]:
    """Check the rules from what Harbor recorded, and the trials that really finished."""
    with suppress(OSError, ValueError):
        config = json.loads((job / "config.json").read_bytes())
    if not isinstance(config, dict):
        raise BadInput(f"{job} has no readable config.json, so it cannot be held against any rules.")
    attempts = Counter(
        outcome.task for arm in (harbor_jobs.read(job) if job.is_dir() else []) for outcome in arm.outcomes
    )
    return checklist.check(
        config, rules, tasks=len(attempts), fewest_attempts=min(attempts.values(), default=0), routed=routed
    )


def of_job(run: Run, terms: HarborTerms, job: Job) -> list[Item]:
    cell = terms.cell(job.cell)
    return after(run.jobs / job.name, Rules.model_validate(cell.rules), cell.config, routed=is_routed(terms))


def in_words(items: list[Item]) -> str:
    return "\n".join(f"{item.result}: {item.name}: {item.detail}" for item in items)


def blocking(terms: HarborTerms, cell: Cell) -> list[Item]:
    """Return the failing items, except deviations that the rules allow and the user has named."""
    adaptable = Rules.model_validate(cell.rules).private_adaptation_allowed
    failing = [item for item in before(terms, cell) if item.result == "fail"]
    return [
        item
        for item in failing
        if not (adaptable and item.name in terms.deviations and item.name != "routed endpoint")
    ]


def state(run: Run, terms: HarborTerms, *, complete: bool) -> str:
    """Say how official the run is. Only a recorded acceptance makes a result official."""
    uploads = {upload.job: upload.state for upload in run.events.of(Uploaded)}
    if accepted := run.events.last(Accepted):
        return f"accepted ({accepted.text}); official"
    if submitted := run.events.last(Submitted):
        return f"submission pending ({submitted.text}); unofficial"
    if all(uploads.get(job.name) == "complete" for job in terms.jobs):
        return "Hub upload complete; unofficial"
    return f"local job {'complete' if complete else 'incomplete'}; unofficial"


def record(run: Run, terms: HarborTerms, event: Submitted | Accepted) -> None:
    """Note that the user has submitted the run, or that a board has accepted it."""
    if terms.intent != "official" or terms.deviations or terms.routers.simulated:
        raise BadInput(
            f"Run {run.id} was not planned as an official run on real models, so it stays unofficial."
        )
    for job in terms.jobs:
        if failing := [item.name for item in of_job(run, terms, job) if item.result == "fail"]:
            raise GuardStop(
                f"The finished job fails the rules on {', '.join(failing)}. "
                f"See `benchgate checklist {run.id}`."
            )
    run.events.append(event)
