"""Take one candidate from its source to its verdict."""

from collections.abc import Callable
from functools import partial

from benchgate.quant import audits, backtest, strategy
from benchgate.quant.audits import Audit
from benchgate.quant.backtest import Backtest
from benchgate.quant.contract import Fault, Rejected
from benchgate.quant.market import Market
from benchgate.quant.notebook import Candidate, Verdict
from benchgate.quant.scoring import Arena
from benchgate.quant.settings import Rules, Sandbox

VERDICTS: dict[Fault, Verdict] = {
    "leak": "rejected-leak",
    "contract": "rejected-contract",
    "error": "rejected-error",
}


def examine(
    source: str, market: Market, rules: Rules, box: Sandbox, check: Callable[[], None] = lambda: None
) -> tuple[Backtest, Audit]:
    """Make one pass over the whole market, and its mechanical audit. Raises `Rejected`."""
    start = partial(strategy.running, source, box, check=check)
    with start(market) as decide:
        whole = backtest.run(market, decide, rules.cost_bps)
    return whole, audits.mechanical(start, market, whole, rules.warmup_days)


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
    try:
        whole, candidate.mechanical_audit = examine(source, arena.market, arena.rules, box, check)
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
    elif shortfalls := candidate.score.shortfalls(arena.rules, candidate.bar):
        candidate.reject("rejected-no-edge", *shortfalls)
    return whole
