"""What a call cost, and the most that it could have."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from operator import add
from typing import Literal, Self

from pydantic import BaseModel

from benchgate.runs.plan import when_set

BUCKETS = ("input", "output", "cache_read", "cache_write")
"""The kinds of token that have a rate."""
ASSUMED_CONTEXT = 200_000
ASSUMED_OUTPUT = 64_000
PREAMBLE_TOKENS = 1_000
"""Room for what a provider adds to a prompt, such as its instructions for tools."""
DECISION_MODEL = "decision-model"
"""Stands as the provider of a policy's decision model."""
_SNAPSHOT = re.compile(r"[-@](latest|20\d\d-?\d\d-?\d\d)$")


@dataclass(frozen=True, slots=True)
class Usage:
    """Five buckets that do not overlap, and the part of one that has a price of its own."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    cache_write_1h: int = 0
    """Those of `cache_write` that are kept for an hour, at twice the input rate."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output + self.reasoning

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, astuple(self), astuple(other)))


@dataclass(frozen=True, slots=True)
class Pass:
    """One of several times that a provider ran a model for a call, as when it compacted the prompt first."""

    usage: Usage
    model: str | None = None
    """None for the model that served the call."""


@cache
def _whole_numbers(*rates: float) -> tuple[int, ...]:
    """Return a common denominator, and each rate over it as it was written, so that sums are exact."""
    exact = [Fraction(str(rate)) for rate in rates]
    unit = math.lcm(*(rate.denominator for rate in exact))
    return unit, *(int(rate * unit) for rate in exact)


class Rates(BaseModel, frozen=True):
    """Dollars per million tokens, which is also micro-dollars per token."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    above_tokens: int = 0
    """These rates apply to prompts longer than this."""

    @property
    def by_kind(self) -> list[float]:
        """The rates of input, cache reads, cache writes and output, with the same guesses as `cost`."""
        read = self.input if self.cache_read is None else self.cache_read
        return [
            self.input,
            read,
            2 * self.input if self.cache_write is None else self.cache_write,
            self.output,
        ]

    def cost(self, usage: Usage) -> int:
        """Price the usage.

        A cache rate that we lack is taken at the most that providers ask: input, and twice input.
        """
        unit, fresh, read, write, output = _whole_numbers(*self.by_kind)
        total = (
            (usage.input + 2 * usage.cache_write_1h) * fresh
            + usage.cache_read * read
            + (usage.cache_write - usage.cache_write_1h) * write
            + (usage.output + usage.reasoning) * output
        )
        return (2 * total + unit) // (2 * unit)

    def covers(self, usage: Usage) -> bool:
        is_written = usage.cache_write != usage.cache_write_1h
        return not (
            (usage.cache_read and self.cache_read is None) or (is_written and self.cache_write is None)
        )


class Target(BaseModel, frozen=True):
    """A model at a provider, through one account."""

    provider: str | None = None
    model: str
    wire_name: str | None = None
    """What the provider calls it, where that differs."""
    catalog_id: str | None = when_set()
    """What the router's catalog calls it. A reply has this name, and a record the provider's."""
    account: str | None = None
    url: str | None = None
    credential: str | None = None
    protocols: tuple[str, ...] = ()
    capabilities: tuple[str, ...] | None = when_set()
    """For a catalog model: the router refuses a request that needs any other, such as `tools`."""
    efforts: tuple[str, ...] | None = when_set()
    """The levels of reasoning effort that the catalog or the config lists for it."""
    subscription: bool = False
    rates: tuple[Rates, ...] = ()
    """Empty when the model has no price."""
    catalog_priced: bool | None = when_set()
    context_tokens: int | None = None
    max_output_tokens: int | None = None

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}" if self.provider else self.model

    @property
    def names(self) -> set[str]:
        own = {name for name in (self.model, self.wire_name, self.catalog_id) if name}
        return own | {f"{self.provider}:{name}" for name in own if self.provider}

    def is_called(self, model: str, provider: str | None = None) -> bool:
        return model in self.names and (not provider or self.provider in (None, provider))

    def rates_for(self, prompt: int) -> Rates:
        """Choose the rates for a prompt of this many tokens. The target must have a price."""
        if len(self.rates) == 1:
            return self.rates[0]
        return max((r for r in self.rates if r.above_tokens < max(prompt, 1)), key=lambda r: r.above_tokens)

    def worst(self, request: "Bounds") -> tuple[int, int]:
        """Return the most tokens and micro-dollars that one attempt here can take."""
        prompt = self.context_tokens or ASSUMED_CONTEXT
        if request.prompt is not None:
            prompt = min(request.prompt, self.context_tokens or request.prompt)
        output = self.max_output_tokens or ASSUMED_OUTPUT
        if request.output is not None:
            listed = None if self.catalog_id else self.max_output_tokens  # the catalog's can be too low
            output = min(request.output, listed or request.output)
        output *= request.choices
        shapes = [Usage(input=prompt, output=output), Usage(cache_write=prompt, output=output)]
        if request.cache == "1h" and "messages" in (self.protocols or ["messages"]):
            shapes.append(Usage(cache_write=prompt, cache_write_1h=prompt, output=output))
        rates = [rate for rate in self.rates if rate.above_tokens < max(prompt, 1)]
        costs = (
            rate.cost(shape) for rate in rates for shape in shapes if request.cache or rate.covers(shape)
        )
        return request.passes * (prompt + output), request.passes * max(costs, default=0)


@dataclass(frozen=True, slots=True)
class Bounds:
    """What a request's body says of its own size. None means that it sets no bound."""

    prompt: int | None = None
    output: int | None = None
    choices: int = 1
    cache: Literal["5m", "1h"] | None = None
    """The longest time for which it asks a provider to cache its prompt."""
    passes: int = 1
    """How often it lets a provider run the model."""


