"""Join a run's trials, ledger and router records into the outcomes from which a report is made."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from pydantic_core import from_json

from benchgate.audit.checklist import Rules
from benchgate.benchmark import official, reused_results, rounds
from benchgate.benchmark.events import Look, TasksChanged, TrialsBroke, Uploaded
from benchgate.benchmark.terms import HarborNotes, HarborTerms, Job, reused_by
from benchgate.meter import ledger
from benchgate.meter.ledger import Call
from benchgate.results import accounting, caching, faults, harbor_jobs, joins, rewards
from benchgate.results.outcomes import Cost, Outcome, RouteResults, Study
from benchgate.router import evidence
from benchgate.runs import approval
from benchgate.runs.events import DISTURBANCES, ConfigChanged, Invocation, Sleep
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.trees import dig

type _Span = tuple[datetime, datetime]


def _sessions(trial: Path) -> set[str]:
    """Terminus names its session after the trial. Other agents leave theirs in the trajectory."""
    found = {f"{trial.name}__agent"}
    for path in (*trial.glob("agent/trajectory*.json"), *trial.glob("steps/*/agent/trajectory*.json")):
        with suppress(OSError, ValueError):
            if session := _session_id(path):
                found.add(str(session))
    return found


def _session_id(trajectory: Path) -> object:
    """The agent can write this file. The id comes near its start, so one too large to read still joins."""
    with suppress(ValueError), files.open_regular(trajectory) as file:
        if session := dig(from_json(file.read(64 << 10), allow_partial=True), "session_id"):
            return session
    return dig(files.parse(files.read_limited(trajectory)), "session_id")


def _assign(calls: list[Call], folders: list[Path]) -> dict[str | None, list[Call]]:
    """Calls by the name of their trial, and under None those that belong to no known trial."""
    owners = {session: folder.name for folder in folders for session in _sessions(folder)}
    assigned = defaultdict(list)
    for call in calls:
        session = call.session or ""
        assigned[owners.get(session) or owners.get(session.partition("__agent")[0] + "__agent")].append(call)
    return assigned


@dataclass(frozen=True)
class _Events:
    """What befell a run, and may have decided its trials."""

    sleeps: list[_Span]
    other_routing: list[_Span]
    """While the router may have followed a config that was not approved."""
    broken: set[str]
    """The trials that stopped the run by breaking in a row."""

    @classmethod
    def of(cls, run: Run, restarts: list[str]) -> "_Events":
        changes = (event.at for event in run.events.of(ConfigChanged))
        return cls(
            [_span(sleep.began, sleep.ended) for sleep in run.events.of(Sleep)],
            [
                _span(at, min((later for later in restarts if later > at), default=files.now()))
                for at in changes
            ],
            {trial for event in run.events.of(TrialsBroke) for trial in event.trials},
        )


def _span(began: str, ended: str) -> _Span:
    return datetime.fromisoformat(began), datetime.fromisoformat(ended)


def _overlaps(outcome: Outcome, spans: list[_Span]) -> bool:
    started, ended = outcome.started, outcome.ended
    return bool(started and ended and any(first < ended and started < last for first, last in spans))


def _mark_fault(outcome: Outcome, calls: list[Call], events: _Events, *, missed_the_meter: bool) -> None:
    fault = faults.of_calls(outcome, calls) if calls else outcome.ended_on
    if missed_the_meter or _overlaps(outcome, events.sleeps):
        fault = "ours"
    outcome.end_on(fault or ("ours" if outcome.trial in events.broken else None))
    if _overlaps(outcome, events.other_routing):  # even a pass may be another route's
        outcome.fault, outcome.late_fault = "route", None


def _series(job: str) -> str:
    return job.partition(".round-")[0]


def arms_by_job(run: Run, terms: HarborTerms) -> Iterator[tuple[Job, RouteResults]]:
    """A route's rounds make one arm, which comes with the first of their jobs."""
    everything = ledger.read(run.ledger)
    records, decisions = evidence.kept(run, "records"), evidence.kept(run, "decisions")
    restarts = [record["at"] for record in approval.history(run)]
    events = _Events.of(run, restarts)
    together = defaultdict(list)
    for job in rounds.kept_jobs(run, terms.jobs):
        together[_series(job.name)].append(job)
    for jobs in together.values():
        job, names, planned = jobs[0], {job.name for job in jobs}, sum(job.trials for job in jobs)
        cell, route = terms.cell(job.cell), terms.routers.route(job.route)
        folders = [run.jobs / job.name for job in jobs if (run.jobs / job.name).is_dir()]
        parts = [part for folder in folders for part in harbor_jobs.read(folder)]
        outcomes = [outcome for part in parts for outcome in part.outcomes]
        arm = replace(
            parts[0] if parts else RouteResults(name=""),
            name=route.name,
            outcomes=outcomes,
            planned=planned,
            damaged=[item for part in parts for item in part.damaged if len(outcomes) < planned],
            entry=route.entry,
            group=cell.name,
            agent=cell.agent.name,
            benchmark=cell.benchmark.name,
            versions={},
            knows_its_tasks=True,
        )
        rewards.score(outcomes, terms.reward)
        calls = [call for call in everything if call.job in names and call.phase == "run"]
        trials = [
            path
            for parent in (run.folder / "set-aside", run.jobs)
            for name in names
            for path in (parent / name).glob("*/")
        ]
        by_trial = _assign(calls, trials)
        # A killed trial loses its link. But when every finished trial has its calls,
        # a session that is left over can only be that of a discarded one.
        all_linked = all(by_trial[outcome.trial] or outcome.error for outcome in arm.outcomes)
        cut_at = restarts[-1] if len(arm.outcomes) >= planned else files.now()
        strays = [call for call in by_trial[None] if not (call.session and all_linked and call.at < cut_at)]
        joinable = terms.metering == "meter" and not strays
        for outcome in arm.outcomes:
            own = by_trial[outcome.trial]
            missed = joinable and not own and bool(outcome.error or calls)
            _mark_fault(outcome, own, events, missed_the_meter=missed)
        isolated = terms.metering == "meter" and terms.routers.has_records
        joins.attach(arm, by_trial, strays, route.reach, records if isolated else None, decisions)
        caching.add_subsidies(arm.outcomes, route.reach)
        if terms.metering == "direct" and not terms.routers.has_records:
            arm.cost = Cost()
        yield job, arm


