"""Give each cell of a run its design, and turn that design's decisions into events and jobs."""

from benchgate.benchmark.events import DroppedOut, Look, Steered, StoredSetAside
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.results.designs import Design, Endings, FixedAttempts, Rounds
from benchgate.results.outcomes import RouteResults
from benchgate.results.until_settled import UntilSettled
from benchgate.runs import approval
from benchgate.runs.folder import Run


def design_of(terms: HarborTerms, cell: Cell, run: Run | None = None) -> Design:
    if terms.until:
        return until_settled(terms, cell, run)
    if cell.rounds:
        return Rounds(cell.rounds, cell.attempts, terms.margin_points / 100)
    return FixedAttempts([task.name for task in cell.benchmark.tasks], cell.attempts)


def until_settled(terms: HarborTerms, cell: Cell, run: Run | None = None) -> UntilSettled:
    until = terms.until
    steered = [event for event in run.events.of(Steered) if event.cell == cell.name] if run else []
    dropped = [job for event in run.events.of(DroppedOut) for job in event.jobs] if run else []
    return UntilSettled(
        tasks=[task.name for task in cell.benchmark.tasks],
        attempts=cell.attempts,
        margin=terms.margin_points / 100,
        is_race=bool(until and until.race),
        goes_on_after=(until.looks_before or {}).get(cell.name, 0) if until and until.continued else None,
        noise=steered[0].noise if steered else {},
        dropped={job.route for job in dropped if job.cell == cell.name},
        task_value_usd=terms.task_value_usd,
        concurrency=cell.concurrency,
    )


def taken(run: Run, cell: Cell) -> list[Endings]:
    return [look.endings for look in run.events.of(Look) if look.cell == cell.name]


def is_open(run: Run, terms: HarborTerms, cell: Cell) -> bool:
    """Say whether the cell has a look still to take."""
    return design_of(terms, cell, run).is_open(terms.route_names, taken(run, cell))


def decide(
    run: Run, terms: HarborTerms, cell: Cell, routes: list[RouteResults]
) -> Look | StoredSetAside | None:
    """Work out the next decision, from the trials of finished jobs. Nothing is recorded."""
    before = taken(run, cell)
    decision = design_of(terms, cell, run).look(routes, before)
    if not decision:
        return None
    number = len(before) + 1
    sees_them = number if decision.sets_aside_stored else number + 1
    jobs = [
        first.for_look("round" if cell.rounds else "look", sees_them, tasks)
        for first in _first_jobs(run, cell)
        if (tasks := decision.trials.get(first.route))
    ]
    if decision.sets_aside_stored:
        return StoredSetAside(text=decision.text, jobs=jobs)
    return Look(text=decision.text, cell=cell.name, round=number, endings=dict(decision.endings), jobs=jobs)


def _first_jobs(run: Run, cell: Cell) -> list[Job]:
    """Return each route's job as it was first planned.

    Stored trials may since have left it nothing to run.
    """
    return HarborTerms.of(approval.first_plan(run)).jobs_of(cell)
