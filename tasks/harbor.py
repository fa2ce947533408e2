"""The stages of the Harbor workload."""

from collections.abc import Callable

from benchgate import installs
from benchgate.errors import NotApproved
from benchgate.harbor import execute, planning
from benchgate.harbor.terms import SET_BY_INSTALLS, Cell, Terms
from benchgate.plan import Plan
from benchgate.publishing import official
from benchgate.session import Session
from benchgate.tasks import attendant
from benchgate.tasks.define import stage


@stage("Inspect and plan")
def inspect(make: Callable[[], Plan]) -> Plan:
    plan = attendant.current().plan or make()
    official.refuse_if_failing(plan)
    return plan


@stage("Install")
def install(session: Session, resolve: Callable[[], Plan]) -> None:
    """What an install reveals may change the terms, and new terms need a new approval."""
    plan = session.approval.plan
    installs.carry_out(session.approval)
    if changed := resolve().changes_since(plan, ignore=(*SET_BY_INSTALLS, "resume")):
        raise NotApproved(
            "\n  ".join(
                [
                    "The install is done, and shows that the terms differ. Nothing was spent. Plan again:",
                    *changed,
                ]
            )
        )
    planning.check_with_harbor(Terms.of(plan))


@stage("Start the router and the meter")
def prepare(session: Session) -> None:
    execute.prepare(session)


@stage("Smoke")
def smoke(session: Session, cell: Cell) -> None:
    execute.run_smokes(session, cell)


@stage("Run the trials")
def trials(session: Session, cell: Cell) -> None:
    execute.run_jobs(session, cell)