def fault_decided(run: Run, terms: HarborTerms) -> list[tuple[Job, dict[str, str]]]:
    """Each job with trials that a fault decided and that no job repeats yet, as `Job.reruns` takes them."""
    repeated = {trial for job in terms.jobs for trial in job.reruns}
    return [
        (job, trials)
        for job, arm in arms_by_job(run, terms)
        if (trials := {o.trial: o.selector for o in arm.outcomes if o.fault and o.trial not in repeated})
    ]


def arms(run: Run, plan: Plan) -> list[RouteResults]:
    """Cell by cell, in the order of the spec's routes, each as far as its last round."""
    terms, last = HarborTerms.of(plan, run), rounds.last_rounds(run)
    ran: dict[tuple[str, str], RouteResults] = {}
    for job, arm in arms_by_job(run, terms):
        if job.reruns:
            first = ran[job.cell, job.route]
            first.cost_by_task &= arm.cost_by_task or not arm.outcomes
            first.add_reruns(job.reruns, arm.outcomes)
        else:
            ran[job.cell, job.route] = arm
    found = []
    for cell in terms.cells:
        own = [arm for arm in ran.values() if arm.group == cell.name]
        for item in (item for item in reused_by(plan) if item.cell == cell.name):
            own.insert(item.position, reused_results.kept(run, item))
        rewards.choose(own, terms.reward)
        if cell.rounds:
            own = [
                rounds.up_to(arm, last.get((cell.name, arm.name), len(cell.rounds)), terms, cell)
                for arm in own
            ]
        found += own
    return found


def study(run: Run) -> Study:
    plan = approval.latest_plan(run)
    terms, calls = HarborTerms.of(plan, run), ledger.read(run.ledger)
    sides = arms(run, plan)
    invocations = [event.text for event in run.events.of(Invocation) if event.phase == "run"]
    agents = sorted({arm.settings["agent"] for arm in sides if "agent" in arm.settings})
    provenance = [
        *accounting.provenance(run, plan, f"Harbor {terms.harbor.version}", *agents),
        ("Invocations", "\n".join(invocations) or "none"),
        (
            "Uploaded",
            "\n".join(run.events.texts(Uploaded)) or "nothing",
        ),
    ]
    provenance.append(("Status", official.state(run, terms, complete=all(arm.complete for arm in sides))))
    for job in terms.jobs:
        if (cell := terms.cell(job.cell)).rules and not job.reruns:
            items = official.after(run.jobs / job.name, Rules.model_validate(cell.rules), cell.config)
            provenance.append(
                ("Checklist", "\n".join(f"{item.result}: {item.name}: {item.detail}" for item in items))
            )
    if taken := run.events.texts(Look):
        provenance.append(("Looks", "\n".join(taken)))
    began = datetime.fromisoformat(approval.history(run)[0]["at"])
    limits = [
        *plan.notes.unmetered,
        *dict.fromkeys(run.events.texts(*DISTURBANCES, TasksChanged)),
        *(f"{item.route} reuses {reused_results.in_words(item, began)}" for item in reused_by(plan)),
    ]
    if terms.deviations:
        limits.append(f"Deviates from the benchmark in: {', '.join(terms.deviations)}. Unofficial.")
    if any(arm.is_sample for arm in sides):
        limits.append(
            "A route that stopped early has a verdict on a sample of the tasks, and no benchmark score. "
            "Stopping at a clear result tends to overstate the size of the difference."
        )
    if terms.order == "sequential" and len(terms.routers.routes) > 1:
        limits.append("The routes ran in turn, not side by side.")
    in_routes = sum(arm.cost.high or 0 for arm in sides if not arm.reused)
    in_trials = sum(call.committed for call in calls if call.phase == "run")
    configs: Json = {f"Harbor job config: {cell.name}": cell.config for cell in terms.cells}
    for key, routing in terms.routers.routings.items():
        configs |= {f"Routing config: {routing.origin}": routing.config.main} if routing.config else {}
        configs |= (
            {f"Difference from the template: {routing.origin}": diff}
            if (diff := HarborNotes.of(plan).config_classes[key]["diff"])
            else {}
        )
    whole = Study(
        title=", ".join(cell.name for cell in terms.cells),
        arms=sides,
        margin_points=terms.margin_points,
        reward=terms.reward,
        simulated=terms.routers.simulated,
        provenance=provenance,
        limits=limits,
        spend=accounting.spend(plan, calls, discarded=max(in_trials - in_routes, 0)),
        timeline=joins.timeline([replace(call, job=_series(call.job)) for call in calls]),
        configs=configs,
        root=run.folder,
    )
    return accounting.attributed(run, whole)
