"""Make a Harbor run's study: its routes' results, with where they came from and what limits them."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

from benchgate.benchmark import hand_over, official, pool
from benchgate.benchmark.events import (
    DroppedOut,
    Look,
    Sampled,
    StoredSetAside,
    TasksChanged,
    TrialsStored,
    Uploaded,
)
from benchgate.benchmark.reuse import copies
from benchgate.benchmark.terms import HarborNotes, HarborTerms, reused_by
from benchgate.harbor.agent_mount import AgentNotSupplied
from benchgate.meter import ledger
from benchgate.results import accounting, joins
from benchgate.results.outcomes import RouteResults, Study
from benchgate.router import lenient
from benchgate.runs import approval
from benchgate.runs.events import DISTURBANCES, Invocation
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util.files import Json


def of(run: Run) -> Study:
    run.fetch()
    plan = approval.latest_plan(run)
    terms, notes, calls = HarborTerms.of(plan, run), HarborNotes.of(plan), ledger.read(run.ledger)
    arms = pool.at_their_looks(run, plan, calls)
    stems = {job.name: job.stem for job in terms.jobs if job.name != job.stem and not job.reruns}
    study = Study(
        title=", ".join(cell.name for cell in terms.cells),
        arms=arms,
        margin_points=terms.margin_points,
        task_value_usd=terms.task_value_usd,
        reward=terms.reward,
        simulated=terms.routers.simulated,
        provenance=list(_provenance(run, plan, terms, arms)),
        limits=list(_limits(run, plan, terms, arms)),
        spend=accounting.spend(plan, calls, discarded=_discarded(arms, calls)),
        timeline=joins.timeline(
            [replace(call, job=stems[call.job]) if call.job in stems else call for call in calls]
        ),
        configs=_configs(plan, terms),
        root=run.folder,
        scope="these-tasks" if terms.until else "similar-tasks",
        tasks_per_month=notes.tasks_per_month,
        usd_per_month=notes.usd_per_month,
        task_labels=notes.task_labels,
        handed_over=hand_over.written(run),
        withdraw_hand_over=partial(hand_over.withdraw, run),
        hand_over=partial(hand_over.write, run) if hand_over.is_possible(terms) else None,
    )
    return accounting.attributed(run, study, can_settle=not why_not_settled(plan))


def _discarded(arms: list[RouteResults], calls: list[ledger.Call]) -> int:
    """Total the calls that are neither a counted trial's nor, for want of a trial, part of a route's cost."""
    counted = {
        request.call.id for arm in arms for outcome in arm.outcomes for request in outcome.latest.calls or []
    }
    of_trials = [call for call in calls if call.phase == "run"]
    uncounted = sum(call.committed for call in of_trials if call.id not in counted)
    beyond_routes = sum(call.committed for call in of_trials) - sum(map(_paid_now, arms))
    return max(min(uncounted, beyond_routes), 0)


def _paid_now(arm: RouteResults) -> int:
    if any(outcome.stored for outcome in arm.outcomes):
        return sum(o.latest.cost.high or 0 for o in arm.outcomes if not o.stored)
    return arm.cost.high or 0


def why_not_settled(plan: Plan) -> str | None:
    """Say why `benchgate settle` cannot continue a run of this plan, if it cannot."""
    terms = HarborTerms.of(plan)
    reasons = {
        "it compares no routes": terms.intent != "comparison",
        "one task cannot show that a route is cheaper": any(
            len(cell.benchmark.tasks) < 2 for cell in terms.cells
        ),
        "it ran in `rounds`, so a route may lack some tasks": any(cell.rounds for cell in terms.cells),
        "it ran a rotating sample": terms.rotate,
        "a route with `from` cannot run more trials": reused_by(plan),
        "no number of attempts can settle a margin of 0": not terms.margin_points,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _provenance(
    run: Run, plan: Plan, terms: HarborTerms, arms: list[RouteResults]
) -> Iterator[tuple[str, str]]:
    agents = sorted({arm.settings["agent"] for arm in arms if "agent" in arm.settings})
    yield from accounting.provenance(run, plan, f"Harbor {terms.harbor.version}", *agents)
    invocations = [event.text for event in run.events.of(Invocation) if event.phase == "run"]
    yield "Invocations", "\n".join(invocations) or "none"
    yield "Uploaded", "\n".join(run.events.texts(Uploaded)) or "nothing"
    yield "Status", official.state(run, terms, complete=all(arm.complete for arm in arms))
    for job in terms.jobs:
        if terms.cell(job.cell).rules and not job.reruns:
            yield "Checklist", official.in_words(official.of_job(run, terms, job))
    if looks := run.events.texts(Look):
        yield "Looks", "\n".join(looks)


def _limits(run: Run, plan: Plan, terms: HarborTerms, arms: list[RouteResults]) -> Iterator[str]:
    began = datetime.fromisoformat(approval.history(run)[0]["at"])
    yield from plan.notes.unmetered
    if terms.routers.is_lenient:
        yield lenient.DROPS
    yield from dict.fromkeys(run.events.texts(*DISTURBANCES, TasksChanged, AgentNotSupplied))
    for item in reused_by(plan):
        yield f"{item.route} reuses {copies.in_words(item, began)}"
    for event in run.events.of(TrialsStored):
        if event.trials:
            yield f"{event.text} Runs that share stored trials do not confirm each other."
    yield from run.events.texts(StoredSetAside, Sampled, DroppedOut)
    if terms.intent == "comparison" and len(terms.routers.routes) > 2:
        yield (
            "A winner is chosen for its results, so its own score and saving are flattered. "
            "Its verdict and the saving in the recommendation allow for that."
        )
    if terms.deviations:
        yield f"Deviates from the benchmark in: {', '.join(terms.deviations)}. Unofficial."
    if any(arm.is_sample for arm in arms):
        yield (
            "A route that stopped early has a verdict on a sample of the tasks, and no benchmark score. "
            "Stopping at a clear result tends to overstate the size of the difference."
        )
    if terms.order == "sequential" and len(terms.routers.routes) > 1:
        yield "The routes ran in turn, not side by side."


def _configs(plan: Plan, terms: HarborTerms) -> Json:
    configs: Json = {f"Harbor job config: {cell.name}": cell.config for cell in terms.cells}
    for key, routing in terms.routers.routings.items():
        if routing.config:
            configs[f"Routing config: {routing.origin}"] = routing.config.main
        if diff := HarborNotes.of(plan).config_classes[key]["diff"]:
            configs[f"Difference from the template: {routing.origin}"] = diff
    return configs
