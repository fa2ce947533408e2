"""Exact profiles, and one metered turn as a library call."""

import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from benchgate.errors import BadInput
from benchgate.halt import Halt
from benchgate.meter import ledger
from benchgate.meter.pricing import Rates, Reach, Target, Usage
from benchgate.profiles import client as lines
from benchgate.profiles.backends import WEB_SEARCH
from benchgate.profiles.profile import Profile, Retry
from benchgate.profiles.turn import TurnFailed, metered, turn
from benchgate.util import processes
from support.peers import Peer, Reply, stream

PLAIN = Profile(harness="cli-base", provider="bitrouter", model="@auto")
QUICK = {"initial_backoff_ms": 1}
REACH = Reach(chains=((Target(model="large", rates=(Rates(input=3, output=15),), max_output_tokens=1000),),))
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def whole(text="Paris", finish="stop", **more):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return Reply({"model": "large", "choices": [choice], "usage": USAGE} | more)


@pytest.fixture
def router():
    with Peer(lambda asked: whole()) as running:
        yield running


@pytest.fixture
def line(router, tmp_path, monkeypatch):
    monkeypatch.setenv("ROUTER_KEY", "planted-router-key")
    path = tmp_path / "ledger.jsonl"
    with metered(router.url, "@auto", REACH, ledger=path, ceiling_usd=1, key="env:ROUTER_KEY") as opened:
        yield opened


def calls(line):
    return ledger.read(line.account.ledger.path)


def in_order(router, *replies):
    router.script = lambda asked: replies[len(router.seen) - 1]


def test_the_hash_is_of_the_canonical_json():
    profile = PLAIN.derive(name="é", temperature=1.0, max_tokens=5, system_prompt="Be brief.", seed=0)
    canonical = (
        '{"harness":"cli-base","model":{"default":"@auto","metadata":{"maxTokens":5,"seed":0,"temperature":1},'
        '"provider":"bitrouter"},"name":"é","prompt":{"systemPrompt":"Be brief."}}'
    )
    assert profile.digest == "sha256:" + hashlib.sha256(canonical.encode()).hexdigest()


FULL = {
    "name": "full",
    "harness": "pi",
    "provider": "zai",
    "model": "glm",
    "system_prompt": "Be brief.",
    "instructions": ["One.", "Two."],
    "temperature": 0,
    "max_tokens": 9,
    "seed": 0,
    "reasoning_effort": "high",
    "max_turns": 0,
    "tools": {"web_search": False},
    "tool_choice": "none",
    "extra_body": {"top_p": 0.5},
    "stream": False,
    "retry": {"max_attempts": 2},
    "permissions": {"bash": "deny"},
    "mcp": {"docs": {}},
    "hooks": {"stop": []},
    "subagents": {"reader": {}},
    "metadata": {"team": "a"},
}


@settings(max_examples=30)
@given(st.sets(st.sampled_from(sorted(set(FULL) - {"harness", "provider", "model"})), min_size=1))
def test_deriving_keeps_every_untouched_field_and_every_field_is_hashed(dropped):
    assert set(FULL) == set(Profile.model_fields)
    full = Profile(**FULL)
    derived = full.derive(**dict.fromkeys(dropped))
    assert derived.model_dump() == full.model_dump() | dict.fromkeys(dropped)
    assert all(full.derive(**{name: None}).digest != full.digest for name in dropped)
    assert derived.derive(**{name: FULL[name] for name in dropped}).digest == full.digest


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"harness": None}, "harness"),
        ({"provider": None}, "provider"),
        ({"model": None}, "model"),
        ({"model": "runtime-selected"}, "must name a model"),
        ({"top_p": 1}, "unknown key"),
        ({"retry": {"attempts": 2}}, "unknown key"),
        ({"max_tokens": 0}, "greater than or equal to 1"),
        ({"seed": 2**60}, "canonical"),
        *(({"extra_body": {key: 1}}, f"cannot set `{key}`") for key in ("model", "stream", "seed", "models")),
    ],
)
def test_an_inexact_profile_is_not_valid(change, said):
    with pytest.raises(ValidationError, match=said):
        PLAIN.derive(**change)


