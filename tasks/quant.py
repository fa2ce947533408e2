"""The stages of the quant workload."""

from benchgate.infra.prefect.decorators import stage
from benchgate.profiles import runner
from benchgate.quant import campaign
from benchgate.quant.notebook import Notebook
from benchgate.quant.scoring import Arena
from benchgate.quant.terms import QuantTerms, Slot
from benchgate.session.live import Session


@stage("Score the baselines")
def baselines(session: Session) -> Arena:
    return campaign.open_arena(session.run, QuantTerms.of(session.approval.plan))


@stage("Start the router and the meter")
def prepare(session: Session) -> None:
    runner.prepare(session, QuantTerms.of(session.approval.plan))


@stage("Smoke")
def smoke(session: Session) -> None:
    with runner.TurnRunner(session, QuantTerms.of(session.approval.plan)) as opened:
        opened.smoke()


@stage("Write, audit and score a candidate")
def candidate(session: Session, arena: Arena, slot: Slot) -> None:
    campaign.try_one(session, QuantTerms.of(session.approval.plan), arena, Notebook.of(session.run), slot)
