"""Where a run stands, from its folder alone."""

from benchgate.meter import ledger
from benchgate.router.terms import spend_is_unseen
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util import money
from benchgate.util.files import Json


def last_spending_plan(run: Run) -> Plan | None:
    """The plan of the run's last approval to spend, if it has had one."""
    plans = [record["plan"] for record in approval.history(run) if record["plan"]["action"] != "publish"]
    return Plan.model_validate(plans[-1]) if plans else None


def of(run: Run) -> Json:
    state, totals, plan = run.state(), ledger.Totals.of(ledger.read(run.ledger)), last_spending_plan(run)
    spend = totals.as_json()
    if plan and spend_is_unseen(plan):
        spend = dict.fromkeys(spend)
    page = run.report / "report.html"
    return {
        "run_id": run.id,
        "run_dir": str(run.folder),
        **{key: state.get(key) for key in ("state", "reason", "exit_code")},
        **spend,
        "ceiling_usd": money.usd(plan.budget.ceiling) if plan else None,
        "report": str(page) if page.exists() else None,
    }
