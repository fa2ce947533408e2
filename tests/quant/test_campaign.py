"""Whole campaigns through the real meter and sandbox, with scripted models and without Prefect."""

import json
import shutil
from unittest import mock

import pytest
from pytest import approx

from benchgate.errors import BadInput, GuardStop, NotApproved
from benchgate.halt import Halt
from benchgate.infra import plans
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.meter import ledger
from benchgate.profiles import planning as profiles
from benchgate.quant import certify, contract, data, judge, planning, scoring, simulated
from benchgate.quant.notebook import Notebook
from benchgate.quant.settings import Rules
from benchgate.runs.installs import Install
from support.bench import ROOT, texts
from support.peers import Bridge
from support.quant import CLEAN, LOSER, SCORING, WINNER, fenced, small_market

ON_BRIDGE = {"backend": "bridge", "profile": {"harness": "pi", "provider": "zai", "model": "glm-5.2"}}
WRITING, AUDITING = 4500, 560
"""What the scripted usage costs on the large and on the small model."""
SMOKES = 2
"""The author's and the auditor's."""


def test_each_bad_strategy_gets_its_verdict_and_the_campaign_goes_on(arena):
    holdout = str(arena.folder / "holdout" / "UP.csv")
    cases = [
        (simulated.PEEKS, "rejected-leak", "in the future"),
        (simulated.GAMBLES, "rejected-leak", "not deterministic"),
        ("def on_bar(ctx):\n    while True: pass", "rejected-error", "time limit of 1 s"),
        ("kept = []\nwhile True: kept.append(bytearray(1 << 22))", "rejected-error", "memory limit of 64 MB"),
        (f"try: open({holdout!r})\nexcept OSError: pass\n{WINNER}", "rejected-leak", "tried to open"),
        (simulated.BORROWS, "rejected-contract", "sum to 3"),
        (LOSER, "rejected-no-edge", "in 0 of 4 windows"),
        (WINNER, "accepted", ""),
    ]
    found = arena.spec(*(case[0] for case in cases), sandbox={"cpu_seconds": 1, "memory_mb": 64}).start()
    assert [one.verdict for one in found] == [case[1] for case in cases]
    assert all(case[2] in " ".join(one.reasons) for one, case in zip(found, cases, strict=True))
    same = scoring.Arena(small_market().days(0, 80), Rules(**SCORING))
    assert [(one.tried, one.bar) for one in found] == [(n, same.bar(n)) for n in range(1, 9)]

    last, calls = found[-1], ledger.read(arena.run.ledger)
    assert (last.source_hash, last.model) == (contract.source_hash(WINNER), "large")
    assert last.profile == arena.plan().terms.seats["plain"].digest
    assert (last.mechanical_audit.result, last.model_audit.result, last.score.wins) == ("clean", "clean", 4)
    assert last.cost == {"author": WRITING, "audit": AUDITING}
    assert [call.id for call in calls if call.phase == "run"] == [name for one in found for name in one.calls]
    assert len(calls) - SMOKES == len(arena.models.prompts) == 8 + 2
    (route,) = arena.report["quant"]["author_routes"]
    assert route["accepted_per_usd"] == approx(1e6 / (8 * WRITING + 2 * AUDITING))


def test_earlier_tries_can_lift_the_bar_out_of_reach(arena, monkeypatch):
    (alone,) = arena.spec().start()
    assert "set `tried_before: 1`" in " ".join(arena.plan().warnings)
    monkeypatch.setattr(scoring, "bar", lambda tried: alone.score.mean_excess + tried - 1)
    (later,) = arena.spec(tried_before=1).start()
    assert (alone.verdict, later.verdict, later.tried) == ("accepted", "rejected-no-edge", 2)
    assert "tried_before" not in " ".join(arena.spec(tried_before=2).plan().warnings)


