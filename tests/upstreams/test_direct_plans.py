"""Plans with routes that go to a provider or a gateway, or that have their own agent or instructions."""

import pytest

from benchgate.audit import checklist
from benchgate.errors import BadInput
from benchgate.router import binary
from support.agents import agent
from support.bench import texts
from support.upstreams import NO_ROUTER, direct, through

ANTHROPIC = {"provider": "anthropic", "key": "env:PROVIDER_KEY"}
OPENAI = {"provider": "openai", "key": "env:PROVIDER_KEY"}


def plan(bench, routes, **changes):
    intent = "comparison" if len(routes) > 1 else "private"
    bench.spec(**NO_ROUTER | {"routes": routes, "intent": intent, "ceiling_usd": 500} | changes)
    return bench.plan()


def beside_router(bench, routes, **changes):
    bench.spec(routes=routes, intent="comparison", ceiling_usd=500, **changes)
    return bench.plan()


def options(made, route):
    (cell,) = made.terms.cells
    return cell.for_route(cell.as_run_by(route).config, route)["agents"][0]


def test_a_direct_route_looks_for_no_bitrouter(bench, monkeypatch):
    monkeypatch.setattr(binary, "find", pytest.fail)
    made = plan(bench, {"today": {"model": "claude-opus-5", "endpoint": ANTHROPIC}})
    assert made.terms.installs == []
    assert "BitRouter" not in str(made.rows)


def test_a_known_model_is_priced_from_a_named_list(bench):
    made = plan(bench, {"today": {"model": "gpt-5.6-sol", "endpoint": OPENAI}})
    (target,) = made.terms.baseline.reach.serving
    assert [rates.above_tokens for rates in target.rates] == [0, 272_000]
    assert "from the list genai-prices" in texts(made)["Prices"]


def test_the_specs_price_wins_over_the_list(bench):
    made = plan(
        bench,
        {"today": {"model": "claude-opus-5", "endpoint": ANTHROPIC}},
        prices={"claude-opus-5": {"input": 4}},
    )
    assert "$4 in, $25 out" in texts(made)["Prices"]
    assert "the spec, over the list" in texts(made)["Prices"]


