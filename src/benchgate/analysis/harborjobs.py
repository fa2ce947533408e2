"""Read any Harbor job folder, from late 2025 to today, in whatever state it was left."""

import hashlib
import math
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from benchgate import files, money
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
_DAMAGE = (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


def _load(path: Path | str, checksums: dict[str, str] | None = None) -> Json:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib would take longer than parsing)
        raw = file.read()
    if checksums is not None:
        checksums[str(path)] = hashlib.sha256(raw).hexdigest()
    data = files.parse(raw)
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def _number(value: Any) -> float | None:
    """Also where a tool that rewrote the file has made it text."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _count(value: Any) -> int | None:
    return int(number) if (number := _number(value)) and number > 0 and number.is_integer() else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def finished(trial: Path) -> Outcome | None:
    """The trial's outcome, unless it was cancelled or has no readable result."""
    try:
        return _outcome(_load(trial / "result.json"), str(trial))
    except _DAMAGE:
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
    if not isinstance(name := result.get("task_name"), str) or not name.strip():
        raise ValueError("it has no `task_name`")
    parts = [result] if result.get("agent_result") else steps
    costs = (_number(dig(part, "agent_result", "cost_usd")) for part in parts)
    spent = [cost for cost in costs if cost is not None and 0 <= cost < 1e9]
    estimate = round(sum(spent) * money.MICRO) if parts and len(spent) == len(parts) else None
    never_began = bool(error) and "agent_execution" in result and not result["agent_execution"] and not steps
    return Outcome(
        task=name,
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
        selector=task.get("name") or str(task.get("path") or name).rpartition("/")[2],
    )


def _reward(verified: Json) -> float | None:
    """The key `reward`, else the mean of all keys. The earliest releases had a single number."""
    rewards = verified.get("rewards") or {"reward": verified.get("reward")}
    values = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
    if values == [None]:
        return None
    numbers = [number for value in values if (number := _number(value or 0)) is not None]
    if len(numbers) < len(values):
        raise ValueError("its reward is not a number")
    return fmean(numbers)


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
            k: _number(v) or v
            for part in (config, agent)
            for k, v in part.items()
            if "timeout" in k and v is not None and _number(v) != 1
        }
        or "the tasks' own",
        "resources": {key: _count(v) or v for key in _OVERRIDES if (v := environment.get(key))}
        or "the tasks' own",
    }
    return {name: str(value) for name, value in found.items() if value}


def is_job(folder: Path) -> bool:
    with suppress(*_DAMAGE):
        if "n_total_trials" in _load(folder / "result.json"):
            return True
    with suppress(*_DAMAGE):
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

    with os.scandir(job) as entries:
        trials = [entry for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    for trial in sorted(trials, key=lambda entry: entry.name):
        try:
            add(_load(f"{trial.path}/result.json", whole.checksums), trial.path)
        except FileNotFoundError:
            whole.unfinished += "__" in trial.name or Path(trial, "config.json").exists()
        except _DAMAGE as error:
            whole.damaged.append(f"{trial.name}: result.json cannot be read ({error})")
    if not arms and not whole.unfinished:
        for result in _listed(summary.get("trial_results")):
            with suppress(*_DAMAGE):
                add(result, None)

    planned = _count(summary.get("n_total_trials")) or len(_listed(lock.get("trials"))) or None
    found = list(arms.values()) or [whole]
    shares = max(len(found), len(_listed(config.get("agents"))) if len(found) > 1 else 1)
    for arm in found:
        arm.name = arm.name if len(found) > 1 else job.name
        arm.planned = planned and planned // shares
        arm.unfinished, arm.damaged, arm.checksums, arm.notes = (
            whole.unfinished,
            whole.damaged,
            whole.checksums,
            list(whole.notes),
        )
        arm.versions = {
            str(d["name"]): str(v)
            for d in _listed(config.get("datasets"))
            if dig(d, "name") and (v := d.get("ref") or d.get("version"))
        }
        if concurrency := _count(
            lock.get("n_concurrent_trials")
            or config.get("n_concurrent_trials")
            or dig(config, "orchestrator", "n_concurrent_trials")
        ):
            arm.settings["concurrency"] = str(concurrency)
        arm.cost = Cost.total([outcome.cost for outcome in arm.outcomes])
        arm.cost_by_task = arm.cost.high is not None
    if isinstance(evals := dig(summary, "stats", "evals"), dict) and len(found) == len(evals) == 1:
        metrics = dig(*evals.values(), "metrics", 0)
        mean = dig(metrics, "mean")
        found[0].harbor_mean = _number(dig(metrics, "reward") if mean is None else mean)
    return found


def _optional(path: Path, arm: Arm) -> Json:
    try:
        return _load(path, arm.checksums)
    except FileNotFoundError:
        return {}
    except _DAMAGE as error:
        arm.notes.append(
            f"The job's own {path.name} cannot be read ({error}), so the trials' files were used alone."
        )
        return {}
