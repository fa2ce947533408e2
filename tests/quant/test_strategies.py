"""Strategies in the real sandbox: the contract, the limits, and both audits."""

import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from benchgate.errors import BadInput, BenchgateError
from benchgate.halt import Halt
from benchgate.quant import audits, backtest, contract, judge, sandbox, simulated, strategy
from benchgate.quant.contract import Rejected
from benchgate.quant.settings import Rules, Sandbox
from support.quant import WINNER, box, played, small_market, what_works_inside

MARKET = small_market().days(0, 40)


def play(source, market=MARKET, **limits):
    return played(source, market, box().model_copy(update=limits))


def audited(source, warmup_days):
    return judge.examine(source, MARKET, Rules(warmup_days=warmup_days), box())[1]


def each_day(line):
    return f"import os, sys\ndef on_bar(ctx):\n    {line}\n"


def test_the_sandbox_alone_hides_files_secrets_and_the_network(tmp_path, monkeypatch):
    assert what_works_inside(box(), tmp_path, monkeypatch) == ["library"]


def test_a_strategy_is_shown_the_past_and_its_own_account():
    source = f"""
BARS = {MARKET.bars.tolist()}
def on_bar(ctx):
    assert sorted(vars(ctx)) == ["equity", "history", "symbols", "t", "weights"]
    for column, symbol in enumerate(ctx.symbols):
        for field, series in enumerate(vars(ctx.history[symbol]).values()):
            assert series == [day[column][field] for day in BARS[: ctx.t + 1]]
    assert list(vars(ctx.history["UP"])) == ["open", "high", "low", "close", "volume"]
    print("This is no reply.")
    return [{{"symbol": "UP", "weight": (ctx.weights["UP"] + 1 / ctx.equity) / 4}}]
"""
    direct = backtest.run(MARKET, lambda _, weights, equity: (0, 0, (weights[2] + 1 / equity) / 4), 15)
    assert play(source).equity.tolist() == direct.equity.tolist()


def test_honest_use_of_the_standard_library_passes_the_audit():
    source = """
import collections, dataclasses, random, statistics, warnings
@dataclasses.dataclass
class State:
    rng: "random.Random"
state = State(random.Random(1))
def on_bar(ctx):
    warnings.warn("still fine")
    closes = ctx.history["UP"].close
    statistics.fmean([0, *(b - a for a, b in zip(closes, closes[1:]))])
    weight = (state.rng.random() + ctx.equity % 1 + sum(ctx.weights.values())) / 4
    return {next(iter({symbol for symbol in ctx.symbols})): weight}
"""
    assert audited(source, 35).result == "clean"


@pytest.mark.parametrize(
    ("source", "fault", "words"),
    [
        (each_day("ctx.history['UP'].close[ctx.t + 1]"), "leak", "day 1, which is in the future (on day 0)"),
        (each_day("try: ctx.history['UP'].open[9]\n    except BaseException: pass"), "leak", "in the future"),
        (each_day("ctx.history['UP'].close[-5]"), "error", "IndexError at line 3"),
        (each_day("os.listdir('.')"), "leak", "tried to open '.'"),
        ("import socket\nsocket.socket()", "leak", "reach outside its process"),
        (each_day("os.system('true')"), "leak", "reach outside its process"),
        (each_day("return {'UP': 1 / (3 - ctx.t) / 9}"), "error", "ZeroDivisionError at line 3"),
        (each_day("sys.exit(0)"), "error", "SystemExit"),
        (each_day("os._exit(3)"), "error", "ended with status 3"),
        (each_day("while True: print('x' * 999)"), "error", "output limit of 256 KB"),
        (each_day("return {'x' * 999_999: 1}"), "contract", "more than 256 KB"),
        (each_day("return {'UP'}"), "contract", "not made of plain names and numbers"),
        (each_day("return {'UP': float('nan')}"), "contract", "the weight nan"),
        (each_day("raise ValueError('\\x1b[2J')"), "error", "ValueError at line 3: \ufffd[2J"),
        ("def on_bar(:", "contract", "not valid Python"),
        ("def onBar(ctx): pass", "contract", "no function `on_bar`"),
        ("import numpy", "contract", "Only the standard library"),
    ],
)
def test_a_strategy_that_misbehaves_is_rejected_with_its_cause(source, fault, words):
    with pytest.raises(Rejected) as raised:
        play(source)
    assert (raised.value.fault, words in str(raised.value)) == (fault, True), raised.value


def test_a_strategy_that_sleeps_is_ended_by_the_clock(monkeypatch):
    monkeypatch.setattr(Sandbox, "wall_seconds", 1)
    with pytest.raises(strategy.OutOfTime, match="1 s on the clock"):
        play("import time\ntime.sleep(600)")


