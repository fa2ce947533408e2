"""Write a run's rewards as BitRouter's eval subjects and results, from which its own learner can work."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.mining import privacy
from benchgate.operations import sources
from benchgate.results.outcomes import Outcome
from benchgate.router import evidence, records
from benchgate.router.terms import routers_of
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.files import Json

WRITTEN = "written"
_EVIDENCE_FIELDS = ("evidence_id", "kind", "digest", "redacted")
_MILLION = 1_000_000


def _sha256(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def write(run: Run, folder: Path, holdout: Sequence[str], *, include_private: bool = False) -> Counter[str]:
    """Write a subject and a result for each trial, and count the trials by what became of them."""
    if os.path.lexists(folder):
        raise BadInput(f"{folder} already exists. Name another with --output.")
    privacy.refuse_unless_asked(privacy.private_trials_in(run), include_private=include_private)
    routers, study = routers_of(approval.latest_plan(run)), sources.of_run(run)
    trials = [
        (arm, outcome.latest)
        for arm in study.arms
        if not arm.reused
        for outcome in arm.outcomes
        if not outcome.stored
    ]
    for glob in holdout:
        if not any(_fits(trial, glob) for _, trial in trials):
            raise BadInput(f"--holdout `{glob}` matches no task, so nothing was written.")
    ids = [request.call.id for _, trial in trials for request in trial.calls or []]
    decided: dict[str, Json] = {}
    for source in evidence.sources(run, routers) if routers else ():
        decided |= records.subjects(source, ids)
    tally = Counter[str]()
    for arm, trial in trials:
        own = [decided[request.call.id] for request in trial.calls or [] if request.call.id in decided]
        if reason := _why_not(trial, own, arm.unscored):
            tally[reason] += 1
            continue
        is_held_out = any(_fits(trial, glob) for glob in holdout)
        subject = _subject(f"{run.id}:{trial.trial}", trial, own, is_held_out=is_held_out)
        tally[WRITTEN] += 1
        for kind, content in (("subject", subject), ("result", _result(subject, trial))):
            files.write_text(folder / f"{tally[WRITTEN]:05}.{kind}.json", json.dumps(content, indent=2))
    return tally


def _fits(trial: Outcome, glob: str) -> bool:
    return fnmatchcase(trial.task, glob) or fnmatchcase(trial.selector, glob)


def _why_not(trial: Outcome, requests: list[Json], unscored: str | None) -> str | None:
    reasons = {
        "a fault decided it": trial.fault,
        "no policy without a progress guard routed it": not requests,
        "it ran under more than one policy": len({request["policy_digest"] for request in requests}) > 1,
        "it has no reward of 0 or 1": unscored or trial.score not in (0, 1),
        "its cost is unknown": trial.cost.value is None,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _subject(name: str, trial: Outcome, requests: list[Json], *, is_held_out: bool) -> Json:
    """Make a trial's subject. Without the assessments, a route that is learned from it never fires."""
    reward = {"reward": f"{trial.score:g}"}
    verifier = {
        "evidence_id": "verifier",
        "kind": "task.verifier",
        "digest": _sha256([name, reward]),
        "redacted": True,
        "attributes": reward,
    }
    assessments = [
        item for request in requests for item in request["evidence"] if item["kind"] == "routing.assessment"
    ]
    items: list[Json] = [
        verifier,
        *(item | {"evidence_id": f"assessment-{n:05}"} for n, item in enumerate(assessments)),
    ]
    ordered = [
        {field: item[field] for field in _EVIDENCE_FIELDS}
        | {"attributes": dict(sorted(item["attributes"].items()))}
        for item in sorted(items, key=lambda item: str(item["evidence_id"]))
    ]
    return {
        "schema_version": 1,
        "eval_id": name,
        "subject_id": name,
        "scope": "task",
        "policy_digest": requests[0]["policy_digest"],
        "preset": requests[0]["preset"],
        "cohort": None,
        "holdout": is_held_out,
        "decisions": [decision for request in requests for decision in request["decisions"]],
        "requested_dimensions": ["cost.usd_micros", "quality.pass"],
        "evidence": ordered,
        "evidence_digest": _sha256(ordered),
        "observed_at": requests[-1]["observed_at"],
    }


def _result(subject: Json, trial: Outcome) -> Json:
    """Make a trial's result.

    Its decisions share the credit equally, since the compiler ignores any with none.
    """
    share = {"weight_ppm": _MILLION // max(len(subject["decisions"]), 1), "metric_ids": []}
    return {
        "schema_version": 1,
        "eval_id": subject["eval_id"],
        "evidence_digest": subject["evidence_digest"],
        "evaluator": {
            "authority_id": "benchgate",
            "evaluator_id": "harbor",
            "kind": "task_native",
            "version": "1",
            "config_digest": _sha256("benchgate"),
        },
        "verdict": "pass" if trial.passed else "fail",
        "metrics": {
            "quality.pass": {"value": int(trial.passed), "unit": "boolean"},
            "cost.usd_micros": {"value": trial.cost.value, "unit": "micro_usd"},
        },
        "hard_violations": [],
        "confidence_ppm": None,
        "evidence_refs": ["verifier"],
        "decision_credit": {decision["decision_id"]: share for decision in subject["decisions"]},
        "idempotency_key": subject["eval_id"],
        "submitted_at": subject["observed_at"],
    }
