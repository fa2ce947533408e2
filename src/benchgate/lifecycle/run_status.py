"""Where a run stands, from its folder alone."""

from benchgate.meter import ledger
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.util.files import Json


def _approved(run: Run) -> list[Json]:
    return [record["plan"] for record in approval.history(run) if record["plan"]["action"] != "publish"]


def is_resumable(run: Run) -> bool:
    return bool((approved := _approved(run)) and approved[-1]["notes"].get("resumable", True))


def of(run: Run) -> Json:
    state, totals, approved = run.state(), ledger.Totals.of(ledger.read(run.ledger)), _approved(run)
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
