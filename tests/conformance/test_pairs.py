"""The manual's table of agents and providers, and the plan's remedies, held against the real routers."""

import re
from collections import Counter
from dataclasses import replace

import pytest

from benchgate.errors import BadInput
from benchgate.router.binary import LENIENT, PINNED
from benchgate.simulator.models import Habits
from benchgate.simulator.tasks import TASKS
from support.agents import AGENTS, agent, apply_remedy
from support.bench import PRICES, ROOT, router_config, texts
from support.configs import lock

pytestmark = pytest.mark.usefixtures("prefect")
ALPHA_33 = pytest.mark.alpha33
KINDS = {"Chat Completions": "chat_completions", "Responses": "responses", "Messages": "messages"}
YES, NO_REASONING, ONLY_33 = "yes", "alpha.33, or without reasoning", "alpha.33"


def cells_of_the_table():
    """The manual's word for each agent and each kind of provider."""
    page = (ROOT / "docs/agents.md").read_text()
    lines = re.search(r"(?ms)^\| Agent \| Chat .*?\n\n", page)[0].strip().splitlines()
    (_, *kinds), _, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines)
    return {
        (name, KINDS[kind]): word for name, *words in rows for kind, word in zip(kinds, words, strict=True)
    }


TABLE = cells_of_the_table()


def one_model_for_each_kind(provider):
    config = router_config(provider.url)
    served = config["providers"]["simulated"]
    served["models"] = [served["models"][0] | {"id": name, "api_protocol": [name]} for name in KINDS.values()]
    return config | {"models": {}, "presets": {}}


def test_the_table_has_every_tested_agent_and_only_words_that_are_tested():
    assert {name for name, _ in TABLE} == set(AGENTS)
    assert set(TABLE.values()) <= {YES, NO_REASONING, ONLY_33}


@pytest.mark.parametrize("release", [PINNED, pytest.param(LENIENT, marks=ALPHA_33)])
@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.usefixtures("warmed")
def test_each_pair_that_the_table_allows_gets_past_a_failed_command(bench, provider, name, release):
    words = {kind: word for (one, kind), word in TABLE.items() if one == name}
    kinds = [kind for kind, word in words.items() if release == LENIENT or word != ONLY_33]
    reasons = [kind for kind in kinds if release == LENIENT or words[kind] == YES]
    provider.habits = Habits(turns=2, reasoning_items=True, reasoning_content=True)
    provider.models |= {
        kind: replace(provider.models["large"], skill=1, reasoning_tokens=12 if kind in reasons else 0)
        for kind in kinds
    }
    bench.launched(
        one_model_for_each_kind(provider),
        chosen=TASKS[2:3],
        environment="local",
        intent="comparison" if len(kinds) > 1 else "private",
        routes={kind: f"simulated:{kind}" for kind in kinds},
        agent=AGENTS[name],
        endpoint={"launch": "local", "release": release},
        ceiling_usd=20,
    )
    result = bench.run()
    assert result.code == 0, result.err
    assert {route["name"]: route["trials"]["passed"] for route in result.json["routes"]} == dict.fromkeys(
        kinds, 1
    )
    assert Counter(seen.model for seen in provider.trial_requests) == dict.fromkeys(kinds, 3)


@pytest.mark.parametrize(("name", "kind"), [pair for pair, word in TABLE.items() if word != YES])
def test_each_pair_that_the_table_rules_out_is_stopped_by_the_smoke_if_the_plan_cannot_know(
    own_router, provider, name, kind
):
    is_reasoning = TABLE[name, kind] == NO_REASONING
    provider.habits = Habits(reasoning_items=is_reasoning, reasoning_content=is_reasoning)
    bench, endpoint = own_router(one_model_for_each_kind(provider))
    target = f"simulated:{kind}"
    bench.spec(
        TASKS[2:3],
        environment="local",
        agent=agent(name, **({"config": {"features": {"multi_agent": False}}} if name == "codex" else {})),
        endpoint=endpoint,
        routing={"declared": [target]},
        routes={"only": target},
        prices={target: PRICES["large"]},
    )
    result = bench.run()
    assert result.code == 4
    assert "conversion incompatible" in " ".join(result.err.replace("_", " ").split()), result.err[-1500:]
    assert not provider.trial_requests
    assert sum(call.committed for call in bench.calls) >= provider.tally


