"""What a call cost, and the most that it could have."""

from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

from pydantic import BaseModel

ASSUMED_CONTEXT = 200_000
ASSUMED_OUTPUT = 64_000
PREAMBLE_TOKENS = 1_000
"""Room for what a provider adds to a prompt, such as its instructions for tools."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Five buckets that do not overlap."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output + self.reasoning


class Rates(BaseModel, frozen=True):
    """Dollars per million tokens, which is also micro-dollars per token."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    above_tokens: int = 0
    """These rates apply to prompts longer than this."""

    def cost(self, usage: Usage) -> int:
        """A cache rate that we lack is taken at the most that providers ask: input, and twice input."""
        priced = (
            (usage.input, self.input),
            (usage.cache_read, self.input if self.cache_read is None else self.cache_read),
            (usage.cache_write, 2 * self.input if self.cache_write is None else self.cache_write),
            (usage.output + usage.reasoning, self.output),
        )
        total = sum((tokens * Decimal(str(rate)) for tokens, rate in priced), Decimal())
        return int(total.to_integral_value(ROUND_HALF_UP))

    def covers(self, usage: Usage) -> bool:
        missing = ((usage.cache_read, self.cache_read), (usage.cache_write, self.cache_write))
        return not any(tokens and rate is None for tokens, rate in missing)


class Target(BaseModel, frozen=True):
    """A model at a provider, through one account."""

    provider: str | None = None
    model: str
    wire_name: str | None = None
    """What the provider calls it, where that differs."""
    account: str | None = None
    url: str | None = None
    credential: str | None = None
    protocols: tuple[str, ...] = ()
    subscription: bool = False
    rates: tuple[Rates, ...] = ()
    """Empty when the model has no price."""
    context_tokens: int | None = None
    max_output_tokens: int | None = None

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}" if self.provider else self.model

    def is_called(self, model: str, provider: str | None = None) -> bool:
        if provider and self.provider:
            return provider == self.provider and model in (self.model, self.wire_name)
        return model in (self.model, self.wire_name, self.name)

    def worst(self, request: "Bounds") -> tuple[int, int]:
        """The most tokens and micro-dollars that one attempt here can take."""
        prompt = self.context_tokens or ASSUMED_CONTEXT
        if request.prompt is not None:
            prompt = min(request.prompt, self.context_tokens or request.prompt)
        output = self.max_output_tokens or ASSUMED_OUTPUT
        if request.output is not None:
            output = min(request.output, self.max_output_tokens or request.output)
        output *= request.choices
        shapes = [Usage(input=prompt, output=output), Usage(cache_write=prompt, output=output)]
        rates = [rate for rate in self.rates if rate.above_tokens < max(prompt, 1)]
        costs = (rate.cost(shape) for rate in rates for shape in shapes if rate.covers(shape))
        return prompt + output, max(costs, default=0)


@dataclass(frozen=True, slots=True)
class Bounds:
    """What a request's body says of its own size. None means that it sets no bound."""

    prompt: int | None = None
    output: int | None = None
    choices: int = 1


@dataclass(frozen=True, slots=True)
class Charge:
    cost: int | None
    kind: str
    """`billed`, `computed`, `upper-bound`, or `unpriced` with no cost."""
    notional: bool = False


class Reach(BaseModel, frozen=True):
    """Everything that one entry model can lead to."""

    chains: tuple[tuple[Target, ...], ...]
    """A request takes one chain, and tries its targets in order."""
    side_calls: tuple[Target, ...] = ()
    """Models that the router itself calls while it serves a request."""
    ordered: bool = True
    """False when we know the models but not which is tried first."""
    by_policy: bool = False
    added_tokens: int = 0
    """The most that the router adds to a prompt."""
    rounds: int = 1
    """How often the router's own tool loop may call a model for one request."""

    @property
    def serving(self) -> list[Target]:
        return list(dict.fromkeys(target for chain in self.chains for target in chain))

    @property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys([*self.serving, *self.side_calls]))

    def matching(self, model: str, provider: str | None = None) -> list[Target]:
        return [target for target in self.targets if target.is_called(model, provider)]

    def is_fallback(self, model: str, provider: str | None) -> bool | None:
        if not self.ordered:
            return None
        return not any(chain[0].is_called(model, provider) for chain in self.chains)

    def worst(self, request: Bounds) -> tuple[int, int]:
        """Tokens and micro-dollars if the dearest chain is taken and every hop of it is billed."""
        prompt = None if request.prompt is None else request.prompt + self.added_tokens + PREAMBLE_TOKENS
        request = Bounds(prompt if self.rounds == 1 else None, request.output, request.choices)
        attempts = [[target.worst(request) for target in (*chain, *self.side_calls)] for chain in self.chains]
        tokens = max(sum(tokens for tokens, _ in hops) for hops in attempts)
        return self.rounds * tokens, self.rounds * max(sum(cost for _, cost in hops) for hops in attempts)

    def charge(self, usage: Usage, model: str | None, provider: str | None = None) -> Charge:
        """Where the name fits several targets, or none, the dearest is charged and called a bound."""
        named = self.matching(model, provider) if model else []
        candidates = named or self.serving
        if not all(target.rates for target in candidates):
            return Charge(None, "unpriced", all(target.subscription for target in candidates))
        applicable = [
            max(
                (r for r in target.rates if r.above_tokens < max(usage.prompt, 1)),
                key=lambda r: r.above_tokens,
            )
            for target in candidates
        ]
        costs = {rates.cost(usage) for rates in applicable}
        exact = len(costs) == 1 and all(rates.covers(usage) for rates in applicable)
        notional = all(target.subscription for target in candidates)
        return Charge(max(costs), "computed" if exact else "upper-bound", notional)