def test_the_models_reading_can_reject_and_an_unreadable_one_does(arena):
    arena.spec(*[WINNER] * 4)
    leak = '{"verdict": "leak", "evidence": "<script>UP was picked with hindsight"}'
    arena.models.readings = [leak, "Looks fine!", CLEAN, "Looks fine!", "{clean}", None]
    found = arena.start()
    assert [(one.verdict, one.model_audit.result, one.fault) for one in found] == [
        ("rejected-leak", "leak", None),
        ("accepted", "clean", None),
        ("rejected-leak", "inconclusive", None),
        ("rejected-error", "inconclusive", "route"),
    ]
    assert [one.cost["audit"] for one in found[:3]] == [AUDITING, 2 * AUDITING, 2 * AUDITING]
    page = (arena.run.report / "report.html").read_text()
    assert "&lt;script&gt;UP was picked" in page and "<script>UP" not in page


def test_the_plan_says_what_is_notified_installed_and_started(arena):
    spec = plans.load(arena.spec(notify="team").path)
    router = profiles.inspect_router(spec)
    router.installs = [Install(what="BitRouter", folder=arena.folder / "tools", commands=[])]
    with mock.patch.object(profiles, "inspect_router", return_value=router):
        shown = texts(planning.plan(spec))
    assert shown["Notifies"] == "team, with the headline and a link"
    assert shown["Installs"] == f"BitRouter, into {arena.folder / 'tools'}"
    assert shown["Starts"].startswith("the meter; a sandbox for each pass")


def test_a_skipped_reading_is_on_record_and_costs_nothing(arena):
    plan = arena.spec(auditor=None, skip_model_audit="Too dear.").plan()
    assert "SKIPPED. Too dear." in texts(plan)["Audits"] and plan.notes.calls["audit"] == 0
    (one,) = arena.start()
    assert (one.verdict, one.model_audit.result, one.model_audit.evidence) == (
        "accepted",
        "skipped",
        "Too dear.",
    )
    assert len(arena.models.prompts) == 1
    assert "No model read the sources for leaks. Too dear." in arena.report["limits"]


def test_authors_take_turns_as_exact_profiles_and_failed_tries_count(arena):
    mine = {
        "route": "thrifty",
        "lens": "Think of gaps.",
        "profile": {"temperature": 0.3, "instructions": "Go."},
    }
    arena.spec(authors={"researcher": "strong", "mine": mine}, candidates=2)
    arena.models.replies = ["No code today.", None, "Nor here.", fenced(WINNER)]
    found = arena.start()
    assert [(one.author, one.tried, one.verdict) for one in found] == [
        ("researcher", 1, "rejected-contract"),
        ("mine", 2, "rejected-error"),
        ("mine", 3, "rejected-contract"),
        ("researcher", 4, "accepted"),
    ]
    first, second = arena.models.bodies[:2]
    assert "quantitative researcher" in first["messages"][0]["content"]
    assert "volatility comes in spells" in first["messages"][0]["content"]
    assert second["messages"][0]["content"].endswith("\nThink of gaps.\nGo.")
    assert (second["model"], second["temperature"], "temperature" in first) == ("@thrifty", 0.3, False)
    shown = (contract.TEXT, "equal-weight", f"at least {found[3].bar:.3f}")
    assert all(part in arena.models.prompts[3] for part in shown)
    assert "2020" not in arena.models.prompts[0]
    routes = arena.report["quant"]["author_routes"]
    assert [(route["route"], route["accepted"], route["tried"]) for route in routes] == [
        ("strong", 1, 2),
        ("thrifty", 0, 2),
    ]


