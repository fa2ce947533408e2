"""Whatever the real router tries, for any generated config, is in the set that we would have shown."""

import os
import random
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml

from benchgate.errors import BadInput
from benchgate.router import config, probe, reach
from support.configs import lock, running

MODELS = ["m1", "m2", "vendor/m3", "m4:free"]


def generate(draw, url):
    """Each provider and account has a key of its own, by which the scripted provider tells them apart."""
    names = ["a", "b", "c", "d"]

    def some(items, least=0):
        return draw.sample(items, draw.randint(least, len(items)))

    def routing():
        return {
            key: some(values)[:2]
            for key, values in (("only", names), ("ignore", names), ("require_tags", ["eu", "fast"]))
            if draw.random() < 0.25
        }

    providers = {}
    for index, name in enumerate(names):
        provider = {"api_base": f"{url}/v1", "api_key": f"key {name} None", "tags": some(["eu", "fast"])}
        if index and draw.random() < 0.3:
            provider["derives"] = draw.choice(names[:index])
        else:
            provider["models"] = [
                {"id": m} | ({"provider_model_id": f"wire-{m}"} if draw.random() < 0.3 else {})
                for m in some(MODELS, 1)
            ]
        if draw.random() < 0.3:
            provider["accounts"] = [
                {"label": label, "api_key": f"key {name} {label}"} for label in ("x", "y")
            ]
            provider["account_strategy"] = draw.choice(["failover", "balance"])
        extras = {
            "priority": draw.randint(0, 3),
            "active": False,
            "class": draw.choice(["gateway-subscription", "third-party-api"]),
        }
        providers[name] = provider | {key: value for key, value in extras.items() if draw.random() < 0.15}
    models = {
        name: {
            "strategy": draw.choice(["priority", "cascade"]),
            "endpoints": [
                {"provider": provider, "service_id": draw.choice(MODELS)} for provider in some(names, 1)
            ],
        }
        for name in some(["virtual", "m2"], 1)
    }
    plain = [
        *MODELS,
        *models,
        *(f"{provider}:{model}" for provider in names for model in ("m1", "undeclared")),
    ]
    main = {
        "inherit_defaults": False,
        "registry": {"enabled": False},
        "providers": providers,
        "models": models,
        "variants": {"cheap": {"routing": routing()}, "free": {"routing": routing()}}
        if draw.random() < 0.3
        else {"cheap": {"routing": routing()}},
        "presets": {
            "one": {"model": draw.choice(plain), "routing": routing()},
            "auto": {"model": draw.choice(plain), "policy": "auto"},
        },
        "routers": {
            "two": {"selection": {"kind": "model", "model": draw.choice(plain), "routing": routing()}},
            "three": {"selection": {"kind": "policy", "policy": "auto", "base_model": draw.choice(plain)}},
        },
    }
    policy = lock(dict(zip(("first", "second", "third"), draw.sample(sorted(set(plain)), 3), strict=True)))
    policy["policies"]["auto"] |= {"tool_use_tier": "second", "tool_safe_tiers": ["second"]}
    entries = [*plain, "@one", "@two", "bitrouter/two", "bitrouter/three", "bitrouter/auto"]
    return main, policy, [*entries, *(f"{entry}:cheap" for entry in entries)]


@pytest.mark.parametrize("seed", range(25 if os.environ.get("EVERY_STEP") else 10))
def test_the_router_tries_nothing_outside_the_reachable_set(bro, provider, seed):
    main, policy, entries = generate(random.Random(seed), provider.url)
    provider.script = lambda seen: 500  # so that the router walks every chain to its end
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    tried = 0
    with tempfile.TemporaryDirectory(dir="/tmp") as name, httpx.Client(trust_env=False) as client:
        (folder := Path(name)).joinpath("policy-lock.yaml").write_text(yaml.safe_dump(policy))
        with running(bro, folder, main) as (url, key):
            loaded = config.load(folder / "bitrouter.yaml")
            for entry in entries:
                provider.seen.clear()
                for extra in ({}, {"tools": tools}):
                    body = {"model": entry, "messages": [{"role": "user", "content": "hi"}], **extra}
                    client.post(
                        f"{url}/v1/chat/completions", json=body, headers={"authorization": f"Bearer {key}"}
                    )
                try:
                    ours = reach.of_config(loaded, entry).targets
                except BadInput:
                    continue  # no plan, so no spend
                served = {(*seen.headers["authorization"].split()[-2:], seen.model) for seen in provider.seen}
                assert served <= {(t.provider, str(t.account), t.wire_name or t.model) for t in ours}, entry
                tried += len(served)
                if entry.startswith(("@", "bitrouter/")):
                    with suppress(BadInput):
                        live = probe.chains(probe.asker(bro, folder / "bitrouter.yaml", {}), entry)
                        assert not reach.beyond(ours, live), entry
    assert tried >= 10
