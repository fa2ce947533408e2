"""What a simulated model is, and what it charges.

The arithmetic shares no code with the meter's, so that a test can hold one against the other.
"""

import math
import random
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from benchgate.meter.pricing import Usage

type Vendor = Literal["openai", "anthropic", "openrouter", "openrouter-byok", "xai", "gemini"]


@dataclass(frozen=True)
class Habits:
    """What real providers and models do that a plain mock does not. The harmless ones are on."""

    snapshot_names: bool = True
    """A reply names a dated snapshot, not the model that was asked for."""
    prefix_cache: bool = True
    """Chat and Responses prompts are cached unasked, for everyone who shares the key."""
    cache_control: bool = True
    """Messages prompts are cached up to their marks, for five minutes or an hour."""
    signed_thinking: bool = True
    """A Messages request that allows thinking gets a signed block, which must come back unchanged."""
    reasoning_items: bool = False
    """A Responses reply starts with an encrypted reasoning item. BitRouter refuses to take one back."""
    reasoning_content: bool = False
    """A Chat reply shows its reasoning, as DeepSeek's and Kimi's do."""
    failed_commands: bool = True
    """Where a task has a tempting command that fails, the model tries that first."""
    turns: int = 1
    """How many commands every task takes. If more than one, the first fails."""
    luck: bool = False
    """Each attempt at a task has luck of its own. Without this, a model always does the same at a task."""


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens. Cached tokens with no rate of their own cost what input costs."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True)
class Model:
    name: str
    price: Price
    skill: float = 1.0
    """The chance that it solves a task."""
    vendor: Vendor = "openai"
    """Decides the shape of its usage and the form of its errors."""
    long_context: tuple[int, Price] | None = None
    """The whole of a call whose prompt is longer than this many tokens has this price."""
    reasoning_tokens: int = 0
    context_tokens: int | None = None
    cache_minimum: int = 1024
    tools_on_chat: bool = True
    """False where, as for GPT-5.6, Chat Completions takes tools only at an effort of `none`."""
    fails_on: tuple[str, ...] = ()
    """The tasks that are beyond it."""
    overloaded_on: tuple[str, ...] = ()
    """The tasks on which it always answers 503, so that a route has something to fall back from."""

    def cost(self, usage: Usage, *, priority: bool = False) -> int:
        """Return micro-dollars for one call."""
        price = self.price
        if self.long_context and usage.prompt > self.long_context[0]:
            price = self.long_context[1]
        read_rate = price.input if price.cache_read is None else price.cache_read
        write_rate = price.input if price.cache_write is None else price.cache_write
        lines = [
            (usage.input, price.input),
            (usage.cache_read, read_rate),
            (usage.cache_write - usage.cache_write_1h, write_rate),
            (2 * usage.cache_write_1h, price.input),
            (usage.output + usage.reasoning, price.output),
        ]
        exact = sum(tokens * Fraction(str(rate)) for tokens, rate in lines)
        return math.floor((2 * exact if priority else exact) + Fraction(1, 2))

    def solves(self, task: str, seed: int, attempt: int | None = None) -> bool:
        """Half the time the draw is the task's own, so that a task which is hard for one is hard for all."""
        own = random.Random(f"{seed} {self.name} {task}" + ("" if attempt is None else f" {attempt}"))
        draw = own if own.random() < 0.5 else random.Random(f"{seed} {task}")
        return draw.random() < self.skill and task not in self.fails_on


LARGE = Model("large", Price(3, 15, cache_read=0.3), skill=0.9, reasoning_tokens=12)
SMALL = Model(
    "small", Price(0.4, 1.6, cache_read=0.04), skill=0.8, overloaded_on=("gzip-text", "link-latest")
)
MEDIUM = Model("medium", Price(1, 5, cache_read=0.1), skill=LARGE.skill, overloaded_on=("gzip-text",))
"""The demo's cheaper model, which is truly as good as the large one. Its luck is its own."""
SEED = 2913
"""With this seed, the large and the small model each fail one of the bundled tasks, and not the same one."""
