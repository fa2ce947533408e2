"""The one look at the holdout. Nothing that a campaign runs imports this module."""

from pathlib import Path

from benchgate.errors import BadInput, GuardStop, suggest
from benchgate.lifecycle import finish_run
from benchgate.quant import baselines, collect, contract, data, judge, sandbox
from benchgate.quant.audits import Audit
from benchgate.quant.market import Market
from benchgate.quant.notebook import Candidate, Certification, Notebook
from benchgate.quant.settings import Sandbox
from benchgate.quant.terms import QuantTerms
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.store.location import store_of

MIN_DAYS = 20


def find(book: Notebook, name: str) -> Candidate:
    by_id = {candidate.id: candidate for candidate in book.candidates}
    if name.lower() not in by_id:
        accepted = [candidate.id for candidate in book.candidates if candidate.verdict == "accepted"]
        raise BadInput(
            f"Run {book.run.id} has no candidate `{name}`.{suggest(name, by_id)} "
            f"Accepted: {', '.join(accepted) or 'none'}."
        )
    return by_id[name.lower()]


def certify(run: Run, name: str, *, force: bool = False, holdout: Path | None = None) -> Certification:
    """Run a candidate on the holdout. The result is in the notebook before anyone sees it."""
    terms = QuantTerms.of_run(run)
    if holdout and not terms.data.csv:
        raise BadInput("The synthetic market has a holdout of its own, so --holdout does not apply.")
    source_of_days = terms.data.model_copy(update={"holdout": holdout or terms.data.holdout})
    with store_of(run.folder.parent).lock(".certifying"), run.owned():
        book = Notebook.of(run)
        candidate = find(book, name)
        source, seen = _source(book, candidate), Market.read(book.market_file)
        if seen.digest != terms.market:
            raise BadInput(f"{book.market_file} is not the campaign's market. Restore the file from a copy.")
        if (refusals := _refusals(run, terms, candidate)) and not force:
            raise GuardStop(" ".join([*refusals, "--force goes on, and is recorded in the notebook."]))
        box = sandbox.find(terms.sandbox)
        if source_of_days.holdout:
            sandbox.refuse_if_visible(box, source_of_days.holdout)
        later, remarks = data.holdout(source_of_days, seen)
        if len(later) < MIN_DAYS:
            raise BadInput(
                f"The holdout has {len(later)} days, and a Sharpe ratio needs at least {MIN_DAYS}."
            )
        result = _examine(candidate, source, seen, later, terms, box)
        result.forced, result.remarks = refusals, remarks
        book.append(result)
        finish_run.refresh(run, collect.study)
    return result


def _source(book: Notebook, candidate: Candidate) -> str:
    path = book.source_file(candidate.id)
    if not candidate.source_hash:
        raise BadInput(f"{candidate.id} has no source to certify. {' '.join(candidate.reasons)}")
    source = path.read_bytes().decode(errors="replace") if path.is_file() else ""
    if contract.source_hash(source) != candidate.source_hash:
        raise BadInput(f"{path} is not the source that the campaign judged. Restore the file from a copy.")
    return source


def _refusals(run: Run, terms: QuantTerms, candidate: Candidate) -> list[str]:
    """Say why the holdout may not be used.

    Another campaign on the same market, under the same output folder, shares the holdout.
    """
    result = []
    if candidate.verdict != "accepted":
        result.append(f"{candidate.id} was not accepted: it is {candidate.verdict}.")
    earlier = [
        (row.at, other.id, row.candidate)
        for other in registry.under(run.folder.parent)
        if (book := Notebook.of(other)).baselines and book.baselines.market == terms.market
        for row in book.certifications
        if row.source_hash == candidate.source_hash
    ]
    if earlier:
        at, run_id, name = min(earlier)
        result.append(f"This source has seen the holdout already, as {name} of run {run_id} on {at[:10]}.")
    return result


def _examine(
    candidate: Candidate, source: str, seen: Market, later: Market, terms: QuantTerms, box: Sandbox
) -> Certification:
    """Score a strategy on the holdout.

    The strategy runs through both parts, so that it is warm, and only the later days are scored.
    """
    whole, rules = seen.followed_by(later), terms.scoring
    rivals = {name: done.figures(len(seen)) for name, done in baselines.run(whole, rules.cost_bps).items()}
    try:
        result, audit = judge.examine(source, whole, rules, box)
    except contract.Rejected as rejection:
        figures, reasons = None, [str(rejection)]
        audit = Audit(result="leak", evidence=str(rejection)) if rejection.fault == "leak" else Audit()
    else:
        figures = result.figures(len(seen))
        reasons = [audit.evidence] if audit.result != "clean" else []
        if unbeaten := [name for name, rival in rivals.items() if not figures["sharpe"] > rival["sharpe"]]:
            reasons.append(f"Its Sharpe does not beat that of {', '.join(unbeaten)}.")
    return Certification(
        candidate=candidate.id,
        source_hash=contract.source_hash(source),
        holdout=later.digest,
        first_day=later.dates[0],
        last_day=later.dates[-1],
        mechanical_audit=audit,
        figures=figures,
        baselines=rivals,
        certified=not reasons,
        reasons=reasons,
    )
