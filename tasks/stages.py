"""The stages of a run, in the order in which a flow calls them."""

from collections.abc import Callable
from contextlib import suppress

from benchgate import workloads
from benchgate.errors import NotApproved
from benchgate.infra.aws import planning
from benchgate.infra.prefect import hooks, results
from benchgate.infra.prefect.decorators import stage
from benchgate.lifecycle import finish_run
from benchgate.lifecycle.resume_plan import SET_BY_INSTALLS
from benchgate.lifecycle.workload import Batch, Part
from benchgate.operations import sources
from benchgate.results.outcomes import Study
from benchgate.runs import installs
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.session.execution import Execution


@stage("Inspect and plan")
def inspect(make: Callable[[], Plan]) -> Plan:
    """Make the plan, unless the command line made it while Prefect was starting."""
    plan = hooks.current().plan or make()
    plan.refuse_if_failing()
    return plan


@stage("Install")
def install(approval: Approval, resolve: Callable[[], Plan]) -> None:
    """Make the approved installs. What they reveal may change the terms, which needs a new approval."""
    installs.carry_out(approval)
    if changed := resolve().changes_since(approval.plan, ignore=(*SET_BY_INSTALLS, "resume")):
        lead = "The install is done, and shows that the terms differ. Nothing was spent. Plan again:"
        raise NotApproved("\n  ".join([lead, *changed]))


@stage("Start the router and the meter")
def prepare(execution: Execution) -> list[Part]:
    start = workloads.get(execution.approval.plan.workload).prepare
    assert start
    return start(execution)


@stage("Smoke")
def smoke(part: Part) -> None:
    part.smoke()


@stage("Run the trials", shown_as="{batch.name}")
def trials(batch: Batch) -> None:
    batch.run()


@stage("Look")
def look(part: Part) -> Batch | None:
    return part.look()


@stage("Clean up")
def clean_up(execution: Execution) -> None:
    with suppress(OSError):  # a full disk must not hide why the run stopped
        execution.close()
    execution.failure = execution.failure or planning.left_behind(execution.run)


@stage("Collect the evidence")
def collect(run: Run) -> Study:
    return sources.of_run(run)


@stage("Write the report")
def report(execution: Execution, study: Study) -> None:
    figures, execution.failure = finish_run.record(execution.run, study, sources.of_run, execution.failure)
    results.publish(execution.run, figures, execution.failure)
