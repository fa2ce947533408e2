"""OpenRouter, whose every reply names the model that answered and what was charged for it."""

from dataclasses import replace

from benchgate.errors import BadInput
from benchgate.meter.pricing import Reach, Target
from benchgate.upstreams.base import API_PEER, ApiUpstream, Asked

URL = "https://openrouter.ai/api"
KEY = "OPENROUTER_API_KEY"
_SORTING = (":nitro", ":floor", ":exacto")
"""These only order a model's providers, and the reply's name lacks them."""


class OpenRouter(ApiUpstream):
    peer = replace(API_PEER, label="gateway")
    is_billed = True
    evidence = (
        "Each reply names its model and what OpenRouter charged, which leaves out its fee on buying credits."
    )

    uncovered = (
        "A call is reserved at the plan's price. OpenRouter may choose a dearer provider, so the calls under "
        "way can pass the ceiling by that difference."
    )

    def reachable(self, asked: Asked) -> Reach:
        entry = asked.entry
        if ":online" in entry:
            raise BadInput(
                f"`{entry}` adds a web search, whose price the meter cannot hold. Remove `:online`."
            )
        if not asked.declared and (entry.startswith(("openrouter/", "~")) or "@preset/" in entry):
            raise BadInput(
                f"OpenRouter chooses the model for `{entry}`. List every model that your account lets it "
                "choose, as the route's `routing: {declared: [...]}`. Any other stops the run."
            )
        if not asked.declared and "/" not in entry:
            raise BadInput(
                f"OpenRouter names a model with its maker, as in anthropic/claude-opus-5, not `{entry}`."
            )
        return Reach(chains=tuple((self._target(model),) for model in asked.declared or [entry]))

    def _target(self, model: str) -> Target:
        if model.endswith(_SORTING):
            model = model.rpartition(":")[0]
        target = Target(provider="openrouter", model=model, url=self.url, credential=self.key)
        return self.at_list_price(target)
