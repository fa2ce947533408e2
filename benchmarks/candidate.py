"""Score and audit one candidate, on the 2,086 in-sample days of the synthetic market.

The time runs from the source to the verdict: seven passes, each in a new sandbox, and the windows. The
model's reading is left out, since a provider decides how long that takes. The baseline is the same seven
passes with the strategy called in this process, with no isolation. Each figure is the median of five.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from measure import Row, scaled

from benchgate.quant import audits, backtest, contract, judge, sandbox, scoring, simulated, synthetic
from benchgate.quant.audits import Audit
from benchgate.quant.backtest import Decide, Decision
from benchgate.quant.market import FIELDS, Floats, Market
from benchgate.quant.notebook import Candidate
from benchgate.quant.scoring import Arena
from benchgate.quant.settings import Rules, Sandbox

TARGET_SECONDS = 5
DAILY = """\
def on_bar(ctx):
    rising = []
    for symbol in ctx.symbols:
        closes = ctx.history[symbol].close
        if sum(closes[-20:]) / 20 > sum(closes[-100:]) / 100:
            rising.append(symbol)
    return {symbol: 1 / len(rising) for symbol in rising}
"""
STRATEGIES = {"ranks monthly": simulated.STEADY_WINNERS, "trades 11 symbols daily": DAILY}


def sandboxed(source: str, arena: Arena, box: Sandbox) -> float:
    candidate = Candidate(id="c1", author="", profile="", route="", tried=1, bar=scoring.bar(1))
    judge.judge(candidate, source, arena, box, lambda _: Audit(result="skipped"))
    assert candidate.score, candidate.reasons
    return candidate.score.mean_excess


def in_process(source: str, arena: Arena) -> float:
    def start(market: Market) -> nullcontext[Decide]:
        exec(source, module := {})
        history = {symbol: SimpleNamespace(**{field: [] for field in FIELDS}) for symbol in market.symbols}
        columns = [column for series in history.values() for column in vars(series).values()]

        def decide(day: int, weights: Floats, equity: float) -> Decision:
            for column, value in zip(columns, market.bars[day].ravel().tolist(), strict=True):
                column.append(value)
            context = SimpleNamespace(symbols=market.symbols, t=day, history=history)
            return contract.decision(module["on_bar"](context), market.symbols)

        return nullcontext(decide)

    with start(arena.market) as decide:
        whole = backtest.run(arena.market, decide, arena.rules.cost_bps)
    assert audits.mechanical(start, arena.market, whole, arena.rules.warmup_days).result == "clean"
    return arena.score(whole).mean_excess


def median_of(work: Callable[[], float]) -> tuple[float, float]:
    seconds = []
    for _ in range(scaled(5)):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def rows(folder: Path) -> Iterator[Row]:
    arena, box = Arena(synthetic.in_sample(), Rules()), sandbox.find(Sandbox())
    for name, source in STRATEGIES.items():
        seconds, excess = median_of(partial(sandboxed, source, arena, box))
        bare, expected = median_of(partial(in_process, source, arena))
        assert excess == expected
        yield Row(
            f"Score and audit a quant candidate that {name}",
            f"under {TARGET_SECONDS} s",
            f"{seconds:.2f} s in {box.kind}",
            f"{bare:.2f} s with no sandbox",
            seconds < TARGET_SECONDS,
        )