@pytest.mark.parametrize(
    ("prefix", "changes", "bridged"),
    [
        ("CLI_BRIDGE", {"authors": {"plain": ON_BRIDGE}}, "plain"),
        ("BRIDGE", {"auditor": ON_BRIDGE}, "auditor"),
    ],
)
def test_an_author_or_the_auditor_may_use_the_bridge(arena, monkeypatch, prefix, changes, bridged):
    for name in ("CLI_BRIDGE_URL", "CLI_BRIDGE_BEARER", "BRIDGE_URL", "BRIDGE_BEARER"):
        monkeypatch.delenv(name, raising=False)
    arena.spec(bridge={"max_turn_usd": 0.5}, **changes)
    with pytest.raises(BadInput, match="CLI_BRIDGE_URL or BRIDGE_URL"):
        arena.plan()
    with Bridge(lambda body: arena.models.reply(body["messages"][-1]["content"])) as bridge:
        monkeypatch.setenv(f"{prefix}_URL", bridge.url)
        monkeypatch.setenv(f"{prefix}_BEARER", bridge.bearer)
        assert "off that host" in " ".join(arena.plan().warnings)
        (one,) = arena.start()
    assert (one.verdict, len(bridge.runs)) == ("accepted", 2)  # its smoke, and its one turn
    billed = [
        (call.job, call.cost)
        for call in ledger.read(arena.run.ledger)
        if (call.kind, call.phase) == ("billed", "run")
    ]
    assert billed == [(bridged, 2000)]
    (route,) = arena.report["quant"]["author_routes"]
    assert route["accepted_per_usd"] == approx(1e6 / (2000 + (AUDITING if bridged == "plain" else WRITING)))


def test_the_budget_stops_a_campaign_without_using_up_a_try(arena):
    with pytest.raises(Halt, match="limit of 4 requests"):
        arena.spec("no = 1", WINNER, limits={"requests": SMOKES + 2, "tokens": 10**6}).start()
    assert len(arena.book.candidates) == 1
    assert [one.verdict for one in arena.resume(requests=SMOKES + 3)] == ["rejected-contract", "accepted"]
    assert len(arena.models.prompts) == 3


