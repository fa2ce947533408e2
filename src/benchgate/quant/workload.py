"""The quant workload, as the shared flow runs it: one batch for each candidate."""

from collections.abc import Iterator
from functools import partial

from benchgate.lifecycle.workload import Batch, Part, Workload
from benchgate.profiles import runner
from benchgate.quant import campaign, collect, planning, resume, simulated
from benchgate.quant.notebook import Notebook
from benchgate.quant.scoring import Arena
from benchgate.quant.spec import QuantSpec
from benchgate.quant.terms import QuantTerms
from benchgate.session.execution import Execution
from benchgate.session.live import Session


def _prepare(execution: Execution) -> list[Part]:
    terms = QuantTerms.of(execution.approval.plan)
    arena = campaign.open_arena(execution.run, terms)
    session = runner.prepare(execution, terms, simulated.answer)
    return [Part(partial(_smoke, session, terms), _candidates(session, terms, arena))]


def _smoke(session: Session, terms: QuantTerms) -> None:
    with runner.TurnRunner(session, terms) as turns:
        turns.smoke()


def _candidates(session: Session, terms: QuantTerms, arena: Arena) -> Iterator[Batch]:
    for slot in campaign.remaining(terms, Notebook.of(session.run)):
        session.stop_signal.check()
        work = partial(campaign.try_one, session, terms, arena, Notebook.of(session.run), slot)
        yield Batch(f"Write, audit and score candidate {slot.id}", work)


WORKLOAD = Workload(
    spec=QuantSpec,
    plan=planning.plan,
    prepare=_prepare,
    collect=collect.study,
    plan_resume=resume.plan,
    clean_up_after_crash=runner.clean_up_after_crash,
)
