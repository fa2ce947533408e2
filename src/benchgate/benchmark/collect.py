"""Join a run's trials, ledger and router records into the outcomes from which a report is made."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from pydantic_core import from_json

from benchgate.benchmark import conditions, differences
from benchgate.benchmark.events import TasksChanged, TrialsBroke
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.terms import Cell
from benchgate.meter import ledger
from benchgate.meter.ledger import Call
from benchgate.results import agent_options, caching, faults, harbor_jobs, joins, rewards
from benchgate.results.designs import bare_name
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.router import evidence, guards
from benchgate.router.terms import Route
from benchgate.runs import approval
from benchgate.runs.events import ConfigChanged, Sleep
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.trees import dig

type _Span = tuple[datetime, datetime]


def sessions(trial: Path) -> set[str]:
    """List the sessions that a trial may have used.

    Terminus names its session after the trial. Other agents leave theirs in the trajectory.
    """
    result = {f"{trial.name}__agent"}
    steps = trial.glob("steps/*/agent/trajectory*.json") if (trial / "steps").is_dir() else ()
    for path in (*(trial / "agent").glob("trajectory*.json"), *steps):
        with suppress(OSError, ValueError):
            if session := _session_id(path):
                result.add(str(session))
    return result


def _session_id(trajectory: Path) -> object:
    """Read a trajectory's session id.

    The agent can write this file. The id comes near its start, so one too large to read still joins.
    """
    with suppress(ValueError), files.open_regular(trajectory) as file:
        if session := dig(from_json(file.read(4096), allow_partial=True), "session_id"):
            return session
    return dig(files.parse(files.read_limited(trajectory)), "session_id")


def _assign(calls: list[Call], folders: list[Path]) -> dict[str | None, list[Call]]:
    """Group calls by the name of their trial, and under None those that belong to no known trial."""
    owners = {session: folder.name for folder in folders for session in sessions(folder)}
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
    edits: list[TasksChanged]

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
            run.events.of(TasksChanged),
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
    if not fault and not outcome.passed and (refusal := faults.refusal_of(calls)):
        outcome.error = faults.REFUSED[refusal]
        outcome.message = calls[-1].error or ""
    outcome.end_on(fault or ("ours" if outcome.trial in events.broken else None))
    if _overlaps(outcome, events.other_routing):  # even a pass may be another route's
        outcome.fault, outcome.late_fault = "route", None
    if any(_may_have_read(outcome, edit) for edit in events.edits):  # even a pass may be another task's
        outcome.fault = "ours"
        outcome.late_fault = None


def _may_have_read(outcome: Outcome, edit: TasksChanged) -> bool:
    if edit.tasks is not None and bare_name(outcome.task) not in map(bare_name, edit.tasks):
        return False
    return edit.since is not None and _overlaps(outcome, [_span(edit.since, edit.at)])


class _Evidence:
    """What a run has recorded of its calls, read once for all its jobs."""

    def __init__(self, run: Run, terms: HarborTerms, calls: list[Call] | None) -> None:
        self._run, self._terms = run, terms
        self._calls = [call for call in calls or ledger.read(run.ledger) if call.phase == "run"]
        self._records, self._decisions = evidence.readings(run, self._calls), evidence.kept(run, "decisions")
        self._restarts = [record["at"] for record in approval.history(run)]
        self._events = _Events.of(run, self._restarts)

    def attach(self, arm: RouteResults, jobs: list[Job]) -> None:
        """Give the trials of these jobs their calls, costs and faults."""
        terms, names = self._terms, {job.name for job in jobs}
        calls = [call for call in self._calls if call.job in names]
        folders = [parent / name for parent in (self._run.set_aside, self._run.jobs) for name in names]
        by_trial = _assign(calls, [trial for folder in folders for trial in folder.glob("*/")])
        strays, metered = self._strays(arm, by_trial), terms.metering == "meter"
        for outcome in arm.outcomes:
            own = by_trial[outcome.trial]
            missed = metered and not strays and not own and bool(outcome.error or calls)
            _mark_fault(outcome, own, self._events, missed_the_meter=missed)
        route = terms.routers.route(jobs[0].route)
        has_records = terms.routers.has_records
        if route.api:
            joins.attach_replies(arm, by_trial, strays, route.reach)
        else:
            records = self._records if metered and has_records else None
            joins.attach(arm, by_trial, strays, route.reach, records, self._decisions)
        for call in calls:  # no other job needs these, and a large run's take much memory
            self._records.pop(call.id, None)
        caching.add_subsidies(arm.outcomes)
        if guards.miscounts(terms.routers, route):
            arm.cost_doubt = guards.NO_COST_VERDICT
        if not metered and not has_records:
            arm.cost = Cost()

    def _strays(self, arm: RouteResults, by_trial: dict[str | None, list[Call]]) -> list[Call]:
        """Return the calls that may belong to a finished trial, though nothing links them to one.

        A killed trial loses its link. But when every finished trial has its calls, a session that is
        left over can only be that of a discarded one.
        """
        all_linked = all(by_trial[outcome.trial] or outcome.error for outcome in arm.outcomes)
        cut_at = self._restarts[-1] if arm.complete else files.now()
        return [call for call in by_trial[None] if not (call.session and all_linked and call.at < cut_at)]


def arms_by_job(
    run: Run, terms: HarborTerms, calls: list[Call] | None = None
) -> Iterator[tuple[Job, RouteResults]]:
    """Read each job. A route's rounds or looks make one arm, which comes with the first of their jobs."""
    recorded, together = _Evidence(run, terms, calls), defaultdict(list)
    for job in terms.jobs:
        together[job.cell, job.route, job.name if job.reruns else None].append(job)
    for jobs in together.values():
        recorded.attach(arm := _read(run, terms, jobs), jobs)
        yield jobs[0], arm


