"""Read Inspect AI's logs: a `.eval` zip, a JSON log, or a folder of either. A sample's epoch is a trial."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from benchgate.errors import BadInput
from benchgate.results import agent_options, faults, pairs, rewards
from benchgate.results.harbor_trials import as_count, as_dollars, as_time
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.results.readers import archives, cells, repeats
from benchgate.results.readers.source import Source
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.trees import dig

MAX_SAMPLE_BYTES = 2 << 30
"""For a log with no summaries, whose samples are read one at a time."""

_HEADERS = ("header.json", "_journal/start.json")
_USUAL_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d\d[:-]\d\d.*_.*\.(eval|json)$")
"""As Inspect names a log: by its time, its task and an id."""
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")
_OF_THE_CLIENT = ("max_connections", "max_retries", "timeout", "attempt_timeout")


def recognises(source: Source) -> bool:
    if source.path.is_dir():
        return bool(_logs(source.path))
    if source.head.startswith(b"PK"):
        return source.path.suffix == ".eval" or b"_journal/start.json" in source.head
    return isinstance(dig(source.document, "eval"), dict) and "task" in source.document["eval"]


def _logs(folder: Path) -> list[str]:
    names = (path.name for path in folder.glob("[!.]*"))
    return sorted(name for name in names if name.endswith(".eval") or _USUAL_NAME.match(name))


def read(source: Source) -> list[RouteResults]:
    if not source.path.is_dir():
        return [_read_log(source)]
    latest = {}
    for name in _logs(source.path):  # in order of time. A retry's log takes over all that the earlier one had
        route = _read_log(Source(source.path / name, source.options))
        latest[route.labels.pop("task_id", name)] = name, [route]
    return repeats.merge(source, dict(latest.values()))


def _read_log(source: Source) -> RouteResults:
    if not source.head.startswith(b"PK"):
        samples = dig(source.document, "samples")
        return _route(source, source.document, samples if isinstance(samples, list) else [])
    with archives.opened(source.path) as archive:
        header = next((archive.load(name) for name in _HEADERS if name in archive.names), None)
        route = _route(source, header, _summaries(archive))
    source.checksums[str(source.path)] = files.file_digest(source.path)
    return route


def _summaries(archive: archives.Archive) -> Iterable[Any]:
    """Read the samples without their transcripts. Only a log that ended has them in one member."""
    if "summaries.json" in archive.names:
        return _listed(archive.load("summaries.json"))
    if journal := [name for name in archive.names if re.fullmatch(r"_journal/summaries/\d+\.json", name)]:
        return chain.from_iterable(map(_listed, archive.load_each(journal, archives.MAX_UNPACKED_BYTES)))
    samples = [name for name in archive.names if re.fullmatch(r"samples/.+\.json", name)]
    return archive.load_each(samples, MAX_SAMPLE_BYTES)


def _listed(summaries: Any) -> Iterator[Any]:
    """Hand out the samples, and keep none, since each takes more memory than its trial."""
    if not isinstance(summaries, list):
        raise ValueError("a member of summaries is not a list")
    summaries.reverse()
    while summaries:
        yield summaries.pop()


def _route(source: Source, header: Any, samples: Iterable[Any]) -> RouteResults:
    spec = dig(header, "eval")
    if not isinstance(spec, dict):
        raise BadInput(f"{source.path} is named like an Inspect log, but has no header of one.")
    task = pairs.short_name(str(spec.get("task")))
    route = RouteResults(source.name, checksums=source.checksums, benchmark=task)
    trials: dict[str, Outcome | None] = {}
    for number, sample in enumerate(samples, 1):
        source.check_size(number)
        try:
            trial = f"{sample['id']}_epoch_{as_count(sample.get('epoch')) or 1}"
            trials[trial] = _outcome(sample, trial, task)  # a sample that was queued again is there twice
            route.retries += as_count(sample.get("retries")) or len(sample.get("error_retries") or ())
        except (ValueError, TypeError, KeyError, AttributeError):
            route.damaged.append(f"Sample {number} has no id and scores that can be read")
    route.outcomes = [outcome for outcome in trials.values() if outcome]
    route.unfinished = len(trials) - len(route.outcomes)
    if not trials and header.get("status") == "success":
        raise BadInput(f"{source.path} is an Inspect log with no samples. Run it without --no-log-samples.")
    route.planned = _planned(header)
    route.knows_its_tasks = route.planned is not None
    if route.planned is None:
        route.planned = len(trials) + len(route.damaged) + (header.get("status") != "success")
    if header.get("invalidated") is True:
        route.notes.append("Some of its samples are marked as invalidated, and still count here.")
    _describe(route, header)
    if route.entry and _USUAL_NAME.match(source.path.name):
        route.name = route.entry
    return route


def _planned(header: Json) -> int | None:
    if total := as_count(dig(header, "results", "total_samples")):
        return total
    chosen = dig(header, "eval", "dataset", "sample_ids")
    if not chosen or not isinstance(chosen, list):
        return None
    return len(chosen) * (as_count(dig(header, "eval", "config", "epochs")) or 1)


def _outcome(sample: Json, trial: str, task: str) -> Outcome | None:
    """Read a sample, or return None for one that was cancelled."""
    given = _rewards(sample.get("scores") or {})
    outcome = Outcome(
        str(sample["id"]),
        trial,
        given.get(rewards.default_key(given) or rewards.DEFAULT),
        rewards=given,
        dataset=task,
        started=as_time(sample.get("started_at")),
        ended=as_time(sample.get("completed_at")),
        trial_id=str(sample.get("uuid") or "") or None,
    )
    if usage := sample.get("model_usage"):
        outcome.tokens, outcome.cost = _usage(usage.values())
    if error := sample.get("error"):
        message = str(dig(error, "message") or error)
        named = re.match(r"(\w+)\(", message)
        outcome.error = named[1] if named else "Error"
        outcome.message = " ".join(message.split())[:300]
        if outcome.error == "CancelledError":
            return None
        outcome.end_on(faults.of_error(outcome.error, message, began=True, graded=bool(given), tokens=None))
    elif not given:
        outcome.end_on("unknown")
    return outcome


def _rewards(scores: Json) -> dict[str, float]:
    """Read the scores by scorer, as Inspect turns them into numbers. What it cannot is no score."""
    given = {}
    for key, value in _values(scores):
        if isinstance(value, str) and value in _GRADES:
            given[key] = _GRADES[value]
            continue
        with suppress(ValueError):
            if (number := cells.outcome(value)) is not None:
                given[key] = number
    return given


def _values(scores: Json) -> Iterator[tuple[str, Any]]:
    for scorer, score in scores.items():
        value = score.get("value")
        if isinstance(value, dict):
            yield from ((f"{scorer}.{key}", inner) for key, inner in value.items())
        else:
            yield scorer, value


def _usage(models: Iterable[Json]) -> tuple[int, Cost]:
    """Add up a sample's models. One without a price leaves a lower bound."""
    tokens = 0
    amount = 0
    is_whole = True
    for model in models:
        used = as_count(model.get("total_tokens")) or 0
        dollars = as_dollars(model.get("total_cost"))
        tokens += used
        amount += round((dollars or 0) * money.MICRO)
        if dollars is None or (used and not dollars):
            is_whole = False
    return tokens, Cost(amount, amount, "agent-estimate") if is_whole else Cost(amount)


