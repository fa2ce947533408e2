"""The pool of a run's trials: those that it ran and those that it reuses, each with its origin."""

from dataclasses import replace

from benchgate.benchmark import collect, looks
from benchgate.benchmark.events import Look, StoredSetAside, TrialsStored
from benchgate.benchmark.reuse import copies
from benchgate.benchmark.terms import HarborTerms, reused_by
from benchgate.harbor.terms import Cell
from benchgate.meter.ledger import Call
from benchgate.results import rewards
from benchgate.results.outcomes import Cost, RouteResults
from benchgate.runs import migrations
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan


def routes(run: Run, plan: Plan, calls: list[Call] | None = None) -> list[RouteResults]:
    """Read all the trials of each route, cell by cell and in the spec's order.

    `calls` is the ledger, if it is at hand.
    """
    run.fetch()
    terms = HarborTerms.of(plan, run)
    pool = collect.ran(run, terms, calls)
    set_aside = {job.cell for event in run.events.of(StoredSetAside) for job in event.jobs}
    for event in run.events.of(TrialsStored):
        (job,) = event.jobs
        if event.trials and job.cell not in set_aside:
            stored = copies.read(run, job.cell, job.route)
            fresh = pool.get((job.cell, job.route))
            pool[job.cell, job.route] = _together(stored, fresh) if fresh else stored
    for item in reused_by(plan):
        pool[item.cell, item.route] = copies.read_whole(run, item)

    result = []
    for cell in terms.cells:
        of_cell = [pool[cell.name, name] for name in terms.route_names if (cell.name, name) in pool]
        rewards.choose(of_cell, terms.reward)
        result += of_cell
    return result


def _together(stored: RouteResults, fresh: RouteResults) -> RouteResults:
    return replace(
        fresh,
        outcomes=[*stored.outcomes, *fresh.outcomes],
        planned=len(stored.outcomes) + (fresh.planned or 0),
        cost=Cost.total([stored.cost, fresh.cost]) if fresh.outcomes else stored.cost,
        cost_by_task=stored.cost_by_task and (fresh.cost_by_task or not fresh.outcomes),
        harbor_mean=None,
    )


def at_their_looks(run: Run, plan: Plan, calls: list[Call] | None = None) -> list[RouteResults]:
    """Read each route as its last look saw it."""
    terms = HarborTerms.of(plan, run)
    pool = routes(run, plan, calls)
    result = []
    for cell in terms.cells:
        of_cell = [route for route in pool if route.group == cell.name]
        seen = looks.design_of(terms, cell, run).as_seen(of_cell, looks.taken(run, cell))
        result += _with_fixed_levels(run, cell, seen)
    return result


def _with_fixed_levels(run: Run, cell: Cell, routes: list[RouteResults]) -> list[RouteResults]:
    """Let a verdict that an earlier release gave keep the level at which it was given."""
    earlier = {look.round for look in run.events.of(Look) if look.cell == cell.name and look.had_fixed_level}
    stages = migrations.fixed_levels(run.report, cell.name) if earlier else {}
    for route in routes:
        stage = stages.get(route.name)
        position = route.position
        if not (stage and position) or (position.repeats and not position.ending):
            continue
        if position.look == stage["round"] and position.look in earlier:
            route.position = replace(position, looks=stage["rounds"], alpha=stage["alpha"])
    return routes
