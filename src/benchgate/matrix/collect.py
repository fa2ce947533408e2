"""Join a matrix's trials, ledger and router records into a study, and add the matrix's own table."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import product
from statistics import fmean

from benchgate.matrix import records, shots
from benchgate.matrix.records import AGAIN, MODEL_LABELLED, Trial
from benchgate.matrix.spec import ANALYST, JUDGE
from benchgate.matrix.terms import Benchmark, Cell, MatrixTerms
from benchgate.meter import ledger
from benchgate.meter.ledger import Call
from benchgate.profiles import journal
from benchgate.profiles.planning import real_money
from benchgate.profiles.runner import SEARCH_ENTRY
from benchgate.results import accounting, caching, joins
from benchgate.results.figures import MatrixSpend
from benchgate.results.outcomes import Cost, Outcome, RouteResults, Study, Table, WorkloadSection
from benchgate.router import evidence, guards
from benchgate.runs import approval
from benchgate.runs.events import DISTURBANCES
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.markup import count, some

type _ByTrial = dict[str | None, list[Call]]


@dataclass(frozen=True, slots=True)
class CellResult:
    """A trial, less its transcripts."""

    outcome: Outcome
    score: float
    first: bool
    exact: bool | None
    lost: bool


def _result(trial: Trial) -> CellResult:
    best = trial.best
    outcome = Outcome(
        trial.task,
        trial.id,
        None if best.error else float(best.resolved),
        trial.checksum,
        error=best.error,
        message=best.message,
        fault=trial.fault,
        started=datetime.fromisoformat(trial.started),
        ended=datetime.fromisoformat(trial.ended),
    )
    exact = best.detail.get("exact_match") if "f1" in best.detail else None
    lost = not best.resolved and any(attempt.error == "Lost" for attempt in trial.attempts)
    return CellResult(outcome, best.score or 0, trial.attempts[0].resolved, exact, lost)


class _Books:
    """The run's calls by trial and by who made them. The judge's are no cell's cost."""

    def __init__(self, run: Run, terms: MatrixTerms, calls: list[Call]) -> None:
        self._terms, self._decisions = terms, evidence.kept(run, "decisions")
        self._records = evidence.readings(run) if terms.routers.has_records else None
        self._calls: dict[tuple[str, bool], _ByTrial] = defaultdict(lambda: defaultdict(list))
        for call in calls:
            if call.phase == "run":
                self._calls[call.job, is_search(call)][records.trial_of(call)].append(call)

    def attach(self, arm: RouteResults) -> None:
        """Join a cell's calls to its trials.

        The cell's own model calls are its traffic. Searches and the analyst add to its cost.
        """
        self._join(arm, arm.name)
        if any(self._calls[ANALYST, False].get(outcome.trial) for outcome in arm.outcomes):
            steering = RouteResults(arm.name, [replace(outcome) for outcome in arm.outcomes])
            self._join(steering, ANALYST)
            arm.cost_by_task &= steering.cost_by_task
            for outcome, steered in zip(arm.outcomes, steering.outcomes, strict=True):
                outcome.cost = Cost.total([outcome.cost, steered.cost])
        for outcome, job in product(arm.outcomes, (arm.name, ANALYST)):
            searches = self._calls[job, True].get(outcome.trial, [])
            outcome.cost = Cost.total([outcome.cost, *map(_search_cost, searches)])

    def _join(self, arm: RouteResults, name: str) -> None:
        actor = self._terms.seats[name]
        known = self._records if actor.route else None
        joins.attach(arm, self._calls[name, False], [], actor.reach, known, self._decisions)
        caching.add_subsidies(arm.outcomes)
        routers = self._terms.routers
        if actor.route and actor.converses and guards.miscounts(routers, routers.route(actor.route)):
            arm.cost_doubt = guards.NO_COST_VERDICT


def is_search(call: Call) -> bool:
    return call.entry == SEARCH_ENTRY and not call.reserved_tokens


