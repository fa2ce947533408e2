"""Where a run stands, from its folder alone."""

from benchgate import approval
from benchgate.files import Json
from benchgate.meter import ledger
from benchgate.runs import Run


def of(run: Run) -> Json:
    state, totals = run.state(), ledger.Totals.of(ledger.read(run.ledger))
    approved = [record["plan"] for record in approval.history(run) if record["plan"]["action"] != "publish"]
    spend = totals.as_json()
    if approved and approved[-1]["notes"].get("spend_is_unseen"):
        spend = dict.fromkeys(spend)
    page = run.report / "report.html"
    return {
        "run_id": run.id,
        "run_dir": str(run.folder),
        **{key: state.get(key) for key in ("state", "reason", "exit_code")},
        **spend,
        "ceiling_usd": approved[-1]["ceiling_usd"] if approved else None,
        "report": str(page) if page.exists() else None,
    }
