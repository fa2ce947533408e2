"""Real agents straight to the scripted provider, through LiteLLM's real proxy, and through BitRouter."""

import json
from dataclasses import replace

import pytest
import yaml

from benchgate import api
from benchgate.benchmark import routes
from benchgate.errors import BadInput, NotApproved
from benchgate.meter.pricing import Usage
from benchgate.operations.specs import load
from benchgate.simulator import tasks
from benchgate.simulator.replies import ScriptedAnswer
from support import awkward, ceiling
from support.agents import agent
from support.bench import ROOT, texts
from support.metered import metered
from support.provider import Provider, until
from support.upstreams import LITELLM_KEY, NO_ROUTER, deployment, direct, litellm, through


@pytest.fixture(scope="module")
def proxied(isolated, tmp_path_factory):
    """One proxy for the module, since it is slow to start. Gives its URL and the provider behind it."""
    tiers = {"tiers": {"SIMPLE": "acme-small", "COMPLEX": "acme-big"}}
    chooser = {"model": "auto_router/complexity_router", "complexity_router_config": tiers}
    with Provider() as provider:
        config = {
            "model_list": [
                deployment(provider, "acme-big", "anthropic/claude-opus-5"),
                deployment(provider, "acme-small", "anthropic/claude-haiku-4-5"),
                deployment(provider, "acme-gpt", "openai/gpt-5.6-luna"),
                deployment(provider, "acme-safe", "anthropic/claude-sonnet-5"),
                deployment(provider, "acme-own", "openai/large"),
                {
                    "model_name": "auto",
                    "litellm_params": chooser | {"complexity_router_default_model": "acme-big"},
                },
            ],
            "router_settings": {
                "fallbacks": [{"acme-safe": ["acme-gpt"]}],
                "num_retries": 0,
                "disable_cooldowns": True,
            },
        }
        with litellm(isolated, tmp_path_factory.mktemp("litellm"), config) as url:
            yield url, provider


@pytest.fixture
def proxy(proxied, monkeypatch):
    monkeypatch.setenv("LITELLM_KEY", LITELLM_KEY)
    return proxied[0]


@pytest.fixture
def provider(proxied):
    """The proxy's provider, as new."""
    provider = proxied[1]
    provider.recover()
    provider.pose("anthropic", "openai", "xai")
    provider.models = {name: replace(model, skill=1) for name, model in provider.models.items()}
    provider.chains = {}
    provider.answer = provider._as_agent
    provider.seen.clear()
    provider.charges.clear()
    return provider


def one_route(bench, route, **changes):
    bench.spec(**NO_ROUTER | {"routes": {"today": route}, "ceiling_usd": 500} | changes)


def reach(bench, route):
    one_route(bench, route)
    (made,) = routes.inspect(load(bench.path)).terms.routes
    return [[target.name for target in chain] for chain in made.reach.chains]


def settled(live):
    return until(lambda: (calls := live.calls()) and calls[-1].kind != "pending" and calls)


def test_the_plan_has_the_proxys_fallbacks(bench, proxy):
    chains = reach(bench, through("litellm", proxy, "acme-safe"))
    assert chains == [["anthropic:claude-sonnet-5", "openai:gpt-5.6-luna"]]


def test_the_plan_has_the_tiers_of_the_proxys_router(bench, proxy):
    chains = reach(bench, through("litellm", proxy, "auto"))
    assert sorted(chains) == [["anthropic:claude-haiku-4-5"], ["anthropic:claude-opus-5"]]


def test_a_misspelt_alias_is_named(bench, proxy):
    with pytest.raises(BadInput, match="Did you mean `acme-big`"):
        reach(bench, through("litellm", proxy, "acme-bug"))


def test_a_wrong_key_is_found_by_the_plan(bench, proxy, monkeypatch):
    monkeypatch.setenv("LITELLM_KEY", "sk-wrong-0123456789")
    with pytest.raises(BadInput, match="rejects the key at env:LITELLM_KEY"):
        reach(bench, through("litellm", proxy, "acme-big"))


def test_a_model_that_the_proxy_cannot_price_gets_no_verdict_on_cost(bench, proxy):
    one_route(bench, through("litellm", proxy, "acme-own"), limits={"requests": 99, "tokens": 10**8})
    assert "no verdict on cost" in texts(bench.plan())["Evidence"]


def test_a_declared_list_that_lacks_a_fallback_stops_before_any_spend(bench, provider, proxy):
    one_route(
        bench, through("litellm", proxy, "acme-safe", routing={"declared": ["anthropic/claude-sonnet-5"]})
    )
    with pytest.raises(NotApproved, match=r"can also reach openai/gpt-5\.6-luna"), metered(bench):
        pass
    assert provider.seen == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
