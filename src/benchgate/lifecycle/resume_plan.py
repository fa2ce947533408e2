"""The plan for the rest of a run, as every workload's resume makes it."""

from dataclasses import dataclass

from benchgate import __version__
from benchgate.errors import BadInput, NotApproved
from benchgate.meter import ledger
from benchgate.router import earlier_terms
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Estimate, Plan, Resume, Row, RowKey, Terms
from benchgate.util import money
from benchgate.util.markup import count

SET_BY_INSTALLS = ("installs", "routers.binary")
"""The terms that an approved install is expected to change."""
SHOWN_AGAIN: tuple[RowKey, ...] = ("uncovered", "recovery", "actor", "route", "endpoint", "installs")
"""The rows of a run's first plan that its resume repeats."""
_REACHES = ("routers.routes.*.reach", "seats.*.reach")


@dataclass(frozen=True)
class ResumeOptions:
    ceiling_usd: float | None = None
    requests: int | None = None
    tokens: int | None = None
    rerun_faults: bool = False
    settle: bool = False


def unchanged(
    run: Run,
    fresh: Plan,
    *,
    ignore: tuple[str, ...] = (),
    derived: tuple[str, ...] = (),
    last: Plan | None = None,
) -> Plan:
    """Return the plan that the run last spent under, if `fresh`, its spec resolved again, still agrees.

    `derived` are terms that benchgate works out by itself, so that another release may get other values.
    `last` is that plan, where the caller has brought it to this release's form.
    """
    last = last or approval.latest_plan(run)
    if run.recorded().get("version", __version__) != __version__:
        ignore = (*ignore, *_REACHES, *derived)
    if last.terms.portable is None:  # a release up to 0.3.1, which did not digest a job's other files
        ignore = (*ignore, "cells.*.inputs", *earlier_terms.same_though_withheld(last, fresh))
    ignore = (*SET_BY_INSTALLS, *ignore, "action", "resume", *Budget.model_fields)
    if changed := fresh.changes_since(last, ignore=ignore):
        lead = f"Run {run.id} cannot continue, since what was approved has changed."
        raise NotApproved("\n  ".join([f"{lead} Restore it, or start a new run:", *changed]))
    return last


def plan(
    run: Run,
    last: Plan,
    terms: Terms,
    left: dict[str, int],
    *,
    raised: Budget | None,
    headroom: int,
    rows: list[Row],
    unit: str = "trial",
) -> Plan:
    """Plan the rest of a run.

    `left` counts what remains of each unfinished job. `rows` follow those about money.
    """
    budget, totals = raised or last.budget, ledger.Totals.of(ledger.read(run.ledger))
    if left and budget.ceiling and totals.committed >= budget.ceiling:
        raise BadInput(
            f"The ceiling of {money.show(budget.ceiling)} is used up: "
            f"{money.show(totals.committed)} is spent. Raise it with --ceiling."
        )
    available = budget.ceiling - totals.committed
    ceiling = f"{money.show(budget.ceiling)} for the whole run"
    if budget.ceiling != last.budget.ceiling:
        ceiling += f", changed from {money.show(last.budget.ceiling)}"
    balance = f"{money.show(available)}, after {money.show(totals.committed)} spent"
    if totals.unknown_calls:
        balance += f", counting {count(totals.unknown_calls, 'call')} of unknown cost at the worst case"
    remaining = "; ".join(f"{job}: {count(n, unit)}" for job, n in left.items()) or "Nothing"
    tight = (
        f"What is left is below the headroom of {money.show(headroom)}, "
        "so the run may stop at the ceiling again. --ceiling raises it."
    )
    resume = Resume(run=run.id, approvals=len(approval.history(run)), remaining=left)
    return last.model_copy(
        update={
            "action": "resume",
            "budget": budget,
            "terms": terms.model_copy(update={"resume": resume}),
            "title": f"Resume {run.id}: {count(sum(left.values()), unit)} left"
            + (" (simulated models)" if last.notes.simulated else ""),
            "trials": sum(left.values()),
            "rows": [
                Row("ceiling", "Ceiling", ceiling),
                Row("cost", "Left", balance),
                *([Row("cost", "Limits", budget.limits_in_words)] if budget.limits_in_words else []),
                Row("scope", "Remaining", remaining),
                *rows,
            ],
            "estimate": _share_of(last.estimate, sum(left.values()) / max(last.trials, 1)),
            "warnings": [tight] if left and available < headroom else [],
        }
    )


def _share_of(estimate: Estimate | None, share: float) -> Estimate | None:
    if not estimate:
        return None
    amounts = estimate.model_dump(exclude={"basis"}, exclude_none=True)
    return estimate.model_copy(update={name: amount * share for name, amount in amounts.items()})
