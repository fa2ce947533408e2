"""The relay, between a real HTTP client and a scripted router."""

import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import Mock
from urllib.parse import quote

import httpx
import pytest

from benchgate.errors import BadInput
from benchgate.halt import StopSignal
from benchgate.meter import account as accounts
from benchgate.meter import booking, ledger, relay, stops, wire
from benchgate.meter.ledger import Ledger
from benchgate.meter.peers import ROUTER
from benchgate.meter.pricing import Bounds, Rates, Reach, Target, Usage
from benchgate.meter.trial_keys import TrialKeys
from benchgate.runs.plan import Budget
from benchgate.simulator.replies import ScriptedAnswer, render
from benchgate.upstreams import compatible
from benchgate.util import processes, secrets
from support.provider import RATES, until

LARGE = Target(model="large", rates=(RATES["large"],), context_tokens=10_000, max_output_tokens=1_000)
SMALL = LARGE.model_copy(update={"model": "small", "rates": (RATES["small"],)})
USAGE = Usage(input=100, cache_read=1000, output=20)


class MeteredClient:
    def __init__(self, account, meter):
        self.account, self.meter, self.port = account, meter, meter.port
        self.client = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}",
            headers={"x-api-key": account.token},
            timeout=30,
            verify=False,
        )

    def post(self, **body):
        return self.client.post(
            wire.PATHS[self.account.protocol], json={"model": "@strong", "messages": [], **body}
        )

    def stream(self):
        return self.client.stream("POST", wire.PATHS[self.account.protocol], json={"model": "@strong"})

    def settled(self):
        """Wait until the last call is settled, in the file and also in the totals and the stop signal."""
        calls = until(
            lambda: (calls := ledger.read(self.account.ledger.path)) and calls[-1].kind != "pending" and calls
        )
        self.meter._call(asyncio.sleep(0))  # the meter's thread finishes its step first
        return calls


@pytest.fixture
def metered(tmp_path, provider):
    meter = relay.Meter()

    @contextmanager
    def line(
        protocol="chat", targets=(LARGE,), upstream=None, key="router-key", sign=None, peer=ROUTER, **settings
    ):
        book = Ledger(tmp_path / "ledger.jsonl", Budget(ceiling=1_000_000))
        account = accounts.JobAccount(
            "job",
            "run",
            "@strong",
            protocol,
            Reach(chains=(targets,)),
            upstream or provider.url,
            key,
            book,
            StopSignal(),
            trial_keys=sign and TrialKeys(sign),
            peer=peer,
        )
        with meter.serving(account := replace(account, settings=accounts.AccountSettings(**settings))):
            yield MeteredClient(account, meter)
        book.close()

    yield line
    meter.close()


def post_as(line, session):
    headers = {"x-session-id": session} if session else {}
    return line.client.post(wire.PATHS["chat"], json={"model": "@strong", "messages": []}, headers=headers)


def test_each_trial_keeps_a_key_of_its_own(metered, provider):
    provider.script = lambda seen: 404
    with metered(sign=iter(["first", "second"]).__next__) as line:
        for session in ("a__agent", "b__agent", "a__agent-summarization-1", None):
            post_as(line, session)
    keys = [seen.headers["authorization"].removeprefix("Bearer ") for seen in provider.seen]
    assert keys == ["first", "second", "first", "router-key"]


def test_a_trials_key_that_the_router_quotes_is_hidden(metered, provider):
    key = "a-key-of-one-trial-0123456789"
    provider.respond = lambda handler, *_: handler.send(404, f"no model for {key}".encode())
    with metered(sign=lambda: key) as line:
        assert post_as(line, "a").text == "no model for [redacted]"
        assert line.settled()[0].error == "status 404: no model for [redacted]"


def test_a_key_is_asked_for_again_when_the_first_try_hangs(metered, provider):
    provider.script = lambda seen: 404
    with metered(sign=Mock(side_effect=[BadInput("no answer after 15 s"), "second"])) as line:
        post_as(line, "a")
    assert [seen.headers["authorization"] for seen in provider.seen] == ["Bearer second"]


