"""What a route may claim, given what the router's records do and do not show."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing

import pytest

from benchgate.benchmark import smoke
from benchgate.benchmark.terms import HarborTerms
from benchgate.halt import StopSignal
from benchgate.meter import ledger
from benchgate.meter.ledger import Call, Ledger
from benchgate.meter.pricing import Reach, Target, Usage
from benchgate.operations import sources
from benchgate.results import joins, summary
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.router import evidence, records
from benchgate.runs import approval, folder
from benchgate.runs.events import Sleep
from benchgate.session.watch import Watch
from support import jobs
from support.provider import RATES

REACH = Reach(chains=((Target(provider="sim", model="large", rates=(RATES["large"],)),),))


def answered(id, **changes):
    fields = {
        "kind": "computed",
        "cost": 450,
        "usage": Usage(input=100, output=10),
        "session": "t0__0__agent",
    }
    return Call("strong", "run", "@strong", 9000, id=id, **fields | changes)


def row(id, **changes):
    fields = {
        "provider_id": "sim",
        "model_id": "large",
        "usage_origin": "provider_reported",
        "prompt_tokens": 100,
        "completion_tokens": 10,
    }
    return {"request_id": id, "final_charge_micro_usd": 450} | fields | changes


def reading(item):
    return records.reading(records._record(item))


def joined(rows, strays=()):
    arm = RouteResults("strong", [Outcome("task", "trial", 1)])
    kept = None if rows is None else {item["request_id"]: reading(item) for item in rows}
    joins.attach(arm, defaultdict(list, trial=[answered("a"), answered("b")]), list(strays), REACH, kept, {})
    return arm


@pytest.mark.parametrize("second", [[], [row("b", usage_origin="estimated")]])
def test_a_missing_record_or_guessed_usage_makes_the_cost_a_range(second):
    cost = joined([row("a"), *second]).cost
    assert (cost.kind, cost.low, cost.high, cost.value) == ("range", 450, 9450, None)


def test_without_a_join_route_and_savings_claims_are_withheld():
    whole, unrecorded, stray = (
        joined([row("a"), row("b")]),
        joined(None),
        joined([row(id) for id in "abc"], [answered("c")]),
    )
    assert whole.cost_by_task and whole.cost.value == 900
    assert not unrecorded.cost_by_task and "model_mix" not in unrecorded.traffic
    assert not stray.cost_by_task and stray.cost.value == 1350


@pytest.fixture
def approved(bench):
    bench.spec(routing={"declared": ["sim:large"]})
    run, plan = folder.Run(bench.output / "run"), bench.plan()
    run.update(state="completed")
    approval.claim(run, plan, flow_run="one", approver="the test")
    return run, HarborTerms.of(plan), Ledger(run.ledger, plan.budget)


@pytest.mark.xdist_group("plans")
def test_records_settle_the_unknown_unsettle_the_guessed_and_catch_an_intruder(approved, provider):
    run, terms, book = approved
    for call in (answered("cut", kind="unknown", cost=None), answered("guessed"), answered("intruder")):
        book.observe(call)
    rows = [
        row("cut"),
        row("guessed", usage_origin="estimated"),
        row("intruder", provider_id="other"),
        row("someone-else"),
    ]
    provider.records.write_text("".join(json.dumps(item) + "\n" for item in rows))
    stop_signal = StopSignal()

    evidence.Reconciler(run, terms.routers, {"strong": "strong"}, book, stop_signal).poll()
    evidence.keep(run, terms.routers)

    assert [call.committed for call in ledger.read(run.ledger)][:2] == [450, 9000]
    assert stop_signal.halt.cause == "policy" and "someone-else" not in evidence.kept(run, "records")


@pytest.mark.xdist_group("plans")
def test_a_record_that_was_exported_twice_settles_its_call_once(approved, provider):
    run, terms, book = approved
    for id in ("cut", "still-unknown"):
        book.observe(answered(id, kind="unknown", cost=None))
    provider.records.write_text(2 * (json.dumps(row("cut")) + "\n"))

    evidence.Reconciler(run, terms.routers, {"strong": "strong"}, book, StopSignal()).poll()

    assert book.totals.committed == 450 + 9000
    assert book.totals == ledger.Totals.of(ledger.read(run.ledger))


@pytest.mark.xdist_group("plans")
def test_waiting_for_an_old_record_hides_no_new_one_from_direct_metering(approved, provider):
    run, terms, book = approved
    book.observe(answered("before-the-resume", kind="unknown", cost=None))
    reconciler = evidence.Reconciler(run, terms.routers, {"strong": "strong"}, book, StopSignal())
    provider.records.write_text(json.dumps(row("new")) + "\n")

    reconciler.poll()
    reconciler.watch_direct("", "run")

    assert [call.id for call in ledger.read(run.ledger)] == ["before-the-resume", "new"]


@pytest.mark.xdist_group("plans")
def test_direct_metering_books_nothing_that_an_export_held_before_the_run(approved, provider):
    run, terms, book = approved
    reconciler = evidence.Reconciler(run, terms.routers, {"strong": "strong"}, book, StopSignal())
    watch = Watch(run, terms.routers, {}, reconciler, StopSignal(), direct=True)
    provider.records.write_text(json.dumps(row("last-week")) + "\n")  # BitRouter's export has no times
    watch.reconcile()

    watch.direct_phase = "run"
    provider.records.write_text(json.dumps(row("ours")) + "\n" + json.dumps(row("last-week")) + "\n")
    watch.reconcile()

    assert [call.id for call in ledger.read(run.ledger)] == ["ours"]


@pytest.mark.xdist_group("plans")
def test_honest_looking_zeros_that_a_fault_decided_are_marked(approved):
    run, _, book = approved
    jobs.trial(run.jobs / "strong", "router-failed", 0)
    jobs.trial(run.jobs / "strong", "never-reached-us", 0, error="AgentTimeoutError")
    jobs.trial(
        run.jobs / "strong", "slept", 0, started_at="2026-01-01T10:00:00Z", finished_at="2026-01-01T12:00:00Z"
    )
    jobs.trial(run.jobs / "strong", "honest", 0)
    book.observe(answered("a", kind="released", cost=0, fault="route"))
    for n in (2, 3):
        book.observe(answered(f"b{n}", session=f"t{n}__0__agent"))
    run.events.append(
        Sleep(text="Slept.", began="2026-01-01T10:30:00+00:00", ended="2026-01-01T11:30:00+00:00")
    )
    study = sources.of_run(run)
    assert [outcome.fault for outcome in study.arms[0].outcomes] == ["route", "ours", "ours", None]
    assert summary.summarize(study)["routes"][0]["trials"]["fault_decided"] == 3


@pytest.mark.parametrize(
    ("calls", "said"),
    [
        ([], "the agent finished without calling us"),
        ([answered("a", offered_tools=True)], "the agent offered tools, but no reply called one"),
        (
            [answered("a", offered_tools=True, called_tool=True)],
            "the agent did not get past its first turn (it made no second call)",
        ),
        ([answered("a", offered_tools=True, called_tool=True), answered("b", offered_tools=True)], None),
    ],
)
def test_a_smoke_is_judged_by_its_calls_and_never_by_its_reward(tmp_path, calls, said):
    assert smoke.failure(jobs.job(tmp_path / "job", [0 if said is None else 1]), calls) == said


def booked(record, reach=REACH, **call):
    return evidence.outcome(answered("a", **call), reading(row("a", **record)), reach)


XAI = {
    "prompt_tokens": 40_000,
    "completion_tokens": 200,
    "reasoning_tokens": 600,
    "uncached_input_tokens": 0,
    "output_tokens": 0,
    "final_charge_micro_usd": None,
}


def test_buckets_that_do_not_add_up_give_way_to_the_providers_own_usage():
    raw = {
        "prompt_tokens": 40_000,
        "completion_tokens": 200,
        "completion_tokens_details": {"reasoning_tokens": 600},
        "total_tokens": 40_800,
    }
    assert booked(XAI | {"raw_usage": raw})["cost"] == 132_000
    assert booked(XAI) is None


def test_a_bill_with_the_users_own_key_is_the_fee_and_the_providers_cost():
    raw = {"cost": 0.006, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.12}}
    assert booked({"raw_usage": raw})["cost"] == 126_000
    assert booked({"raw_usage": raw | {"is_byok": False}})["cost"] == 6_000


def test_a_bill_far_under_the_price_list_is_a_range_and_the_ceiling_takes_the_larger():
    free = {"raw_usage": {"cost": 0}}
    assert answered("a", **booked(free)).committed == 450
    arm = joined([row("a", **free), row("b", **free)])
    assert (arm.cost.kind, arm.cost.low, arm.cost.high) == ("range", 0, 900)
    assert any("disagree" in note for note in arm.notes)


def test_the_ceiling_takes_the_routers_price_where_it_is_the_larger():
    assert answered("a", **booked({"final_charge_micro_usd": 700})).committed == 700
    assert joined([row(id, final_charge_micro_usd=700) for id in "ab"]).cost.value == 900


def test_a_receipt_is_the_bill():
    receipt = {"usage_origin": "authoritative_receipt", "final_charge_micro_usd": 470}
    assert (booked(receipt)["kind"], booked(receipt)["cost"]) == ("billed", 470)


def test_a_decision_model_whose_tokens_are_unknown_leaves_the_cost_open():
    judge = Target(provider="decision-model", model="judge", rates=(RATES["small"],), max_output_tokens=100)
    settled = booked({}, REACH.model_copy(update={"side_calls": (judge,)}))
    assert settled["doubt"] == "decision" and settled["most"] > settled["cost"] == 450


def test_timeouts_in_a_few_tasks_leave_a_narrow_range():
    cut = answered("cut", kind="unknown", cost=None, usage=None, most=600)
    arm = RouteResults("strong", [Outcome("task", "trial", 0)])
    joins.attach(arm, defaultdict(list, trial=[answered("a"), cut]), [], REACH, {"a": reading(row("a"))}, {})
    assert (arm.cost.low, arm.cost.high) == (450, 1_050)


def test_a_database_with_only_the_table_of_requests_is_read(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "copy.db")) as database, database:
        database.execute("create table requests as select 'a' as request_id, '2026' as created_at")
    assert [record["request_id"] for record in records.fetch(str(path), ids=["a"])] == ["a"]
