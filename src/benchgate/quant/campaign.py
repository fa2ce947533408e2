"""Carry out an approved campaign, one candidate at a time."""

from functools import partial

from benchgate.errors import NotApproved
from benchgate.profiles.answer import Answer, TurnFailed, total_cost
from benchgate.profiles.runner import TurnRunner
from benchgate.quant import audits, contract, data, judge, prompts
from benchgate.quant.audits import Audit
from benchgate.quant.notebook import Baselines, Candidate, Notebook
from benchgate.quant.scoring import Arena
from benchgate.quant.spec import AUDITOR
from benchgate.quant.terms import QuantTerms, Slot
from benchgate.runs.folder import Run
from benchgate.session.live import Session
from benchgate.util import files
from benchgate.util.logs import log


def remaining(terms: QuantTerms, book: Notebook) -> list[Slot]:
    return terms.slots()[len(book.candidates) :]


def open_arena(run: Run, terms: QuantTerms) -> Arena:
    """Score the baselines. The run keeps a copy of the in-sample bars, for certification to build on."""
    market, _ = data.in_sample(terms.data)
    if market.digest != terms.market:
        raise NotApproved(
            f"The prices in {terms.data.csv} have changed since they were approved. Plan again."
        )
    arena, book = Arena(market, terms.scoring), Notebook.of(run)
    if not book.baselines:
        market.write(book.market_file)
        for name, result in arena.baselines.items():
            book.keep(name, market, result)
        baselines = Baselines(
            market=market.digest,
            synthetic=not terms.data.csv,
            window_starts=arena.starts,
            figures={name: done.figures() | {"fills": done.fills} for name, done in arena.baselines.items()},
            window_sharpes={name: arena.sharpes(done.equity) for name, done in arena.baselines.items()},
        )
        book.append(baselines)
    return arena


def try_one(session: Session, terms: QuantTerms, arena: Arena, book: Notebook, slot: Slot) -> None:
    """Have one candidate written and judged. After a kill, the answers that were paid for are replayed."""
    actor = terms.seats[slot.author]
    candidate = Candidate(
        **slot._asdict(),
        profile=actor.digest,
        route=terms.route_of(slot.author),
        bar=arena.bar(slot.tried),
        cost={"author": 0, "audit": 0},
        model_audit=Audit(result="skipped", evidence=terms.audit_skipped) if terms.audit_skipped else Audit(),
    )
    session.progress.begin(f"Candidate {slot.id}")
    with TurnRunner(session, terms) as runner:
        if source := _write(runner, terms, arena, book, candidate):
            read = partial(_read, runner, terms, candidate)
            result = judge.judge(candidate, source, arena, terms.sandbox, read, session.stop_signal.check)
            if result:
                book.keep(slot.id, arena.market, result)
    candidate.at = files.now()
    book.append(candidate)
    session.progress.add(passed=candidate.verdict == "accepted", errored=bool(candidate.fault))
    log.info(f"{slot.id} is {candidate.verdict}", author=slot.author)


def _write(
    runner: TurnRunner, terms: QuantTerms, arena: Arena, book: Notebook, candidate: Candidate
) -> str | None:
    """Return the author's source; or None, with the candidate rejected."""
    brief, key = prompts.brief(arena, candidate.tried), f"{candidate.id}/author"
    try:
        answer = runner.ask(candidate.author, brief, key=key, timeout_sec=terms.author_timeout_sec)
    except TurnFailed as failure:
        answer, candidate.fault = failure.answer, failure.fault
        candidate.reject("rejected-error", f"The author's call did not complete. {failure}.")
    _charge(candidate, "author", answer)
    candidate.model = answer.served
    files.write_text(book.folder(candidate.id) / "reply.txt", answer.text)
    if candidate.reasons:
        return None
    try:
        source = contract.source_in(answer.text)
    except contract.Rejected as rejection:
        candidate.reject("rejected-contract", str(rejection))
        return None
    files.write_text(book.source_file(candidate.id), source)
    candidate.source_hash = contract.source_hash(source)
    return source


def _read(runner: TurnRunner, terms: QuantTerms, candidate: Candidate, source: str) -> Audit:
    if terms.audit_skipped:
        return candidate.model_audit
    for attempt in range(1, audits.READINGS + 1):
        question, key = audits.question(source, again=attempt > 1), f"{candidate.id}/audit-{attempt}"
        try:
            answer = runner.ask(AUDITOR, question, key=key, timeout_sec=terms.audit_timeout_sec)
        except TurnFailed as failure:
            _charge(candidate, "audit", failure.answer)
            if failure.fault:
                candidate.fault = failure.fault
                return Audit(result="inconclusive", evidence=f"The call did not complete. {failure}.")
            continue  # cut off or filtered, so it has no verdict either
        _charge(candidate, "audit", answer)
        if reading := audits.reading(answer.text):
            return reading
    return Audit(result="inconclusive", evidence=f"None of its {audits.READINGS} replies could be parsed.")


def _charge(candidate: Candidate, part: str, answer: Answer) -> None:
    candidate.cost[part] = total_cost([candidate.cost[part], answer.cost])
    candidate.calls += answer.calls
