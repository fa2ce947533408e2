"""Read a run of Terminal-Bench's harness from before Harbor: `results.json`, beside `run_metadata.json`."""

from typing import Any

from benchgate.errors import BadInput
from benchgate.results import agent_options, faults
from benchgate.results.harbor_trials import as_count, as_time
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.results.readers import cells
from benchgate.results.readers.source import Source
from benchgate.util.files import Json
from benchgate.util.trees import dig

RESULTS = "results.json"
METADATA = "run_metadata.json"

_NO_FAILURE = (None, "", "unset", "none")
_FAILED_TESTS = ("test_timeout", "parse_error")
"""The tests ran on the agent's work, and hung or broke. The harness leaves `is_resolved` empty for these."""


def recognises(source: Source) -> bool:
    first = dig(_results_file(source).document, "results", 0)
    return (
        isinstance(first, dict) and "task_id" in first and bool({"is_resolved", "failure_mode"} & set(first))
    )


def _results_file(source: Source) -> Source:
    return source.inner(RESULTS) if source.path.is_dir() else source


def read(source: Source) -> list[RouteResults]:
    file = _results_file(source)
    rows = file.document["results"]
    file.check_size(len(rows))
    route = RouteResults(source.name, checksums=source.checksums, planned=len(rows), knows_its_tasks=False)
    for number, row in enumerate(rows, 1):
        try:
            route.outcomes.append(_outcome(row))
        except (ValueError, TypeError, KeyError, AttributeError):
            route.damaged.append(
                f"Entry {number} of {file.path.name} has no task and result that can be read"
            )
    if file.path.name == RESULTS:
        _describe(route, _metadata(file, route))
    return [route]


def _outcome(row: Json) -> Outcome:
    reward = cells.outcome(row.get("is_resolved"))
    mode = row.get("failure_mode")
    outcome = Outcome(
        str(row["task_id"]),
        str(row.get("trial_name") or row["task_id"]),
        reward,
        started=as_time(row.get("trial_started_at")),
        ended=as_time(row.get("trial_ended_at")),
        trial_id=str(row.get("id") or "") or None,
    )
    if mode not in _NO_FAILURE:
        outcome.error = faults.TIMEOUT if mode == "agent_timeout" else str(mode)
    # Tokens are left out: the harness writes 0 for an agent that runs in the sandbox, and after any timeout.
    if mode == "agent_installation_failed":
        outcome.end_on("ours")
    elif reward is None and mode in _FAILED_TESTS:
        outcome.reward = 0.0
    elif reward is None:
        outcome.end_on("unknown")
    return outcome


def _metadata(file: Source, route: RouteResults) -> Any:
    try:
        return Source(file.path.with_name(METADATA), checksums=file.checksums).document
    except BadInput as error:
        route.notes.append(f"{error} Its results were used alone.")
        return None


def _describe(route: RouteResults, metadata: Any) -> None:
    if not isinstance(metadata, dict):
        return
    route.agent = str(metadata.get("agent_name") or "") or None
    route.entry = str(metadata.get("model_name") or "") or None
    route.benchmark = str(metadata.get("dataset_name") or "") or None
    if route.benchmark and metadata.get("dataset_version"):
        route.versions = {route.benchmark: str(metadata["dataset_version"])}
    if tasks := as_count(metadata.get("dataset_size")):
        route.planned = max(tasks * (as_count(metadata.get("n_attempts")) or 1), route.planned or 0)
        route.knows_its_tasks = True
    settings = {"agent": route.agent, "concurrency": as_count(metadata.get("n_concurrent_trials"))}
    route.settings = {name: str(value) for name, value in settings.items() if value}
    options = agent_options.flatten(metadata.get("agent_kwargs"))
    options.pop("model_name", None)
    agent_options.describe(route, options)
