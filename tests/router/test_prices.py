"""A spec's prices over the router's, suggestions, names and headroom."""

import pytest
import yaml

from benchgate.errors import BadInput
from benchgate.meter import admission
from benchgate.meter.pricing import Bounds, Rates, Reach, Target, Usage
from benchgate.router import prices
from benchgate.runs.plan import Budget
from benchgate.spec.prices import Price

SOL = Target(
    provider="openai",
    model="sol",
    catalog_id="openai/sol",
    rates=(Rates(input=5, output=30, cache_read=0.5), Rates(input=10, output=45, above_tokens=272_000)),
    context_tokens=1_000_000,
    max_output_tokens=128_000,
)


def priced(target, given):
    asked = {name: Price.model_validate(price) for name, price in given.items()}
    return prices.applied(Reach(chains=((target,),)), asked).serving[0]


def test_prices_merge_field_by_field_under_any_of_a_models_names():
    assert priced(SOL, {"sol": {"max_output_tokens": 9}}) == SOL.model_copy(update={"max_output_tokens": 9})
    merged = priced(SOL, {"openai:sol": {"input": 4}, "openai/sol": {"input": 3, "output": 0}})
    assert merged.rates == (Rates(input=4, output=0, cache_read=0.5), SOL.rates[1])
    tier = priced(SOL, {"sol": {"long_context": {"above_tokens": 272_000, "output": 50}}}).rates[1]
    assert (tier.input, tier.output) == (10, 50)
    assert priced(SOL, {"sol": {"input": 12}}).rates[1].input == 12


def test_half_a_price_is_refused_where_the_router_has_none():
    with pytest.raises(BadInput, match="gives new no `output`"):
        priced(Target(model="new"), {"new": {"input": 1}})


def test_a_missing_price_is_suggested_in_a_form_that_the_spec_takes_and_never_used():
    target = Target(provider="anthropic", model="claude-sonnet-4-5")
    (problem,) = admission.problems([Reach(chains=((target,),))], Budget(ceiling=10**9), (0, 0))
    assert "genai-prices" in problem
    offered = priced(target, yaml.safe_load(problem[problem.index("\nprices:") :])["prices"])
    assert (offered.rates[0].input, offered.rates[0].output, offered.rates[1].above_tokens) == (
        3,
        15,
        200_000,
    )


def test_a_decision_model_needs_a_price_too():
    reach = Reach(chains=((SOL,),), side_calls=(Target(provider="decision-model", model="judge"),))
    assert "no price: decision-model:judge" in admission.problems([reach], Budget(ceiling=1), (0, 0))[0]


def test_without_the_catalog_a_model_is_still_known_by_both_its_names():
    reach = Reach(chains=((Target(provider="anthropic", model="claude-sonnet-4-6"),),))
    assert reach.matching("anthropic/claude-sonnet-4.6") and reach.matching("claude-sonnet-4-6", "anthropic")
    assert not reach.matching("anthropic/claude-opus-5") and not reach.matching("claude-sonnet-4-6", "other")


def test_an_hours_cache_write_costs_twice_the_input_and_is_reserved_so():
    opus = Target(model="opus", rates=(Rates(input=5, output=25, cache_write=6.25),), max_output_tokens=1)
    assert opus.rates[0].cost(Usage(cache_write=1_000, cache_write_1h=400)) == 3_750 + 4_000
    assert [opus.worst(Bounds(1_000, cache=ttl))[1] for ttl in ("5m", "1h")] == [6_275, 10_025]


@pytest.mark.parametrize("size", [1_000, 200_000, 900_000, 16 << 20])
def test_no_body_reserves_more_than_the_largest_call_of_the_plan(size):
    reach = Reach(chains=((SOL,),))
    room = admission.headroom([(reach, "chat")] * 3)
    assert reach.worst(Bounds(size))[1] <= room.largest
    assert room.cost == room.largest + 2 * reach.worst(Bounds(admission.ORDINARY_BODY_BYTES))[1]


def test_a_ceiling_that_nothing_can_enforce_needs_a_deviation():
    assert "nothing could enforce the ceiling" in admission.direct_problems("direct", False, [])[0]
    assert not admission.direct_problems("direct", False, ["ceiling"])
    assert not admission.direct_problems("direct", True, [])


def test_a_request_for_more_than_the_catalogs_limit_reserves_what_it_asks():
    haiku = SOL.model_copy(update={"max_output_tokens": 8_192})
    assert haiku.worst(Bounds(prompt=0, output=32_000))[1] == 32_000 * 30
