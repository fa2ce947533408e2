"""Carry out `rotate`: give each run of a spec the next tasks, within a monthly budget."""

import math
from collections.abc import Iterator

from benchgate.benchmark.events import Sampled
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.terms import HarborTerms
from benchgate.lifecycle import monthly_budget
from benchgate.results import alarms, designs
from benchgate.results.estimates import Range
from benchgate.runs import records, registry
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Row
from benchgate.util import money
from benchgate.util.markup import count

MONTH = monthly_budget.DAYS
TRIALS_SIMULATED, DROPS_FOUND = 89, {14: 5, 3: 10}
"""With this many trials a run, `make verdicts` finds drops of these points within these runs, four times in
five. More trials are not promised to find smaller ones, since whole runs wander too.
"""


def sampled(terms: HarborTerms, turn: int) -> list[Job]:
    """Return the jobs, narrowed to the tasks of a turn."""
    if not terms.rotate:
        return terms.jobs
    jobs = []
    for job in terms.jobs:
        cell = terms.cell(job.cell)
        tasks = [task.name for task in cell.benchmark.tasks]
        design = designs.rotating_sample(tasks, cell.attempts, terms.rotate.tasks, turn)
        jobs.append(job.with_tasks(design.first_trials()))
    return jobs


class Turns(records.Record):
    KIND = "rotation"

    by_run: dict[str, int] = {}


def begin(granted: Approval) -> None:
    """Charge the month's budget, and record the run's sample if it has none yet."""
    run = granted.run
    terms = HarborTerms.of(granted.plan)
    if not terms.rotate:
        return
    if terms.rotate.monthly_usd:
        monthly_budget.charge(granted, money.micro(terms.rotate.monthly_usd))
    if not run.events.of(Sampled):
        turn = _take_turn(run)
        text = f"It ran turn {turn + 1} of a rotating sample, so its scores are not the benchmark's."
        run.events.append(Sampled(text=text, jobs=sampled(terms, turn)))


def _take_turn(run: Run) -> int:
    with records.updating(registry.spec_of(run), Turns) as turns:
        if not turns.by_run:  # the spec may have rotated before it had this record
            earlier = [other for other in registry.with_siblings(run) if other.events.of(Sampled)]
            turns.by_run = {other.id: turn for turn, other in enumerate(earlier)}
        return turns.by_run.setdefault(run.id, len(turns.by_run))


def rows(terms: HarborTerms, dollars: Range | None) -> Iterator[Row]:
    if not terms.rotate:
        return
    cell = terms.cells[0]
    size, tasks = min(terms.rotate.tasks, len(cell.benchmark.tasks)), len(cell.benchmark.tasks)
    scale = math.sqrt(max(TRIALS_SIMULATED / (size * cell.attempts), 1))
    drops = ", and ".join(
        f"of about {min(points * scale, 100):.0f} points within {runs} runs"
        for runs, points in DROPS_FOUND.items()
    )
    text = (
        f"Each run takes the next {size} of {count(tasks, 'task')}. Once each task has run "
        f"{alarms.REFERENCE_RUNS} times, four alarms in five find a lasting drop {drops}."
    )
    if dollars:
        text += f" {MONTH} runs cost about {money.about(MONTH * dollars.likely)}."
    if budget := terms.rotate.monthly_usd:
        text += f" No run starts that could take {MONTH} days past {money.show(money.micro(budget))}."
        if dollars and MONTH * dollars.likely > budget:
            text += (
                f" That pays for about {count(int(size * budget / MONTH / dollars.likely), 'task')} a night."
            )
    yield Row("scope", "Rotates", text)
