"""Read SWE-bench's results: an outcome for each instance, or lists of instances by their outcome."""

from typing import Any

from benchgate.errors import BadInput
from benchgate.results.harbor_trials import as_dollars
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.results.readers import cells
from benchgate.results.readers.source import Source
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.markup import count

_FILES = ("eval_results.json", "per_instance_details.json", "results/results.json")
"""Where SWE-bench Pro's evaluator and the leaderboard's entries keep them."""
_LISTS: dict[str, tuple[float | None, str | None]] = {
    "generated": (0.0, None),
    "no_generation": (0.0, None),
    "empty_patch_ids": (0.0, None),
    "unresolved_ids": (0.0, None),
    "no_logs": (None, "unknown"),
    "error_ids": (None, "unknown"),
    "infra_failure_ids": (None, "ours"),
    "resolved": (1.0, None),
    "resolved_ids": (1.0, None),
}
"""The reward and the fault of each list's instances. An instance in several has those of the last."""


def recognises(source: Source) -> bool:
    document = _file(source).document
    if not isinstance(document, dict) or not document:
        return False
    return _has_lists(document) or all(map(_is_instance, document.values()))


def _file(source: Source) -> Source:
    if source.path.is_dir():
        return next((source.inner(name) for name in _FILES if (source.path / name).is_file()), source)
    return source


def _has_lists(document: Json) -> bool:
    return any(isinstance(document.get(name), list) for name in ("resolved", "resolved_ids"))


def _list(document: Json, name: str) -> list[Any]:
    value = document.get(name)
    return value if isinstance(value, list) else []


def _is_instance(value: Any) -> bool:
    if isinstance(value, dict):
        return "resolved" in value and not isinstance(value["resolved"], list)
    return value in (True, False, None) or (isinstance(value, str) and value.lower() in cells.WORDS)


def read(source: Source) -> list[RouteResults]:
    file = _file(source)
    route = RouteResults(source.name, checksums=source.checksums, knows_its_tasks=False)
    if _has_lists(file.document):
        route.outcomes = _from_lists(file)
        if unsubmitted := len(_list(file.document, "incomplete_ids")):
            route.notes.append(f"It has no prediction for {count(unsubmitted, 'instance')} of its dataset.")
    else:
        file.check_size(len(file.document))
        route.outcomes = [_instance(file, name, value) for name, value in file.document.items()]
    route.planned = len(route.outcomes)
    return [route]


def _instance(file: Source, name: str, value: Any) -> Outcome:
    details = value if isinstance(value, dict) else None
    try:
        outcome = Outcome(name, name, cells.outcome(details["resolved"] if details else value))
    except ValueError:
        raise BadInput(f"{file.path}: `resolved` of {name} is neither true nor false.") from None
    if outcome.reward is None:
        outcome.end_on("unknown")
    if details:
        if details.get("infra_failure") is True:
            outcome.end_on("ours")
        if (dollars := as_dollars(details.get("cost"))) is not None:
            amount = round(dollars * money.MICRO)
            outcome.cost = Cost(amount, amount, "agent-estimate")
    return outcome


def _from_lists(file: Source) -> list[Outcome]:
    lists = {name: file.document[name] for name in _LISTS if isinstance(file.document.get(name), list)}
    if not {"generated", "unresolved_ids"} & lists.keys():
        raise BadInput(
            f"{file.path} is a SWE-bench result that lists the resolved instances and not the others, so it "
            "would score 100%. Use the evaluation's own report, or a table with a row for every instance."
        )
    file.check_size(max(map(len, lists.values())))
    endings = {str(instance): _LISTS[name] for name, instances in lists.items() for instance in instances}
    return [Outcome(name, name, reward, fault=fault) for name, (reward, fault) in endings.items()]