def test_a_trial_that_gets_no_key_stops_the_run_and_sends_nothing(metered, provider):
    def sign():
        raise BadInput("database is locked")

    with metered(sign=sign, hold_on_stop=False) as line:
        reply = post_as(line, "a")
    assert (reply.status_code, provider.seen) == (403, [])
    assert "gave no key for a trial: database is locked" in str(line.account.stop_signal.halt)


def streams(provider, *chunks, gate=None, end=True):
    """Make the router send these chunks, waiting at `gate` after the first."""

    def respond(handler, protocol, body):
        handler.wfile.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nx-note: "
            b"kept\r\ntransfer-encoding: chunked\r\n\r\n"
        )
        for chunk in chunks:
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if gate:
                gate(handler)
        if end:
            handler.wfile.write(b"0\r\n\r\n")
        handler.close_connection = True

    provider.respond = respond


@pytest.mark.parametrize("protocol", wire.PATHS)
def test_a_stream_passes_byte_for_byte_as_it_comes(metered, provider, protocol):
    sent, first_arrived = (
        render(protocol, ScriptedAnswer("large", USAGE, "héllo"), stream=True),
        threading.Event(),
    )
    streams(
        provider, *(sent[n : n + 7] for n in range(0, len(sent), 7)), gate=lambda _: first_arrived.wait(30)
    )
    with metered(protocol) as line, line.stream() as response:
        chunks = response.iter_raw()
        assert next(chunks) == sent[:7]
        first_arrived.set()
        assert b"".join(chunks) == sent[7:] and response.headers["x-note"] == "kept"
        (call,) = line.settled()
    assert (call.kind, call.cost, call.usage, call.served) == ("computed", 900, USAGE, "large")


def test_a_call_is_on_disk_before_it_leaves_with_our_key_and_a_new_id(metered, provider):
    on_disk = []
    with metered() as line:
        provider.script = lambda seen: on_disk.append(
            {call.id: call.kind for call in ledger.read(line.account.ledger.path)}[seen.id]
        )
        line.client.headers.update(
            {"x-bitrouter-request-id": "mine", "x-bitrouter-harness": "codex-acp", "session-id": "s"}
        )
        assert [line.post().status_code for _ in range(2)] == [200, 200]
        assert [call.session for call in line.settled()] == ["s", "s"]
    first, second = provider.seen
    assert on_disk == ["pending", "pending"] and first.id != second.id
    assert first.headers["authorization"] == "Bearer router-key"
    assert not {"x-api-key", "x-bitrouter-harness"} & set(first.headers)


def test_only_the_jobs_token_model_and_path_are_admitted(metered, provider):
    with metered() as line:
        path = wire.PATHS["chat"]
        answers = [
            line.client.post(path, json={"model": "@strong"}, headers={"x-api-key": "other"}),
            line.post(model="sim:large"),
            line.post(models=["another"]),
            line.client.post("/v1/embeddings", json={"model": "@strong"}),
            line.client.get(path, headers={"upgrade": "websocket"}),
            line.client.post(path, content=b"{"),
        ]
        with socket.create_connection(("127.0.0.1", line.port)) as raw:  # refused before the body is sent
            raw.sendall(
                (
                    f"POST {path} HTTP/1.1\r\nhost: x\r\nx-api-key: "
                    f"{line.account.token}\r\ncontent-length: {relay.MAX_BODY_BYTES + 1}\r\n\r\n"
                ).encode()
            )
            assert b" 413 " in raw.recv(100)
    assert [answer.status_code for answer in answers] == [401, 403, 403, 404, 426, 400]
    assert line.post().status_code == 401 and not provider.seen


