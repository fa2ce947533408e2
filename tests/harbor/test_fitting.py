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
    return Cell.model_construct(
        agent=agent, config={"agents": [agents.wire_up({"kwargs": kwargs}, agent, agents.Needs())]}
    )


def route(entry, *targets):
    return Route(name=entry, entry=entry, routing="r", reach=Reach(chains=tuple((one,) for one in targets)))


def options(cell, route, lenient=False):
    cell.route_settings = fitting.settings(cell, [route], lenient=lenient)
    return cell.for_route(cell.config, route.name)["agents"][0]["kwargs"]


def test_terminus_speaks_messages_on_every_route_once_one_reaches_claude():
    assert fitting.protocols(cell("terminus-2").agent, [SOL, PLAIN]) == ["chat"]
    assert fitting.protocols(cell("terminus-2").agent, [SOL, PLAIN, OPUS]) == ["messages"]


@pytest.mark.parametrize(
    ("targets", "lenient", "protocol"),
    [
        ([HAIKU], False, "messages"),
        ([HAIKU, PLAIN], False, "chat"),
        ([SOL], False, None),
        ([SOL], True, "responses"),
    ],
)
def test_mini_swe_agent_takes_the_first_protocol_on_which_every_model_works(targets, lenient, protocol):
    client = compatibility.client_of(cell("mini-swe-agent"), targets, is_protocol_fixed=False)
    assert compatibility.working_protocol(client, targets, lenient=lenient) == protocol


def test_an_ability_that_one_route_would_lose_is_turned_off_on_all_and_shown():
    codex, routes = cell("codex"), [route("@a", SOL), route("@b", PLAIN)]
    codex.route_settings = fitting.settings(codex, routes, lenient=True)
    assert [told["config"]["features"] for told in codex.route_settings.values()] == 2 * [
        {"view_image": False, "multi_agent": False}
    ]
    assert fitting.abilities_lost(codex, "@a") == ["view an image", "start other agents"]


def test_codex_keeps_its_image_viewer_where_the_router_passes_images_on():
    assert "features" not in options(cell("codex"), route("@a", SOL), lenient=True)["config"]


def test_the_users_own_hooks_add_to_the_one_that_refuses_pdfs():
    theirs = {"matcher": "Bash", "hooks": []}
    told = options(cell("claude-code", config={"hooks": {"PreToolUse": [theirs]}}), route("@a", SONNET))
    assert [hook["matcher"] for hook in told["config"]["hooks"]["PreToolUse"]] == ["Read", "Bash"]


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
        compatibility.warnings(forced, [strong], lenient=False)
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
        ("claude-code", PLAIN, "lacks Messages"),
        ("claude-code", SOL, "takes no tools while it reasons"),
        ("claude-code", OPUS, "does not list tools"),
        ("terminus-2", SOL.model_copy(update={"protocols": ("responses",)}), "calls on Responses"),
        ("codex", HAIKU, "speaks only Messages"),
        ("codex", SOL, "it reasons"),
    ],
)
def test_a_pair_that_the_router_refuses_is_named_once_with_its_reason(name, target, words):
    client = compatibility.client_of(cell(name), [target], is_protocol_fixed=True)
    routes = [route("@a", target), route("@b", target)]
    (problem,) = compatibility.refusals(client, client.protocols[0], routes, lenient=False)
    assert words in problem
    assert f"{target.name} (in @a, @b)" in problem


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
    problems = list(compatibility.unequal_names(cell("codex"), routes, deviations))
    assert ["neutral name" in problem for problem in problems] == ([True] if refused else [])
