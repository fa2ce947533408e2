"""Read one trial's result.json, as any release of Harbor wrote it or another tool rewrote it."""

import hashlib
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchgate.results import faults, rewards
from benchgate.results.outcomes import Cost, Outcome
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.trees import dig

DAMAGE = (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
_OVERRIDES = ("override_cpus", "override_memory_mb", "override_storage_mb", "override_gpus")
_MESSAGE_ENDS = 1_000
"""An agent's failure holds its whole command and output. The cause is at the start or at the end."""


def load(path: Path | str, checksums: dict[str, str] | None = None) -> Json:
    raw = files.read_limited(path)
    if checksums is not None:
        checksums[str(path)] = hashlib.sha256(raw).hexdigest()
    data = files.parse(raw)
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def as_number(value: Any) -> float | None:
    """Read a finite number, also where a tool that rewrote the file has made it text."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_count(value: Any) -> int | None:
    return int(number) if (number := as_number(value)) and number > 0 and number.is_integer() else None


def outcome(result: Json, folder: str | None) -> Outcome | None:
    """Read a trial's outcome, or return None for a trial that was cancelled."""
    steps = result.get("step_results") or []
    failure = _failure(result, steps)
    error = failure.get("exception_type", "Error") if failure else None
    if error == "CancelledError":
        return None
    task = dig(result, "config", "task") or {}
    if not isinstance(name := result.get("task_name"), str) or not name.strip():
        raise ValueError("it has no `task_name`")
    parent, _, own_name = str(task.get("path") or name).rpartition("/")
    parts = [result] if result.get("agent_result") else steps
    message = " ".join(str(failure.get("exception_message") or "").split())
    given = _rewards(result.get("verifier_result") or {})
    results = Outcome(
        task=name,
        trial=str(result.get("trial_name") or (folder or "").rpartition("/")[2]),
        reward=given.get(rewards.default_key(given) or rewards.DEFAULT),
        rewards=given,
        dataset=str(result.get("source") or parent.rpartition("/")[2]),
        checksum=result.get("task_checksum"),
        error=error,
        message=message[:300],
        valid=result.get("reward_valid") is not False,
        cost=_cost(parts),
        tokens=_tokens(parts),
        started=as_time(result.get("started_at")),
        ended=as_time(result.get("finished_at")),
        link=folder,
        selector=task.get("name") or own_name,
    )
    if error:
        began = bool(result.get("agent_execution", True) or steps)
        ends = f"{message[:_MESSAGE_ENDS]} {message[-_MESSAGE_ENDS:]}"
        graded = results.valid and bool(given)
        results.end_on(faults.of_error(error, ends, began=began, graded=graded, tokens=results.tokens))
    return results


def _failure(result: Json, steps: list[Json]) -> Json:
    failures: Iterator[Json] = (
        part["exception_info"] for part in (result, *steps) if part.get("exception_info")
    )
    return next(failures, {})


def _cost(parts: list[Json]) -> Cost:
    """Add up the agent's own estimates.

    Where a step has no cost, the others give the least that the trial cost.
    """
    costs = (as_number(dig(part, "agent_result", "cost_usd")) for part in parts)
    spent = [cost for cost in costs if cost is not None and 0 <= cost < 1e9]
    total = round(sum(spent) * money.MICRO)
    return Cost(total, total, "agent-estimate") if parts and len(spent) == len(parts) else Cost(total)


def _tokens(parts: list[Json]) -> int | None:
    names = ("n_input_tokens", "n_output_tokens")
    counts = [as_number(dig(part, "agent_result", name)) for part in parts for name in names]
    known = [amount for amount in counts if amount is not None]
    return round(sum(known)) if known else None


def _rewards(verified: Json) -> dict[str, float]:
    """Read the rewards: those that are numbers. The earliest releases had a single one, with no key."""
    given = verified.get("rewards") or {rewards.DEFAULT: verified.get("reward")}
    if list(given.values()) == [None]:
        return {}
    numbers = {key: amount for key, value in given.items() if (amount := as_number(value or 0)) is not None}
    if not numbers or (rewards.DEFAULT in given and rewards.DEFAULT not in numbers):
        raise ValueError("its reward is not a number")
    return numbers


def as_time(text: Any) -> datetime | None:
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def environment_name(environment: Json) -> str | None:
    """Name a job's environment.

    Our subclass only adds a deadline, so its trials compare with those of Harbor's own EC2 environment.
    """
    name = environment.get("import_path") or environment.get("type")
    return "ec2" if name == "benchgate_ec2:SelfEndingEC2" else name


def settings(result: Json) -> dict[str, str]:
    config = result.get("config") or {}
    environment, agent = config.get("environment") or {}, config.get("agent") or {}
    results = {
        "agent": " ".join(str(dig(result, "agent_info", key) or "") for key in ("name", "version")).strip(),
        "environment": environment_name(environment),
        "timeouts": {
            k: as_number(v) or v
            for part in (config, agent)
            for k, v in part.items()
            if "timeout" in k and v is not None and as_number(v) != 1
        }
        or "the tasks' own",
        "resources": {key: as_count(v) or v for key in _OVERRIDES if (v := environment.get(key))}
        or "the tasks' own",
    }
    return {name: str(value) for name, value in results.items() if value}