def test_64_clients_race_a_dollar_with_60_cent_calls(metered, provider):
    dear = Target(model="large", rates=(Rates(input=0, output=600),), max_output_tokens=1000)

    def respond(handler, protocol, body):
        provider.seen.append(600_000)
        handler.send(200, render("chat", ScriptedAnswer("large", Usage(input=1, output=1000)), stream=False))

    provider.respond = respond
    with ThreadPoolExecutor(64) as pool:
        with metered(targets=(dear,)) as line:
            racers = [pool.submit(line.post) for _ in range(64)]
            until(lambda: line.account.calls_made == 64 and any(racer.done() for racer in racers))
            # The refused are held until the harness is gone.
            assert sum(racer.done() for racer in racers) == 1
        statuses = sorted(racer.result().status_code for racer in racers)
    assert statuses == [200] + [403] * 63 and sum(provider.seen) == 600_000
    assert line.account.stop_signal.halt.cause == "ceiling"


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, "released"), (429, "released"), (500, "released"), (408, "unknown"), (504, "unknown")],
)
def test_an_error_is_passed_on_and_released_unless_it_is_a_timeout(metered, provider, status, kind):
    provider.script = lambda seen: status
    with metered() as line:
        response = line.post()
        (call,) = line.settled()
    assert (response.status_code, response.json()["error"]["message"]) == (status, "scripted failure")
    assert (
        call.kind == kind
        and call.committed == (call.reserved if kind == "unknown" else 0)
        and not line.account.stop_signal.halt
    )


def test_a_server_error_that_took_long_may_have_been_billed(metered, provider, monkeypatch):
    monkeypatch.setattr(accounts, "SLOW_FAILURE_MS", 100)
    provider.script = lambda seen: time.sleep(0.15) or 503
    with metered() as line:
        line.post()
        assert [call.kind for call in line.settled()] == ["unknown"]


def test_a_cut_stream_is_passed_on_and_is_unknown(metered, provider):
    streams(
        provider,
        render("messages", ScriptedAnswer("large", USAGE), stream=True).split(b"\n\n")[0] + b"\n\n",
        end=False,
    )
    with metered("messages") as line:
        with pytest.raises(httpx.RemoteProtocolError):
            line.post()
        assert [(call.kind, call.fault) for call in line.settled()] == [("unknown", "route")]


def test_a_client_that_leaves_cuts_the_call_upstream(metered, provider):
    hung_up = []
    streams(provider, b"data: {}\n\n", gate=lambda handler: hung_up.append(handler.rfile.read(1)))
    with metered() as line:
        with line.stream() as response:
            next(response.iter_raw())
        assert until(lambda: hung_up) == [b""]
        assert [(call.kind, call.fault) for call in line.settled()] == [("unknown", None)]


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": 5}])
def test_missing_usage_is_never_zero(metered, provider, usage):
    provider.respond = lambda handler, *_: handler.send(
        200, json.dumps({"model": "large", "usage": usage}).encode()
    )
    with metered() as line:
        line.post()
        assert line.settled()[0].cost is None and line.account.ledger.totals.unknown > 0


def test_a_call_above_its_reservation_is_recorded_and_closes_the_meter_only_past_the_ceiling(
    metered, provider
):
    outputs = iter([20_000, 60_000])
    provider.respond = lambda handler, *_: handler.send(
        200, render("chat", ScriptedAnswer("large", Usage(input=1, output=next(outputs))), stream=False)
    )
    with metered() as line:
        line.post()
        assert line.settled()[0].cost == 300_003 and not line.account.stop_signal.halt
        line.post()
        assert until(lambda: line.account.stop_signal.halt).cause == "ceiling"


@pytest.mark.parametrize(
    ("script", "cause"), [("dead", "router"), (401, "router"), (402, "quota"), (503, "errors")]
)
def test_a_fault_that_will_not_pass_stops_the_run_and_withholds_the_answer(
    metered, provider, monkeypatch, script, cause
):
    monkeypatch.setattr(stops, "OUTAGE_SECONDS", 0)
    provider.script = lambda seen: script
    with (
        ThreadPoolExecutor() as pool,
        metered(
            **{"upstream": f"http://127.0.0.1:{processes.free_port()}"} if script == "dead" else {}
        ) as line,
    ):
        for _ in range(stops.OUTAGE_CALLS - 1 if script == 503 else 0):
            assert line.post().status_code == 503
        held = pool.submit(line.post)
        assert until(lambda: line.account.stop_signal.halt).cause == cause
        assert not held.done() and line.account.ledger.totals.committed == 0


