import resource
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from benchgate.errors import BadInput, BenchgateError
from benchgate.meter import ledger
from benchgate.meter.ledger import Call, Ledger, OverBudget, Totals
from benchgate.runs.plan import Budget

DOLLAR = Budget(ceiling=1_000_000)


def call(reserved, tokens=0):
    return Call("job", "run", "@entry", reserved, tokens)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.jsonl"


def test_an_unknown_call_counts_at_its_reservation(path):
    book = Ledger(path, DOLLAR)
    for made, outcome in (
        (call(400_000), {"kind": "computed", "cost": 300_000}),
        (call(250_000), {"kind": "unknown"}),
    ):
        book.reserve(made)
        book.settle(made, **outcome)
    assert book.totals.committed == 550_000
    with pytest.raises(OverBudget, match=r"ceiling of \$1\.00"):
        book.reserve(call(500_000))
    book.reserve(call(400_000))
    with pytest.raises(OverBudget):
        book.reserve(call(100_000))


def test_a_crash_orphan_is_unknown_and_a_torn_last_line_is_dropped(path):
    book = Ledger(path, DOLLAR)
    book.reserve(call(600_000))
    book.close()
    path.write_bytes(path.read_bytes() + b'{"format": 1, "event": "pend')
    Ledger(path, DOLLAR).close()
    (orphan,) = ledger.read(path)
    assert (orphan.kind, orphan.cost, orphan.committed, orphan.fault) == ("unknown", None, 600_000, "ours")


@pytest.mark.parametrize(
    "damage",
    ["not json", '{"format": 1, "event": "settled", "id": "x", "usage": null}', '{"event": "budget"}'],
)
def test_other_damage_names_the_line(path, damage):
    Ledger(path, DOLLAR).close()
    path.write_text(path.read_text() + damage + "\n" + path.read_text())
    with pytest.raises(BadInput, match="line 2"):
        Ledger(path, DOLLAR)


def test_a_ledger_has_one_writer(path):
    first = Ledger(path, DOLLAR)
    with pytest.raises(BenchgateError, match="Another process"):
        Ledger(path, DOLLAR)
    first.close()


def test_a_write_that_fails_halfway_leaves_no_half_line(path):
    book = Ledger(path, DOLLAR)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            book.reserve(call(1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    book.reserve(call(2))
    assert [made.reserved for made in ledger.read(path)] == [2] and book.totals.committed == 2


def test_request_and_token_limits_bound_unpriced_calls(path):
    book = Ledger(path, Budget(ceiling=0, requests=2, tokens=100))
    book.reserve(call(0, 60))
    with pytest.raises(OverBudget, match="100 tokens"):
        book.reserve(call(0, 60))
    book.reserve(call(0, 10))
    with pytest.raises(OverBudget, match="2 requests"):
        book.reserve(call(0, 10))


def test_cash_and_notional_totals_stay_apart(path):
    book = Ledger(path, DOLLAR)
    for notional, cost in ((True, 700_000), (False, 100_000)):
        book.reserve(made := call(cost))
        book.settle(made, kind="computed", cost=cost, notional=notional)
    totals = book.totals.as_json()
    assert (totals["cash_usd"], totals["notional_usd"], totals["spend_usd"]) == (0.1, 0.7, 0.8)


class Spending(RuleBasedStateMachine):
    """Calls, failures, late records and crashes, with the provider's own tally beside them."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "ledger.jsonl")
        self.book, self.flying, self.billed, self.synced = Ledger(self.path, DOLLAR), [], {}, 0

    def teardown(self):
        self.book.close()
        self.folder.cleanup()

    @rule(worst=st.integers(1, 700_000), share=st.floats(0, 1))
    def send(self, worst, share):
        try:
            self.book.reserve(made := call(worst))
        except OverBudget:
            assert self.book.totals.committed + worst > DOLLAR.ceiling
            return
        self.book.sync()
        self.synced = self.path.stat().st_size
        self.flying.append(made)
        self.billed[made.id] = int(worst * share)

    @precondition(lambda self: self.flying)
    @rule(ending=st.sampled_from(["computed", "unknown", "released"]), which=st.integers(0, 99))
    def end(self, ending, which):
        made = self.flying.pop(which % len(self.flying))
        if ending == "released":
            self.billed[made.id] = 0
        self.book.settle(made, kind=ending, cost=None if ending == "unknown" else self.billed[made.id])

    @rule()
    def a_record_arrives(self):
        for made in [made for made in ledger.read(self.path) if made.kind == "unknown"][:1]:
            self.book.settle(made, kind="computed", cost=self.billed[made.id])

    @rule(kept=st.floats(0, 1))
    def crash(self, kept):
        """Any part of what was written after the last sync may be lost."""
        self.book.close()
        data = self.path.read_bytes()
        self.path.write_bytes(data[: self.synced + int(kept * (len(data) - self.synced))])
        self.book, self.flying = Ledger(self.path, DOLLAR), []
        self.synced = self.path.stat().st_size

    @invariant()
    def the_tally_never_passes_the_ledger_or_the_ceiling(self):
        calls = ledger.read(self.path)
        assert sum(self.billed.values()) <= self.book.totals.committed <= DOLLAR.ceiling
        assert {made.id for made in calls} == set(self.billed) and Totals.of(calls) == self.book.totals


TestSpending = Spending.TestCase
TestSpending.settings = settings(max_examples=60, stateful_step_count=30)
