"""What a plan must show before the meter can promise to hold its budget."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from benchgate.meter import listprices
from benchgate.meter.pricing import Bounds, Reach, Target
from benchgate.runs.plan import Budget
from benchgate.util import money
from benchgate.util.markup import some

NO_CEILING = "ceiling"
"""The deviation that allows a run whose ceiling nothing enforces."""
ORDINARY_BODY_BYTES = 200_000
"""A long agent conversation, of some 50,000 tokens."""


@dataclass(frozen=True)
class Headroom:
    """What the calls under way at one time reserve, if one is the largest and the rest are ordinary."""

    tokens: int
    cost: int
    largest: int
    """Micro-dollars, for the one call."""


def headroom(calls: Iterable[tuple[Reach, str]]) -> Headroom:
    """Work out what calls under way may reserve.

    `calls` holds the reach and the protocol of each call that can be under way at one time.
    """
    ordinary, largest = [], []
    for reach, protocol in calls:
        ordinary.append(reach.worst(Bounds(ORDINARY_BODY_BYTES)))
        largest.append(max(ordinary[-1], reach.worst(Bounds(cache="1h" if protocol == "messages" else None))))

    def total(part: int) -> int:
        more = (big[part] - usual[part] for big, usual in zip(largest, ordinary, strict=True))
        return sum(usual[part] for usual in ordinary) + max(more, default=0)

    return Headroom(total(0), total(1), max((cost for _, cost in largest), default=0))


def problems(reaches: Iterable[Reach], budget: Budget, headroom: tuple[int, int]) -> list[str]:
    """Say why the budget cannot be held, if it cannot.

    `headroom` is the tokens and micro-dollars that the calls under way at one time could use.
    """
    paid = (target for reach in reaches for target in (*reach.serving, reach.decision_model) if target)
    unpriced = {target.name: target for target in paid if not target.rates}
    result = [_no_price(unpriced)] if unpriced and budget.requests is None else []
    tokens, cost = headroom
    remedies = "Raise it, or lower any `concurrency`."
    if cost > budget.ceiling:
        result.append(
            f"The ceiling of {money.show(budget.ceiling)} is below the "
            f"headroom of {money.show(cost)}, which the calls under way "
            "at one time could reserve. The meter never queues a call, "
            f"since waiting would change the score. {remedies}"
        )
    if budget.tokens is not None and tokens > budget.tokens:
        result.append(
            f"`limits.tokens` is below the headroom of {tokens:,}, "
            f"which the calls under way at one time could use. {remedies}"
        )
    return result


def _no_price(targets: dict[str, Target]) -> str:
    text = (
        f"A dollar ceiling cannot cover models that have no price: {some(sorted(targets))}. "
        "Give `prices` for them, in dollars per million tokens, "
        "or bound the run with `limits: {requests: N, tokens: N}`."
    )
    if listed := [f"  {line}" for target in targets.values() if (line := listprices.suggestion(target))]:
        lead = "The public list genai-prices has these. Check them against your provider before you use them:"
        return "\n".join([text, lead, "prices:", *listed])
    return text


def direct_problems(metering: str, has_records: bool, deviations: Collection[str]) -> list[str]:
    if metering != "direct" or has_records or NO_CEILING in deviations:
        return []
    return [
        "With `metering: direct` and no `endpoint.records`, nothing could enforce the ceiling. "
        "Name the router's records, use the meter, or accept spending without a limit, "
        f"with `deviations: [{NO_CEILING}]`."
    ]


def output_problems(output: Path) -> list[str]:
    """Check that the output folder can be written. The ledger needs somewhere to go."""
    nearest = next(path for path in (output, *output.parents) if path.exists())
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return [] if writable else [f"`output`: cannot write under {nearest}."]
