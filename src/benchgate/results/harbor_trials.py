"""Read one trial's result.json, as any release of Harbor wrote it or another tool rewrote it."""

import hashlib
import math
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchgate.results import agent_options, faults, rewards
from benchgate.results.outcomes import Cost, Outcome
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.trees import dig

DAMAGE = (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
_OVERRIDES = ("override_cpus", "override_memory_mb", "override_storage_mb", "override_gpus")
TIMEOUTS = ("override_timeout_sec", "override_setup_timeout_sec", "max_timeout_sec")
_NOT_OPTIONS = ("name", "import_path", "model_name", "model_api_key_name", "skip_model_parsing", "kwargs")
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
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
    if value is None:
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_dollars(value: Any) -> float | None:
    number = as_number(value)
    return number if number is not None and 0 <= number < 1e9 else None


def as_count(value: Any) -> int | None:
    return int(number) if (number := as_number(value)) and number > 0 and number.is_integer() else None


def outcome(result: Json, folder: str | None) -> Outcome | None:
    """Read a trial's outcome, or return None for a trial that was cancelled.

    What its having no tokens means is left to `unrecorded.mark_idle`, which sees the route's other trials.
    """
    steps = result.get("step_results") or []
    failure = result.get("exception_info") or _failure_of_a_step(steps)
    error = failure.get("exception_type", "Error") if failure else None
    if error == "CancelledError":
        return None
    name = result.get("task_name")
    if not isinstance(name, str) or not name.strip():
        raise ValueError("it has no `task_name`")
    config = _mapping(result.get("config"))
    task = config.get("task") or {}
    parent, _, folder_name = str(task.get("path") or name).rpartition("/")
    tokens, cost = _usage([result] if result.get("agent_result") else steps)
    given = _rewards(result.get("verifier_result") or {})
    trial = Outcome(
        task=name,
        trial=str(result.get("trial_name") or (folder or "").rpartition("/")[2]),
        reward=given.get(rewards.default_key(given) or rewards.DEFAULT),
        rewards=given,
        dataset=str(result.get("source") or parent.rpartition("/")[2]),
        checksum=result.get("task_checksum"),
        error=error,
        valid=result.get("reward_valid") is not False,
        cost=cost,
        tokens=tokens,
        started=as_time(result.get("started_at")),
        ended=as_time(result.get("finished_at")),
        link=folder,
        selector=task.get("name") or folder_name,
        trial_id=str(result.get("id") or "") or None,
        regrade_of=_source_trial(config.get("source_trial")),
        revision=_revision(result.get("task_id")) or _revision(task),
    )
    if error:
        message = " ".join(str(failure.get("exception_message") or "").split())
        trial.message = message[:300]
        began = bool(result.get("agent_execution", True) or steps or trial.regrade_of)
        ends = f"{message[:_MESSAGE_ENDS]} {message[-_MESSAGE_ENDS:]}"
        graded = trial.valid and bool(given)
        trial.end_on(faults.of_error(error, ends, began=began, graded=graded, tokens=None))
    return trial


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _failure_of_a_step(steps: list[Json]) -> Json:
    for step in steps:
        if step.get("exception_info"):
            return dict(step["exception_info"])
    return {}


def _source_trial(source: Any) -> str | None:
    if not source:
        return None
    return str(source.get("trial_id") or re.split(r"[/\\]", str(source.get("path")))[-1])


def _revision(task: Any) -> str | None:
    """Name a task by what fixes its content wherever it is checked out: a commit, or a package's digest."""
    if not isinstance(task, dict):
        return None
    commit = task.get("git_commit_id")
    if commit and _COMMIT.fullmatch(str(commit)):
        return f"{commit}:{task.get('path')}".replace("\\", "/")
    digest = task.get("ref")
    return str(digest) if digest and str(digest).startswith("sha256:") else None


def _usage(parts: list[Json]) -> tuple[int | None, Cost]:
    """Add up the agent's own counts and estimates.

    Where a step has no cost, the others give the least that the trial cost.
    """
    tokens = None
    dollars = 0.0
    is_whole = bool(parts)
    has_free_step = False
    for part in parts:
        usage = _mapping(part.get("agent_result"))
        used = _tokens(usage)
        if used is not None:
            tokens = (tokens or 0) + used
        cost = as_dollars(usage.get("cost_usd"))
        if cost is None or _leaves_out_a_model(usage, cost):
            is_whole = False
        has_free_step = has_free_step or bool(used and cost == 0)
        dollars += cost or 0
    total = round(dollars * money.MICRO)
    if not is_whole or (has_free_step and total):
        return tokens, Cost(total)
    return tokens, Cost(total, total, "agent-estimate")


def _tokens(usage: Json) -> int | None:
    sent = as_number(usage.get("n_input_tokens"))
    received = as_number(usage.get("n_output_tokens"))
    if sent is None and received is None:
        return None
    return round((sent or 0) + (received or 0))


def _leaves_out_a_model(usage: Json, total: float) -> bool:
    """Say whether the total is just that of the models with a price, although another used tokens too."""
    models = _mapping(usage.get("model_usage"))
    if len(models) < 2:
        return False
    costs = [as_dollars(m.get("cost_usd")) or 0 for m in map(_mapping, models.values()) if _tokens(m)]
    return 0 in costs and 0 < total <= sum(costs) + 1e-9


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
    if not text:
        return None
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


def options(agent: Any) -> agent_options.Options:
    """List what an entry of `agents` sets, besides the agent and its model."""
    entry = _mapping(agent)
    fields = {name: value for name, value in entry.items() if value and name not in _NOT_OPTIONS}
    return agent_options.flatten(fields) | agent_options.flatten(entry.get("kwargs"))


def settings(result: Json) -> dict[str, str]:
    """List what a trial ran under, besides its model and its agent's options."""
    config = result.get("config") or {}
    environment = config.get("environment") or {}
    agent = config.get("agent") or {}
    verifier = config.get("verifier") or {}
    name = dig(result, "agent_info", "name") or agent.get("name") or agent.get("import_path") or ""
    timeouts = {
        key: as_number(value) or value
        for key, value in (config | agent).items()
        if "timeout" in key and value is not None and as_number(value) != 1
    }
    resources = {
        key: as_count(environment[key]) or environment[key] for key in _OVERRIDES if environment.get(key)
    }
    known = {
        "agent": f"{name} {dig(result, 'agent_info', 'version') or ''}".strip(),
        "environment": environment_name(environment),
        "timeouts": timeouts or "the tasks' own",
        "resources": resources or "the tasks' own",
    }
    if config:
        known |= {
            "extra instructions": _summary(config, "extra_instructions", "extra_instruction_paths"),
            "simulated user": _summary(config, "user_agent"),
            "error policy": _summary(config, "override_error_policy"),
            "verifier": _summary(verifier, *verifier),
            "network": _summary(environment, "extra_allowed_hosts"),
            "mounts": _summary(environment, "mounts", "mounts_json"),
        }
    return {name: str(value) for name, value in known.items() if value}


def _summary(part: Json, *keys: str) -> str:
    return agent_options.summary({key: part[key] for key in keys if part.get(key)})