def _read(run: Run, terms: HarborTerms, jobs: list[Job]) -> RouteResults:
    cell = terms.cell(jobs[0].cell)
    route = terms.routers.route(jobs[0].route)
    planned = sum(job.trials for job in jobs)
    parts, outcomes = list[RouteResults](), list[Outcome]()
    for job in (job for job in jobs if (run.jobs / job.name).is_dir()):
        parts += (own := harbor_jobs.read(run.jobs / job.name))
        for outcome in (outcome for part in own for outcome in part.outcomes):
            outcome.look = job.look or 1
            outcomes.append(outcome)
    rewards.score(outcomes, terms.reward)
    return replace(
        parts[0] if parts else RouteResults(name=""),
        name=route.name,
        outcomes=outcomes,
        planned=planned,
        damaged=[item for part in parts for item in part.damaged if len(outcomes) < planned],
        entry=route.entry,
        group=cell.name,
        agent=cell.as_run_by(route.name).agent.name,
        benchmark=cell.benchmark.name,
        versions={},
        settings=_settings(parts, terms, cell, route),
        knows_its_tasks=True,
        setup=conditions.setup(terms, cell, route.name),
    )


def _settings(parts: list[RouteResults], terms: HarborTerms, cell: Cell, route: Route) -> dict[str, str]:
    """Add what the route is to a job's settings, in place of the options that only follow from that."""
    recorded = parts[0].settings if parts else {}
    kept = {
        name: value
        for name, value in recorded.items()
        if not differences.follows_from_route(cell, name.removeprefix(agent_options.PREFIX))
    }
    if cell.setups:
        kept.pop("extra instructions", None)
    return kept | differences.settings(terms, cell, route)


def fault_decided(run: Run, terms: HarborTerms) -> list[tuple[Job, dict[str, str]]]:
    """Return each job with its faulted trials that no job repeats yet, in the form of `Job.reruns`."""
    repeated = {trial for job in terms.jobs for trial in job.reruns}
    return [
        (job, trials)
        for job, arm in arms_by_job(run, terms)
        if not job.dropped
        and (trials := {o.trial: o.selector for o in arm.outcomes if o.fault and o.trial not in repeated})
    ]


def ran(run: Run, terms: HarborTerms, calls: list[Call] | None = None) -> dict[tuple[str, str], RouteResults]:
    """Read the trials that the run itself paid for, by cell and route."""
    routes: dict[tuple[str, str], RouteResults] = {}
    for job, arm in arms_by_job(run, terms, calls):
        if job.reruns:
            first = routes[job.cell, job.route]
            first.cost_by_task &= arm.cost_by_task or not arm.outcomes
            first.add_reruns(job.reruns, arm.outcomes)
        else:
            routes[job.cell, job.route] = arm
    return routes