@pytest.mark.parametrize(
    ("change", "tools", "said"),
    [
        ({"harness": "opencode"}, [], "harness `cli-base`"),
        ({"model": "@other"}, [], "allows only `@auto`"),
        *(({key: FULL[key]}, [], f"carry the profile's `{key}`") for key in ("permissions", "mcp", "hooks")),
        *(({key: FULL[key]}, [], f"carry the profile's `{key}`") for key in ("subagents", "max_turns")),
        ({"tool_choice": "auto"}, [], "no tools"),
        ({"tools": {"web_search": True}}, [], "enables the tools"),
        ({"tools": {"web_search": False}}, [WEB_SEARCH], "enables the tools"),
    ],
)
def test_what_the_router_cannot_carry_is_refused_before_sending(line, router, change, tools, said):
    with pytest.raises(BadInput, match=said):
        turn(line, PLAIN.derive(**change), "Hi", tools=tools)
    assert not router.seen and not calls(line)


def test_a_turn_sends_only_what_the_profile_sets_and_is_on_disk_first(line, router):
    on_disk = []
    router.script = lambda asked: on_disk.append([call.kind for call in calls(line)]) or whole()
    answer = turn(line, PLAIN, "Hi")
    assert (answer.text, answer.served, answer.usage) == ("Paris", "large", Usage(input=100, output=10))
    assert (answer.cost, answer.cost_kind, answer.profile) == (450, "computed", PLAIN.digest)
    names = (
        "system_prompt",
        "instructions",
        "temperature",
        "max_tokens",
        "seed",
        "reasoning_effort",
        "extra_body",
    )
    turn(line, PLAIN.derive(**{name: FULL[name] for name in names}), "Hi")
    bare, full = router.seen
    assert bare.body == {"model": "@auto", "messages": [{"role": "user", "content": "Hi"}]}
    assert full.body == {
        "model": "@auto",
        "messages": [{"role": "system", "content": "Be brief.\nOne.\nTwo."}, *bare.body["messages"]],
        **{"temperature": 0, "max_tokens": 9, "seed": 0, "reasoning_effort": "high", "top_p": 0.5},
    }
    assert (bare.path, bare.headers["authorization"]) == ("/v1/chat/completions", "Bearer planted-router-key")
    assert [bare.headers["x-bitrouter-request-id"]] == answer.calls
    assert on_disk == [["pending"], ["computed", "pending"]]