@pytest.mark.parametrize(
    ("alias", "model"), [("acme-big", "anthropic:claude-opus-5"), ("acme-gpt", "openai:gpt-5.6-luna")]
)
def test_a_call_through_the_proxy_has_its_model_and_its_cost(
    bench, provider, proxy, alias, model, protocol, stream
):
    one_route(bench, through("litellm", proxy, alias))
    counted = {"stream_options": {"include_usage": True}} if stream and protocol == "chat" else {}
    with metered(bench) as live:
        for _ in range(2):  # the second reads the cache
            assert live.post("today", protocol, "Say hello. " * 900, stream=stream, **counted).is_success
        settled(live)
    arm = live.arm("today")
    assert arm.traffic["model_mix"] == {model: 2}
    assert (arm.cost.value, arm.cost.kind) == (provider.tally, "computed")


@pytest.mark.parametrize("mishap", ["cut", "drop"])
@pytest.mark.parametrize("alias", ["acme-big", "acme-gpt"])
def test_a_call_whose_connection_broke_behind_the_proxy_is_not_free(bench, provider, proxy, alias, mishap):
    provider.mishap(mishap)
    one_route(bench, through("litellm", proxy, alias))
    with metered(bench) as live:
        reply = live.post("today")
    (call,) = live.calls()
    assert (call.kind, call.committed) == ("unknown", call.reserved), reply.text


def test_a_fallback_is_priced_as_the_model_that_served(bench, provider, proxy):
    provider.mishap("overloaded", "claude-sonnet-5")
    one_route(bench, through("litellm", proxy, "acme-safe"))
    with metered(bench) as live:
        assert live.post("today").is_success
        settled(live)
    arm = live.arm("today")
    assert (arm.traffic["model_mix"], arm.traffic["fallbacks"]) == ({"openai:gpt-5.6-luna": 1}, 1)
    assert arm.cost.value == provider.tally


@pytest.mark.usefixtures("prefect", "warmed")
def test_four_routes_in_docker_each_cost_what_the_provider_billed(bench, provider, proxy, monkeypatch):
    awkward.write_with_file(bench.folder / "tasks", awkward.PDF)
    awkward.write_with_file(bench.folder / "tasks", awkward.IMAGE_TASK)
    looking = replace(tasks.TASKS[2], solution=f"env; cat /proc/*/environ; {tasks.TASKS[2].solution}")
    provider.tasks = [*awkward.KNOWN, looking]
    config = provider.pose("anthropic") | {"presets": {"strong": {"model": "anthropic:claude-sonnet-5"}}}
    provider.models = {name: replace(model, skill=1) for name, model in provider.models.items()}
    four = {
        "claude": direct(provider, "anthropic", "claude-opus-5"),
        "codex": direct(provider, "openai", "gpt-5.6-sol", agent=agent("codex", reasoning_effort="high")),
        "proxy": through("litellm", proxy, "acme-small"),
        "routed": "@strong",
    }
    bench.launched(
        config,
        chosen=[looking],
        agent=agent("claude-code"),
        environment="docker",
        intent="comparison",
        routes=four,
        concurrency=1,
        ceiling_usd=200,
    )

    result = bench.run()

    assert result.code == 0, result.err
    report = api.report(bench.last.folder)
    for route in report["routes"]:
        own = [call for call in bench.calls if call.job == route["name"]]
        billed = provider.tally_of(requests={call.id for call in own})
        if route["name"] == "proxy":  # LiteLLM does not pass the call's id on
            billed = provider.tally_of("claude-haiku-4-5")
        smoke = sum(call.cost for call in own if call.phase == "smoke")
        assert (route["name"], route["trials"]["passed"], route["errors"]) == (route["name"], 3, {})
        assert round(route["cost"]["usd"] * 1e6) + smoke == billed
    assert round(result.json["spend_usd"] * 1e6) == provider.tally

    def sent_by(route):
        ids = {call.id for call in bench.calls if call.job == route}
        return json.dumps([seen.body for seen in provider.seen if seen.id in ids])

    assert '"type": "document"' in sent_by("claude")
    assert '"name": "ToolSearch"' in sent_by("claude")
    assert '"name": "ToolSearch"' not in sent_by("routed")
    assert '"type": "reasoning"' in sent_by("codex")
    assert '"type": "input_image"' in sent_by("codex")
    differing = {pair["route"]: pair["unequal_settings"] for pair in report["comparisons"]}
    assert sorted(differing["codex"]) == [
        "agent.reasoning_effort: unset against high",
        "agent: claude-code 2.1.358 against codex 0.169.0",
        "protocol: Messages against Responses",
        "upstream: anthropic against openai",
    ]
    assert "unable to: nothing against read a PDF, search for its tools" in differing["routed"]

    everything = [path.read_bytes() for path in bench.last.folder.rglob("*") if path.is_file()]
    everything.append(json.dumps([seen.body for seen in provider.seen]).encode())
    assert b"BENCHGATE_URL" in everything[-1] or b"ANTHROPIC_BASE_URL" in everything[-1]
    assert not any(b"sk-planted" in content for content in everything)


