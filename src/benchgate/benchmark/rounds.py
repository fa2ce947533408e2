"""Split a comparison into rounds, and after each one stop the routes whose answer is known."""

import random
from collections.abc import Iterator
from dataclasses import replace

from benchgate.benchmark.events import Look
from benchgate.benchmark.jobs import Job, bare_name
from benchgate.benchmark.spec import Rounds
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput
from benchgate.harbor.terms import Cell
from benchgate.results import compare, sequential
from benchgate.results.outcomes import Cost, RouteResults, Stage
from benchgate.results.pairs import Pair
from benchgate.runs.folder import Run
from benchgate.runs.plan import Row
from benchgate.util.logs import log
from benchgate.util.markup import count


def deal(cell: Cell, spec: Rounds) -> list[list[str]]:
    names = sorted(task.name for task in cell.benchmark.tasks)
    if len(set(names)) < max(spec.count, len(names)):
        raise BadInput(
            f"{spec.count} rounds need at least as many tasks, each with a name of its own. "
            f"{cell.benchmark.name} has {count(len(set(names)), 'such task')}."
        )
    random.Random(spec.seed).shuffle(names)
    return [sorted(names[start :: spec.count]) for start in range(spec.count)]


def split(job: Job, cell: Cell) -> list[Job]:
    return [
        job.model_copy(
            update={
                "name": f"{job.name}.round-{number}",
                "round": number,
                "trials": len(tasks) * cell.attempts,
            }
        )
        for number, tasks in enumerate(cell.rounds or [], 1)
    ] or [job]


def _schedule(terms: HarborTerms, cell: Cell) -> list[sequential.Look]:
    routes = {route.name for route in terms.routers.routes} | set(terms.reuse or ())
    return sequential.schedule([len(tasks) for tasks in cell.rounds or []], max(len(routes) - 1, 1))


def rows(terms: HarborTerms, cell: Cell) -> Iterator[Row]:
    if not cell.rounds:
        return
    planned, margin = _schedule(terms, cell), terms.margin_points / 100
    when = ", ".join(f"{look.tasks} (at {100 * (1 - look.alpha):.2f}%)" for look in planned)
    saved = {
        points: sequential.expected_saving(planned, points / 100, attempts=cell.attempts, margin=margin)
        for points in (0, 10, 20, 30)
    }
    yield Row(
        "setup",
        "Rounds",
        f"It looks after these numbers of tasks, each time with an interval: {when}. "
        "Alpha spending splits the error rate over the looks. "
        "A route that stops early gets a verdict on a sample, and no score.\n"
        "Expected saving of trials, by the points that a route is weaker: "
        + ", ".join(f"{share:.0%} at {points}" for points, share in saved.items())
        + ".",
    )


def last_rounds(run: Run) -> dict[tuple[str, str], int]:
    """Return for each cell and route that a look has stopped: the last round in which it took part."""
    return {(look.cell, route): look.round for look in run.events.of(Look) for route in look.stopped}


def kept_jobs(run: Run, jobs: list[Job]) -> list[Job]:
    """Return the jobs, less those that a look has made needless."""
    last = last_rounds(run) if any(job.round for job in jobs) else {}
    return [job for job in jobs if not job.round or job.round <= last.get((job.cell, job.route), job.round)]


def up_to(arm: RouteResults, number: int, terms: HarborTerms, cell: Cell) -> RouteResults:
    """Return the arm as the look after that round sees it."""
    assert cell.rounds
    look = _schedule(terms, cell)[number - 1]
    stage = Stage(number, len(cell.rounds), look.alpha, len(cell.benchmark.tasks))
    later = {bare_name(name) for tasks in cell.rounds[number:] for name in tasks}
    outcomes = [outcome for outcome in arm.outcomes if bare_name(outcome.selector) not in later]
    if len(outcomes) < len(arm.outcomes):
        arm = replace(
            arm, outcomes=outcomes, cost=Cost.total([outcome.latest.cost for outcome in outcomes]), traffic={}
        )
    return replace(arm, stage=stage, planned=look.tasks * cell.attempts, harbor_mean=None)


def look(run: Run, terms: HarborTerms, cell: Cell, number: int, arms: list[RouteResults]) -> None:
    """Record which routes end here. A look is taken once, whatever is resumed or rerun later."""
    taken = {(earlier.cell, earlier.round) for earlier in run.events.of(Look)}
    if (cell.name, number) in taken:
        return
    ended, margin, later = last_rounds(run), terms.margin_points / 100, _schedule(terms, cell)[number:]
    baseline, *others = (
        up_to(arm, number, terms, cell) for arm in arms if (cell.name, arm.name) not in ended
    )
    message, stopped = [], []
    for other, pair in zip(others, compare.against(baseline, others, margin, "reward-kept"), strict=True):
        decided = pair["verdict"] != "inconclusive"
        stuck = not decided and bool(later) and _is_stuck(baseline, other, later, margin)
        if decided or stuck:
            stopped.append(other.name)
        message.append(
            f"{other.name} " + ("can no longer reach a verdict" if stuck else f"is {pair['verdict']}")
        )
    if len(stopped) == len(others):
        stopped.append(baseline.name)
    text = f"After round {number} of {len(cell.rounds or [])}: {'; '.join(message)}"
    run.events.append(Look(text=text, cell=cell.name, round=number, stopped=stopped))
    log.info(text)


def _is_stuck(
    baseline: RouteResults, other: RouteResults, later: list[sequential.Look], margin: float
) -> bool:
    """Say whether no later look can give a verdict.

    A trial that is missing, or that a fault decided, may yet go either way, so it ends no route.
    """
    pair = Pair(baseline, other, compare.RULES["reward-kept"])
    if pair.unknown_trials or any(arm.unscored or not arm.complete for arm in pair.arms):
        return False
    return not sequential.can_reach_a_verdict(pair.known_differences, later, margin)


def due(run: Run, terms: HarborTerms, cell: Cell) -> Iterator[int]:
    """Yield each round in turn, for as long as the looks leave it a job."""
    for number in range(1, len(cell.rounds or []) + 1):
        if any(job.round == number for job in kept_jobs(run, terms.jobs_of(cell))):
            yield number
