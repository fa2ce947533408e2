"""Rollout lines from Harbor trials: one for each trial, and one for each of its subagents."""

import math
import re
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from benchgate.meter.pricing import Usage
from benchgate.results.outcomes import Outcome, RouteResults, Study
from benchgate.runs import approval
from benchgate.runs.plan import Terms
from benchgate.trajectories import atif, chat, facts, pairing, rollout, view
from benchgate.trajectories.atif import Trajectory
from benchgate.trajectories.redaction import run_of
from benchgate.trajectories.rollout import Rollout
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.markup import count
from benchgate.util.trees import Place, dig, rewrite

_SAMPLING = ("temperature", "top_p", "max_tokens", "seed", "reasoning_effort")
_CANARY = re.compile(rb"(?im)^\s*(?:#|<!--).*(?:canary|never appear in training)")
_STATED_TOKENS = {
    "tokens_in": "n_input_tokens",
    "tokens_out": "n_output_tokens",
    "cache_read": "n_cache_tokens",
}


def of_study(study: Study, *, job: Path | None = None, without: Container[Path] = ()) -> Iterator[Rollout]:
    """Yield a study's rollouts.

    With `job`, only the trials in it: a route may have several. `without` holds trials' folders.
    """
    job = job and job.resolve()  # as the study's links are
    for arm in study.arms:
        attempts = Counter[str]()
        for outcome in view.every(arm.outcomes):
            folder = Path(outcome.link) if outcome.link else None
            if not folder or (folder not in without and job in (None, folder.parent)):
                yield from _of_trial(arm, outcome, attempts[outcome.task], simulated=study.simulated)
            attempts[outcome.task] += 1


