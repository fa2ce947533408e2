"""What the report of any workload says about a run's approvals, smokes and money."""

from dataclasses import replace

from benchgate.meter.ledger import UNSEEN, Call, Totals
from benchgate.results.figures import Comparison, RouteFigures, RunSpend
from benchgate.results.outcomes import NextSteps, Study
from benchgate.router.terms import spend_is_unseen
from benchgate.runs import approval
from benchgate.runs.events import Smoke
from benchgate.runs.folder import Run, RunState
from benchgate.runs.plan import Plan
from benchgate.util import money
from benchgate.util.markup import count

ROOM_TO_SPARE = 1.3
"""The trials that a stop cut off are the long ones, so the rest of a run costs more than its mean."""


def approvals(run: Run) -> tuple[str, str]:
    return "Approvals", "\n".join(
        f"{row['digest'][:12]} at {row['at']}, up to {money.show(row['plan']['budget']['ceiling'])}, "
        f"said to be by {row['approver_claimed']}"
        for row in approval.history(run)
    )


def provenance(run: Run, plan: Plan, *versions: str) -> list[tuple[str, str]]:
    """Return the plan's rows of provenance, followed by the versions, smokes and approvals."""
    smokes = {smoke.job: smoke for smoke in run.events.of(Smoke)}
    tried = [f"{smoke.text} ({count(smoke.requests, 'request')})" for smoke in smokes.values()]
    return [
        *plan.notes.provenance,
        ("Versions", ", ".join([f"benchgate {run.recorded().get('version')}", *versions])),
        ("Smoke", "\n".join(tried) or "not run"),
        approvals(run),
    ]


def spend(plan: Plan, calls: list[Call], *, discarded: int = 0) -> RunSpend:
    """Total a run's calls. Where no spend could be seen, all is unknown."""
    ceiling = money.usd(plan.budget.ceiling)
    if spend_is_unseen(plan):
        return {**UNSEEN, "smoke_usd": None, "discarded_usd": None, "ceiling_usd": ceiling}
    smoke = sum(call.committed for call in calls if call.phase == "smoke")
    totals = Totals.of(calls).as_json()
    return {
        **totals,
        "smoke_usd": money.usd(smoke),
        "discarded_usd": money.usd(discarded),
        "ceiling_usd": ceiling,
    }


def attributed(run: Run, study: Study, *, can_settle: bool = False) -> Study:
    """Mark the study's routes as this run's, with the commands by which it can go on."""
    for arm in study.arms:
        arm.source = str(run.folder)
        if study.own.scored:
            arm.rerun_command = f"{run.resume_command} --rerun-faults"
    plan = approval.latest_plan(run)
    study.next_steps = NextSteps(
        run.resume_command,
        run.command("settle") if can_settle else None,
        plan.notes.headroom_usd or 0,
        plan.suggested_ceiling_usd,
    )
    return study


def ceiling_to_finish(
    study: Study, routes: list[RouteFigures], comparisons: list[Comparison]
) -> float | None:
    """Suggest a ceiling under which a run could finish or be settled, by what its trials have cost so far."""
    later_looks = sum(pair["settle_high_usd"] or 0 for pair in comparisons)
    unfinished = [route for route in routes if route["trials"]["unfinished"]]
    if not (study.next_steps and study.spend and (unfinished or later_looks)):
        return None
    known = [each for route in routes if (each := route["cost"]["per_task_usd"])]
    if not known:
        return study.next_steps.suggested_ceiling_usd
    rest = sum(
        route["trials"]["unfinished"] * (route["cost"]["per_task_usd"] or max(known)) for route in unfinished
    )
    spent = study.spend["spend_usd"] or 0
    return money.rounded_up(spent + ROOM_TO_SPARE * max(rest, later_looks) + study.next_steps.headroom_usd)


def with_state(study: Study, run_id: str, state: RunState) -> Study:
    row = ("Run", f"{run_id}, {state['state']}" + (f": {state['reason']}" if state.get("reason") else ""))
    return replace(study, provenance=[row, *study.provenance])