def _search_cost(call: Call) -> Cost:
    if call.cost is None:
        return Cost(0, call.reserved, "range")
    return Cost(call.cost, call.cost, "billed" if call.kind == "billed" else "computed")


def _arm(
    terms: MatrixTerms, benchmark: Benchmark, cell: Cell, results: list[CellResult], kept: _Books
) -> RouteResults:
    outcomes = {result.outcome.trial: result.outcome for result in results}
    firsts = sorted((o for o in outcomes.values() if not o.trial.endswith(AGAIN)), key=lambda o: o.trial)
    arm = RouteResults(
        cell.name,
        firsts,
        planned=benchmark.tasks * terms.repetitions,
        group=benchmark.name,
        benchmark=benchmark.name,
        agent=terms.method(cell),
        entry=terms.seats[cell.name].profile.model,
        needs_gold=cell.best_of * cell.rounds > 1,
    )
    arm.settings = {"method": terms.method(cell)} | {
        name: str(terms.seats[cell.name].profile.behaviour.get(name, "unset"))[:60]
        for other in terms.cells
        for name in terms.seats[other.name].profile.behaviour
    }
    kept.attach(arm)
    kept.attach(RouteResults(cell.name, [o for o in outcomes.values() if o.trial.endswith(AGAIN)]))
    for outcome in outcomes.values():
        outcome.rerun = outcomes.get(outcome.trial + AGAIN)
    arm.cost = Cost.total([outcome.latest.cost for outcome in arm.outcomes])
    return arm


def row(arm: RouteResults, results: list[CellResult]) -> Json:
    """Summarize one cell.

    Errors and empty answers stay in every denominator but that of `resolve_rate_answered`.
    """
    by_trial = {result.outcome.trial: result for result in results}
    counted = [by_trial[o.latest.trial] for o in arm.outcomes]
    has_exact = any(result.exact is not None for result in counted)

    def mean(values: list[float]) -> float | None:
        return fmean(values) if values else None

    return {
        "benchmark": arm.group,
        "cell": arm.name,
        "n": len(counted),
        "resolved": sum(result.outcome.passed for result in counted),
        "errored": sum(bool(result.outcome.error) for result in counted),
        "resolve_rate": mean([result.outcome.passed for result in counted]),
        "resolve_rate_answered": mean([r.outcome.passed for r in counted if not r.outcome.error]),
        "first_shot_rate": mean([result.first for result in counted]),
        "mean_score": mean([result.score for result in counted]),
        "exact_match": mean([bool(result.exact) for result in counted]) if has_exact else None,
        "cost_usd": money.usd(arm.cost.value),
    }


def _table(terms: MatrixTerms, rows: list[Json], judge_cost: int) -> Table:
    def share(value: float | None) -> str:
        return "none" if value is None else f"{value:.1%}"

    shares = {"Rate": "resolve_rate"}
    shares |= {"Without errors": "resolve_rate_answered"} if any(row["errored"] for row in rows) else {}
    shares |= {"First shot": "first_shot_rate"} if any(c.best_of * c.rounds > 1 for c in terms.cells) else {}
    shares |= {"Mean score": "mean_score"} if any(r["mean_score"] != r["resolve_rate"] for r in rows) else {}
    shares |= {"Exact match": "exact_match"} if any(row["exact_match"] is not None for row in rows) else {}
    cells = [
        [
            row["benchmark"] + (f" ({MODEL_LABELLED})" if row["model_labelled"] else ""),
            row["cell"],
            row["profile"].removeprefix("sha256:")[:8],
            f"{row['resolved']} / {row['errored']} of {row['n']}",
            *(share(row[key]) for key in shares.values()),
            money.show_usd(row["cost_usd"]),
        ]
        for row in rows
    ]
    note = "Errors and empty answers count as wrong."
    if terms.search or ANALYST in terms.seats:
        note += " A cell's cost includes its searches and its analyst."
    if JUDGE in terms.seats:
        note += f" The judge cost {money.show(judge_cost)}, which is in no cell's cost."
    head = ["Benchmark", "Cell", "Profile", "Resolved / errored", *shares, "Cost"]
    return Table("Matrix" + (" (simulated)" if terms.simulated else ""), head, cells, note)