def test_a_smoke_is_held_to_its_request_limit(metered, provider):
    with ThreadPoolExecutor() as pool, metered(request_limit=2) as line:
        line.post(), line.post(), pool.submit(line.post)
        assert until(lambda: line.account.stop_signal.halt).cause == "smoke" and len(provider.seen) == 2


@pytest.mark.parametrize(
    ("body", "bounded"),
    [
        ({"tools": [{"type": "function"}, {"name": "Bash"}]}, True),
        ({"previous_response_id": "r"}, False),
        ({"tools": [{"type": "web_search"}]}, False),
        ({"input": [{"image_url": "https://example.invalid/a.png"}]}, False),
    ],
)
def test_a_body_bounds_its_input_unless_it_points_at_more(body, bounded):
    raw = json.dumps(body).encode()
    assert wire.bounds(body, raw).prompt == (len(raw) if bounded else None)


def test_the_worst_case_bills_every_hop_of_the_dearest_chain():
    reach = Reach(chains=((SMALL,), (SMALL, LARGE)))
    assert reach.worst(Bounds()) == (22_000, 4_000 + 1_600 + 30_000 + 15_000)
    assert Reach(chains=((LARGE,),)).worst(Bounds(prompt=500, output=10, choices=2))[1] == 1_500 * 3 + 20 * 15


def test_long_prompts_take_their_tiers_price_and_a_missing_cache_rate_gives_a_bound():
    tiered = Reach(
        chains=(
            (
                Target(
                    model="m", rates=(Rates(input=1, output=1), Rates(input=2, output=2, above_tokens=100))
                ),
            ),
        )
    )
    assert [tiered.charge(Usage(input=n), "m").cost for n in (100, 101)] == [100, 202]
    assert tiered.charge(Usage(cache_read=10), "m").kind == "upper-bound"


def test_a_provider_gets_its_own_key_header_and_may_name_its_model_its_own_way(metered, provider):
    provider.script = lambda seen: "large-2026-03-05"
    with metered("messages", peer=compatible.Compatible.peer) as line:
        assert line.post().status_code == 200 and line.settled()[0].served == "large-2026-03-05"
    headers = provider.seen[0].headers
    assert (
        headers["x-api-key"] == "router-key"
        and "authorization" not in headers
        and not line.account.stop_signal.halt
    )


def test_a_client_that_retries_outlasts_an_upstream_that_is_away_and_refuses_with_its_own_status(metered):
    away = f"http://127.0.0.1:{processes.free_port()}"
    with metered(upstream=away, client_retries=True, hold_on_stop=False, stop_status=401) as line:
        assert line.post().status_code == 502 and not line.account.stop_signal.halt
        line.account.stop_signal.request("user", "Stopped.")
        assert line.post().status_code == 401 and [call.kind for call in line.settled()] == ["released"]


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"service_tier": "priority"}, 400),
        ({"speed": "fast"}, 400),
        ({"plugins": [{"id": "web"}]}, 400),
        ({"web_search_options": {}}, 400),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, 400),
        ({"fallbacks": [{"model": "dearer"}]}, 403),
        ({"service_tier": "auto", "tools": [{"type": "function", "function": {"name": "web_search"}}]}, 200),
    ],
)
def test_a_field_that_changes_the_price_is_refused(metered, provider, fields, status):
    with metered() as line:
        assert line.post(**fields).status_code == status
    assert len(provider.seen) == (status == 200)


