"""Join a campaign's notebook, ledger and router records into a study."""

from collections import defaultdict
from collections.abc import Iterator

from benchgate.meter import ledger
from benchgate.meter.ledger import Call
from benchgate.quant import charts, tables
from benchgate.quant.notebook import Candidate, Notebook
from benchgate.quant.spec import AUDITOR
from benchgate.quant.terms import QuantNotes, QuantTerms
from benchgate.results import accounting, joins
from benchgate.results.outcomes import Cost, Outcome, RouteResults, Study, WorkloadSection
from benchgate.router import evidence
from benchgate.runs import approval
from benchgate.runs.events import DISTURBANCES
from benchgate.runs.folder import Run
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.markup import count, some

_NOTHING = Cost(0, 0, "computed")


def study(run: Run) -> Study:
    plan, book, calls = approval.latest_plan(run), Notebook.of(run), ledger.read(run.ledger)
    terms = QuantTerms.of(plan)
    arms = _arms(run, terms, book, calls, auditing=False)
    routes = _routes(terms, arms, _arms(run, terms, book, calls, auditing=True))
    notices = run.events.texts(*DISTURBANCES)
    whole = Study(
        title=f"Quant arena, {terms.data.csv.name if terms.data.csv else 'synthetic market'}",
        arms=arms,
        simulated=terms.simulated,
        provenance=accounting.provenance(run, plan),
        limits=[*_limits(terms, book), *QuantNotes.of(plan).remarks, *plan.notes.unmetered, *notices],
        spend=accounting.spend(plan, calls),
        timeline=joins.timeline(calls),
        configs=terms.configs,
        root=run.folder,
        own=WorkloadSection(
            headline=headline(terms, book),
            tables=[
                tables.yields(routes),
                tables.candidates(book.candidates),
                tables.rejections(book.candidates),
                tables.in_sample(book.baselines, book.candidates),
                tables.certifications(book.certifications),
            ],
            charts=_charts(terms, book),
            data={"quant": as_json(terms, book) | {"author_routes": routes}},
            scored=False,
        ),
    )
    return accounting.attributed(run, whole)


def as_json(terms: QuantTerms, book: Notebook) -> Json:
    return {
        "synthetic": not terms.data.csv,
        "tried": terms.tried_before + len(book.candidates),
        "accepted": [one.id for one in book.candidates if one.verdict == "accepted"],
        "baselines": book.baselines and book.baselines.model_dump(mode="json"),
        "candidates": [
            one.model_dump(mode="json", exclude={"cost"})
            | {"cost_usd": {part: money.usd(amount) for part, amount in one.cost.items()}}
            for one in book.candidates
        ],
        "certifications": [one.model_dump(mode="json") for one in book.certifications],
    }


def _arms(
    run: Run, terms: QuantTerms, book: Notebook, calls: list[Call], *, auditing: bool
) -> list[RouteResults]:
    """Return each author's results, charged with its own calls or else with its candidates' audits."""
    records, decisions = evidence.readings(run), evidence.kept(run, "decisions")
    by_id, arms = {call.id: call for call in calls}, []
    for author in terms.authors:
        own = [one for one in book.candidates if one.author == author]
        job = AUDITOR if auditing else author
        arm = RouteResults(
            name=author,
            outcomes=[_outcome(book, one, number) for number, one in enumerate(own, 1)],
            planned=terms.candidates,
            benchmark="quant",
            entry=terms.seats[author].profile.model,
            cost=_NOTHING,
        )
        if actor := terms.seats.get(job):
            by_trial: dict[str | None, list[Call]] = {
                one.id: [by_id[name] for name in one.calls if name in by_id and by_id[name].job == job]
                for one in own
            }
            joined = records if actor.route and terms.routers.has_records else None
            joins.attach(arm, by_trial, [], actor.reach, joined, decisions)
        arms.append(arm)
    return arms


def _outcome(book: Notebook, candidate: Candidate, number: int) -> Outcome:
    """Make a candidate's outcome.

    A strategy that crashes is a measurement of its author. Only a failed call is an error.
    """
    return Outcome(
        task=f"candidate {number}",
        trial=candidate.id,
        reward=float(candidate.verdict == "accepted"),
        error="CallFailed" if candidate.fault else None,
        message=" ".join(candidate.reasons),
        fault=candidate.fault,
        link=str(book.folder(candidate.id)),
    )


