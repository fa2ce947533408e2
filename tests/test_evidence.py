"""What a route may claim, given what the router's records do and do not show."""

import json
from collections import defaultdict

import pytest

from benchgate import approval, runs
from benchgate.analysis import joins, sources, summary
from benchgate.analysis.outcomes import Arm, Outcome
from benchgate.halt import Brake
from benchgate.harbor import smoke
from benchgate.harbor.terms import Terms
from benchgate.meter import ledger
from benchgate.meter.ledger import Call, Ledger
from benchgate.meter.pricing import Reach, Target, Usage
from benchgate.router import evidence, records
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


def joined(rows, strays=()):
    arm = Arm("strong", [Outcome("task", "trial", 1)])
    kept = None if rows is None else {item["request_id"]: records._record(item) for item in rows}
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
    run, plan = runs.Run(bench.output / "run"), bench.plan()
    run.update(state="completed")
    approval.claim(run, plan, flow_run="one", approver="the test")
    return run, Terms.of(plan), Ledger(run.ledger, plan.budget)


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
    brake = Brake()

    evidence.Reconciler(run, terms.routers, {"strong": "strong"}, book, brake).poll()
    evidence.keep(run, terms.routers)

    assert [call.committed for call in ledger.read(run.ledger)][:2] == [450, 9000]
    assert brake.halt.cause == "policy" and "someone-else" not in evidence.kept(run, "records")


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
    run.notice("sleep", "Slept.", began="2026-01-01T10:30:00+00:00", ended="2026-01-01T11:30:00+00:00")
    study = sources.of_run(run)
    assert [outcome.fault for outcome in study.arms[0].outcomes] == ["route", "ours", "ours", None]
    assert summary.summarize(study)["routes"][0]["trials"]["fault_decided"] == 3


@pytest.mark.parametrize(
    ("calls", "said"),
    [
        ([], "the agent finished without calling us"),
        ([answered("a", offered_tools=True)], "the agent offered tools, but no reply called one"),
        ([answered("a", offered_tools=True, called_tool=True)], None),
    ],
)
def test_a_smoke_is_judged_by_its_calls_and_never_by_its_reward(tmp_path, calls, said):
    assert smoke.failure(jobs.job(tmp_path / "job", [0 if said is None else 1]), calls) == said
