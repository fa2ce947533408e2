"""What a spec has spent in its last 30 days, also in runs that have since been deleted."""

from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from benchgate.halt import Halt
from benchgate.lifecycle import run_status
from benchgate.runs import approval, records, registry
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Run
from benchgate.util import money

DAYS = 30


class Charge(BaseModel):
    at: datetime
    """When the run was last approved. All that it spent counts for 30 days from then."""
    amount: int
    """Micro-dollars: its ceiling while it runs, and then what it spent."""


class Charges(records.Record):
    KIND = "monthly-budget"

    by_run: dict[str, Charge] = {}


def charge(granted: Approval, most: int) -> None:
    """Charge a run its whole ceiling, or halt it if that would take its spec's last 30 days past `most`."""
    run = granted.run
    ceiling = granted.plan.budget.ceiling
    run_id = approval.first_id(run)
    now = datetime.now(UTC)
    start = now - timedelta(days=DAYS)
    with records.updating(registry.spec_of(run), Charges) as charges:
        for other in registry.with_siblings(run):
            if other is not run and datetime.fromisoformat(other.recorded()["updated_at"]) >= start:
                _bring_up_to_date(charges, other)
        spent = sum(one.amount for id, one in charges.by_run.items() if id != run_id and one.at >= start)
        fits = spent + ceiling <= most
        if fits:
            charges.by_run[run_id] = Charge(at=now, amount=ceiling)
    if not fits:
        raise Halt(
            "ceiling",
            f"This spec has spent {money.show(spent)} in {DAYS} days, so this run's ceiling would "
            f"pass `rotate.monthly_usd` of {money.show(most)}.",
        )


def _bring_up_to_date(charges: Charges, run: Run) -> None:
    """Charge a run by its folder. It may have crashed, or have run before the spec had a budget."""
    approvals = approval.spending_history(run)
    if not approvals:
        return
    run_id = approvals[0]["run_id"]
    if run_id not in charges.by_run or run.state()["state"] != "running":
        at = datetime.fromisoformat(approvals[-1]["at"])
        charges.by_run[run_id] = Charge(at=at, amount=run_status.most_spent(run))


def book(run: Run) -> None:
    """Replace the charge of a run that has stopped spending by what it spent."""
    spec = registry.spec_of(run)
    run_id = approval.first_id(run)
    if run_id in records.read(spec, Charges).by_run:
        with records.updating(spec, Charges) as charges:
            charges.by_run[run_id].amount = run_status.most_spent(run)
