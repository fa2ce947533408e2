"""Give each paid sandbox a lifetime, so that one which a kill leaves behind stops billing by itself."""

import math
import re
from dataclasses import dataclass

from benchgate.errors import BadInput
from benchgate.harbor.sandbox import ON_THIS_MACHINE
from benchgate.util.files import Json
from benchgate.util.trees import dig

MINUTE, HOUR, DAY = 60, 3600, 86_400
MARGIN_SECONDS = 15 * MINUTE
"""For what no timeout covers: uploads, downloads and the sandbox's removal."""
UNTIMED_SECONDS = 12 * HOUR
"""The least lifetime for a task whose agent has no timeout."""
_ENDLESS = "a sandbox that a kill leaves behind is billed until someone removes it."
KWARGS = "harbor.config.environment.kwargs"
_BUILD_SECONDS = _VERIFIER_SECONDS = 600
_SETUP_SECONDS, _SLOW_SETUP_SECONDS = 360, {"hermes": 1200}
_UNITS = {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY}


@dataclass(frozen=True)
class Timer:
    """How an environment of Harbor's ends a sandbox that nobody stops."""

    option: str | None
    """None where Harbor fixes it."""
    default: int | None = None
    """In seconds."""
    unit: int = 1
    as_text: bool = False
    """Whether the option is written as `90m`."""
    restarts: bool = False
    """Whether use, or Harbor's renewal, restarts the timer, so that it cannot cut a trial short."""
    renewal: str | None = None
    """The option that, at 0, stops those renewals."""
    alias: str | None = None


TIMERS = {
    "beam": Timer("keep_warm_seconds", DAY),
    "blaxel": Timer("ttl", DAY, as_text=True),
    "boxd": Timer("auto_destroy_timeout_sec", DAY),
    "cua-cloud": Timer("claim_ttl_sec", 30 * MINUTE, restarts=True, renewal="renew_interval"),
    "cwsandbox": Timer("max_lifetime_seconds", HOUR),
    "daytona": Timer("ttl_minutes", DAY, MINUTE, restarts=True),
    "e2b": Timer(
        "sandbox_timeout_sec", HOUR, restarts=True, renewal="renew_interval_sec", alias="sandbox_timeout_secs"
    ),
    "ec2": Timer("lifetime_minutes", unit=MINUTE),  # an option of our own plug-in
    "hf-sandbox": Timer("job_timeout", 10 * MINUTE, restarts=True),
    "hyperbrowser": Timer("timeout_minutes", unit=MINUTE),
    "islo": Timer("delete_after_seconds", HOUR),
    "kernel": Timer("timeout_seconds", 12 * HOUR, restarts=True),
    "langsmith": Timer("idle_ttl_seconds", 30 * MINUTE, restarts=True),
    "modal": Timer("sandbox_timeout_secs", DAY),
    "mosaic": Timer("ttl_seconds", HOUR, restarts=True),
    "novita": Timer(None, HOUR),
    "opensandbox": Timer("sandbox_timeout_sec", DAY),
    "prime": Timer("timeout_minutes", DAY, MINUTE),
    "runloop": Timer(None, DAY),
    "runta": Timer("auto_shutdown_after_secs"),
    "sail": Timer("max_lifetime_seconds"),
    "sbx": Timer("lifetime", 12 * HOUR),
    "skypilot": Timer(None, DAY),
    "snowflake": Timer("idle_suspend", DAY, as_text=True, restarts=True),
    "superserve": Timer("timeout_seconds", DAY),
    "tensorlake": Timer("timeout_secs", DAY),
    "vercel": Timer("sandbox_lifetime_seconds", DAY),
}


@dataclass(frozen=True)
class Lifetime:
    options: Json
    """What to add to the environment's `kwargs`."""
    text: str | None = None
    warning: str | None = None


def is_remote(environment: str, options: Json) -> bool:
    if environment in ("sbx", "smol"):
        return bool(options.get("target", "cloud" if environment == "sbx" else "local") == "cloud")
    return environment not in (*ON_THIS_MACHINE, "kata")


def _number(value: object) -> float | None:
    try:
        return float(str(value)) if math.isfinite(float(str(value))) else None
    except ValueError:
        return None


def _timeout(config: Json, phase: str, base: object, most: object = None) -> float:
    multipliers = (config.get(f"{phase}_timeout_multiplier"), config.get("timeout_multiplier"), 1)
    multiplier = next(number for number in map(_number, multipliers) if number is not None)
    return min(_number(base) or math.inf, _number(most) or math.inf) * multiplier


def verifies_apart(task: Json) -> bool:
    """Say whether the task's verifier gets a sandbox of its own."""
    return any(
        dig(part, "verifier", "environment_mode") == "separate" or dig(part, "verifier", "environment")
        for part in (task, *task.get("steps", []))
    )


