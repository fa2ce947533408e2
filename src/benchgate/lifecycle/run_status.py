"""Where a run stands, from its folder alone."""

from contextlib import suppress
from typing import NotRequired, TypedDict, cast

from benchgate.errors import BadInput
from benchgate.meter import ledger
from benchgate.results.figures import Comparison, Recommendation, RouteFigures
from benchgate.router.terms import spend_is_unseen
from benchgate.runs import approval
from benchgate.runs.folder import Run, State
from benchgate.runs.mirrored_files import Part
from benchgate.runs.plan import Plan
from benchgate.util import files, money
from benchgate.util.logs import log


def last_spending_plan(run: Run) -> Plan | None:
    """Return the plan of the run's last approval to spend, if it has had one."""
    approvals = approval.spending_history(run)
    return Plan.model_validate(approvals[-1]["plan"]) if approvals else None


def most_spent(run: Run) -> int:
    """Return the micro-dollars that a run counts for in a limit: its ceiling, if its spend is unknown."""
    run.fetch(Part.STATUS)
    plan = approval.latest_plan(run)
    if not spend_is_unseen(plan):
        with suppress(BadInput):
            return ledger.Totals.of(ledger.read(run.ledger)).committed
    return max(record["plan"]["budget"]["ceiling"] or 0 for record in approval.history(run))


class Status(ledger.Spend):
    run_id: str
    run_dir: str
    state: State
    reason: str | None
    exit_code: int | None
    ceiling_usd: float | None
    report: str | None


def spend_so_far(run: Run) -> ledger.Spend:
    """Total the ledger, for showing. The total is kept until the ledger changes."""
    path, stamp = run.cache / "spend.json", files.stamp(run.ledger)
    with suppress(BadInput, KeyError):
        if (kept := files.read_json(path))["stamp"] == stamp:
            return cast(ledger.Spend, kept["spend"])
    try:
        spend = ledger.Totals.of(ledger.read(run.ledger)).as_json()
    except BadInput as error:
        log.warning(f"The spend of run {run.id} is unknown. {error}")
        return ledger.UNSEEN
    with suppress(OSError):
        if run.recorded()["state"] not in ("waiting", "running") and run.ledger.exists():
            files.write_json(path, {"stamp": stamp, "spend": spend})
    return spend


def of(run: Run) -> Status:
    run.fetch(Part.STATUS)
    state = run.state()
    plan = last_spending_plan(run)
    page = run.report / "report.html"
    spend = ledger.UNSEEN if plan and spend_is_unseen(plan) else spend_so_far(run)
    return {
        "run_id": run.id,
        "run_dir": run.location,
        "state": state["state"],
        "reason": state.get("reason"),
        "exit_code": state.get("exit_code"),
        **spend,
        "ceiling_usd": money.usd(plan.budget.ceiling) if plan else None,
        "report": str(page) if page.exists() else None,
    }


class Ending(TypedDict):
    """How a command that runs a flow ended. With a report, its main keys come too."""

    run_id: str | None
    run_dir: str | None
    state: State
    reason: str | None
    exit_code: int
    digest: str | None
    spend_usd: float | None
    report: str | None
    remaining: NotRequired[dict[str, int] | None]
    recommendation: NotRequired[Recommendation | None]
    headline: NotRequired[str]
    routes: NotRequired[list[RouteFigures]]
    comparisons: NotRequired[list[Comparison]]