def _limits(terms: MatrixTerms, benchmarks: list[Benchmark], results: list[CellResult]) -> Iterator[str]:
    yield from real_money(terms)
    if judged := [benchmark.name for benchmark in benchmarks if benchmark.needs_judge]:
        yield f"The grades of {some(judged)} are {MODEL_LABELLED}, by {terms.seats[JUDGE].profile.model}."
    if picked := [cell.name for cell in terms.cells if cell.best_of * cell.rounds > 1]:
        yield (
            f"{some(picked)}: the grader picks the best answer and says when to stop, which nothing can "
            "do without the gold. The first shot's rate is what one unaided answer gets."
        )
    if lost := sum(result.lost and not result.outcome.rerun for result in results):
        yield (
            f"The run stopped during a call of {count(lost, 'trial')}. No call was sent twice, so each "
            "counts as a fault of ours. `resume --rerun-faults` repeats them."
        )


def study(run: Run) -> Study:
    plan, calls = approval.latest_plan(run), ledger.read(run.ledger)
    terms = MatrixTerms.of(plan)
    abandoned = journal.abandoned(run, calls)
    unavailable = records.unavailable(run, terms)
    kept = _Books(run, terms, [call for call in calls if call.id not in abandoned])
    results: dict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for trial in records.trials(run):
        results[trial.benchmark, trial.cell].append(_result(trial))

    benchmarks = [b for b in terms.benchmarks if b.name not in unavailable] or terms.benchmarks
    arms, rows = list[RouteResults](), list[Json]()
    for benchmark, cell in product(benchmarks, terms.cells):
        arms.append(arm := _arm(terms, benchmark, cell, results[benchmark.name, cell.name], kept))
        labels = {"profile": terms.seats[cell.name].digest, "model_labelled": benchmark.needs_judge}
        rows.append(row(arm, results[benchmark.name, cell.name]) | labels)
    rows.sort(key=lambda row: (row["benchmark"], -(row["resolve_rate"] or 0)))

    judge_cost = sum(call.committed for call in calls if (call.phase, call.job) == ("run", JUDGE))
    whole = Study(
        title=", ".join(benchmark.name for benchmark in benchmarks),
        arms=arms,
        margin_points=terms.margin_points,
        simulated=terms.simulated,
        provenance=accounting.provenance(run, plan),
        limits=[
            *(f"{name} is unavailable, and did not run. {why}" for name, why in unavailable.items()),
            *_limits(terms, benchmarks, [result for own in results.values() for result in own]),
            *plan.notes.unmetered,
            *run.events.texts(*DISTURBANCES),
        ],
        spend=_spend(plan, calls, arms, abandoned),
        timeline=joins.timeline(calls),
        configs=terms.configs,
        root=run.folder,
        trajectories=partial(shots.trajectories, run),
        own=WorkloadSection(
            tables=[_table(terms, rows, judge_cost)], data={"matrix": rows, "unavailable": unavailable}
        ),
    )
    return accounting.attributed(run, whole)


def _spend(plan: Plan, calls: list[Call], arms: list[RouteResults], abandoned: set[str]) -> MatrixSpend:
    counted = {outcome.latest.trial for arm in arms for outcome in arm.outcomes}

    def total(wanted: Callable[[Call], bool]) -> float | None:
        return money.usd(sum(call.committed for call in calls if call.phase == "run" and wanted(call)))

    def is_discarded(call: Call) -> bool:
        return call.job != JUDGE and (records.trial_of(call) not in counted or call.id in abandoned)

    return {
        **accounting.spend(plan, calls),
        "judge_usd": total(lambda call: call.job == JUDGE),
        "analyst_usd": total(lambda call: call.job == ANALYST),
        "search_usd": total(is_search),
        "discarded_usd": total(is_discarded),
    }