@pytest.mark.parametrize(
    ("name", "models", "snippets"),
    [
        ("claude-code", ["anthropic:claude-opus-5", "anthropic:claude-haiku-4-5"], 1),
        ("mini-swe-agent", ["anthropic:claude-opus-5", "anthropic/claude-sonnet-5"], 1),
        pytest.param("codex", ["openai:gpt-5.6-sol", "openai:gpt-5.6-luna"], 2, marks=ALPHA_33),
        pytest.param("mini-swe-agent", ["openai:gpt-5.6-sol", "openai:gpt-5.6-luna"], 2, marks=ALPHA_33),
        pytest.param("claude-code", ["anthropic:claude-opus-5", "openai:gpt-5.6-sol"], 3, marks=ALPHA_33),
    ],
)
@pytest.mark.usefixtures("warmed")
def test_a_remedy_is_printed_once_and_the_run_works_when_it_is_applied(
    bench, provider, name, models, snippets
):
    """The second route goes through a policy, whose lock alpha.33 needs in an earlier version."""
    config = provider.pose("anthropic", "openai")
    config["presets"] = {"strong": {"model": models[0]}, "auto": {"model": models[1], "policy": "auto"}}
    bench.write("policy-lock.yaml", lock({"only": models[1]}))
    provider.models = {one: replace(model, skill=1) for one, model in provider.models.items()}
    routes = {"strong": "@strong", "auto": "bitrouter/auto"}
    bench.launched(
        config,
        chosen=TASKS[2:3],
        environment="local",
        agent=AGENTS[name],
        intent="comparison",
        routes=routes,
        ceiling_usd=200,
    )
    with pytest.raises(BadInput) as refusal:
        bench.plan()
    (problem,) = refusal.value.problems
    assert apply_remedy(problem, bench.path) == snippets
    result = bench.run()
    assert result.code == 0, result.err
    assert [route["trials"]["passed"] for route in result.json["routes"]] == [1, 1]
    assert round(result.json["spend_usd"] * 1e6) == provider.tally


@ALPHA_33
def test_candidates_get_the_lock_of_their_release_and_the_plan_says_what_that_drops(bench, provider):
    config = provider.pose("openai") | {"presets": {"strong": {"model": "openai:gpt-5.6-sol"}}}
    bench.launched(
        config,
        intent="comparison",
        candidates={"models": ["openai:gpt-5.6-luna"], "efforts": ["low"], "escalate_after": [2]},
        endpoint={"launch": "local", "release": "alpha.33"},
        ceiling_usd=500,
    )
    plan = bench.plan()
    locks = [routing.config.lock for routing in plan.terms.routers.routings.values()]
    assert [one and one["lockfileVersion"] for one in locks] == [None, None, 3, 3]
    assert any("reasoning between turns" in warning for warning in plan.warnings)


def test_a_candidates_effort_must_be_among_the_catalogs_levels(bench, provider):
    config = provider.pose("anthropic") | {"presets": {"strong": {"model": "anthropic:claude-opus-5"}}}
    candidates = {"models": ["anthropic:claude-sonnet-5"], "efforts": ["low", "minimal"]}
    bench.launched(config, intent="comparison", candidates=candidates, ceiling_usd=500)
    rows = texts(bench.plan())
    assert "claude-sonnet-5-low" in rows["Candidates"]
    assert "`minimal` for anthropic:claude-sonnet-5; it lists low, medium" in rows["Left out"]