def test_a_stop_ends_a_strategy_without_a_verdict():
    looks = iter(range(8))

    def check():
        if next(looks, None) is None:
            raise Halt("user", "Stopped.")

    with pytest.raises(Halt):
        played("import time\ntime.sleep(600)", MARKET, box(), check=check)


def test_a_sandbox_that_breaks_is_not_the_strategys_fault(monkeypatch, tmp_path):
    (tmp_path / "worker.py").write_text("raise SystemExit('no luck')")
    monkeypatch.setattr(strategy, "_WORKER", tmp_path / "worker.py")
    with pytest.raises(BenchgateError, match="sandbox did not start: no luck"):
        play(WINNER)


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (None, None),
        ({}, (0, 0)),
        ([], (0, 0)),
        ({"B": 1}, (0, 1)),
        ([{"symbol": "A", "weight": -1e-10}, {"symbol": "B", "weight": 1 + 9e-7}], (0, 1 + 9e-7)),
        ({"C": 1}, "unknown symbol 'C'"),
        ([{"symbol": ["A"], "weight": 1}], "unknown symbol"),
        ([{"symbol": "A", "weight": 0.1}] * 2, "A twice"),
        ({"A": -1e-8}, "not a number from 0 to 1"),
        ({"A": float("inf")}, "not a number from 0 to 1"),
        ({"A": 10**400}, "not a number from 0 to 1"),
        ({"A": "0.5"}, "not a number from 0 to 1"),
        ({"A": 0.5, "B": 0.500002}, "sum to 1.000002"),
        ([0.5, 0.5], "neither weights nor None"),
    ],
)
def test_what_on_bar_may_return(returned, expected):
    if isinstance(expected, str):
        with pytest.raises(Rejected, match=expected):
            contract.decision(returned, ("A", "B"))
    else:
        assert contract.decision(returned, ("A", "B")) == expected


def test_the_source_is_the_last_fenced_block():
    assert contract.source_in("```\nfirst\n```\r\nThen:\r\n  ```py\r\n  last\r\n  ```\r\nDone.") == "last\n"
    assert contract.source_in("````python\na = '''\n```\n'''\n````") == "a = '''\n```\n'''\n"
    for reply in ("def on_bar(ctx): pass", "```python\ncut off", "```\n```", f"```\n{'é' * 5000}\n```"):
        with pytest.raises(Rejected):
            contract.source_in(reply)


def test_the_mechanical_audit_catches_a_strategy_that_can_see_ahead():
    """No sandboxed strategy can, so this one is handed the whole market."""

    def peek(market):
        rises = (market.close[1:, 0] > market.close[:-1, 0]).tolist() + [None]  # noqa: RUF005
        return lambda t, *_: None if rises[t] is None else (rises[t], 0, 0)

    audit = audits.mechanical(
        lambda days: nullcontext(peek(days)), MARKET, backtest.run(MARKET, peek(MARKET), 15), 5
    )
    assert (audit.result, "cut at day 6, its decision on day 6 changed" in audit.evidence) == ("leak", True)


@pytest.mark.parametrize(
    "source", [simulated.GAMBLES, "import time\ndef on_bar(ctx): return {'UP': time.time() % 1}"]
)
def test_the_mechanical_audit_catches_chance_and_the_clock(source):
    audit = audited(source, 5)
    assert (audit.result, "not deterministic" in audit.evidence) == ("leak", True)


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ('{"verdict": "clean", "evidence": "fine"}', "clean"),
        ('I see {braces}.\n```json\n{"verdict": " Leak", "evidence": ["line 3"]}\n```', "leak"),
        ('It prints {"verdict": "clean"}, but: {"verdict": "leak"}', None),
        ('{"verdict": "probably clean"}', None),
        ('{"verdict": "clean", "evidence": "cut of', None),
        ('{"result": {"verdict": "clean"}}', None),
        ("The code is clean.", None),
        ("", None),
    ],
)
def test_only_one_plain_verdict_is_a_reading(reply, result):
    reading = audits.reading(reply)
    assert (reading and reading.result) == result


def test_with_no_sandbox_nothing_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match=r"(?s)none is available.*bubblewrap: .*docker: it is not on PATH"):
        sandbox.find(Sandbox())


def test_prices_may_not_lie_where_a_strategy_can_read():
    with pytest.raises(BadInput, match="which a strategy can read"):
        sandbox.refuse_if_visible(Sandbox(kind="bubblewrap"), Path(sys.base_prefix, "lib", "holdout"))


def test_a_strategy_cannot_multiply_its_limits_by_forking():
    script = (
        "import os, resource\nresource.setrlimit(resource.RLIMIT_NPROC, (0, 0))\nos.fork() or os._exit(0)"
    )
    with sandbox.started(box(), script) as process:
        _, said = process.communicate(timeout=120)
    assert process.returncode == 1 and b"Error: [Errno" in said
