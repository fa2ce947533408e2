"""A provider's own API, called with no router between."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from benchgate.errors import BadInput
from benchgate.meter import listprices
from benchgate.meter.pricing import Rates, Reach, Target
from benchgate.router.upstream import Connection, Start
from benchgate.simulator.models import LARGE, MEDIUM, SMALL
from benchgate.simulator.server import Simulator
from benchgate.spec.fields import Protocol
from benchgate.upstreams.base import API_PEER, ApiUpstream, Asked


@dataclass(frozen=True)
class Known:
    url: str
    """Less its /v1."""
    key: str
    """The variable that usually holds its key."""
    protocols: tuple[Protocol, ...] = ("chat",)
    agent: str | None = None
    """The agent that it makes."""
    helpers: re.Pattern[str] | None = None
    """The models that this agent may start a subagent on. Which it picks depends on its version."""
    max_output_tokens: int | None = None
    """The most that any of its models writes for a request that sets no cap."""


KNOWN = {
    "anthropic": Known(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        ("messages",),
        agent="claude-code",
        helpers=re.compile(r"claude-(haiku|sonnet|opus|fable)-(4-[5-9]|[5-9](-\d)?)"),
    ),
    "openai": Known(
        "https://api.openai.com",
        "OPENAI_API_KEY",
        ("chat", "responses"),
        agent="codex",
        helpers=re.compile(r"gpt-(5\.[5-9]|[6-9](\.\d)?)(-(?!pro|cyber)[a-z]+)?"),
        max_output_tokens=128_000,
    ),
    "deepseek": Known("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "groq": Known("https://api.groq.com/openai", "GROQ_API_KEY"),
    "mistral": Known("https://api.mistral.ai", "MISTRAL_API_KEY"),
    "xai": Known("https://api.x.ai", "XAI_API_KEY", ("chat", "responses")),
}


class Provider(ApiUpstream):
    peer = replace(API_PEER, label="provider", messages_key_header="x-api-key")

    @property
    def native_agent(self) -> str | None:
        return KNOWN[self.name].agent if self.name in KNOWN else None

    def reachable(self, asked: Asked) -> Reach:
        known = KNOWN.get(self.name)
        if known and known.agent and asked.entry.startswith((f"{self.name}/", f"{self.name}:")):
            bare = asked.entry[len(self.name) + 1 :]
            raise BadInput(f"{self.name} knows `{asked.entry}` as `{bare}`. Ask for that.")
        helpers = list(asked.declared)
        if known and known.helpers and known.agent in asked.agents:
            helpers += listprices.models(self.name, known.helpers)
        targets = [self._target(model) for model in dict.fromkeys([asked.entry, *helpers])]
        return Reach(chains=((targets[0],),), helpers=tuple(targets[1:]) or None)

    def _target(self, model: str) -> Target:
        target = Target(
            provider=self.name,
            model=model,
            url=self.url,
            credential=self.key,
            protocols=self.api.protocols or (),
            max_output_tokens=KNOWN[self.name].max_output_tokens if self.name in KNOWN else None,
        )
        return self.at_list_price(target)


class Simulated(Provider):
    """The simulator, as a provider that benchgate starts."""

    def describe(self) -> str:
        return "the simulated provider, on this machine"

    def starts(self) -> list[str]:
        return ["the simulated provider"]

    def _target(self, model: str) -> Target:
        prices = {simulated.name: simulated.price for simulated in (LARGE, MEDIUM, SMALL)}
        if model not in prices:
            raise BadInput(f"The simulated provider has {', '.join(prices)}, and no `{model}`.")
        target = Target(
            provider=self.name,
            model=model,
            protocols=self.api.protocols or (),
            rates=(Rates(**asdict(prices[model])),),
            context_tokens=32_000,
            max_output_tokens=2_000,
        )
        self.price_sources[target.name] = "the simulator"
        return target

    @contextmanager
    def start(self, start: Start) -> Iterator[dict[str, Connection]]:
        with Simulator(script=start.script) as server:
            yield {route.name: Connection(server.url, None, peer=self.peer) for route in self.routes}
