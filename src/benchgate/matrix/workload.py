"""The matrix workload, as the shared flow runs it."""

from functools import partial

from benchgate.lifecycle.workload import Batch, Part, Workload
from benchgate.matrix import collect, execute, planning, resume, simulated
from benchgate.matrix.spec import MatrixSpec
from benchgate.matrix.terms import MatrixTerms
from benchgate.profiles import runner
from benchgate.session.execution import Execution


def _prepare(execution: Execution) -> list[Part]:
    session = runner.prepare(execution, MatrixTerms.of(execution.approval.plan), simulated.answer)
    return [
        Part(partial(execute.smoke, session), [Batch("Run the trials", partial(execute.trials, session))])
    ]


WORKLOAD = Workload(
    spec=MatrixSpec,
    plan=planning.plan,
    prepare=_prepare,
    collect=collect.study,
    plan_resume=resume.plan,
    clean_up_after_crash=runner.clean_up_after_crash,
)
