"""The ceiling holds in front of each scripted upstream. The conformance suite has the real ones."""

from support import ceiling
from support.agents import agent
from support.upstreams import NO_ROUTER, direct, through


def one_route(bench, route, **changes):
    bench.provider.chains = {}
    bench.spec(**NO_ROUTER | {"routes": {"today": route}} | changes)


def test_anthropic_with_helpers(bench, provider):
    provider.pose("anthropic")
    one_route(bench, direct(provider, "anthropic", "claude-sonnet-5"), agent=agent("claude-code"))
    ceiling.check(
        bench, provider, ["messages"], (20_000, 400_000), models=[None, "claude-opus-5", "claude-haiku-4-5"]
    )


def test_openai(bench, provider):
    provider.pose("openai")
    one_route(bench, direct(provider, "openai", "gpt-5.6-sol"))
    ceiling.check(bench, provider, ["chat", "responses"], (40_000, 600_000))


def test_openrouter(bench, provider):
    provider.pose("openrouter")
    one_route(bench, through("openrouter", provider.url, "anthropic/claude-haiku-4.5"))
    ceiling.check(bench, provider, ["chat", "messages"], (8_000, 120_000))


def test_a_running_bitrouter(bench, provider):
    """A hop that breaks at once and is billed all the same is outside the ceiling, as the plan says."""
    bench.spec(routes={"today": "@strong"})
    mishaps = [None, None, "no_usage", "no_finish", "rate_limit", "overloaded"]
    ceiling.check(bench, provider, ["chat", "responses", "messages"], (20_000, 300_000), mishaps=mishaps)
