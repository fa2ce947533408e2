"""Hold a job against a leaderboard's rules. Where the rules are silent, a person must ask."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ValidationError

from benchgate.errors import BadInput, Unresolved, suggest
from benchgate.spec import validation
from benchgate.spec.fields import Count, Section, Text, Word
from benchgate.util.files import Json
from benchgate.util.trees import dig
from benchgate.util.userfiles import as_text, read_yaml

OLD_AFTER_DAYS = 90
PERSON = "needs a person"
_SHIPPED = Path(__file__).with_name("rules")
_MULTIPLIERS = [
    f"{phase}_timeout_multiplier" for phase in ("agent", "verifier", "agent_setup", "environment_build")
]


class Rules(Section):
    """In the three-valued fields, null means that the rules say nothing."""

    format: Literal[1]
    name: Text
    source: Text
    ref: Text
    retrieved: date
    board: Annotated[Literal["open", "closed", "unknown"], Word]
    board_note: Text | None = None
    dataset: Text
    version: Text | None = None
    tasks: Count
    attempts: Count
    timeouts_fixed: bool | None = None
    resources_fixed: bool | None = None
    routed_endpoint_allowed: bool | None = None
    private_adaptation_allowed: bool | None = None
    own_job_config: bool = False
    visibility: Literal["public", "private"] | None = None
    agent_and_model: Text
    network: Text | None = None
    process: Text


@dataclass(frozen=True)
class Item:
    name: str
    result: str
    """`pass`, `fail` or `needs a person`."""
    detail: str


def load(name: str | None, config: Json) -> Rules:
    """Load rules by name or path; with neither, the shipped ones for the job's dataset."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}
    if name is None:
        for key in shipped:
            rules = load(key, config)
            if rules.dataset == dig(config, "datasets", 0, "name"):
                return rules
        raise BadInput(
            "No rules are known for this dataset. Name a rules file, "
            f"or one of {', '.join(shipped)}, as `rules`."
        )
    if name not in shipped and not Path(name).is_file():
        raise BadInput(
            f"`{name}` is not a rules file, nor one of {', '.join(shipped)}.{suggest(name, shipped)}"
        )
    document = read_yaml(shipped.get(name) or Path(name))
    try:
        return Rules.model_validate(document.data)
    except ValidationError as error:
        raise Unresolved(validation.explain(error, document), "These rules cannot be read:") from None


def _judged(name: str, broken: list[str], fine: str, *, ruled: bool | None = True) -> Item:
    if not broken:
        return Item(name, "pass", fine)
    return Item(name, {True: "fail", False: "pass", None: PERSON}[ruled], "; ".join(broken))


def _set(section: object, names: list[str], prefix: str = "") -> list[str]:
    return [
        f"{prefix}{name} is {value}"
        for name in names
        if (value := dig(section, name)) not in (None, [], False)
    ]


def check(
    config: Json,
    rules: Rules,
    *,
    tasks: int | None = None,
    fewest_attempts: int | None = None,
    routed: bool = True,
    visibility: str | None = None,
) -> list[Item]:
    """Hold a job config against the rules.

    `tasks` and `fewest_attempts` are what was listed or really finished, where that is known.
    """
    dataset = dig(config, "datasets", 0) or {}
    attempts = config.get("n_attempts", 1) if fewest_attempts is None else fewest_attempts
    too_few = f"{attempts} for each task, and {rules.attempts} are required"
    return [
        _dataset_item(config, dataset, rules),
        _task_item(dataset, rules, tasks),
        _judged("attempts", [too_few] if attempts < rules.attempts else [], f"{attempts} for each task"),
        *_setting_items(config, rules),
        *_process_items(rules, routed, visibility),
    ]


def _dataset_item(config: Json, dataset: Json, rules: Rules) -> Item:
    version = as_text(dig(dataset, "ref") or dig(dataset, "version"))
    wrong = []
    if dig(dataset, "name") != rules.dataset or len(config["datasets"]) != 1 or config.get("tasks"):
        wrong.append(f"it must be exactly one dataset, {rules.dataset}")
    wrong += _set(dataset, ["path", "repo", "registry_path"])
    if rules.version and version != rules.version:
        wrong.append(f"version {version} is not {rules.version}")
    if wrong or rules.version:
        return _judged("dataset revision", wrong, f"{rules.dataset}@{version}")
    doubt = f"check that {version or 'the unpinned revision'} is the revision that the board pins"
    return Item("dataset revision", PERSON, doubt)


