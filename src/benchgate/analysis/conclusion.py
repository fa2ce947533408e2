"""End a run: judge it by its trials, never by the harness's exit code, and record that."""

from contextlib import suppress

from benchgate.analysis import compare, report, sources, summary, trend
from benchgate.analysis.outcomes import Study
from benchgate.errors import BenchgateError
from benchgate.files import Json
from benchgate.runs import STATES, Run

READY = "ready"


def record(
    run: Run, study: Study, failure: BenchgateError | None = None
) -> tuple[Json, BenchgateError | None]:
    """Write the report and the run's state.

    Returns the figures, and why the run did not succeed, if it did not.
    """
    judged = [] if study.own.ready else study.arms
    unmeasured = [arm.name for arm in judged if compare.nothing_measured(arm)]
    if not failure and not all(arm.complete for arm in judged):
        failure = BenchgateError("Some trials did not finish.")
    if not failure and unmeasured:
        failure = BenchgateError(
            f"Nothing was measured for {', '.join(unmeasured)}: "
            "every trial errored or was decided by a fault."
        )
    code = failure.exit_code if failure else 0
    state = {"state": STATES[code], "exit_code": code, "reason": failure and str(failure)}
    if study.own.ready and not failure:
        state |= {"state": READY, "reason": study.own.ready}
    study = sources.with_state(study, run.id, state)
    figures = summary.summarize(study)
    figures["history"] = trend.of(run, study, figures)
    try:
        report.write(study, figures, run.report)
    except OSError as error:
        failure = failure or BenchgateError(
            f"Cannot write the report: {error.strerror}. `{run.resume_command}` tries again."
        )
    else:
        with suppress(OSError):  # on a full disk the run reads as crashed, and can be resumed all the same
            run.update(**state)
    return figures, failure


def refresh(run: Run) -> None:
    """Write the report again, after something has been added to the run's record."""
    study = sources.with_state(sources.of_run(run), run.id, run.recorded())
    figures = summary.summarize(study)
    report.write(study, figures | {"history": trend.of(run, study, figures)}, run.report)