def trial_seconds(task: Json, config: Json) -> float:
    """Return the longest that a task.toml and a job config let a trial take. It may be infinite."""
    agent, verifier = dig(config, "agents", 0) or {}, config.get("verifier") or {}
    build = dig(task, "environment", "build_timeout_sec") or _BUILD_SECONDS
    usual_setup = _SLOW_SETUP_SECONDS.get(agent.get("name", ""), _SETUP_SECONDS)
    setup = agent.get("override_setup_timeout_sec") or usual_setup
    start = _timeout(config, "environment_build", build)
    total = start + _timeout(config, "agent_setup", setup)
    for step in task.get("steps") or [task]:
        for phase, own, default in (("agent", agent, None), ("verifier", verifier, _VERIFIER_SECONDS)):
            base = own.get("override_timeout_sec") or dig(step, phase, "timeout_sec")
            base = base or dig(task, phase, "timeout_sec") or default
            total += _timeout(config, phase, base, own.get("max_timeout_sec")) if base else math.inf
        total += start if verifies_apart(task) else 0
    return total


def _given_seconds(timer: Timer, value: object) -> float:
    if (number := _number(value)) is not None:
        return number * timer.unit
    if not re.fullmatch(r"(\d+(\.\d+)?[smhd])+", text := str(value).strip().lower()):
        raise BadInput(f"`{KWARGS}.{timer.option}`: expected a length of time, not `{value}`.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([\d.]+)(\w)", text))


def _minutes(seconds: float) -> str:
    return f"{math.ceil(seconds / MINUTE):,} minutes"


def choose(environment: str, config: Json, tasks: dict[str, Json]) -> Lifetime:
    """Return the lifetime of a job's sandboxes. `tasks` holds each task's task.toml by its name."""
    options = dig(config, "environment", "kwargs") or {}
    if not isinstance(options, dict):
        raise BadInput(f"`{KWARGS}` must be a mapping.")
    if not is_remote(environment, options):
        return Lifetime({})
    if not (timer := TIMERS.get(environment)) or options.get("launch_mode") == "attach":
        warning = f"No lifetime can be set for these {environment} sandboxes, so {_ENDLESS}"
        return Lifetime({}, warning=warning)
    trials = {name: trial_seconds(task, config) for name, task in tasks.items()}
    return _timed(environment, timer, options, trials)


def _timed(environment: str, timer: Timer, options: Json, trials: dict[str, float]) -> Lifetime:
    """Fit the timer to the seconds that a trial of each task may take."""
    timed = {name: seconds for name, seconds in trials.items() if seconds < math.inf}
    longest = max(timed.values(), default=0)
    untimed = [name for name in trials if name not in timed]
    restarts = timer.restarts and options.get(timer.renewal or "") != 0

    names = filter(None, (timer.option, timer.alias))
    given = next((options[name] for name in names if options.get(name) is not None), None)
    is_timed = bool(timed) and not untimed
    seconds, source, added = _setting(timer, given, longest, is_timed=is_timed, restarts=restarts)
    if seconds <= 0:
        if environment == "ec2":
            raise BadInput(f"`{KWARGS}.{timer.option}` must be above 0.")
        return Lifetime({}, warning=f"`{timer.option}` is {given}, so {_ENDLESS}")
    if restarts:
        return Lifetime(added, f"One that is left behind ends within {_minutes(seconds)} ({source})")
    if seconds < longest:
        remedy = f"Raise or remove `{KWARGS}.{timer.option}`" if timer.option else "Use another `environment`"
        raise BadInput(
            f"A sandbox on {environment} ends after {_minutes(seconds)}, but a trial of "
            f"{max(timed, key=timed.__getitem__)} may take {_minutes(longest)}. {remedy}."
        )
    at_risk = f"has no agent timeout, so the sandbox's lifetime of {_minutes(seconds)} may end a trial."
    warning = f"{untimed[0]} {at_risk}" if untimed else None
    return Lifetime(added, f"Each ends {_minutes(seconds)} after its start at the latest ({source})", warning)


def _setting(
    timer: Timer, given: object, longest: float, *, is_timed: bool, restarts: bool
) -> tuple[float, str, Json]:
    """Return the timer's seconds, where they come from, and the options that must be added to set them."""
    if not timer.option:
        return float(timer.default or 0), "which Harbor fixes", {}
    if given is not None:
        return _given_seconds(timer, given), f"from your `{timer.option}`", {}
    seconds = math.ceil((longest + MARGIN_SECONDS) / MINUTE) * MINUTE
    source = f"`{timer.option}`, from the tasks' timeouts"
    if not is_timed:
        seconds, source = max(seconds, timer.default or 0, UNTIMED_SECONDS), f"`{timer.option}`"
    if restarts and timer.default and timer.default <= seconds:
        return timer.default, f"Harbor's default `{timer.option}`", {}
    value = f"{seconds // MINUTE}m" if timer.as_text else seconds // timer.unit
    return seconds, source, {timer.option: value}
