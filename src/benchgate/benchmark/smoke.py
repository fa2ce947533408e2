"""The smoke: one tiny task of our own that proves an agent, a protocol and a route. It is never scored."""

from pathlib import Path

from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor import compatibility, datasets
from benchgate.harbor.terms import Cell, Launcher
from benchgate.meter.ledger import Call
from benchgate.meter.refusals import refusal_in
from benchgate.results import harbor_jobs
from benchgate.runs.plan import Budget
from benchgate.simulator import tasks
from benchgate.util import trees
from benchgate.util.files import Json

_COMMAND = "echo ready > /tmp/smoke.txt && ls /no-such-file"
"""It fails, so that the second request carries a failed command, and any reasoning, back to the router."""
TASK = tasks.Task(
    "smoke",
    f"Run this command: `{_COMMAND}`. It is meant to fail. Then finish.",
    _COMMAND,
    "grep -q ready /tmp/smoke.txt",
)
_KEPT = ("agents", "environment", "agent_setup_timeout_multiplier", "environment_build_timeout_multiplier")


def share(terms: HarborTerms, budget: Budget) -> int:
    """Return the micro-dollars after which one smoke is stopped, so that all leave most of the ceiling."""
    return budget.ceiling // (3 * max(len({(job.cell, job.route) for job in terms.jobs}), 1))


def config(cell: Cell, harbor: Launcher, folder: Path) -> Json:
    """Write the task under `folder`, and return a job config with the cell's agent and sandbox."""
    task = folder / "smoke"
    smoke = cell.smoke
    if smoke.environment_of:
        datasets.copy_environment(
            cell.config, smoke.environment_of, harbor, cell.host_variables, task / "environment"
        )
    tasks.write(task, TASK, image=smoke.image, timeout_sec=smoke.timeout_sec, offline=bool(smoke.offline))
    kept = {key: value for key, value in cell.config.items() if key in _KEPT}
    return with_agent(kept | {"tasks": [{"path": str(task)}]}, cell)


def with_agent(config: Json, cell: Cell) -> Json:
    """Put the cell's agent in a smoke's job config."""
    agent = {key: value for key, value in cell.config["agents"][0].items() if key != "override_timeout_sec"}
    if cell.agent.name == "terminus-2":  # so that a model which never says it is done still ends
        agent = trees.merge(agent, {"kwargs": {"max_turns": 3}})
    return config | {"agents": [agent]}


def failure(job: Path, calls: list[Call] | None) -> str | None:
    """Say why the smoke failed, if it did. `calls` is None where nothing lets us see them."""
    outcomes = [outcome for arm in harbor_jobs.read(job) for outcome in arm.outcomes] if job.is_dir() else []
    if not outcomes:
        return "Harbor produced no result"
    outcome = outcomes[0]
    errors = [call.error for call in calls or [] if call.error]
    answered = [call for call in calls or [] if call.kind != "released" and not call.error]
    if refusal := next((error for error in errors if refusal_in(error) == "router"), None):
        return (
            f"the router cannot pass this agent's request on ({refusal}). "
            f"{compatibility.IF_THE_SMOKE_IS_REFUSED}"
        )
    if outcome.error and not (answered and outcome.error == "AgentTimeoutError"):
        last = f" The last call: {errors[-1]}" if errors else ""
        return f"{outcome.error}: {outcome.message}{last}"
    if calls is not None:
        return _failure_of_calls(calls, answered)
    if not outcome.passed:
        return "the agent did not do the task, and no record shows that it called the router"
    return None


def _failure_of_calls(calls: list[Call], answered: list[Call]) -> str | None:
    if not answered:
        return (
            f"no call was answered ({calls[-1].error})" if calls else "the agent finished without calling us"
        )
    if any(call.offered_tools for call in answered) and not any(call.called_tool for call in answered):
        return "the agent offered tools, but no reply called one"
    refused = calls[-1].status == 400
    if refused or len(answered) < 2:
        reason = calls[-1].error or "it made no second call"
        return f"the agent did not get past its first turn ({reason})"
    return None