@dataclass(frozen=True, slots=True)
class Charge:
    cost: int | None
    kind: Literal["computed", "upper-bound", "unpriced"]
    notional: bool = False
    least: int = 0
    """The lowest that the price list allows, where `cost` is an upper bound."""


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
    silence_sec: int | None = when_set()
    """With fallbacks: how long the router waits for a silent hop before it takes the next."""
    helpers: tuple[Target, ...] | None = when_set()
    """Straight to a provider: the other models that the agent may ask for, as for its subagents."""

    @property
    def serving(self) -> list[Target]:
        return list(dict.fromkeys(target for chain in self.chains for target in chain))

    @property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys([*self.serving, *self.side_calls, *(self.helpers or ())]))

    @property
    def decision_model(self) -> Target | None:
        return next((target for target in self.side_calls if target.provider == DECISION_MODEL), None)

    def matching(self, model: str, provider: str | None = None) -> list[Target]:
        """Find the targets that a name fits.

        Where the catalog could not be read, a model is known by the part that its two names share.
        """
        if (model, provider) not in self._matches:
            self._matches[model, provider] = [t for t in self.targets if t.is_called(model, provider)] or [
                target
                for target in self.targets
                if not (provider and target.provider)
                and ("/" in model) != ("/" in target.model)
                and _stem(model) == _stem(target.model)
            ]
        return self._matches[model, provider]

    def with_each(self, change: Callable[[Target], Target]) -> "Reach":
        """Copy the reach with each of its targets changed."""
        chains = tuple(tuple(map(change, chain)) for chain in self.chains)
        side_calls = tuple(map(change, self.side_calls))
        helpers = tuple(map(change, self.helpers or ())) or None
        return self.model_copy(update={"chains": chains, "side_calls": side_calls, "helpers": helpers})

    def helper(self, model: str) -> "Reach | None":
        """Return the reach of a request that asks for a helper, if `model` is one."""
        target = named(model, self.helpers or ())
        return Reach(chains=((target,),)) if target else None

    @cached_property
    def _matches(self) -> dict[tuple[str, str | None], list[Target]]:
        return {}

    def __copy__(self) -> Self:
        """Copy the reach without its matches, since `model_copy` may give it other targets."""
        copy = super().__copy__()
        copy.__dict__.pop("_matches", None)
        return copy

    def candidates(self, model: str | None, provider: str | None = None) -> list[Target]:
        """Return the targets that may have served a call."""
        return (self.matching(model, provider) if model else []) or self.serving

    def is_fallback(self, model: str, provider: str | None) -> bool | None:
        if not self.ordered:
            return None
        if self.helper(model):
            return False
        return not any(chain[0] in self.matching(model, provider) for chain in self.chains)

    def may_have_dropped_a_hop(
        self, latency_ms: int | None, model: str | None = None, provider: str | None = None
    ) -> bool:
        """Say whether a call took so long that the router may have given up on a hop that still bills."""
        if self.silence_sec is None or (latency_ms or 0) < 1000 * self.silence_sec:
            return False
        later = {target for chain in self.chains for target in chain[1:]}
        return not self.ordered or bool(later.intersection(self.candidates(model, provider)))

    def worst(self, request: Bounds) -> tuple[int, int]:
        """Return tokens and micro-dollars if the dearest chain is taken and every hop of it is billed."""
        prompt = None if request.prompt is None else request.prompt + self.added_tokens + PREAMBLE_TOKENS
        request = replace(request, prompt=prompt if self.rounds == 1 else None)
        attempts = [[target.worst(request) for target in (*chain, *self.side_calls)] for chain in self.chains]
        tokens = max(sum(tokens for tokens, _ in hops) for hops in attempts)
        return self.rounds * tokens, self.rounds * max(sum(cost for _, cost in hops) for hops in attempts)

    def charge(self, usage: Usage, model: str | None, provider: str | None = None) -> Charge:
        """Price the usage.

        Where the name fits several targets, or none, the dearest is charged and called a bound.
        """
        candidates = self.candidates(model, provider)
        if (
            len(candidates) == 1
            and candidates[0].rates
            and (own := candidates[0].rates_for(usage.prompt)).covers(usage)
        ):
            return Charge(cost := own.cost(usage), "computed", candidates[0].subscription, cost)
        if not all(target.rates for target in candidates):
            return Charge(None, "unpriced", all(target.subscription for target in candidates))
        applicable = [target.rates_for(usage.prompt) for target in candidates]
        costs = {rates.cost(usage) for rates in applicable}
        exact = len(costs) == 1 and all(rates.covers(usage) for rates in applicable)
        notional = all(target.subscription for target in candidates)
        uncached = Usage(input=usage.input, output=usage.output, reasoning=usage.reasoning)
        least = min(rates.cost(usage if rates.covers(usage) else uncached) for rates in applicable)
        return Charge(max(costs), "computed" if exact else "upper-bound", notional, least)


def _stem(model: str) -> str:
    """Reduce a model's name to its stem.

    `anthropic/claude-sonnet-4.6` and `claude-sonnet-4-6` have one stem.
    """
    return re.sub(r"[._]", "-", model.rpartition("/")[2].lower())


def family(model: str) -> tuple[str, ...]:
    """Reduce a model's name to what all spellings of it and its dated snapshots share.

    `claude-sonnet-4.5`, `claude-sonnet-4-5-latest` and `claude-4.5-sonnet-20250929` are one model.
    """
    words = _SNAPSHOT.sub("", _stem(model)).split("-")
    return tuple(sorted(words, key=lambda word: "" if word.isdigit() else word))


def named(model: str, targets: Iterable[Target]) -> Target | None:
    """Find the target that a provider or a gateway means by a name."""
    targets = list(targets)
    for target in targets:
        if target.is_called(model):
            return target
    maker = model.rpartition("/")[0]
    for target in targets:
        own = target.wire_name or target.model
        is_another_makers = maker and own.rpartition("/")[0] not in ("", maker)
        if family(own) == family(model) and not is_another_makers:
            return target
    return None
