"""Reuse a route's earlier trials one by one, so that only those that are missing are bought."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from benchgate.benchmark import looks, pool
from benchgate.benchmark.events import StoredSetAside, TrialsStored
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.reuse import copies, earlier
from benchgate.benchmark.reuse.earlier import Earlier
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput
from benchgate.harbor.terms import Cell
from benchgate.results import pairs, stored_baseline
from benchgate.results.designs import bare_name, missing
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.router import identity
from benchgate.runs import approval, registry
from benchgate.runs.approval import Approval
from benchgate.runs.plan import Row
from benchgate.util import money, trees
from benchgate.util.markup import count, some

MOST_STORED = 30
"""Of one task."""


@dataclass
class Choice:
    """The stored trials for one route in one cell, and the job that is left to run."""

    job: Job
    trials: list[Outcome] = field(default_factory=list)
    sources: list[Earlier] = field(default_factory=list)
    why_not: str = ""
    """What keeps the newest results out, if anything does."""

    @property
    def text(self) -> str:
        if not self.trials:
            reason = self.why_not or "The output folder has no earlier results of it."
            return f"no stored trial, so it runs. {reason}"
        ends = [outcome.ended for outcome in self.trials if outcome.ended]
        age = f"up to {copies.age_in_words(datetime.now(UTC) - min(ends))} old" if ends else "of unknown age"
        paid = Cost.total([outcome.cost for outcome in self.trials]).value
        saved = f", which cost {money.show(paid)}" if paid else ""
        fresh = (
            f"{count(self.job.trials, 'fresh trial')} will run" if self.job.trials else "It gets no request"
        )
        return f"{count(len(self.trials), 'stored trial')} from {self.source}, {age}{saved}. {fresh}."

    @property
    def source(self) -> str:
        return some([source.name for source in self.sources])


def choose(terms: HarborTerms, output: Path, jobs: list[Job]) -> list[Choice]:
    """Choose stored trials for each of these first jobs that the terms allow any."""
    choices = []
    for job in jobs:
        reuse = (terms.reuse or {}).get(job.route)
        if terms.until and terms.until.reuse_days and job.route == terms.route_names[0]:
            choices.append(_for_baseline(terms, output, job, terms.until.reuse_days))
        elif reuse:
            choices.append(_for_route(terms, output, job, reuse.source, reuse.max_age_days))
    return choices


def _for_baseline(terms: HarborTerms, output: Path, job: Job, days: float) -> Choice:
    """Take the trials of earlier baselines. A route that was compared may be the baseline by its luck."""
    cell = terms.cell(job.cell)
    choice = _gather(terms, job, _in_folder(output, terms, job, days, baselines=True), days, MOST_STORED)
    if choice.trials:
        names = [task.name for task in cell.benchmark.tasks]
        stored = {bare_name(outcome.selector) for outcome in choice.trials}
        seed = f"{choice.sources[0].folder.name} {cell.name}"
        covered = [name for name in names if bare_name(name) in stored]
        choice.job = job.with_tasks(stored_baseline.fresh_trials(names, covered, cell.attempts, seed))
    return choice


def _for_route(terms: HarborTerms, output: Path, job: Job, named: str | None, days: float | None) -> Choice:
    cell = terms.cell(job.cell)
    sources = (
        iter([earlier.named(named, cell)]) if named else _in_folder(output, terms, job, days, baselines=False)
    )
    choice = _gather(terms, job, sources, days, cell.attempts)
    if named and not choice.trials:
        raise BadInput(f"{job.route} cannot reuse {named}. {choice.why_not}")
    if choice.trials:
        choice.job = job.with_tasks(missing(looks.design_of(terms, cell).first_trials(), choice.trials))
    return choice


def _in_folder(
    output: Path, terms: HarborTerms, job: Job, days: float | None, *, baselines: bool
) -> Iterator[Earlier]:
    """Yield the route's earlier results, the newest first, back to the last time that it drifted."""
    entry = terms.routers.route(job.route).entry
    for run in sorted(
        registry.under(output), key=lambda run: run.recorded().get("created_at", ""), reverse=True
    ):
        with suppress(BadInput):
            then = earlier.terms_of(run)
            first = then.routers.routes[0]
            is_first = first.name == then.route_names[0]
            name = (first.name if is_first and first.entry == entry else None) if baselines else job.route
            if not any(other.route == name for other in then.jobs):
                continue
            run.fetch()
            results = [
                Earlier(run.folder, arm, then)
                for arm in pool.at_their_looks(run, approval.latest_plan(run))
                if arm.name == name
            ]
            yield from [one for one in results if one.arm.group == job.cell] or results
            if run.events.of(StoredSetAside) or all(
                one.ended and earlier.too_old(one.ended, days) for one in results
            ):
                return


