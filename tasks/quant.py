"""The stages of the quant workload."""

from benchgate.profiles import desk
from benchgate.quant import campaign
from benchgate.quant.notebook import Notebook
from benchgate.quant.scoring import Arena
from benchgate.quant.terms import Slot, Terms
from benchgate.session import Session
from benchgate.tasks.define import stage


@stage("Score the baselines")
def baselines(session: Session) -> Arena:
    return campaign.open_arena(session.run, Terms.of(session.approval.plan))


@stage("Start the router and the meter")
def prepare(session: Session) -> None:
    desk.prepare(session, Terms.of(session.approval.plan))


@stage("Smoke")
def smoke(session: Session) -> None:
    with desk.Desk(session, Terms.of(session.approval.plan)) as opened:
        opened.smoke()


@stage("Write, audit and score a candidate")
def candidate(session: Session, arena: Arena, slot: Slot) -> None:
    campaign.try_one(session, Terms.of(session.approval.plan), arena, Notebook.of(session.run), slot)