def _routes(terms: QuantTerms, writing: list[RouteResults], auditing: list[RouteResults]) -> list[Json]:
    """Work out each route's yield.

    Where a cost is only bounded, the most that it can be is used, and the yield is a lower bound.
    """
    by_route = defaultdict(list)
    for arm in writing:
        if arm.outcomes:
            by_route[terms.route_of(arm.name)].append(arm)
    routes = []
    for route, arms in by_route.items():
        authors = [arm.name for arm in arms]
        wrote = Cost.total([arm.cost for arm in arms])
        audited = Cost.total([arm.cost for arm in auditing if arm.name in authors])
        total = Cost.total([wrote, audited])
        outcomes = [outcome for arm in arms for outcome in arm.outcomes]
        accepted = sum(outcome.passed for outcome in outcomes)
        routes.append(
            {
                "route": route,
                "authors": authors,
                "tried": len(outcomes),
                "accepted": accepted,
                "writing": _cost(wrote),
                "auditing": _cost(audited),
                "accepted_per_usd": accepted * money.MICRO / total.high if total.high else None,
                "lower_bound": bool(accepted) and total.kind in ("range", "upper-bound"),
            }
        )
    return routes


def _cost(cost: Cost) -> Json:
    ends = {"usd": cost.value, "low_usd": cost.low, "high_usd": cost.high}
    return {"kind": cost.kind} | {name: money.usd(amount) for name, amount in ends.items()}


def headline(terms: QuantTerms, book: Notebook) -> str:
    market = f"the prices in {terms.data.csv.name}" if terms.data.csv else "the synthetic market"
    accepted = [f"{one.id} by {one.author}" for one in book.candidates if one.verdict == "accepted"]
    text = f"{len(accepted)} of {count(len(book.candidates), 'candidate')} accepted on {market}"
    text += f" ({some(accepted, 3)})." if accepted else "."
    if left := len(terms.slots()) - len(book.candidates):
        text += f" The campaign is incomplete: {left} more to try."
    looks = [
        f"{one.candidate} is {'certified' if one.certified else 'not certified'}"
        + (" (forced)" if one.forced else "")
        for one in book.certifications
    ]
    if looks:
        return f"{text} On the holdout, {some(looks, 3)}."
    return text + (" None has been tried on the holdout." if accepted else "")


def _charts(terms: QuantTerms, book: Notebook) -> dict[str, str]:
    if not book.baselines:
        return {}
    ranked = sorted(
        (one.verdict != "accepted", one.verdict != "rejected-no-edge", -one.score.mean_excess, one.tried)
        for one in book.candidates
        if one.score
    )
    best = {rank[-1] for rank in ranked[: charts.MOST]}
    shown = [one for one in book.candidates if one.tried in best]
    which = f", the best {len(shown)} of {len(ranked)}" if len(ranked) > len(shown) else ""
    curves = {f"{one.id}: {one.verdict}": book.curve(one.id) for one in shown}
    rivals = {name: book.curve(name) for name in book.baselines.figures}
    caption = "in sample" + (", on the synthetic market" if not terms.data.csv else "")
    return {
        f"Equity{which}": charts.equity(curves, rivals, caption),
        f"Excess against the bar{which}": charts.excess(shown),
    }


def _limits(terms: QuantTerms, book: Notebook) -> Iterator[str]:
    if not terms.data.csv:
        yield "The market is synthetic. An edge on it says nothing about any real market."
    yield "Acceptance is in sample, in windows that may overlap. Only the holdout shows if an edge lasts."
    if terms.audit_skipped:
        yield f"No model read the sources for leaks. {terms.audit_skipped}"
    if faulted := [one.id for one in book.candidates if one.fault]:
        yield f"A failed call, and not the author, decided {some(faulted)}. Each still counts as a try."
    first: dict[str | None, Candidate] = {}
    for one in book.candidates:
        if one.source_hash and (original := first.setdefault(one.source_hash, one)) is not one:
            yield f"{one.id} has the same source as {original.id}."
    if len(book.certifications) > 1:
        yield f"The holdout was opened {len(book.certifications)} times. Each look makes it less of a test."
