"""Read any Harbor job folder, from late 2025 to today, in whatever state it was left."""

import hashlib
import json
import math
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from benchgate import money
from benchgate.analysis.outcomes import Arm, Cost, Outcome
from benchgate.files import Json
from benchgate.trees import dig

_HOST_FAULTS = [
    "EnvironmentStartTimeoutError",
    "SandboxBuildFailedError",
    "AgentSetupTimeoutError",
    "HealthcheckError",
    "SSHAccessError",
    "AddTestsDirError",
    "DownloadVerifierDirError",
    "OSError",
]
_ROUTE_FAULTS = (
    "Api",
    "API",
    "RateLimit",
    "InternalServer",
    "ServiceUnavailable",
    "BadGateway",
    "NetworkConnection",
    "Authentication",
)
_OVERRIDES = ("override_cpus", "override_memory_mb", "override_storage_mb", "override_gpus")


def _load(path: Path, checksums: dict[str, str] | None = None) -> Json:
    raw = path.read_bytes()
    if checksums is not None:
        checksums[str(path)] = hashlib.sha256(raw).hexdigest()
    data = json.loads(raw)
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def finished(trial: Path) -> Outcome | None:
    """The trial's outcome, unless it was cancelled or has no readable result."""
    try:
        return _outcome(_load(trial / "result.json"), str(trial))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def _outcome(result: Json, folder: str | None) -> Outcome | None:
    steps = result.get("step_results") or []
    failure: Json = result.get("exception_info") or next(
        (step["exception_info"] for step in steps if step.get("exception_info")), {}
    )
    error = failure.get("exception_type", "Error") if failure else None
    if error == "CancelledError":
        return None
    task = dig(result, "config", "task") or {}
    if not isinstance(result["task_name"], str):
        raise ValueError("it names no task")
    spent = [
        dig(part, "agent_result", "cost_usd") for part in ([result] if result.get("agent_result") else steps)
    ]
    priced = spent and all(isinstance(part, int | float) and 0 <= part < 1e9 for part in spent)
    estimate = round(sum(spent) * money.MICRO) if priced else None
    never_began = bool(error) and "agent_execution" in result and not result["agent_execution"] and not steps
    return Outcome(
        task=result["task_name"],
        trial=str(result.get("trial_name") or (folder or "").rpartition("/")[2]),
        reward=_reward(result.get("verifier_result") or {}),
        checksum=result.get("task_checksum"),
        error=error,
        message=" ".join(str(failure.get("exception_message") or "").split())[:300],
        valid=result.get("reward_valid") is not False,
        fault=None
        if not error
        else "route"
        if any(p in error for p in _ROUTE_FAULTS)
        else "ours"
        if error in _HOST_FAULTS or never_began
        else None,
        cost=Cost() if estimate is None else Cost(estimate, estimate, "agent-estimate"),
        started=_time(result.get("started_at")),
        ended=_time(result.get("finished_at")),
        link=folder,
        selector=task.get("name") or str(task.get("path") or result["task_name"]).rpartition("/")[2],
    )


def _reward(verified: Json) -> float | None:
    """The key `reward`, else the mean of all keys. The earliest releases had a single number."""
    rewards = verified.get("rewards") or {"reward": verified.get("reward")}
    values = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
    if values == [None]:
        return None
    reward = fmean(float(value or 0) for value in values)
    if not math.isfinite(reward):
        raise ValueError("its reward is not a number")
    return reward


def _time(text: Any) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _settings(result: Json) -> dict[str, str]:
    config = result.get("config") or {}
    environment, agent = config.get("environment") or {}, config.get("agent") or {}
    found = {
        "agent": " ".join(str(dig(result, "agent_info", key) or "") for key in ("name", "version")).strip(),
        "environment": environment.get("import_path") or environment.get("type"),
        "timeouts": {
            k: v
            for part in (config, agent)
            for k, v in part.items()
            if "timeout" in k and v not in (None, 1.0)
        }
        or "the tasks' own",
        "resources": {key: environment[key] for key in _OVERRIDES if environment.get(key)}
        or "the tasks' own",
    }
    return {name: str(value) for name, value in found.items() if value}


def is_job(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        if "n_total_trials" in _load(folder / "result.json"):
            return True
    with suppress(OSError, ValueError):
        if {"agents", "job_name", "datasets"} & set(_load(folder / "config.json")):
            return True
    return any(folder.glob("*/result.json")) and not any(folder.glob("*/*/trial.log"))


def read(job: Path) -> list[Arm]:
    """One arm for each agent and model in the job."""
    whole = Arm(name=job.name)
    summary, config, lock = (
        _optional(job / name, whole) for name in ("result.json", "config.json", "lock.json")
    )
    arms: dict[str, Arm] = {}

    def add(result: Json, folder: str | None) -> None:
        if not (outcome := _outcome(result, folder)):
            whole.unfinished += 1
            return
        model = dig(result, "config", "agent", "model_name") or dig(
            result, "agent_info", "model_info", "name"
        )
        agent = dig(result, "agent_info", "name")
        key = f"{agent} {model}"
        if key not in arms:
            arms[key] = Arm(
                name=key, agent=agent, entry=model, benchmark=result.get("source"), settings=_settings(result)
            )
        arms[key].outcomes.append(outcome)

    trials = sorted(path for path in job.iterdir() if path.is_dir() and not path.name.startswith("."))
    for trial in trials:
        try:
            add(_load(trial / "result.json", whole.checksums), str(trial))
        except FileNotFoundError:
            whole.unfinished += "__" in trial.name or (trial / "config.json").exists()
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            whole.damaged.append(f"{trial.name}: result.json cannot be read ({error})")
    if not arms and not whole.unfinished:
        for result in summary.get("trial_results") or []:
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                add(result, None)

    planned = summary.get("n_total_trials") or len(lock.get("trials") or []) or None
    found = list(arms.values()) or [whole]
    shares = max(len(found), len(config.get("agents") or []) if len(found) > 1 else 1)
    for arm in found:
        arm.name = arm.name if len(found) > 1 else job.name
        arm.planned = planned // shares if isinstance(planned, int) else None
        arm.unfinished, arm.damaged, arm.checksums, arm.notes = (
            whole.unfinished,
            whole.damaged,
            whole.checksums,
            list(whole.notes),
        )
        arm.versions = {
            str(d["name"]): str(v)
            for d in config.get("datasets") or []
            if dig(d, "name") and (v := d.get("ref") or d.get("version"))
        }
        if (
            concurrency := lock.get("n_concurrent_trials")
            or config.get("n_concurrent_trials")
            or dig(config, "orchestrator", "n_concurrent_trials")
        ):
            arm.settings["concurrency"] = str(concurrency)
        arm.cost = Cost.total([outcome.cost for outcome in arm.outcomes])
        arm.cost_by_task = arm.cost.high is not None
    evals = list((dig(summary, "stats", "evals") or {}).values())
    if len(found) == len(evals) == 1:
        mean = dig(evals[0], "metrics", 0, "mean")
        mean = dig(evals[0], "metrics", 0, "reward") if mean is None else mean
        found[0].harbor_mean = mean if isinstance(mean, int | float) and math.isfinite(mean) else None
    return found


def _optional(path: Path, arm: Arm) -> Json:
    try:
        return _load(path, arm.checksums)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError):
        arm.notes.append(f"The job's own {path.name} cannot be read, so the trials' files were used alone.")
        return {}
