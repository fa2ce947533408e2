"""A matrix run's shots, each one answer of a cell, as rollout lines and as steps."""

from collections.abc import Collection, Container, Iterator
from pathlib import Path

from benchgate.matrix import records
from benchgate.matrix.records import MODEL_LABELLED, Attempt, Trial
from benchgate.matrix.terms import MatrixTerms
from benchgate.meter import ledger
from benchgate.profiles.answer import total_cost
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.trajectories import chat, trials
from benchgate.trajectories.atif import Trajectory
from benchgate.trajectories.rollout import Rollout
from benchgate.trajectories.steps import Metrics, Step, ToolCall
from benchgate.util import money


def of_run(run: Run, without: Container[tuple[Path, str]] = ()) -> Iterator[Rollout]:
    """Yield a run's shots as rollouts, at the cost that the ledger now has for each.

    `without` holds trials, each as its run's folder and its id.
    """
    terms = MatrixTerms.of(approval.latest_plan(run))
    costs = {call.id: call.cost for call in ledger.read(run.ledger)}
    for trial in records.trials(run):
        if (run.folder, trial.id) in without:
            continue
        for shot in trial.attempts:
            yield _rollout(run, terms, trial, shot, total_cost([costs.get(id) for id in shot.reply.calls]))


def _rollout(run: Run, terms: MatrixTerms, trial: Trial, shot: Attempt, cost: int | None) -> Rollout:
    benchmark = next(benchmark for benchmark in terms.benchmarks if benchmark.name == trial.benchmark)
    grading = MODEL_LABELLED if benchmark.needs_judge else benchmark.grading
    profile = terms.seats[trial.cell].profile
    parent = records.shot_id(trial.id, shot.sample, shot.round - 1)
    return Rollout.model_validate(
        {
            "rollout_id": f"{run.id}/{records.shot_id(trial.id, shot.sample, shot.round)}",
            "parent_rollout_id": f"{run.id}/{parent}" if shot.round > 1 else None,
            "run_id": run.id,
            "candidate_id": trial.cell,
            "role": "agent",
            "task": {
                "suite": trial.benchmark,
                "instance_id": trial.task,
                "split": trial.split,
                "seed": profile.seed,
                "rep": trial.repetition - 1,
                "official": benchmark.official,
            },
            "policy": {
                "harness": profile.harness,
                "model": shot.reply.served or profile.model,
                "provider": profile.provider,
                "sampling": profile.sampling or None,
                "config_hash": profile.digest,
            },
            "messages": shot.reply.messages,
            "tool_defs": chat.tools(shot.reply.tools),
            "outcome": {
                "reward": None if shot.score is None else float(shot.resolved),
                "reward_source": None if shot.score is None else grading,
                "verdict": shot.detail or None,
                "metrics": {"score": shot.score, "sample": shot.sample, "round": shot.round},
                "is_completed": shot.error is None,
                "is_truncated": shot.error == "Truncated",
                "error": shot.error,
            },
            "cost": trials.tokens([shot.reply.usage]) | {"usd": money.usd(cost)},
            "provenance": {
                "captured_at": shot.at,
                "capture": "mint",
                "gap": None if shot.reply.messages else f"The shot left no transcript ({shot.error}).",
                "simulated": terms.simulated,
            },
        }
    )


def trajectories(run: Run, wanted: Collection[str]) -> dict[str, Trajectory]:
    """Return the wanted trials' shots as steps: one for each of the model's messages."""
    result = {trial: Trajectory() for trial in wanted}
    for trial in records.trials(run) if wanted else ():
        if trial.id in result:
            steps = result[trial.id].steps
            for shot in trial.attempts:
                steps += _steps(shot, first_id=len(steps) + 1)
    return result


def _steps(shot: Attempt, first_id: int) -> list[Step]:
    steps: list[Step] = []
    for message in shot.reply.messages:
        text = message.get("content")
        if message["role"] == "assistant":
            calls = []
            for call in message.get("tool_calls") or []:
                name = call["function"]["name"]
                arguments = {"cmd": call["function"]["arguments"]}
                calls.append(ToolCall(tool_call_id=call["id"], function_name=name, arguments=arguments))
            id = first_id + len(steps)
            steps.append(Step(step_id=id, source="agent", message=text, tool_calls=calls, file=records.FILE))
        elif steps:
            steps[-1].attach(None, text)
    if steps:
        verdict = shot.error or ("resolved" if shot.resolved else "not resolved")
        steps[-1].attach(None, f"sample {shot.sample}, round {shot.round}: {verdict}")
    if len(steps) == 1 and (usage := shot.reply.usage):
        steps[0].metrics = Metrics(prompt_tokens=usage.prompt, completion_tokens=usage.total - usage.prompt)
    return steps
