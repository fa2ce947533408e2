"""Run a quant campaign."""

from benchgate.flows import gated
from benchgate.infra.prefect.decorators import workflow
from benchgate.quant import campaign
from benchgate.quant.notebook import Notebook
from benchgate.quant.terms import QuantTerms
from benchgate.session.live import Session
from benchgate.tasks import quant


@workflow("benchgate-quant")
def run(spec: str) -> str:
    """Plan a campaign, ask once, and have each author's strategies written, audited and scored.

    Args:
        spec: The absolute path of a spec file.
    """
    return gated.start(spec)


def stages(session: Session) -> None:
    terms = QuantTerms.of(session.approval.plan)
    arena = quant.baselines(session)
    quant.prepare(session)
    quant.smoke(session)
    for slot in campaign.remaining(terms, Notebook.of(session.run)):
        session.stop_signal.check()
        quant.candidate(session, arena, slot)