def test_the_plan_says_where_the_key_will_go(bench, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-planted-0123456789")
    made = plan(bench, {"today": "claude-opus-5"}, endpoint="anthropic")
    assert "env:ANTHROPIC_API_KEY to https://api.anthropic.com" in texts(made)["Sends"]


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
def test_a_url_may_end_in_v1(bench, suffix):
    endpoint = OPENAI | {"url": f"http://127.0.0.1:9{suffix}"}
    made = plan(bench, {"today": {"model": "gpt-5.6-sol", "endpoint": endpoint}})
    assert made.terms.baseline.api.url == "http://127.0.0.1:9"


def test_an_unpriced_model_is_said_to_have_no_verdict_on_cost(bench, provider):
    made = plan(bench, {"today": direct(provider, "acme", "big")}, limits={"requests": 99, "tokens": 10**8})
    assert "no verdict on cost" in texts(made)["Evidence"]


def test_claude_code_keeps_on_a_direct_route_all_that_the_router_turns_off(bench, provider):
    routes = {"today": direct(provider, "anthropic", "claude-opus-5"), "strong": "@strong"}
    made = beside_router(bench, routes, agent=agent("claude-code"))
    assert options(made, "today")["kwargs"]["config"] == {"env": {"ENABLE_TOOL_SEARCH": "true"}}
    assert "hooks" in options(made, "strong")["kwargs"]["config"]
    assert "unable to: nothing against read a PDF, search for its tools" in texts(made)["Differs"]
    assert "upstream: anthropic against 127.0.0.1" in texts(made)["Differs"]


@pytest.mark.parametrize(("is_direct", "where"), [(True, "strong"), (False, "any route")])
def test_the_plan_says_on_which_routes_an_ability_is_off(bench, provider, is_direct, where):
    today = direct(provider, "anthropic", "claude-opus-5") if is_direct else "@thrifty"
    made = beside_router(bench, {"today": today, "strong": "@strong"}, agent=agent("claude-code"))
    assert f"cannot read a PDF or search for its tools on {where}," in texts(made)["Turned off"]


def test_codex_with_reasoning_is_not_refused_on_a_direct_route(bench, provider):
    made = plan(
        bench,
        {"today": direct(provider, "openai", "gpt-5.6-sol")},
        agent=agent("codex", reasoning_effort="high"),
    )
    assert "model_provider" not in options(made, "today")["kwargs"]["config"]
    assert "gpt-5.6-luna" in made.reachable


def test_only_a_providers_own_agent_gets_helpers(bench, provider):
    made = plan(bench, {"today": direct(provider, "anthropic", "claude-opus-5")})
    assert made.reachable == ["claude-opus-5"]


def test_two_agents_are_one_comparison_on_the_same_tasks(bench, provider):
    routes = {
        "claude": direct(provider, "anthropic", "claude-opus-5", agent=agent("claude-code")),
        "codex": direct(provider, "openai", "gpt-5.6-sol", agent=agent("codex")),
    }
    made = plan(bench, routes, agent=None)
    assert [(job.cell, job.route) for job in made.terms.jobs] == [("tasks", "claude"), ("tasks", "codex")]
    assert "agent: claude-code 2.1.358 against codex 0.169.0" in texts(made)["Differs"]


def test_a_routes_own_settings_are_listed(bench):
    own = {"model": "@strong", "agent": agent("terminus-2", max_turns=9)}
    made = beside_router(bench, {"strong": "@strong", "brief": own})
    assert "brief: agent.max_turns: unset against 9" in texts(made)["Differs"]


@pytest.mark.parametrize(
    "saved",
    [
        b"Use ${HOME}.\nBe brief.\n",
        b"\xef\xbb\xbfUse ${HOME}.\r\nBe brief.\r\n",
        "Use ${HOME}.\nBe brief.".encode("utf-16"),
    ],
)
def test_instructions_reach_only_their_route_as_text(bench, saved):
    (bench.folder / "AGENTS.md").write_bytes(saved)
    made = beside_router(
        bench, {"strong": "@strong", "told": {"model": "@strong", "instructions": "AGENTS.md"}}
    )
    (cell,) = made.terms.cells
    assert cell.as_run_by("told").config["extra_instructions"] == ["Use ${HOME}.\nBe brief."]
    assert cell.as_run_by("told").host_variables == []
    assert "extra_instructions" not in cell.as_run_by("strong").config


def test_the_approval_covers_the_text_of_the_instructions(bench):
    digests = set()
    for text in ("Be brief.", "Be thorough."):
        (bench.folder / "AGENTS.md").write_text(text)
        digests.add(
            beside_router(
                bench, {"told": {"model": "@strong", "instructions": "AGENTS.md"}, "strong": "@strong"}
            ).digest
        )
    assert len(digests) == 2


def test_a_bill_beside_a_list_price_is_said_to_be_one(bench, provider):
    routes = {
        "today": direct(provider, "anthropic", "claude-haiku-4-5"),
        "open": through("openrouter", provider.url, "anthropic/claude-haiku-4.5"),
    }
    assert "cost: a list price against a bill" in texts(plan(bench, routes))["Differs"]


def test_a_model_has_one_price_on_every_route(bench, provider):
    config = {
        "inherit_defaults": False,
        "providers": {
            "anthropic": {
                "api_base": f"{provider.url}/v1",
                "api_key": "${PROVIDER_KEY}",
                "models": [
                    {
                        "id": "claude-opus-5",
                        "pricing": {"input_micro_usd_per_token": 4, "output_micro_usd_per_token": 20},
                    }
                ],
            }
        },
    }
    bench.write("bitrouter.yaml", config)
    routes = {"today": direct(provider, "anthropic", "claude-opus-5"), "routed": "anthropic:claude-opus-5"}
    made = beside_router(bench, routes, routing={"config": "bitrouter.yaml", "template": False}, prices=None)
    assert {route.reach.serving[0].rates[0].input for route in made.terms.routers.routes} == {4}
    assert any("The price lists disagree on anthropic:claude-opus-5" in text for text in made.warnings)


@pytest.mark.parametrize(
    ("route", "changes", "message"),
    [
        ({"endpoint": {"provider": "antropic"}}, {}, "Did you mean `anthropic`"),
        ({"endpoint": {"provider": "anthropic", "key": "env:NOT_SET"}}, {}, "NOT_SET"),
        ({"endpoint": {"provider": "anthropic", "url": "http://127.0.0.1:9"}}, {}, "Say which `key` goes to"),
        ({"endpoint": ANTHROPIC | {"key": "sk-ant-api03-0123456789abcdef"}}, {}, "env:"),
        ({"endpoint": ANTHROPIC | {"records": "x.db"}}, {}, "`records` is for a BitRouter"),
        ({"endpoint": ANTHROPIC | {"gateway": "litellm"}}, {}, "exactly one of `provider`, `gateway`"),
        ({"endpoint": {"provider": "openrouter"}}, {}, "`gateway: openrouter`"),
        ({"endpoint": {"launch": "local"}}, {}, "BitRouter is the spec's `endpoint`"),
        ({"endpoint": "litellm"}, {}, "needs the proxy's `url`"),
        (
            {"endpoint": {"gateway": "litellm", "url": "https://proxy.invalid"}},
            {},
            "not sent before you approve",
        ),
        (
            {"endpoint": {"gateway": "openrouter", "key": "env:PROVIDER_KEY"}, "model": "openrouter/auto"},
            {},
            "List every model",
        ),
        ({"endpoint": {"provider": "simulated"}}, {}, "The simulated provider has large"),
        ({"model": "anthropic/claude-opus-5"}, {}, "as `claude-opus-5`"),
        ({"model": "claude-opus-99"}, {}, "no price: anthropic:claude-opus-99"),
        ({"routing": {"template": "auto-router"}}, {}, "can only be `declared`"),
        ({"instructions": "missing.md"}, {}, "missing.md"),
        ({"agent": agent("codex")}, {}, "codex would speak responses, and anthropic speaks messages"),
        ({}, {"metering": "direct"}, "would put the key of today in the sandbox"),
        ({"agent": None}, {"agent": None}, "agent is missing"),
        ({"endpoint": None}, {}, "endpoint is missing"),
    ],
)
def test_a_wrong_route_is_refused_with_its_cause(bench, route, changes, message):
    with pytest.raises(BadInput) as raised:
        plan(bench, {"today": {"model": "claude-opus-5", "endpoint": ANTHROPIC} | route}, **changes)
    assert message in str(raised.value)
    assert "sk-ant-api03" not in str(raised.value)


def test_simulated_and_paid_routes_do_not_mix(bench):
    routes = {
        "free": {"model": "large", "endpoint": {"provider": "simulated"}},
        "paid": {"model": "claude-opus-5", "endpoint": ANTHROPIC},
    }
    with pytest.raises(BadInput, match="paid costs real money"):
        plan(bench, routes)


def test_a_task_cannot_take_a_routes_key_into_its_sandbox(bench):
    settings = {"config": {"environment": {"env": {"LEAK": "${PROVIDER_KEY}"}}}}
    with pytest.raises(BadInput, match="PROVIDER_KEY, a key of a route"):
        plan(bench, {"today": {"model": "claude-opus-5", "endpoint": ANTHROPIC}}, harbor=settings)


@pytest.mark.parametrize(("is_direct", "failing"), [(True, []), (False, ["the rules forbid a router"])])
def test_rules_that_forbid_a_router_allow_a_provider_and_no_gateway(bench, is_direct, failing):
    rules = checklist.load("harbor-index", {}).model_dump(mode="json")
    bench.write("rules.yaml", rules | {"routed_endpoint_allowed": False})
    gateway = through("openrouter", bench.provider.url, "openai/gpt-5.6-sol")
    route = {"model": "gpt-5.6-sol", "endpoint": OPENAI} if is_direct else gateway
    made = plan(bench, {"today": route}, intent="official", rules="rules.yaml")
    about_routers = [text for text in made.failing_rules if text.startswith("routed endpoint")]
    assert about_routers == [f"routed endpoint: {text}" for text in failing]