def test_the_plans_worst_case_covers_the_longest_source_read_twice(arena):
    padding = "é" * ((contract.MAX_SOURCE_BYTES - len(json.dumps(WINNER)) - 3) // 6)
    plan = arena.spec(f"{WINNER}#{padding}").plan()
    arena.models.readings = ["?", "?"]
    arena.start()
    reserved = [call.reserved for call in ledger.read(arena.run.ledger)]
    assert (plan.notes.calls, len(reserved)) == ({"author": 1, "audit": 2, "smoke": 2}, SMOKES + 3)
    assert sum(reserved) <= 1e6 * plan.notes.worst_case_usd < 3 * sum(reserved)


def test_a_campaign_stopped_while_judging_repeats_no_call(arena, monkeypatch):
    real = judge.judge

    def stopping(candidate, *rest):
        result = real(candidate, *rest)
        if candidate.id == "c2":
            raise Halt("user", "Stopped.")
        return result

    with monkeypatch.context() as patch, pytest.raises(Halt):
        patch.setattr(judge, "judge", stopping)
        arena.spec(LOSER, WINNER, simulated.CRASHES).start()
    before = arena.book.path.read_bytes()
    assert "incomplete: 2 more to try" in arena.report["headline"]
    arena.book.path.write_bytes(before + b'{"format": 1, "torn')
    found = arena.resume()
    assert [(one.tried, one.verdict) for one in found][1:] == [(2, "accepted"), (3, "rejected-error")]
    assert found[1].cost == {"author": WRITING, "audit": AUDITING}
    assert len(arena.models.prompts) == len(set(arena.models.prompts)) == 5
    assert arena.book.path.read_bytes().startswith(before)

    with pytest.raises(BadInput, match="never repeats a try"):
        plans.for_resume(arena.run, ResumeOptions(rerun_faults=True))
    data.write(small_market().days(0, 79), arena.folder / "in-sample")
    with pytest.raises(NotApproved, match="market"):
        arena.resume()


def test_a_row_cannot_be_taken_out_of_the_notebook(arena):
    arena.spec("no = 1", "no = 2").start()
    lines = arena.book.path.read_text().splitlines(keepends=True)
    schemas = [json.loads(line)["schema"] for line in lines]
    assert schemas == ["quant-arena.baselines.v1", *["quant-arena.candidate.v1"] * 2]
    arena.book.path.write_text(lines[0] + lines[2])
    with pytest.raises(BadInput, match="line 2 does not follow"):
        Notebook.of(arena.run)


def test_certification_is_once_for_each_source_and_force_is_recorded(arena):
    shutil.move(arena.folder / "holdout", elsewhere := arena.folder / "elsewhere")
    arena.spec(WINNER, LOSER, WINNER).start()
    with pytest.raises(BadInput, match=r"Cannot read .*holdout"):
        certify.certify(arena.run, "c1")
    elsewhere.rename(arena.folder / "holdout")

    first, whole = certify.certify(arena.run, "c1"), small_market()
    assert (first.certified, first.forced, first.first_day) == (True, [], whole.dates[80])
    assert first.figures["return"] == approx(whole.close[-1, 2] / whole.close[80, 2] - 1, rel=0.002)
    assert "118" in first.mechanical_audit.evidence
    for name, words in (("c1", "seen the holdout"), ("c3", "already, as c1"), ("c2", "not accepted")):
        with pytest.raises(GuardStop, match=words):
            certify.certify(arena.run, name)
    forced = certify.certify(arena.run, "c2", force=True)
    assert (forced.certified, forced.forced) == (False, ["c2 was not accepted: it is rejected-no-edge."])
    assert arena.book.certifications == [first, forced]
    assert "c1 is certified, c2 is not certified (forced)" in arena.report["headline"]

    arena.spec().start()
    with pytest.raises(GuardStop, match="seen the holdout already"):
        certify.certify(arena.run, "c1")


def test_certification_refuses_a_changed_source_and_a_holdout_that_does_not_follow(arena):
    arena.spec().start()
    whole, other = small_market(), arena.folder / "other"
    for part, words in (
        (whole.days(70, 120), "saw the days"),
        (whole.days(95, 120), "gap"),
        (whole.days(80, 90), "10 days"),
    ):
        data.write(part, other)
        with pytest.raises(BadInput, match=words):
            certify.certify(arena.run, "c1", holdout=other)
    (other / "UP.csv").unlink()
    with pytest.raises(BadInput, match="on one side only: UP"):
        certify.certify(arena.run, "c1", holdout=other)
    arena.book.source_file("c1").write_text(LOSER)
    with pytest.raises(BadInput, match="not the source that the campaign judged"):
        certify.certify(arena.run, "c1", force=True)
    assert arena.book.certifications == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data": {"csv": "in-sample", "holdout": "./in-sample/"}}, "a folder of its own"),
        ({"data": {"csv": "in-sample", "holdout": "in-sample/UP.csv"}}, "a folder of its own"),
        ({"data": {"holdout": "holdout"}}, "`holdout` goes with `csv`"),
        ({"authors": {"auditor": "strong"}}, "cannot be an author's name"),
        ({"authors": {"plain": {"backend": "research"}}}, "can look up the prices"),
        ({"authors": {"plain": "strnog"}}, "Did you mean `strong`"),
        ({"skip_model_audit": True}, "not both"),
        ({"scoring": None}, "The market has 80 days"),
        ({"ceiling_usd": 0.001}, "one call could cost"),
    ],
)
def test_a_bad_spec_is_refused_before_any_call(arena, changes, words):
    with pytest.raises(BadInput, match=words):
        arena.spec(**changes).plan()
    assert arena.models.bodies == []


def test_the_shipped_example_plans_with_no_key_and_is_called_synthetic():
    plan = plans.for_run(ROOT / "examples/quant.yaml")
    assert (plan.trials, plan.notes.calls) == (4, {"author": 4, "audit": 8, "smoke": 3})
    assert "synthetic" in plan.title and plan.notes.worst_case_usd < 2
