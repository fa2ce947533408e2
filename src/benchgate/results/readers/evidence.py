"""Read a BitRouter evidence folder: a line for each trial, and a line for each request."""

from collections import Counter
from typing import Any

from benchgate.errors import BadInput
from benchgate.results import saving_parts, unrecorded
from benchgate.results.harbor_trials import as_number, as_time
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.results.readers.source import Source
from benchgate.util import money
from benchgate.util.files import Json

OUTCOMES = "benchmark-outcomes.jsonl"
USAGE = "cloud-usage.jsonl"


def recognises(source: Source) -> bool:
    return (source.path / OUTCOMES).is_file()


def read(source: Source) -> list[RouteResults]:
    route = RouteResults(source.name, checksums=source.checksums, knows_its_tasks=False)
    for number, row in source.inner(OUTCOMES).json_lines.items():
        place = f"{OUTCOMES}, line {number}"
        if outcome := _outcome(row, place):
            route.outcomes.append(outcome)
        else:
            route.damaged.append(f"{place} has no task and reward that can be read")
    if not route.outcomes:
        raise BadInput(f"{source.path / OUTCOMES} has no line with a `task_id` and a numeric `reward`.")
    route.planned = len(route.outcomes) + len(route.damaged)
    if (source.path / USAGE).is_file():
        rows = source.inner(USAGE).json_lines.values()
        _add_usage(route, [row if isinstance(row, dict) else {} for row in rows])
    return [route]


def _outcome(row: Any, place: str) -> Outcome | None:
    if not isinstance(row, dict) or not isinstance(row.get("task_id"), str) or "reward" not in row:
        return None
    reward = as_number(row["reward"])
    if reward is None and row["reward"] is not None:
        return None
    outcome = Outcome(
        row["task_id"],
        str(row.get("trial_name") or place),
        reward,
        started=as_time(row.get("agent_started_at")),
        ended=as_time(row.get("agent_finished_at")),
    )
    if row.get("failed_reason") not in (None, "", "verifier_failed"):
        outcome.error = str(row["failed_reason"])
    if outcome.error or reward is None:
        outcome.end_on(unrecorded.fault_of_row(outcome.error, reward))
    return outcome


def _charge(row: Json) -> float | None:
    """Read a request's charge. One of 0 for a request that used tokens only shows that it had no price."""
    charge = as_number(row.get("final_charge_micro_usd"))
    if charge == 0 and (as_number(row.get("prompt_tokens")) or as_number(row.get("completion_tokens"))):
        return None
    return charge


def _add_usage(route: RouteResults, rows: list[Json]) -> None:
    rows = list({str(row.get("request_id") or number): row for number, row in enumerate(rows)}.values())
    charges = [charge for charge in map(_charge, rows) if charge is not None]
    has_cache = any("cache_read_tokens" in row for row in rows)
    total = round(sum(charges))
    if len(charges) < len(rows) or not rows:
        route.cost = Cost(total if has_cache else 0)
        route.notes.append(
            f"{len(rows) - len(charges)} usage rows have no charge; the others come to {money.show(total)}."
        )
    else:
        route.cost = Cost(total, total, "computed") if has_cache else Cost(0, total, "upper-bound")
        route.bill = saving_parts.fitted(rows)
    why = "hold no cache counts, so the charges are upper bounds from a price table, not bills. They "
    route.notes.append(
        f"The usage rows {'' if has_cache else why}name no task, so the cost cannot be split by task."
    )
    mix = Counter(str(row.get("model_id") or "unknown") for row in rows)
    route.traffic = {"requests": len(rows), "model_mix": dict(mix.most_common())}
