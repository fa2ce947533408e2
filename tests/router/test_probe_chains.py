"""What a running router says of a policy, in the shape of each release."""

import pytest

from benchgate.errors import BadInput
from benchgate.router import probe


def asker(tier):
    def ask(verb, name):
        if verb == "policy":
            return {"policy": {"tiers": {"only": tier}}}
        return {
            "resolved_via": "live",
            "bound_policy": "auto" if name == "bitrouter/auto" else None,
            "candidate_models": ["acme:small"],
            "effective_model": "acme:small",
            "provider_chain": [{"provider": "acme", "service_id": "small"}],
        }

    return ask


@pytest.mark.parametrize("tier", [lambda model: {"model": model}, str], ids=["alpha.35", "alpha.33"])
def test_a_tier_is_a_mapping_or_a_models_name(tier):
    assert probe.chains(asker(tier("acme:small")), "bitrouter/auto") == [[["acme", "small"]]]
    with pytest.raises(BadInput, match="cannot reach acme:large"):
        probe.chains(asker(tier("acme:large")), "bitrouter/auto")
