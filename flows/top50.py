"""Top50, behind three gates: the image and preflight, the episodes, and the upload."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.flows import gated
from benchgate.infra import plans
from benchgate.infra.prefect import flow_runs, supervision
from benchgate.infra.prefect import gate as prefect_gate
from benchgate.infra.prefect.decorators import workflow
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.runs import registry
from benchgate.runs.plan import Plan
from benchgate.tasks import publishing, stages, top50
from benchgate.top50 import execute, upload
from benchgate.top50.terms import Top50Terms


@workflow("benchgate-top50-run")
def run(spec: str) -> str:
    """Plan a Top50 run, ask, get its image, and run the benchmark's preflight.

    Args:
        spec: The absolute path of a spec file.
    """
    path = Path(spec).expanduser().absolute()
    plan = _inspect(partial(plans.for_run, path))
    resolve = partial(_still_allowed, partial(plans.for_run, path, dry_run=False))
    with (
        prefect_gate.passed(flow_runs.open_run(path, plan), plan, resolve) as approval,
        supervision.supervised(approval) as execution,
    ):
        with supervision.spending(execution):
            terms = Top50Terms.of(approval.plan)
            if terms.installs:
                stages.install(approval, resolve)
            with execute.stamp_taken(terms):
                session = top50.prepare(execution)
                top50.image(session)
                top50.preflight(session)
        gated.finish(execution)
    return f"The preflight passed. For the episodes: {approval.run.resume_command}"


@workflow("benchgate-top50-resume")
def resume(
    run: str,
    ceiling_usd: float | None = None,
    requests: int | None = None,
    tokens: int | None = None,
    rerun_faults: bool = False,
) -> str:
    """Ask a second time, and run the episodes of a run whose preflight has passed.

    Args:
        run: The run's folder or id.
        ceiling_usd: A new ceiling for the whole run.
        requests: A new limit on requests, for unpriced models.
        tokens: A new limit on tokens, for unpriced models.
        rerun_faults: Refused: the benchmark cannot repeat an episode.
    """
    stopped = flow_runs.run_to_resume(run)
    resolve = partial(plans.for_resume, stopped, ResumeOptions(ceiling_usd, requests, tokens, rerun_faults))
    if not (plan := _inspect(resolve)).trials:
        return f"Nothing remains of run {stopped.id}."
    with (
        prefect_gate.passed(stopped, plan, resolve) as approval,
        supervision.supervised(approval) as execution,
    ):
        with supervision.spending(execution):
            session = top50.prepare(execution)
            top50.episodes(session)
            top50.validate(session)
        gated.finish(execution)
    return f"The report is {stopped.report / 'report.html'}"


@workflow("benchgate-top50-publish")
def publish(run: str, options: upload.Options | None = None) -> str:
    """Audit a Top50 result, show where it would go, ask, and upload it once.

    Args:
        run: The run's folder or id.
        options: The token's source, and whether this is a test or a repeat.
    """
    finished = registry.find(run)
    resolve = partial(upload.plan, finished, options or upload.Options())
    with prefect_gate.passed(finished, publishing.audit(resolve), resolve) as approval:
        top50.send(approval)
    return "The upload is queued. It is not scored yet."


def _still_allowed(resolve: Callable[[], Plan]) -> Plan:
    """Plan again, and refuse a plan that breaks its rules.

    Upstream's version is no term, and may have moved while the question waited.
    """
    (plan := resolve()).refuse_if_failing()
    return plan


def _inspect(make: Callable[[], Plan]) -> Plan:
    if (plan := stages.inspect(make)).workload != "top50":
        raise BadInput(f"This is a {plan.workload} run, and the flow is Top50's. Use `{plan.action}`.")
    return plan
