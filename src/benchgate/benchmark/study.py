"""Make a Harbor run's study: its routes' results, with where they came from and what limits them."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from benchgate.audit.checklist import Rules
from benchgate.benchmark import collect, official, reused_results
from benchgate.benchmark.events import Look, TasksChanged, Uploaded
from benchgate.benchmark.terms import HarborNotes, HarborTerms, reused_by
from benchgate.meter import ledger
from benchgate.results import accounting, joins
from benchgate.results.outcomes import RouteResults, Study
from benchgate.runs import approval
from benchgate.runs.events import DISTURBANCES, Invocation
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util.files import Json


def of(run: Run) -> Study:
    plan = approval.latest_plan(run)
    terms, calls, arms = HarborTerms.of(plan, run), ledger.read(run.ledger), collect.arms(run, plan)
    in_routes = sum(arm.cost.high or 0 for arm in arms if not arm.reused)
    in_trials = sum(call.committed for call in calls if call.phase == "run")
    study = Study(
        title=", ".join(cell.name for cell in terms.cells),
        arms=arms,
        margin_points=terms.margin_points,
        reward=terms.reward,
        simulated=terms.routers.simulated,
        provenance=list(_provenance(run, plan, terms, arms)),
        limits=list(_limits(run, plan, terms, arms)),
        spend=accounting.spend(plan, calls, discarded=max(in_trials - in_routes, 0)),
        timeline=joins.timeline([replace(call, job=collect.series(call.job)) for call in calls]),
        configs=_configs(plan, terms),
        root=run.folder,
    )
    return accounting.attributed(run, study)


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
        if (cell := terms.cell(job.cell)).rules and not job.reruns:
            items = official.after(run.jobs / job.name, Rules.model_validate(cell.rules), cell.config)
            yield "Checklist", "\n".join(f"{item.result}: {item.name}: {item.detail}" for item in items)
    if looks := run.events.texts(Look):
        yield "Looks", "\n".join(looks)


def _limits(run: Run, plan: Plan, terms: HarborTerms, arms: list[RouteResults]) -> Iterator[str]:
    began = datetime.fromisoformat(approval.history(run)[0]["at"])
    yield from plan.notes.unmetered
    yield from dict.fromkeys(run.events.texts(*DISTURBANCES, TasksChanged))
    for item in reused_by(plan):
        yield f"{item.route} reuses {reused_results.in_words(item, began)}"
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
