"""The second plan, for the episodes. The benchmark cannot continue episodes that have begun."""

from benchgate.errors import BadInput
from benchgate.lifecycle import finish_run, resume_plan
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan, Row, RowKey
from benchgate.top50 import collect, describe, endpoint, engine, execute, planning, result
from benchgate.top50.events import EpisodesStarted, ImageReady, Preflight
from benchgate.top50.terms import JOB, Top50Notes, Top50Terms

_SAID_BEFORE: tuple[RowKey, ...] = ("ceiling", "scope", "image", "output")


def clean_up_after_crash(run: Run) -> None:
    """Clean up after a hard kill: remove the container, and keep, validate and report its last checkpoint."""
    if (before := approval.latest_plan(run)).action != "publish":
        terms = Top50Terms.of(before)
        engine.remove_containers(terms.engine, run)
        if run.events.last(EpisodesStarted) and not result.of(run) and run.recorded()["state"] == "running":
            failure = result.failure(execute.keep(run, terms), official=terms.intent == "official")
            finish_run.record(run, collect.study(run), collect.study, failure)
    _refuse_if_over(run)


def _refuse_if_over(run: Run) -> None:
    if approval.latest_plan(run).action == "publish":
        raise BadInput(f"Run {run.id} only uploads a file, so there is nothing to resume.")
    if not ((preflight := run.events.last(Preflight)) and preflight.passed):
        raise BadInput(f"The preflight of run {run.id} did not pass, which ends a run. Start a new one.")
    if run.events.last(EpisodesStarted) and run.recorded()["state"] != "completed":
        raise BadInput(f"The episodes of run {run.id} have begun. {result.what_is_left(result.of(run))}")


def plan(run: Run, fresh: Plan, *, raised: Budget | None = None, rerun_faults: bool = False) -> Plan:
    if rerun_faults:
        raise BadInput("--rerun-faults: the benchmark cannot repeat single episodes.")
    _refuse_if_over(run)
    before = approval.latest_plan(run)
    before = before.model_copy(update={"terms": endpoint.upgraded(Top50Terms.of(before))})
    resume_plan.unchanged(run, fresh, ignore=("stamp", "checked_image"), last=before)
    image, preflight = run.events.last(ImageReady), run.events.last(Preflight)
    assert image and preflight
    terms = Top50Terms.of(fresh)
    terms.stamp, terms.checked_image = Top50Terms.of(before).stamp, image.id
    left = {} if run.events.last(EpisodesStarted) else {JOB: terms.checkout.counters.rules}
    if left:
        fresh.refuse_if_failing()
        execute.refuse_to_overwrite(terms)
        if not engine.image_id(terms.engine, image.id):
            raise BadInput(f"The image that passed the preflight is gone: {image.text}. Start a new run.")
    rows = [
        Row(
            "scope",
            "This approves",
            f"Triage and {terms.checkout.counters.rules} episodes, which can use substantial credit. "
            "If they are stopped, they cannot be continued.",
        ),
        *(row for row in fresh.rows if row.key not in _SAID_BEFORE),
        Row("image", "Image", image.text),
        Row("setup", "Preflight", preflight.text),
        Row("output", "Output", str(terms.submission)),
    ]
    headroom = planning.one_call(terms)[1]
    rest = resume_plan.plan(
        run, before, terms, left, raised=raised, headroom=headroom, rows=rows, unit="episode"
    )
    if left:
        rest.title = fresh.title.replace("the image and the preflight", f"the episodes of {run.id}")
    rest.notes = notes = Top50Notes.of(fresh)
    notes.submission = str(terms.submission)
    rest.warnings += [*notes.warnings, *describe.below_worst_case(rest.budget, notes.worst_case_usd)]
    return rest