def _task_item(dataset: Json, rules: Rules, tasks: int | None) -> Item:
    named = dig(dataset, "task_names") or []
    if tasks is None and named and not any(set("*?[") & set(str(name)) for name in named):
        tasks = len(set(named))
    tasks = tasks or dig(dataset, "n_tasks")
    if tasks is None and (named or dig(dataset, "exclude_task_names")):
        return Item("task count", PERSON, f"the tasks are filtered; all {rules.tasks} must run")
    if tasks not in (None, rules.tasks):
        return Item("task count", "fail", f"{tasks} of the {rules.tasks} tasks")
    return Item("task count", "pass", f"all {rules.tasks} tasks")


def _setting_items(config: Json, rules: Rules) -> Iterator[Item]:
    agents = config.get("agents") or []
    limits = ["override_timeout_sec", "override_setup_timeout_sec", "max_timeout_sec"]
    timeouts = []
    if config.get("timeout_multiplier") not in (None, 1):
        timeouts.append(f"timeout_multiplier is {config['timeout_multiplier']}")
    timeouts += _set(config, _MULTIPLIERS) + _set(config.get("verifier"), limits, "verifier.")
    timeouts += [line for agent in agents for line in _set(agent, limits, "agent.")]
    yield _judged("timeouts", timeouts, "the tasks' own", ruled=rules.timeouts_fixed)
    sizes = [f"override_{name}" for name in ("cpus", "memory_mb", "storage_mb", "gpus", "tpu")]
    resources = _set(config.get("environment"), sizes)
    yield _judged("resources", resources, "the tasks' own", ruled=rules.resources_fixed)
    verifier = _set(config.get("verifier"), ["disable", "import_path"], "verifier.")
    yield _judged("verifier", verifier, "the tasks' own")

    additions = ["extra_instructions", "extra_instruction_paths", "override_error_policy", "user_agent"]
    extras = _set(config, additions) + _set(config.get("retry"), ["max_retries"], "retry.")
    if rules.own_job_config:
        extras.append("compare it with the board's own job config")
    yield _judged("job config", extras, "nothing is added to the tasks", ruled=None)
    parts = (*agents, config.get("environment"), config.get("verifier"))
    hosts = [line for part in parts for line in _set(part, ["extra_allowed_hosts"])]
    yield _judged("network", [*hosts, *filter(None, [rules.network])], "the tasks' own policy", ruled=None)


def _process_items(rules: Rules, routed: bool, visibility: str | None) -> Iterator[Item]:
    yield Item("agent and model", PERSON, rules.agent_and_model)
    result, stance = {
        True: ("pass", "the rules allow a router"),
        False: ("fail", "the rules forbid a router"),
        None: (PERSON, "the rules are silent on routers: ask the maintainers"),
    }[rules.routed_endpoint_allowed]
    yield Item("routed endpoint", result, stance) if routed else Item("routed endpoint", "pass", "no router")
    if not rules.visibility:
        yield Item("visibility", PERSON, "the rules are silent")
    elif not visibility:
        yield Item("visibility", PERSON, f"the upload must be {rules.visibility}")
    elif visibility != rules.visibility:
        yield Item("visibility", "fail", f"{visibility}, and must be {rules.visibility}")
    else:
        yield Item("visibility", "pass", visibility)
    yield Item("process", PERSON, rules.process)


def warnings(rules: Rules) -> list[str]:
    age = (datetime.now(UTC).date() - rules.retrieved).days
    board = {"closed": "is closed to community entries", "unknown": "may or may not be open"}.get(rules.board)
    result = [f"The {rules.name} board {board}. {rules.board_note or ''}".strip()] if board else []
    if age > OLD_AFTER_DAYS:
        result.append(f"These rules were read {age} days ago. Check them against {rules.source}.")
    return result
