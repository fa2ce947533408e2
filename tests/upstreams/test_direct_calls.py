"""The meter in front of a provider or OpenRouter: what it passes on, and what it takes from a reply."""

from dataclasses import replace

import httpx
import pytest

from benchgate.meter import pricing, wire
from benchgate.upstreams import base
from support.agents import agent
from support.metered import metered
from support.provider import until
from support.upstreams import NO_ROUTER, direct, through


def one_route(bench, route, **changes):
    bench.spec(**NO_ROUTER | {"routes": {"today": route}} | changes)
    return metered(bench)


def settled(live):
    return until(lambda: (calls := live.calls()) and calls[-1].kind != "pending" and calls)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("vendor", "model", "protocol"),
    [
        ("anthropic", "claude-opus-5", "messages"),
        ("openai", "gpt-5.6-sol", "responses"),
        ("openai", "gpt-5.6-sol", "chat"),
        ("xai", "grok-4.5", "chat"),
    ],
)
def test_a_reply_from_a_dated_snapshot_costs_what_the_provider_billed(
    bench, provider, vendor, model, protocol, stream
):
    provider.pose(vendor)
    provider.chains = {}
    with one_route(bench, direct(provider, vendor, model)) as live:
        assert live.post("today", protocol, stream=stream).is_success
        settled(live)
    arm = live.arm("today")
    assert (arm.cost.value, arm.cost.kind, arm.cost_by_task) == (provider.tally, "computed", True)
    assert arm.traffic["model_mix"] == {f"{vendor}:{model}": 1}


def test_the_provider_gets_its_key_and_the_agent_never_does(bench, provider):
    provider.pose("anthropic")
    with one_route(bench, direct(provider, "anthropic", "claude-opus-5")) as live:
        live.post("today", "messages")
    assert provider.seen[0].headers["x-api-key"] == "sk-planted-provider-key-0123456789"
    assert not [path for path in live.run.folder.rglob("*.json*") if "sk-planted" in path.read_text()]


def test_a_helper_is_reserved_and_priced_as_itself(bench, provider):
    provider.pose("anthropic")
    with one_route(bench, direct(provider, "anthropic", "claude-opus-5"), agent=agent("claude-code")) as live:
        live.post("today", "messages")
        live.post("today", "messages", model="claude-haiku-4-5")
        main, helper = settled(live)
    assert helper.reserved == pytest.approx(main.reserved / 5, rel=0.01)
    assert (helper.served, helper.cost) == ("claude-haiku-4-5", provider.tally_of("claude-haiku-4-5"))
    assert live.arm("today").traffic["fallbacks"] == 0


def test_a_request_for_any_other_model_never_leaves(bench, provider):
    with one_route(bench, direct(provider, "anthropic", "claude-opus-5"), agent=agent("claude-code")) as live:
        assert live.post("today", "messages", model="claude-opus-4-1").status_code == 403
    assert provider.seen == []


@pytest.mark.parametrize("answering", ["gpt-5.6-luna", "gpt-5.6-sol-mini"])
def test_a_reply_from_another_model_stops_the_run_at_an_unknown_cost(bench, provider, answering):
    provider.pose("openai")
    provider.script = lambda seen: answering
    with one_route(bench, direct(provider, "openai", "gpt-5.6-sol")) as live:
        live.post("today", "responses")
        (call,) = settled(live)
    assert live.stop_signal.halt.cause == "policy"
    assert (call.cost, call.committed) == (None, call.reserved)


def test_counting_tokens_is_passed_on_and_is_not_a_paid_call(bench, provider):
    with one_route(bench, direct(provider, "anthropic", "claude-opus-5")) as live:
        port, token = live.lines["today", "messages"]
        body = {"model": "claude-opus-5", "messages": [{"role": "user", "content": "Count this."}]}
        url = f"http://127.0.0.1:{port}{wire.COUNT_TOKENS}?beta=true"
        reply = httpx.post(url, json=body, headers={"x-api-key": token})
    assert reply.json()["input_tokens"] > 0
    assert live.calls() == []


def test_a_hosted_tool_in_codexs_input_is_refused(bench, provider):
    offered = [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]
    with one_route(bench, direct(provider, "openai", "gpt-5.6-sol")) as live:
        assert "hosted tool" in live.post("today", "responses", input=offered).text
    assert provider.seen == []


def test_a_cut_stream_is_a_range_that_holds_the_bill(bench, provider):
    provider.pose("anthropic")
    provider.mishap("cut")
    with one_route(bench, direct(provider, "anthropic", "claude-opus-5")) as live:
        with pytest.raises(httpx.HTTPError):
            live.post("today", "messages", stream=True)
        settled(live)
    cost = live.arm("today").cost
    assert cost.kind == "range"
    assert cost.low <= provider.tally <= cost.high


@pytest.mark.parametrize(
    ("vendor", "model", "protocol"),
    [("anthropic", "claude-opus-5", "messages"), ("openai", "gpt-5.6-sol", "responses")],
)
def test_an_empty_account_stops_the_run_at_once(bench, provider, vendor, model, protocol):
    provider.pose(vendor)
    provider.mishap("no_credit")
    with one_route(bench, direct(provider, vendor, model)) as live:
        live.post("today", protocol)
    assert live.stop_signal.halt.cause == "quota"


@pytest.mark.parametrize("vendor", ["openrouter", "openrouter-byok"])
def test_openrouters_bill_is_the_cost(bench, provider, vendor):
    provider.pose("openrouter")
    model = "anthropic/claude-haiku-4.5"
    provider.change(model, vendor=vendor, price=replace(provider.models[model].price, output=6))
    with one_route(bench, through("openrouter", provider.url, model)) as live:
        live.post("today", stream=True)
        settled(live)
    cost = live.arm("today").cost
    assert (cost.value, cost.kind) == (provider.tally, "billed")


@pytest.mark.parametrize(
    ("answering", "cause"), [("anthropic/claude-4.5-haiku-20251001", None), ("x-ai/grok-4.5", "policy")]
)
def test_openrouters_own_choice_must_be_declared(bench, provider, answering, cause):
    provider.script = lambda seen: answering
    declared = {"declared": ["anthropic/claude-haiku-4.5", "openai/gpt-5.6-luna"]}
    with one_route(bench, through("openrouter", provider.url, "openrouter/auto", routing=declared)) as live:
        live.post("today")
        settled(live)
    assert (live.stop_signal.halt and live.stop_signal.halt.cause) == cause


def test_a_url_with_another_version_gets_no_v1(bench, provider):
    route = direct(provider, "acme", "big")
    route["endpoint"]["url"] += "/api/paas/v4"
    with one_route(bench, route) as live:
        connection = live.session.upstreams["today"]
    assert connection.peer.url(connection.url, wire.PATHS["chat"]).endswith("/api/paas/v4/chat/completions")


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("https://api.invalid", "http://127.0.0.1:9"),
        ("https://inside.invalid", None),
        ("https://127.0.0.1:4000", None),
    ],
)
def test_this_machines_proxy_settings_apply_beyond_loopback(monkeypatch, url, proxy):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "inside.invalid")
    assert base.proxy_for(url) == proxy


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("claude-sonnet-4.5", "claude-4.5-sonnet-20250929", True),
        ("gpt-5.6-sol", "gpt-5.6-sol-2026-03-05", True),
        ("mistral-large", "mistral-large-latest", True),
        ("claude-opus-4-5", "claude-opus-5-4", False),
        ("gpt-5", "gpt-5-mini", False),
    ],
)
def test_spellings_of_one_model_share_a_family(one, other, is_same):
    assert (pricing.family(one) == pricing.family(other)) == is_same