def test_an_upstream_that_echoes_the_key_does_not_show_it_to_the_agent(metered, provider):
    key = secrets.remember("brvk_planted-router-key-0123456789")
    said = json.dumps({"error": {"message": f"Bad request with {key}."}}).encode()
    event = b"data: " + said + b"\n\n"
    with metered(key=key) as line:
        provider.respond = lambda handler, *_: handler.send(400, said)
        assert line.post().json()["error"]["message"] == "Bad request with [redacted]."
        streams(provider, event[:55], event[55:], gate=lambda _: time.sleep(0.05))
        assert line.post().content == event.replace(key.encode(), b"*" * len(key))
        assert key not in line.account.ledger.path.read_text()


def test_a_cut_call_is_bounded_by_the_last_prompt_and_what_was_streamed(metered, provider):
    opus = Target(model="large", rates=(Rates(input=5, output=25),), max_output_tokens=20_000)
    history = [{"role": "user", "content": "word " * 8_000}]
    with metered(targets=(opus,)) as line:
        line.post(messages=history)
        provider.mishap("cut")
        with pytest.raises(httpx.RemoteProtocolError):
            line.post(messages=[*history, {"role": "user", "content": "Go on."}], stream=True)
        _, cut = line.settled()
    assert provider.charges[-1].cost <= cut.most < cut.reserved / 4
    assert cut.committed == cut.reserved


def test_a_call_waits_for_a_record_that_could_take_its_room(metered, monkeypatch):
    monkeypatch.setattr(ledger, "RECORD_SECONDS", 60)
    dear = Target(model="large", rates=(Rates(input=0, output=600),), max_output_tokens=1000)
    with ThreadPoolExecutor() as pool, metered(targets=(dear,), hold_on_stop=False) as line:
        line.post()
        (first,) = line.settled()
        line.account.ledger.expect_record(first)
        second = pool.submit(line.post)
        until(lambda: line.account.calls_made == 2)
        line.account.ledger.settle(first, cost=600_000)
        line.account.ledger.confirm(first)
        assert second.result().status_code == 403 and line.account.stop_signal.halt.cause == "ceiling"


def test_a_session_may_have_any_name(metered):
    with metered() as line:
        line.client.headers["x-session-id"] = quote("größe__a1__agent")
        line.post()
        assert line.settled()[0].session == "größe__a1__agent"


def test_a_smoke_that_meets_only_errors_sends_no_more_than_its_plan_says(metered, provider):
    provider.script = lambda seen: 500
    with metered(request_limit=8, blip_seconds=600, hold_on_stop=False) as line:
        for _ in range(50):
            line.post()
    assert len(provider.seen) == 8 + accounts.SMOKE_RETRIES
    assert line.account.stop_signal.halt.is_outage


LAST_PASS = {"input_tokens": 200, "output_tokens": 30}
BIG, LITTLE = (
    Target(provider="p", model=name, rates=(Rates(input=rate, output=5 * rate),))
    for name, rate in (("big", 2), ("little", 1))
)


def booked(*iterations):
    reply = wire.Reply("messages", streamed=False)
    reply.feed(json.dumps({"model": "big", "usage": LAST_PASS | {"iterations": iterations}}).encode())
    reply.end()
    call = ledger.Call("job", "run", "big", 10**6)
    return booking.of_usage(call, Reach(chains=((BIG, LITTLE),)), reply.usage, "big", passes=reply.passes)


@pytest.mark.parametrize(
    ("model", "cost"), [({}, 7_000), ({"model": "little"}, 3_850), ({"model": "other"}, None)]
)
def test_each_pass_of_a_call_is_booked_at_its_own_model(model, cost):
    settled = booked({"type": "compaction", "input_tokens": 1800, "output_tokens": 270} | model, LAST_PASS)
    assert (settled["cost"], settled["usage"]) == (cost, Usage(input=2000, output=300))


def test_a_request_that_lets_the_provider_compact_reserves_two_passes():
    plain = {"model": "big", "max_tokens": 100}
    compacting = plain | {"context_management": {"edits": [{"type": "compact_20260112"}]}}
    once, twice = (BIG.worst(wire.bounds(body, b"x" * 500))[1] for body in (plain, compacting))
    assert twice == 2 * once
