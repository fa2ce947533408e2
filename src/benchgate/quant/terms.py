"""A campaign's terms: all that decides who is asked what, and how the answers are judged."""

from typing import NamedTuple, Self

from benchgate.errors import BadInput
from benchgate.profiles import bridge
from benchgate.profiles.terms import ActorTerms
from benchgate.quant.settings import Data, Rules, Sandbox
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Notes


class Slot(NamedTuple):
    id: str
    author: str
    tried: int


class QuantTerms(ActorTerms):
    authors: list[str]
    candidates: int
    tried_before: int
    audit_skipped: str | None
    """Why no model reads the sources."""
    data: Data
    market: str
    """The digest of the in-sample bars."""
    prompts: str
    """The digest of what the models are told."""
    scoring: Rules
    sandbox: Sandbox
    author_timeout_sec: int
    audit_timeout_sec: int

    @classmethod
    def of_run(cls, run: Run) -> Self:
        plan = approval.latest_plan(run)
        if plan.workload != "quant":
            raise BadInput(f"Run {run.id} is not a quant campaign: its workload is {plan.workload}.")
        return cls.of(plan)

    def slots(self) -> list[Slot]:
        """List the campaign's tries.

        The authors take turns, and each round reverses the last, since a later try meets a higher bar.
        """
        order = [name for turn in range(self.candidates) for name in self.authors[:: -1 if turn % 2 else 1]]
        return [Slot(f"c{n}", name, self.tried_before + n) for n, name in enumerate(order, 1)]

    def route_of(self, author: str) -> str:
        actor = self.seats[author]
        return actor.route or f"bridge {bridge.model_of(actor.profile)}"


class QuantNotes(Notes):
    calls: dict[str, int]
    """The most calls of each kind."""
    remarks: list[str]
    """The warnings that the report repeats."""
