"""Take one candidate from its source to its verdict."""

from collections.abc import Callable
from functools import partial

from benchgate.quant import audits, strategy
from benchgate.quant.audits import Audit
from benchgate.quant.backtest import Backtest
from benchgate.quant.contract import Fault, Rejected
from benchgate.quant.notebook import Candidate, Verdict
from benchgate.quant.scoring import Arena
from benchgate.quant.settings import Sandbox

VERDICTS: dict[Fault, Verdict] = {
    "leak": "rejected-leak",
    "contract": "rejected-contract",
    "error": "rejected-error",
}


def judge(
    candidate: Candidate,
    source: str,
    arena: Arena,
    box: Sandbox,
    read: Callable[[str], Audit],
    check: Callable[[], None] = lambda: None,
) -> Backtest | None:
    """Fill in the audits, the score and the verdict. Returns the backtest, if it was scored.

    `read` is the model's audit. It costs money, so it comes after the checks that are free.
    """
    play = partial(strategy.run, source, cost_bps=arena.rules.cost_bps, box=box, check=check)
    try:
        whole = play(arena.market)
        candidate.mechanical_audit = audits.mechanical(play, arena.market, whole, arena.rules.warmup_days)
        if candidate.mechanical_audit.result != "clean":
            raise Rejected("leak", candidate.mechanical_audit.evidence)
    except Rejected as rejection:
        if rejection.fault == "leak":
            candidate.mechanical_audit = Audit(result="leak", evidence=str(rejection))
        candidate.reject(VERDICTS[rejection.fault], str(rejection))
        return None
    candidate.model_audit = reading = read(source)
    candidate.score = arena.score(whole)
    if reading.result == "leak":
        candidate.reject("rejected-leak", f"The auditing model found a leak: {reading.evidence}")
    elif reading.result not in ("clean", "skipped"):
        verdict: Verdict = "rejected-error" if candidate.fault else "rejected-leak"
        candidate.reject(verdict, f"The model's audit is inconclusive. {reading.evidence}")
    elif shortfalls := candidate.score.shortfalls(arena.rules, candidate.tried):
        candidate.reject("rejected-no-edge", *shortfalls)
    return whole
