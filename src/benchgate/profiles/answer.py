"""What a paid step gives back, or why it did not."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from benchgate.errors import BenchgateError
from benchgate.meter.ledger import Call
from benchgate.meter.pricing import Usage
from benchgate.util.files import Json


@dataclass(frozen=True)
class Answer:
    text: str = ""
    reasoning: str = ""
    tool_calls: list[Json] = field(default_factory=list)
    finish: str | None = None
    served: str | None = None
    """None where the reply named no model but the entry."""
    usage: Usage | None = None
    """None is unknown."""
    cost: int | None = 0
    """Micro-dollars, over every attempt. None is unknown."""
    cost_kind: str | None = None
    """Of the last call: `billed`, `computed` from prices, `upper-bound`, `unpriced` or `unknown`."""
    calls: list[str] = field(default_factory=list)
    """The ledger's id of each attempt."""
    profile: str | None = None
    """The profile's digest."""
    messages: list[Json] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    hits: int = 0
    """Search results that the model was shown."""

    def charged(self, calls: Sequence[Call]) -> Self:
        """Copy the answer with what the ledger says of the calls that it took."""
        sent = [call for call in calls if call.kind != "released"]
        return replace(
            self,
            served=sent[-1].served if sent else None,
            usage=total_usage([call.usage for call in sent]),
            cost=total_cost([call.cost for call in sent]),
            cost_kind=sent[-1].kind if sent else None,
            calls=[call.id for call in calls],
        )

    @classmethod
    def from_json(cls, row: Json) -> Self:
        return replace(cls(**row), usage=row["usage"] and Usage(**row["usage"]))


class TurnFailed(BenchgateError):
    """A paid step did not complete. The run may go on."""

    def __init__(self, kind: str, message: str, fault: str | None, answer: Answer) -> None:
        super().__init__(message)
        self.kind = kind
        self.fault = fault
        """Who decided it, if not the model: the `route` or `ours`."""
        self.answer = answer
        """Whatever did arrive, and what it cost."""


def total_cost(costs: Sequence[int | None]) -> int | None:
    return None if None in costs else sum(filter(None, costs))


def total_usage(usages: Sequence[Usage | None]) -> Usage | None:
    return sum(filter(None, usages), Usage()) if usages and None not in usages else None
