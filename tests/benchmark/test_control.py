"""A plan offers a weaker route, and a recommendation says when its tasks may only be easy."""

import re

import pytest

from support import played
from support.agents import agent
from support.bench import ROOT
from support.upstreams import NO_ROUTER

ROUTES = {"strong": "@strong", "thrifty": "@thrifty"}


def control_row(bench, routes=ROUTES, **changes):
    settings = {
        "intent": "comparison",
        "routes": routes,
        "endpoint": {"launch": "simulated"},
        "routing": {"config": str(ROOT / "examples/bitrouter.yaml"), "template": False},
        "prices": None,
        "ceiling_usd": 50,
    }
    bench.spec(played.TASKS, **settings | changes)
    return next((row for row in bench.plan().rows if row.label == "Control"), None)


@pytest.mark.parametrize("other", ["@thrifty", "simulated:large"], ids=["reached", "only in the config"])
def test_the_cheapest_model_is_offered(bench, other):
    row = control_row(bench, {"strong": "@strong", "other": other}, deviations=["same-routes"])

    assert 'add `control: "simulated:small"` to `routes`' in row.text


def test_the_offered_price_is_what_the_control_adds_to_the_estimate(bench):
    offered = float(re.search(r"\$([\d.]+) more", control_row(bench).text)[1])
    before = bench.plan().estimate

    control_row(bench, ROUTES | {"control": "simulated:small"})

    after = bench.plan().estimate
    assert after.low_usd - before.low_usd < offered < after.high_usd - before.high_usd


def test_a_control_is_not_offered_twice(bench):
    row = control_row(bench, ROUTES | {"control": "simulated:small"})

    assert "control already has the cheapest model" in row.text


def test_a_single_score_needs_no_control(bench):
    assert control_row(bench, {"strong": "@strong"}, intent="private") is None


@pytest.mark.parametrize(("failed", "key"), [(2, "power"), (20, "detail")])
def test_the_offer_is_prominent_once_a_run_has_found_the_tasks_easy(bench, failed, key):
    control_row(bench)
    played.to_the_end(played.approve(bench, "earlier"), lambda _, number: int(number >= failed))

    assert control_row(bench).key == key


def test_straight_to_a_provider_its_smallest_model_is_offered(bench):
    endpoint = {"provider": "anthropic", "key": "env:PROVIDER_KEY"}
    models = {"today": "claude-opus-5", "next": "claude-sonnet-5"}
    routes = {name: {"model": model, "endpoint": endpoint} for name, model in models.items()}

    row = control_row(bench, routes, **NO_ROUTER, agent=agent("claude-code"), ceiling_usd=500)

    assert re.search(r"copy the route \w+, with `model: claude-haiku", row.text)