def test_a_stream_is_put_together_and_thinking_is_kept_apart(line, router):
    deltas = [{"content": "<think>Hm"}, {"content": "m.</think> Pa\u2028"}, {"content": "ris"}]
    deltas += [
        {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "web_search", "arguments": "{"}}]}
    ]
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]}]
    chunks = [{"model": "large", "choices": [{"delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": USAGE}]
    router.script = lambda asked: Reply(stream(chunks))
    answer = turn(line, PLAIN.derive(stream=True), "Hi")
    assert (answer.text, answer.reasoning, answer.cost) == ("Pa\u2028ris", "Hmm.", 450)
    assert answer.tool_calls[0]["function"] == {"name": "web_search", "arguments": "{}"}


@pytest.mark.parametrize(
    ("usage", "cost", "kind"),
    [
        (None, None, "unknown"),
        (USAGE | {"cost": 0.002}, 2000, "billed"),
        (USAGE | {"cost_usd": 0}, 0, "billed"),
    ],
)
def test_missing_usage_is_unknown_and_a_reported_cost_is_billed(line, router, usage, cost, kind):
    router.script = lambda asked: whole(usage=usage)
    answer = turn(line, PLAIN, "Hi")
    assert (answer.cost, answer.cost_kind, answer.usage is None) == (cost, kind, usage is None)


@pytest.mark.parametrize(
    ("reply", "kind", "fault", "cost"),
    [
        (whole(finish="length"), "Truncated", None, 450),
        (whole(finish="content_filter"), "Filtered", None, 450),
        (whole(finish=None), "Incomplete", "route", 450),
        (whole(model="other"), "WrongModel", "route", 450),
        (Reply(b"<html>"), "Incomplete", "route", None),
        (Reply({"choices": [7], "error": "busy"}), "RouterError", "route", None),
        (Reply(whole().body, cut_at=20), "CutOff", "route", None),
        (Reply({}, 503), "RouterError", "route", 0),
        (Reply({}, 504), "RouterError", "route", None),
        (Reply({}, 400), "RouterError", None, 0),
    ],
)
def test_a_turn_that_did_not_complete_is_an_error_and_is_not_retried(line, router, reply, kind, fault, cost):
    router.script = lambda asked: reply
    with pytest.raises(TurnFailed) as raised:
        turn(line, PLAIN, "Hi")
    assert (raised.value.kind, raised.value.fault, raised.value.answer.cost) == (kind, fault, cost)
    assert len(router.seen) == 1 and bool(line.account.stop_signal.halt) == (kind == "WrongModel")


def test_each_retry_is_a_call_of_its_own_under_one_idempotency_key(line, router):
    in_order(router, Reply({}, 429), Reply({}, 504), Reply(whole().body, cut_at=9), whole())
    answer = turn(line, PLAIN.derive(retry=QUICK), "Hi")
    assert [call.kind for call in calls(line)] == ["released", "unknown", "unknown", "computed"]
    assert answer.calls == [asked.headers["x-bitrouter-request-id"] for asked in router.seen]
    assert (
        len(set(answer.calls)) == 4 and len({asked.headers["idempotency-key"] for asked in router.seen}) == 1
    )
    assert (answer.text, answer.cost) == ("Paris", None)


@pytest.mark.parametrize(("status", "attempts"), [(503, 5), (400, 1), (501, 1)])
def test_retries_end(line, router, status, attempts):
    router.script = lambda asked: Reply({}, status)
    with pytest.raises(TurnFailed):
        turn(line, PLAIN.derive(retry=QUICK), "Hi")
    assert len(router.seen) == attempts


def test_the_default_retries():
    retry = PLAIN.derive(retry=True).retry
    assert (retry.max_attempts, retry.request_timeout_ms, retry.jitter) == (5, 120_000, 0.25)
    assert retry.retry_statuses == [408, 425, 429, 500, 502, 503, 504, 520, 522, 524]
    assert [Retry(jitter=0).pause(failures) for failures in range(1, 8)] == [1, 2, 4, 8, 16, 30, 30]
    assert all(0.75 <= retry.pause(1) <= 1.25 for _ in range(50))


def test_a_silent_router_times_out_and_counts_at_its_reservation(line, router):
    release = threading.Event()
    router.script = lambda asked: release.wait(60) and whole()
    with pytest.raises(TurnFailed, match=r"no answer in 0\.05 s"):
        turn(line, PLAIN.derive(retry=QUICK | {"request_timeout_ms": 50, "max_attempts": 2}), "Hi")
    release.set()
    assert (
        line.account.ledger.totals.unknown == sum(call.reserved for call in calls(line)) > 0
        and len(calls(line)) == 2
    )


def test_an_interrupt_gives_up_a_call_that_hangs(line, router, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(lines, "GRACE_SECONDS", 0)
    router.script = lambda asked: (
        line.account.stop_signal.request("user", "Ctrl-C.") or (release.wait(60) and whole())
    )
    with pytest.raises(Halt, match="Ctrl-C"):
        turn(line, PLAIN.derive(retry=QUICK), "Hi")
    release.set()
    assert [call.kind for call in calls(line)] == ["unknown"]


def test_a_router_that_is_away_costs_nothing_and_stops_the_run(tmp_path):
    url, path = f"http://127.0.0.1:{processes.free_port()}", tmp_path / "ledger.jsonl"
    with (
        metered(url, "@auto", REACH, ledger=path, ceiling_usd=1) as line,
        pytest.raises(Halt, match="not answer"),
    ):
        turn(line, PLAIN.derive(retry=QUICK), "Hi")
    assert [call.kind for call in ledger.read(path)] == ["released"] * 5


def test_a_call_waits_only_for_calls_that_are_under_way(line):
    account = line.account
    account.settle(line.reserve(0, 400_000), kind="computed", cost=300_000)
    account.settle(line.reserve(0, 250_000), kind="unknown")
    live = line.reserve(0, 400_000)
    with ThreadPoolExecutor() as pool:
        parallel = pool.submit(line.reserve, 0, 100_000)
        time.sleep(0.2)
        assert not parallel.done() and len(calls(line)) == 3
        account.settle(live, kind="released", cost=0)
        account.settle(parallel.result(60), kind="released", cost=0)
    assert account.ledger.totals.committed == 550_000
    with pytest.raises(Halt, match=r"ceiling of \$1\.00"):
        line.reserve(0, 500_000)


def test_the_ceiling_holds_under_concurrency(router, tmp_path):
    def ask(_):
        try:
            return turn(line, PLAIN.derive(max_tokens=10), "Hi").cost
        except Halt:
            return 0

    path = tmp_path / "ledger.jsonl"
    with (
        metered(router.url, "@auto", REACH, ledger=path, ceiling_usd=0.01) as line,
        ThreadPoolExecutor(8) as pool,
    ):
        spent = sum(pool.map(ask, range(40)))
    reserved = ledger.read(path)[0].reserved
    assert 10_000 - reserved < spent == 450 * len(router.seen) <= 10_000
