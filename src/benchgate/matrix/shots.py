"""A matrix run's shots, each one answer of a cell, as rollout lines and as steps."""

from collections.abc import Collection, Container, Iterator
from pathlib import Path

from benchgate.matrix import records
from benchgate.matrix.terms import MatrixTerms
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.trajectories import chat, trials
from benchgate.trajectories.atif import Trajectory
from benchgate.trajectories.rollout import Rollout
from benchgate.trajectories.steps import Step
from benchgate.util import money
from benchgate.util.files import Json


def of_run(run: Run, without: Container[tuple[Path, str]] = ()) -> Iterator[Rollout]:
    """Yield a run's shots as rollouts. `without` holds trials, each as its run's folder and its id."""
    simulated = MatrixTerms.of(approval.latest_plan(run)).simulated
    for shot in records.shots(run):
        if (run.folder, shot.trial) in without:
            continue
        yield Rollout.model_validate(
            {
                "rollout_id": f"{run.id}/{shot.id}",
                "parent_rollout_id": shot.parent and f"{run.id}/{shot.parent}",
                "run_id": run.id,
                "candidate_id": shot.cell,
                "role": "agent",
                "task": {
                    "suite": shot.benchmark,
                    "instance_id": shot.task,
                    "split": shot.split,
                    "seed": shot.profile.sampling.get("seed"),
                    "rep": shot.repetition - 1,
                    "official": shot.official,
                },
                "policy": {
                    "harness": shot.profile.harness,
                    "model": shot.served or shot.profile.model,
                    "provider": shot.profile.provider,
                    "sampling": shot.profile.sampling or None,
                    "config_hash": shot.profile.digest,
                },
                "messages": list(shot.messages),
                "tool_defs": chat.tools(list(shot.tools)),
                "outcome": {
                    "reward": shot.reward,
                    "reward_source": None if shot.reward is None else shot.reward_source,
                    "verdict": shot.detail or None,
                    "metrics": {"score": shot.score, "sample": shot.sample, "round": shot.round},
                    "is_completed": shot.error is None,
                    "is_truncated": shot.truncated,
                    "error": shot.error,
                },
                "cost": trials.tokens([shot.usage]) | {"usd": money.usd(shot.cost)},
                "provenance": {
                    "captured_at": shot.at,
                    "capture": "mint",
                    "gap": None if shot.messages else f"The shot left no transcript ({shot.error}).",
                    "simulated": simulated,
                },
            }
        )


def trajectories(run: Run, wanted: Collection[str]) -> dict[str, Trajectory]:
    """Return the wanted trials' shots as steps: one for each of the model's messages."""
    result = {trial: Trajectory() for trial in wanted}
    for shot in records.shots(run) if wanted else ():
        if shot.trial in result:
            steps = result[shot.trial].steps
            steps += [Step(step_id=n, **step) for n, step in enumerate(_steps(shot), len(steps) + 1)]
    return result


def _steps(shot: records.Shot) -> list[Json]:
    steps: list[Json] = []
    for message in shot.messages:
        if message["role"] == "assistant":
            calls = [
                {
                    "tool_call_id": call["id"],
                    "function_name": call["function"]["name"],
                    "arguments": {"cmd": call["function"]["arguments"]},
                }
                for call in message.get("tool_calls") or []
            ]
            step: Json = {
                "message": message.get("content"),
                "tool_calls": calls,
                "observation": {"results": []},
            }
            steps.append(step | {"source": "agent", "file": "trials.jsonl"})
        elif steps:
            steps[-1]["observation"]["results"].append({"content": message.get("content")})
    if steps:
        verdict = shot.error or ("resolved" if shot.reward else "not resolved")
        note = f"sample {shot.sample}, round {shot.round}: {verdict}"
        steps[-1]["observation"]["results"].append({"content": note})
    if len(steps) == 1 and (usage := shot.usage):
        steps[0]["metrics"] = {"prompt_tokens": usage.prompt, "completion_tokens": usage.total - usage.prompt}
    return steps
