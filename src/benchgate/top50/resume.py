"""The second plan, for the episodes. The benchmark cannot continue episodes that have begun."""

from benchgate.benchmark import official
from benchgate.errors import BadInput
from benchgate.lifecycle import finish_run, resume_plan
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan
from benchgate.top50 import collect, describe, engine, execute, planning, result
from benchgate.top50.terms import JOB, Top50Terms, last

_SAID_BEFORE = ("Ceiling", "This approves", "Image", "Output", "Keeps")


def tidy(run: Run) -> None:
    """After a hard kill: remove the container, and keep, validate and report its last checkpoint."""
    if (before := approval.latest_plan(run)).action != "publish":
        terms = Top50Terms.of(before)
        engine.remove_containers(terms.engine, run)
        if last(run, "episodes") and not result.of(run) and run.recorded()["state"] == "running":
            failure = result.failure(execute.keep(run, terms), official=terms.intent == "official")
            finish_run.record(run, collect.study(run), failure)
    _refuse_if_over(run)


def _refuse_if_over(run: Run) -> None:
    if approval.latest_plan(run).action == "publish":
        raise BadInput(f"Run {run.id} only uploads a file, so there is nothing to resume.")
    if not ((preflight := last(run, "preflight")) and preflight["passed"]):
        raise BadInput(f"The preflight of run {run.id} did not pass, which ends a run. Start a new one.")
    if last(run, "episodes") and run.recorded()["state"] != "completed":
        raise BadInput(f"The episodes of run {run.id} have begun. {result.what_is_left(result.of(run))}")


def plan(run: Run, fresh: Plan, *, raised: Budget | None = None, rerun_faults: bool = False) -> Plan:
    if rerun_faults:
        raise BadInput("--rerun-faults: the benchmark cannot repeat single episodes.")
    _refuse_if_over(run)
    before = resume_plan.unchanged(run, fresh, ignore=("stamp", "checked_image"))
    image, preflight = last(run, "image"), last(run, "preflight")
    assert image and preflight
    terms = Top50Terms.of(fresh)
    terms.stamp, terms.checked_image = Top50Terms.of(before).stamp, image["id"]
    left = {} if last(run, "episodes") else {JOB: terms.checkout.counters.rules}
    if left:
        official.refuse_if_failing(fresh)
        execute.refuse_to_overwrite(terms)
        if not engine.image_id(terms.engine, image["id"]):
            raise BadInput(f"The image that passed the preflight is gone: {image['text']}. Start a new run.")
    rows = [
        (
            "This approves",
            f"Triage and {terms.checkout.counters.rules} episodes, which can use substantial credit. "
            "If they are stopped, they cannot be continued.",
        ),
        *(row for row in fresh.rows if row[0] not in _SAID_BEFORE),
        ("Image", image["text"]),
        ("Preflight", preflight["text"]),
        ("Output", str(terms.submission)),
    ]
    headroom = planning.one_call(terms)[1]
    rest = resume_plan.plan(
        run,
        before,
        terms.model_dump(mode="json"),
        left,
        raised=raised,
        headroom=headroom,
        rows=rows,
        unit="episode",
    )
    if left:
        rest.title = fresh.title.replace("the image and the preflight", f"the episodes of {run.id}")
    rest.warnings += [
        *fresh.notes["warnings"],
        *describe.below_worst_case(rest.budget, fresh.notes["worst_case_usd"]),
    ]
    rest.notes = fresh.notes | {"submission": str(terms.submission)}
    return rest
