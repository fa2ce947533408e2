"""The mishaps of `test_equal_routes`, with the two equal routes on different upstreams. Neither may win.

The provider behind both is the same, so they share its cache. Its errors reach the meter in its own words
on a direct route, in BitRouter's through the router, and in OpenRouter's through that.
"""

import os
from dataclasses import replace
from functools import partial
from inspect import signature

import pytest
from conformance import test_equal_routes as suite

from support.bench import PRICES
from support.upstreams import direct, through

pytestmark = pytest.mark.usefixtures("prefect", "warmed")

QUICK = [("direct", "router", suite.test_the_baselines_account_runs_dry)]
SLOW = [
    ("openrouter", "direct", suite.test_the_baselines_account_runs_dry),
    ("direct", "router", suite.test_the_baselines_provider_is_down_for_a_minute),
    ("router", "direct", suite.test_the_router_accepts_calls_and_never_answers),
    ("direct", "openrouter", suite.test_both_routes_are_rate_limited_on_all_but_one_task),
    ("direct", "router", suite.test_the_second_route_reads_the_first_ones_cache),
    ("router", "direct", suite.test_the_second_route_reads_the_first_ones_cache),
]


@pytest.mark.parametrize(
    ("first", "second", "mishap"),
    QUICK + SLOW if os.environ.get("EVERY_MISHAP") else QUICK,
    ids=lambda value: getattr(value, "__name__", value).removeprefix("test_"),
)
def test_neither_upstream_wins(bench, provider, monkeypatch, first, second, mishap):
    large = provider.models["large"]
    provider.models["sim/large"] = replace(large, vendor="openrouter", skill=1.0)
    on = {
        "router": {"model": "@twin"},
        "direct": direct(provider, "sim", "large"),
        "openrouter": through("openrouter", provider.url, "sim/large"),
    }
    routes = {"first": on[first], "second": on[second]}
    prices = PRICES | {"sim/large": PRICES["large"]}
    monkeypatch.setattr(suite, "ROUTES", {name: route["model"] for name, route in routes.items()})
    monkeypatch.setattr(suite, "twins", partial(suite.twins, routes=routes, prices=prices))
    fixtures = {"bench": bench, "provider": provider}
    mishap(*(fixtures[name] for name in signature(mishap).parameters))
