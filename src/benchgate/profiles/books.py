"""What the report of any run of profiles says about its making and its money."""

from benchgate import approval, money
from benchgate.files import Json
from benchgate.markup import count
from benchgate.meter.ledger import Call, Totals
from benchgate.plan import Plan
from benchgate.profiles.terms import Cast
from benchgate.runs import Run


def provenance(run: Run, plan: Plan) -> list[tuple[str, str]]:
    """The rows that the plan kept as `provenance` in its notes, then versions, smokes and approvals."""
    smokes = {notice["job"]: notice for notice in run.notices() if notice["kind"] == "smoke"}
    tried = [f"{notice['text']} ({count(notice['requests'], 'request')})" for notice in smokes.values()]
    approvals = [
        f"{row['digest'][:12]} at {row['at']}, up to {money.show(row['plan']['budget']['ceiling'])}, "
        f"said to be by {row['approver_claimed']}"
        for row in approval.history(run)
    ]
    return [
        *((label, text) for label, text in plan.notes.get("provenance", [])),
        ("Versions", f"benchgate {run.recorded().get('version')}"),
        ("Smoke", "\n".join(tried) or "not run"),
        ("Approvals", "\n".join(approvals)),
    ]


def spend(plan: Plan, calls: list[Call]) -> Json:
    return Totals.of(calls).as_json() | {
        "ceiling_usd": money.usd(plan.budget.ceiling),
        "smoke_usd": money.usd(sum(call.committed for call in calls if call.phase == "smoke")),
    }


def configs(cast: Cast) -> Json:
    """Each profile in the form that is hashed, and each routing config."""
    profiles = {
        f"Profile of {name}: {seat.digest}": seat.profile.canonical() for name, seat in cast.seats.items()
    }
    routings = cast.routers.routings.values()
    return profiles | {f"Routing config: {r.origin}": r.config.main for r in routings if r.config}
