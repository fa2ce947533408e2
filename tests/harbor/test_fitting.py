"""An agent's settings follow from a route's models, and pairs that cannot work are refused."""

import pytest

from benchgate.errors import BadInput
from benchgate.harbor import agents, compatibility, fitting
from benchgate.harbor.terms import Agent, Cell
from benchgate.meter.pricing import Reach, Target
from benchgate.router.terms import Route

OPUS = Target(
    provider="anthropic",
    model="claude-opus-5",
    protocols=("messages",),
    capabilities=("reasoning",),
    context_tokens=1_000_000,
    max_output_tokens=128_000,
)
SONNET = OPUS.model_copy(update={"model": "claude-sonnet-5", "capabilities": ("reasoning", "tools")})
HAIKU = OPUS.model_copy(
    update={
        "model": "claude-haiku-4-5",
        "capabilities": ("tools",),
        "context_tokens": 200_000,
        "max_output_tokens": 64_000,
    }
)
SOL = Target(provider="openai", model="gpt-5.6-sol", protocols=("chat", "responses"))
PLAIN = Target(
    provider="acme", model="plain", protocols=("chat",), context_tokens=128_000, max_output_tokens=128_000
)


def cell(name, protocol=None, **kwargs):
    agent = Agent(name=name, version="1", protocol=protocol or agents.TESTED[name][0], in_sandbox=True)
    return Cell.model_construct(agent=agent, config={"agents": [agents.wire_up({"kwargs": kwargs}, agent)]})


def route(entry, *targets):
    return Route(name=entry, entry=entry, routing="r", reach=Reach(chains=tuple((one,) for one in targets)))


def options(cell, route):
    cell.route_settings = fitting.settings(cell, [route])
    return cell.for_route(cell.config, route.name)["agents"][0]["kwargs"]


def test_terminus_speaks_messages_on_every_route_once_one_reaches_claude():
    others = [route("@a", SOL), route("@b", PLAIN)]
    assert fitting.protocol(cell("terminus-2"), others) == "chat"
    assert fitting.protocol(cell("terminus-2"), [*others, route("@c", OPUS)]) == "messages"


@pytest.mark.parametrize(
    ("targets", "context", "output"),
    [([OPUS], 1_000_000, 128_000), ([OPUS, HAIKU], 200_000, 64_000), ([PLAIN], 128_000, 64_000)],
)
def test_terminus_gets_limits_that_all_of_a_routes_models_accept(targets, context, output):
    told = options(cell("terminus-2", "messages"), route("@any", *targets))
    assert (told["model_info"]["max_input_tokens"], told["llm_call_kwargs"]["max_tokens"]) == (
        context,
        output,
    )


def test_the_users_own_value_wins_and_is_what_the_plan_shows():
    own = cell("terminus-2", "messages", llm_call_kwargs={"max_tokens": 500})
    assert options(own, route("@strong", OPUS))["llm_call_kwargs"]["max_tokens"] == 500
    assert "@strong: a context of 1000000 tokens; replies of up to 500 tokens" in next(fitting.rows(own)).text


def test_claude_on_chat_keeps_its_output_limit_and_the_plan_says_that_nothing_is_cached():
    forced, strong = cell("terminus-2", "chat"), route("@strong", OPUS)
    assert options(forced, strong)["llm_call_kwargs"] == {"max_tokens": 128_000}
    assert "Nothing will be cached on anthropic:claude-opus-5" in next(
        compatibility.warnings(forced, [strong])
    )


@pytest.mark.parametrize(("targets", "model"), [([SONNET], SONNET), ([SONNET, HAIKU], HAIKU)])
def test_claude_code_is_told_a_model_whose_requests_the_whole_route_accepts(targets, model):
    told = options(cell("claude-code"), route("@any", *targets))
    assert told["config"]["modelOverrides"] == {model.model: "@any"}


def test_hosted_search_is_off_beside_the_users_own_settings():
    assert (
        cell("claude-code", disallowed_tools="Edit").config["agents"][0]["kwargs"]["disallowed_tools"]
        == "Edit,WebSearch"
    )
    config = cell("codex", config={"model_provider": "mine"}).config["agents"][0]["kwargs"]["config"]
    assert config == {"model_provider": "mine", "web_search": "disabled"}


def test_settings_in_a_file_are_refused_with_the_remedy():
    with pytest.raises(BadInput, match="as a mapping under"):
        cell("codex", config="codex.toml")


@pytest.mark.parametrize(
    ("name", "target", "words"),
    [
        ("claude-code", SOL, "lacks Messages"),
        ("claude-code", OPUS, "providers.anthropic.models"),
        ("terminus-2", SOL.model_copy(update={"protocols": ("responses",)}), "would call it on Responses"),
        ("codex", PLAIN, "lacks Responses"),
        ("codex", SOL, "reasoning_effort: none"),
    ],
)
def test_a_pair_that_the_router_refuses_is_named_with_those_that_work(name, target, words):
    (problem,) = compatibility.problems(cell(name), [route("@any", target)], [])
    assert words in problem
    assert target.name in problem
    assert compatibility.WORKING_PAIRS in problem


@pytest.mark.parametrize(
    ("entries", "deviations", "refused"),
    [
        (["gpt-5.6-sol", "@strong"], [], True),
        (["openai/gpt-5.6-sol", "openai:gpt-5.6-sol"], [], True),
        (["gpt-5.6-sol", "@strong"], ["route-names"], False),
        (["openai:gpt-5.6-sol", "@strong"], [], False),
        (["gpt-5.6-sol"], [], False),
    ],
)
def test_codex_must_recognise_all_of_the_routes_or_none(entries, deviations, refused):
    routes = [route(entry, SOL) for entry in entries]
    problems = list(compatibility.problems(cell("codex", reasoning_effort="none"), routes, deviations))
    assert ["neutral name" in problem for problem in problems] == ([True] if refused else [])
