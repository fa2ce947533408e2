"""What a plan must show before the meter can promise to hold its budget."""

import os
from collections.abc import Iterable
from pathlib import Path

from benchgate import money
from benchgate.markup import some
from benchgate.meter.pricing import Reach
from benchgate.plan import Budget


def problems(reaches: Iterable[Reach], budget: Budget, headroom: tuple[int, int]) -> list[str]:
    """`headroom` is the tokens and micro-dollars that the calls under way at one time could use."""
    found = []
    unpriced = sorted({target.name for reach in reaches for target in reach.serving if not target.rates})
    if unpriced and budget.requests is None:
        found.append(
            "A dollar ceiling cannot cover models that have no price: "
            f"{some(unpriced)}. Give `prices` for them, "
            "in dollars per million tokens, or bound the run with `limits: {requests: N, tokens: N}`."
        )
    tokens, cost = headroom
    remedies = (
        "Raise it, lower any `concurrency`, or give the models' real "
        "`context_tokens` and `max_output_tokens` under `prices`."
    )
    if cost > budget.ceiling:
        found.append(
            f"The ceiling of {money.show(budget.ceiling)} is below the "
            f"headroom of {money.show(cost)}, which the calls under way "
            "at one time could cost. The meter never queues a call, "
            f"since waiting would change the score. {remedies}"
        )
    if budget.tokens is not None and tokens > budget.tokens:
        found.append(
            f"`limits.tokens` is below the headroom of {tokens:,}, "
            f"which the calls under way at one time could use. {remedies}"
        )
    return found


def output_problems(output: Path) -> list[str]:
    """The ledger needs somewhere to go."""
    nearest = next(path for path in (output, *output.parents) if path.exists())
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return [] if writable else [f"`output`: cannot write under {nearest}."]