def _describe(route: RouteResults, header: Json) -> None:
    spec = header["eval"]
    steps = dig(header, "plan", "steps")
    steps = [step for step in steps if isinstance(step, dict)] if isinstance(steps, list) else []
    route.entry = str(spec.get("model") or "") or None
    route.versions = {str(route.benchmark): agent_options.as_text(spec.get("task_version") or 0)}
    settings = {
        "solver": " + ".join(str(step.get("solver")) for step in steps),
        "environment": dig(spec, "sandbox", "type"),
        "Inspect": dig(spec, "packages", "inspect_ai"),
    }
    route.settings = {name: str(value) for name, value in settings.items() if value}
    # What a task's author sets is no option of the agent, so a folder's logs may differ in it.
    for name in _LIMITS:
        route.settings[name] = agent_options.as_text(dig(spec, "config", name) or "none")
    route.settings["task arguments"] = agent_options.summary(spec.get("task_args"))
    route.settings["solver arguments"] = agent_options.summary([step.get("params") for step in steps])
    options = agent_options.flatten(spec.get("model_generate_config"))
    options |= agent_options.flatten(dig(header, "plan", "config"))
    options |= agent_options.flatten(
        {name: spec.get(name) for name in ("model_args", "model_roles", "model_base_url")}
    )
    agent_options.describe(route, {name: options[name] for name in options if name not in _OF_THE_CLIENT})
    if spec.get("task_id"):
        route.labels["task_id"] = str(spec["task_id"])
