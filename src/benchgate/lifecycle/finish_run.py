"""End a run: judge it by its trials, never by the harness's exit code, and record that."""

from contextlib import suppress
from pathlib import Path

from benchgate.errors import BadInput, BenchgateError
from benchgate.lifecycle import run_status, task_cache, trend
from benchgate.report import excerpts as steps
from benchgate.report import render
from benchgate.results import accounting, compare, observations, recommendation, summary
from benchgate.results.figures import Report, Rule, WrittenReport
from benchgate.results.outcomes import Collect, Study
from benchgate.runs.folder import Run, ended
from benchgate.store import location


def record(
    run: Run, study: Study, collect: Collect, failure: BenchgateError | None = None
) -> tuple[Report, BenchgateError | None]:
    """Write the report and the run's state.

    Returns the figures, and why the run did not succeed, if it did not.
    """
    judged = [] if study.own.ready else [arm for arm in study.arms if not arm.has_dropped_out]
    unmeasured = [arm.name for arm in judged if compare.nothing_measured(arm)]
    if not failure and not all(arm.complete for arm in judged):
        failure = BenchgateError("Some trials did not finish.")
    if not failure and unmeasured:
        failure = BenchgateError(
            f"Nothing was measured for {', '.join(unmeasured)}: "
            "every trial errored or was decided by a fault."
        )
    state = ended(failure.exit_code, str(failure)) if failure else ended(0, None)
    if study.own.ready and not failure:
        state |= {"state": "ready", "reason": study.own.ready}
    study = accounting.with_state(study, run.id, state)
    figures = figures_of(study, collect)
    try:
        _hand_over(study, figures)
        render.write(study, figures, run.report)
        observations.keep(run, study)
    except OSError as error:
        failure = failure or BenchgateError(
            f"Cannot write the report: {error.strerror}. `{run.resume_command}` tries again."
        )
    else:
        with suppress(OSError):  # on a full disk the run reads as crashed, and can be resumed all the same
            run.update(**state)
            run_status.spend_so_far(run)
            task_cache.keep(run, study)
    return figures, failure


def _hand_over(study: Study, figures: Report) -> None:
    advice = figures["recommendation"]
    if not advice or advice["action"] != "ship":
        if study.handed_over and study.withdraw_hand_over:
            study.withdraw_hand_over()
    elif study.hand_over and advice["route"] not in study.handed_over:
        handed = study.hand_over([arm for arm in study.arms if arm.name == advice["route"]])
        figures["recommendation"] = recommendation.with_config(advice, handed)


def refresh(run: Run, collect: Collect) -> None:
    """Write the report again, after something has been added to the run's record."""
    study = accounting.with_state(collect(run), run.id, run.recorded())
    render.write(study, figures_of(study, collect), run.report)


def figures_of(study: Study, collect: Collect, rule: Rule = "reward-kept") -> Report:
    figures = summary.summarize(study, rule)
    if study.root:
        figures["history"] = trend.of(Run(study.root), study, figures, collect)
    return figures


def report_on(
    study: Study, collect: Collect, rule: Rule, folder: Path | None, *, read_from: list[str], excerpts: bool
) -> WrittenReport:
    """Return the figures that a reader asked for. With a `folder`, also write the report's files there."""
    figures = figures_of(study, collect, rule)
    if not folder:
        return {**figures, "report": None, "excerpts": None}
    location.refuse_url(folder)
    folder = folder.expanduser().resolve()
    if not study.root and any(folder.is_relative_to(Path(name).resolve()) for name in read_from):
        raise BadInput(
            f"{folder} is inside the job, where Harbor's resume would delete it. Choose another --output."
        )
    page = render.write(study, figures, folder, excerpts=excerpts)
    return {**figures, "report": str(page), "excerpts": str(folder / steps.FILE) if excerpts else None}