def scripted(provider, first):
    """Have the model open each task with this answer, and then go on as usual."""
    usual = provider.answer

    def answer(name, body):
        is_opening = tasks.TASKS[2].instruction in str(body) and not opened
        if is_opening:
            opened.append(name)
        return first(name, usual(name, body)) if is_opening else usual(name, body)

    opened = []
    provider.tasks = tasks.TASKS
    provider.answer = answer


@pytest.mark.usefixtures("prefect", "warmed")
def test_claude_codes_subagent_runs_on_its_own_model_and_counts_in_the_trial(bench, provider):
    subagent = {
        "description": "Look",
        "prompt": "Look around.",
        "subagent_type": "general-purpose",
        "model": "sonnet",
    }
    scripted(provider, lambda name, _: ScriptedAnswer(name, tool=("Agent", subagent)))
    route = direct(provider, "anthropic", "claude-opus-5")
    one_route(bench, route, chosen=tasks.TASKS[2:3], agent=agent("claude-code"), environment="local")

    result = bench.run()

    assert result.code == 0, result.err
    (route,) = result.json["routes"]
    assert route["traffic"]["model_mix"].keys() == {"anthropic:claude-opus-5", "anthropic:claude-sonnet-5-6"}
    trial = {call.id for call in bench.calls if call.phase == "run"}
    assert round(route["cost"]["usd"] * 1e6) == provider.tally_of(requests=trial)


@pytest.mark.usefixtures("prefect", "warmed")
def test_codex_compacts_a_full_context_at_the_provider(bench, provider):
    scripted(provider, lambda _, usual: replace(usual, usage=Usage(input=300_000, output=50)))
    route = direct(provider, "openai", "gpt-5.6-sol")
    one_route(bench, route, chosen=tasks.TASKS[2:3], agent=agent("codex"), environment="local")

    result = bench.run()

    assert result.code == 0, result.err
    assert '"type": "compaction"' in json.dumps(provider.seen[-1].body)
    assert result.json["routes"][0]["trials"]["passed"] == 1
    assert round(result.json["spend_usd"] * 1e6) == provider.tally


@pytest.mark.parametrize(
    ("name", "vendor", "model", "protocol"),
    [
        ("terminus-2", "anthropic", "claude-opus-5", "messages"),
        ("terminus-2", "xai", "grok-4.5", "chat"),  # for OpenAI's names it downloads a tokenizer
        ("mini-swe-agent", "anthropic", "claude-opus-5", "messages"),
        ("mini-swe-agent", "openai", "gpt-5.6-sol", "responses"),
    ],
)
@pytest.mark.usefixtures("prefect", "warmed")
def test_the_other_agents_work_under_the_models_real_name(bench, provider, name, vendor, model, protocol):
    provider.tasks = tasks.TASKS
    one_route(
        bench,
        direct(provider, vendor, model),
        chosen=tasks.TASKS[2:3],
        agent=agent(name),
        environment="local",
    )

    result = bench.run()

    assert result.code == 0, result.err
    assert {(seen.model, seen.protocol) for seen in provider.seen} == {(model, protocol)}
    assert ('"cache_control"' in json.dumps(provider.seen[-1].body)) == (vendor == "anthropic")
    assert round(result.json["spend_usd"] * 1e6) == provider.tally


def test_the_ceiling_holds_in_front_of_the_proxy(bench, provider, proxy):
    one_route(bench, through("litellm", proxy, "acme-big"))
    ceiling.check(bench, provider, ["chat", "messages"], (40_000, 600_000))


def test_the_ceiling_holds_in_front_of_a_launched_bitrouter(bench, provider):
    """A hop that breaks at once and is billed all the same is outside the ceiling, as the plan says."""
    bench.launched(routes={"today": "@strong"})
    mishaps = [None, None, "no_usage", "rate_limit", "overloaded"]
    ceiling.check(bench, provider, ["chat", "messages"], (20_000, 300_000), mishaps=mishaps, examples=4)


def test_candidates_race_a_direct_baseline_and_its_model_through_the_router(bench):
    config = yaml.safe_load((ROOT / "src/benchgate/simulator/bitrouter.yaml").read_text())
    today = {"model": "large", "endpoint": {"provider": "simulated"}}
    bench.launched(
        config, intent="comparison", routes={"today": today}, candidates="simulated:small", ceiling_usd=20
    )

    made = bench.plan()

    reached = {
        route.name: (bool(route.api), route.reach.serving[0].name) for route in made.terms.routers.routes
    }
    assert reached == {
        "today": (True, "simulated:large"),
        "today-routed": (False, "simulated:large"),
        "small-only": (False, "simulated:small"),
    }
    assert "today-routed: upstream: simulated against BitRouter" in texts(made)["Differs"]