def _of_trial(arm: RouteResults, outcome: Outcome, attempt: int, *, simulated: bool) -> Iterator[Rollout]:
    folder = Path(outcome.link) if outcome.link and Path(outcome.link).is_dir() else None
    result, trajectory = atif.result_of(folder) if folder else {}, view.trajectory_of(outcome)
    run_id, is_official_run = _origin(folder.parent) if folder else (arm.name, False)
    id = str(result.get("id") or f"{run_id}/{arm.name}/{outcome.trial}")
    ended = outcome.ended or (folder and datetime.fromtimestamp(folder.stat().st_mtime, UTC))
    place = folder and f"{folder.parent.name}/{folder.name}"
    kwargs = dig(result, "config", "agent", "kwargs")
    shared: Json = {
        "run_id": run_id,
        "candidate_id": arm.name,
        "task": {
            "suite": str(arm.benchmark or "local"),
            "instance_id": outcome.task or outcome.trial,
            "split": "search",
            "rep": attempt,
            "official": is_official_run or _is_published(result, outcome.task),
        },
        "policy": {
            "harness": _text(arm.agent),
            "harness_version": _text(dig(result, "agent_info", "version")),
            "model": _text(arm.entry),
            "sampling": {key: value for key in _SAMPLING if (value := dig(kwargs, key)) is not None} or None,
        },
    }

    def line(id: str, own: Trajectory, ending: Json, **fields: object) -> Iterator[Rollout]:
        gaps = list(own.gaps)
        if any(step.has_media for step in own.steps):
            gaps.append("Images or sounds are only named.")
        if lost := chat.lost_results(own):
            gaps.append(f"No result is recorded for {count(lost, 'tool call')}.")
        gap = " ".join(gaps) or ("" if own.steps else "The trajectory has no steps.")
        yield Rollout.model_validate(
            {
                **shared,
                "rollout_id": id,
                "messages": chat.messages(own),
                "tool_defs": chat.tools(own.tools),
                "outcome": ending | {"is_completed": ending["is_completed"] and not own.gaps},
                "artifacts": {
                    "run_dir": place,
                    "transcript_ref": f"{place}/{own.steps[0].file}" if own.steps else None,
                },
                "provenance": {
                    "captured_at": ended.isoformat() if ended else files.now(),
                    "capture": "mint",
                    "gap": gap or None,
                    "lossy_projection": bool(gap and own.steps),
                    "simulated": simulated,
                },
                **fields,
            }
        )
        for name, subagent in own.subagents.items():
            unjudged = {"is_completed": ending["is_completed"], "is_truncated": False}
            yield from line(f"{id}/{name}", subagent, unjudged, role="worker", parent_rollout_id=id)

    policy = shared["policy"] | _served(outcome)
    yield from line(
        id, trajectory, _result(outcome, result), role="agent", policy=policy, cost=_cost(outcome, result)
    )


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _finite(_: Place, value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _served(outcome: Outcome) -> Json:
    """Name the model of a rollout.

    The line keeps the entry model's name unless one model is known to have served it all.
    """
    served = {(r.call.provider, r.call.served) for r in outcome.calls or [] if pairing.is_answered(r)}
    provider, model = served.pop() if len(served) == 1 else (None, None)
    return {"provider": provider, "model": model} if model else {}


def _result(outcome: Outcome, result: Json) -> Json:
    reward = outcome.reward if outcome.valid else None
    served = Counter(request.call.served for request in outcome.calls or [] if request.call.served)
    return {
        "reward": reward,
        "reward_source": None if reward is None else "harbor-verifier",
        "verdict": rewrite(result.get("verifier_result"), _finite),
        "metrics": {"requests_by_model": dict(served)} if served else {},
        "is_completed": not outcome.error and not outcome.fault,
        "is_truncated": facts.of_error(outcome) in facts.CUT_SHORT,
        "error": _text(outcome.error) or (outcome.fault and f"fault: {outcome.fault}"),
    }


def tokens(usages: list[Usage | None]) -> Json:
    """Add up tokens.

    `tokens_in` includes the cache, and `tokens_out` the reasoning. One unknown part makes all unknown.
    """
    known = [usage for usage in usages if usage]
    if not usages or len(known) < len(usages):
        return {}
    return {
        "tokens_in": sum(usage.prompt for usage in known),
        "tokens_out": sum(usage.output + usage.reasoning for usage in known),
        "tokens_reasoning": sum(usage.reasoning for usage in known),
        "cache_read": sum(usage.cache_read for usage in known),
        "cache_write": sum(usage.cache_write for usage in known),
    }


def _cost(outcome: Outcome, result: Json) -> Json:
    """Give a rollout its cost, which is the whole trial's, so that its subagents' lines carry none."""
    if outcome.calls is None:
        stated = {name: dig(result, "agent_result", key) for name, key in _STATED_TOKENS.items()}
        # A failed trial shows 0.
        counts = {name: n for name, n in stated.items() if type(n) is int and n > 0}
    else:
        counts = tokens([request.call.usage for request in outcome.calls if request.call.kind != "released"])
    took = outcome.seconds
    return counts | {
        "usd": money.usd(outcome.cost.value),
        "kind": outcome.cost.kind,
        "wall_s": round(took, 1) if took is not None and took >= 0 else None,
    }


class _Intended(Terms):
    intent: str | None = None


@lru_cache(maxsize=64)
def _origin(job: Path) -> tuple[str, bool]:
    """Return the id of the job's run, or else its own name; and whether it was planned as an official run."""
    if run := run_of(job):
        return run.id, _Intended.of(approval.latest_plan(run)).intent == "official"
    return job.name, False


def _is_published(result: Json, name: str) -> bool:
    """Say whether a task is published.

    It is if it came from a registry or a repository. A local copy is known by its name or its canary line.
    """
    task = dig(result, "config", "task")
    names = (name, str(result.get("source")))
    if dig(task, "name") or dig(task, "git_url") or any(map(rollout.names_a_benchmark, names)):
        return True
    return isinstance(path := dig(task, "path"), str) and _has_canary(Path(path))


def _has_canary(task: Path) -> bool:
    for name in ("instruction.md", "task.toml", "environment/Dockerfile", "tests/test.sh"):
        with suppress(OSError, ValueError), files.open_regular(task / name) as file:
            if _CANARY.search(file.read(2048)):
                return True
    return False
