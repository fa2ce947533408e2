"""What the report of any workload says about a run's approvals, smokes and money."""

from benchgate.meter.ledger import Call, Totals
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.markup import count


def approvals(run: Run) -> tuple[str, str]:
    return "Approvals", "\n".join(
        f"{row['digest'][:12]} at {row['at']}, up to {money.show(row['plan']['budget']['ceiling'])}, "
        f"said to be by {row['approver_claimed']}"
        for row in approval.history(run)
    )


def provenance(run: Run, plan: Plan, *versions: str) -> list[tuple[str, str]]:
    """The rows that the plan kept as `provenance` in its notes, then versions, smokes and approvals."""
    smokes = {notice["job"]: notice for notice in run.notices() if notice["kind"] == "smoke"}
    tried = [f"{notice['text']} ({count(notice['requests'], 'request')})" for notice in smokes.values()]
    return [
        *((label, text) for label, text in plan.notes.get("provenance", [])),
        ("Versions", ", ".join([f"benchgate {run.recorded().get('version')}", *versions])),
        ("Smoke", "\n".join(tried) or "not run"),
        approvals(run),
    ]


def spend(plan: Plan, calls: list[Call], **more: int) -> Json:
    """`more` names parts of the total, in micro-dollars. Where no spend could be seen, all are unknown."""
    parts = {"smoke": sum(call.committed for call in calls if call.phase == "smoke"), **more}
    found = Totals.of(calls).as_json() | {f"{name}_usd": money.usd(amount) for name, amount in parts.items()}
    found = dict.fromkeys(found) if plan.notes.get("spend_is_unseen") else found
    return found | {"ceiling_usd": money.usd(plan.budget.ceiling)}
