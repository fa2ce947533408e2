"""Read what earlier releases stored as this one stores it. Nothing on disk is changed."""

from contextlib import suppress
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.util import files
from benchgate.util.files import Json

_ALPHA = 0.05


def event(row: Json) -> Json:
    match row:
        case {"kind": "router", "text": text} if (
            "changed during the run" in text and "waited_seconds" not in row
        ):
            return row | {"kind": "config-changed"}  # up to 0.2.0, only these words marked it
        case {"kind": "added-job", "added": job} | {"kind": "stored" | "set-aside", "job": job}:
            return row | {"jobs": [job]}
        case {"kind": "look", "stopped": stopped}:
            endings = dict.fromkeys(stopped, "verdict") | row.get("endings", {})
            return row | {"endings": endings, "had_fixed_level": True}
    return row


def approval(record: Json, position: int, notices: Path) -> Json:
    """Complete an approval. `position` is its place among the run's, by the clock."""
    terms = record["plan"]["terms"]
    action = record["plan"]["action"]
    if resume := terms.get("resume"):
        position = resume["approvals"]
    elif action == "run":
        position = 0
    if action != "publish" and any(job.get("round") for job in terms.get("jobs") or ()):
        terms["jobs"] = _rounds_so_far(terms, notices)
    in_advance = record["approver_claimed"].endswith("(standing approval)")
    return {"number": position, "in_advance": in_advance} | record


def _rounds_so_far(terms: Json, notices: Path) -> list[Json]:
    """Keep the jobs that the looks of an earlier release led to.

    It planned those of every round in advance.
    """
    looks = [row for _, row in files.read_lines(notices) if row["kind"] == "look" and "stopped" in row]
    cells = {cell["name"]: cell for cell in terms["cells"]}
    jobs = []
    for job in terms["jobs"]:
        if number := job.pop("round", None):
            before = [look for look in looks if look["cell"] == job["cell"]][: number - 1]
            if len(before) < number - 1 or any(job["route"] in look["stopped"] for look in before):
                continue
            cell = cells[job["cell"]]
            job |= {"look": number, "tasks": cell["rounds"][number - 1] * cell["attempts"]}
        jobs.append(job)
    return jobs


def reused_results(results: Json) -> Json:
    """Give each trial its origin. Up to 0.3.1, a copy named only that of them all."""
    source = (results.get("reused") or {}).get("source", "an earlier run")
    return results | {"outcomes": [{"origin": source} | outcome for outcome in results["outcomes"]]}


def fixed_levels(report: Path, group: str) -> dict[str, Json]:
    """Return, by route, the look at which a report split the error rate, as releases up to 0.3.1 did."""
    pairs = []
    with suppress(BadInput):
        pairs = [
            pair for pair in files.read_json(report / "report.json")["comparisons"] if pair["group"] == group
        ]
    stages = {pair["route"]: pair["stage"] for pair in pairs if pair.get("stage")}
    return {route: stage for route, stage in stages.items() if stage["alpha"] < _ALPHA / len(pairs)}
