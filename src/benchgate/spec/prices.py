"""A spec's own prices for a model, laid over the router's."""

from typing import Annotated

from pydantic import BeforeValidator

from benchgate.spec.fields import Count, Dollars, Section, listed


class _Rates(Section):
    input: Dollars | None = None
    output: Dollars | None = None
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class LongContext(_Rates):
    above_tokens: Count
    """A call with a longer prompt is billed wholly at these rates."""


class Price(_Rates):
    """Dollars per million tokens. A field that is left out keeps the router's value."""

    long_context: Annotated[list[LongContext], BeforeValidator(listed)] = []
    max_output_tokens: Count | None = None
    context_tokens: Count | None = None
    subscription: bool = False
    """A plan pays for this model, so its dollars are notional."""