def _gather(
    terms: HarborTerms, job: Job, sources: Iterator[Earlier], days: float | None, most: int
) -> Choice:
    """Take up to `most` trials of each task, by their age alone."""
    cell, choice = terms.cell(job.cell), Choice(job)
    room = {bare_name(task.name): most for task in cell.benchmark.tasks}
    for source in sources:
        trials, different = _usable(source, terms, cell, job.route, days)
        taken = []
        for outcome in trials:
            if room.get(bare_name(outcome.selector)):
                room[bare_name(outcome.selector)] -= 1
                taken.append(replace(outcome, origin=source.name, look=1))
        if taken:
            choice.trials += taken
            choice.sources.append(source)
        elif not choice.why_not:
            reasons = "; ".join(different) or "none is of these tasks, and free of faults"
            choice.why_not = f"Its results in {source.folder.name} differ: {reasons}."
        if not any(room.values()):
            break
    return choice


def _usable(
    source: Earlier, terms: HarborTerms, cell: Cell, route: str, days: float | None
) -> tuple[list[Outcome], list[str]]:
    """Return the trials that could have come from this plan, or else how they differ.

    A job that was cut short lacks its slow trials, and a trial that passed in spite of a fault would have
    been dropped had it failed. Neither is taken, so that the choice favours no luck.
    """
    arm = source.arm
    different = earlier.differences(source, cell.as_run_by(route), terms, days, route)
    if source.terms:
        then, now = identity.of(source.terms.routers, arm.name), identity.of(terms.routers, route)
        different += trees.difference(then, now, most=3)
    if arm.position and arm.position.repeats and arm.position.looked:
        arm = pairs.as_of(arm, arm.position.look)
    if arm.complete is False:
        different.append("the job did not finish")
    if different:
        return [], different
    changed = earlier.changed_tasks(source, cell, terms)
    latest = [outcome.latest for outcome in arm.outcomes if not outcome.stored]
    trials = [
        o
        for o in latest
        if not o.ended_on and bare_name(o.selector) not in changed and not earlier.too_old(o.ended, days)
    ]
    return sorted(trials, key=lambda o: o.started.timestamp() if o.started else math.inf), []


def rows(choices: list[Choice], terms: HarborTerms) -> Iterator[Row]:
    for choice in choices:
        lead = terms.label(choice.job.route, choice.job.cell)
        anew = " They are chosen again when the run starts, and any that are then too old are run."
        yield Row("reuse", "Reuses", f"{lead}: {choice.text}{anew if choice.trials else ''}")


def keep(granted: Approval) -> None:
    """Choose the trials for each job that has not begun, and copy them into the run."""
    run, terms = granted.run, HarborTerms.of(granted.plan, granted.run)
    chosen = {job.name for event in run.events.of(TrialsStored) for job in event.jobs}
    planned = HarborTerms.of(approval.first_plan(run)).jobs
    waiting = [job for job in planned if job.name not in chosen and not (run.jobs / job.name).exists()]
    for choice in choose(terms, run.folder.parent, waiting):
        job = choice.job
        if choice.trials:
            copies.keep(run, job.cell, job.route, _as_results(choice))
        run.events.append(
            TrialsStored(text=f"{job.route} reuses {choice.text}", jobs=[job], trials=len(choice.trials))
        )


def _as_results(choice: Choice) -> RouteResults:
    newest = choice.sources[0]
    is_whole = len(choice.sources) == 1 and len(choice.trials) == len(newest.arm.with_reruns)
    return replace(
        newest.arm,
        outcomes=choice.trials,
        planned=len(choice.trials),
        cost=newest.arm.cost if is_whole else Cost.total([outcome.cost for outcome in choice.trials]),
        cost_by_task=all(source.arm.cost_by_task for source in choice.sources),
        traffic=newest.arm.traffic if is_whole else {},
        harbor_mean=newest.arm.harbor_mean if is_whole else None,
        reused={"source": choice.source, "ended": newest.ended.isoformat() if newest.ended else None},
    )
