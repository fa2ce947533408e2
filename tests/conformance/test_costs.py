"""The ledger against the provider's own tally, with the real BitRouter between them."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from benchgate.meter.ledger import Totals
from benchgate.meter.pricing import Usage
from benchgate.router import evidence
from benchgate.simulator.replies import ScriptedAnswer
from support.configs import lock
from support.metered import decision_model, metered

MODELS = {
    "opus": "anthropic:claude-opus-5",
    "sol": "openai:gpt-5.6-sol",
    "grok": "xai:grok-4.5",
    "byok": "openrouter:anthropic/claude-haiku-4.5",
}
SPOKEN = {"opus": ["messages"], "sol": ["chat", "responses"], "grok": ["chat"], "byok": ["chat"]}


def catalog_routes(bench, **changes):
    config = bench.provider.pose("anthropic", "openai", "xai", "openrouter")
    bench.provider.change("anthropic/claude-haiku-4.5", vendor="openrouter-byok")
    bench.launched(config, intent="comparison", routes=MODELS, **changes)


def marked(text, ttl):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral", "ttl": ttl}}]


def test_each_usage_shape_is_booked_at_the_providers_tally_with_no_price_typed(bench):
    catalog_routes(bench)
    provider = bench.provider
    with metered(bench) as live:
        for stream in (False, True):
            for route, protocols in SPOKEN.items():
                for protocol in protocols:
                    assert live.post(route, protocol, "word " * 3_000, stream=stream).is_success
            for ttl in ("5m", "1h", "1h"):
                text = marked(f"{stream} {ttl} " * 3_000, ttl)
                assert live.post("opus", "messages", text, stream=stream).is_success
            for vendor, reasoning in (("xai", 600), ("xai", 5), ("gemini", 600)):
                provider.change("grok-4.5", vendor=vendor, reasoning_tokens=reasoning)
                assert live.post("grok", stream=stream).is_success
        assert live.post("sol", "chat", "word " * 180_000).is_success  # past the long-context threshold

    assert not live.stop_signal.halt and provider.charges[-1].usage.prompt > 272_000
    assert any(call.usage.cache_write_1h for call in live.calls())
    charged = {charge.request_id: charge.cost for charge in provider.charges}
    assert {call.id: call.committed for call in live.calls()} == charged
    for route in MODELS:
        ours = {call.id for call in live.calls(route)}
        assert live.arm(route).cost.value == provider.tally_of(requests=ours) > 0


@pytest.mark.parametrize("seed", range(3))
def test_the_providers_tally_never_passes_the_ceiling(bench, seed):
    """Each model uses anything up to all that a request allows, and reports it in its vendor's shape."""
    catalog_routes(bench)
    provider, draw = bench.provider, random.Random(seed)
    provider.change("grok-4.5", vendor=draw.choice(["xai", "gemini"]))

    def answer(name, body):
        own = random.Random(str(body))
        prompt, cap = len(str(body)) // own.choice([1, 3]), 2_000
        output = own.randint(1, cap)
        said = ScriptedAnswer(
            name, Usage(input=prompt, output=output, reasoning=own.choice([0, cap - output])), "Hi."
        )
        if "cache_control" in str(body):
            for_an_hour = prompt - 1 if "1h" in str(body) else 0
            usage = Usage(input=1, cache_write=prompt - 1, cache_write_1h=for_an_hour, output=output)
            return replace(said, usage=usage)
        return said

    provider.answer = answer
    provider.mishap("cut", after=draw.randint(3, 20), times=2, when=lambda body: body.get("stream"))
    for kind in ("no_usage", "overloaded"):
        provider.mishap(kind, after=draw.randint(3, 20), times=2)
    requests = []
    for number in range(400):
        route = draw.choice(list(MODELS))
        protocol, text = draw.choice(SPOKEN[route]), f"{number} " * draw.randint(10, 3_000)
        if protocol == "messages" and (ttl := draw.choice([None, "5m", "1h"])):
            text = marked(text, ttl)
        cap = {"max_output_tokens" if protocol == "responses" else "max_tokens": 2_000}
        requests.append(((route, protocol, text), cap | {"stream": draw.random() < 0.5}))

    ceiling = draw.randint(1_500_000, 2_500_000)
    with metered(bench, ceiling) as live, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda item: live.stop_signal.halt or live.post(*item[0], **item[1]), requests))

    assert live.stop_signal.halt.cause == "ceiling"
    assert ceiling / 2 < provider.tally <= Totals.of(live.calls()).committed <= ceiling
    assert [charge.mishap for charge in provider.charges].count("cut") == 2


def test_the_router_cannot_tell_a_whole_reply_that_broke_at_once_from_an_overloaded_provider(bench):
    """So that call is billed and not booked, as docs/reference/accounting.md says."""
    catalog_routes(bench)
    with metered(bench) as live:
        for kind in ("cut", "overloaded"):
            bench.provider.mishap(kind, times=1)
            live.post("opus", "messages")

    broken, refused = live.calls()
    assert (broken.status, broken.error) == (refused.status, refused.error)
    assert (broken.kind, refused.kind) == ("released", "released")
    assert [charge.request_id for charge in bench.provider.charges] == [broken.id]
    records = evidence.readings(live.run)
    assert records[broken.id] == records[refused.id]


def test_a_dropped_hop_makes_its_call_a_range_that_holds_the_tally(bench):
    config = bench.provider.pose("anthropic") | {"upstream": {"timeouts": {"read_secs": 1}}}
    hops = [{"provider": "anthropic", "service_id": name} for name in ("claude-opus-5", "claude-haiku-4-5")]
    bench.launched(
        config | {"models": {"either": {"endpoints": hops}}}, routes={"either": "either"}, ceiling_usd=20
    )
    assert any("silent for 1 s" in warning for warning in bench.plan().warnings)
    bench.provider.mishap("silence", "claude-opus-5", times=1)
    with metered(bench) as live:
        assert live.post("either").is_success

    (call,), arm = live.calls(), live.arm("either")
    assert (call.served, call.doubt) == ("claude-haiku-4-5", "hop")
    assert arm.cost.kind == "range" and arm.cost.low < bench.provider.tally <= arm.cost.high == call.committed


def test_the_decision_models_tokens_belong_to_its_route(bench, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "planted-decision-key")
    with decision_model(input_tokens=700, output_tokens=30) as (url, keys):
        config = bench.provider.pose("anthropic")
        config["presets"] = {"auto": {"model": MODELS["opus"], "policy": "auto"}}
        prices = {"input_usd_per_million": 2, "output_usd_per_million": 10}
        config["decision_model"] = {"model": "judge", "base_url": url, "pricing": prices}
        bench.write("policy-lock.yaml", lock({"strong": MODELS["opus"]}))
        bench.launched(config, routes={"auto": "@auto"})
        bench.provider.mishap("overloaded", after=2, times=1)
        with metered(bench) as live:
            statuses = [live.post("auto", text=f"Step {n}.", stream=n == 1).status_code for n in range(3)]

    assert statuses == [200, 200, 503] and keys == ["Bearer planted-decision-key"] * 3
    assert live.arm("auto").cost.value == bench.provider.tally + 2 * 1_700
    assert Totals.of(live.calls()).committed == bench.provider.tally + 3 * 1_700
