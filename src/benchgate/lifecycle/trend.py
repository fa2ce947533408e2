"""The earlier runs of a spec, as a report shows them, and what its latest run has changed."""

from pathlib import Path

from benchgate.results import history, observations, timeline
from benchgate.results.figures import HistoryRow, Report
from benchgate.results.outcomes import Collect, Study
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.util import files

KEPT_RUNS = 20


def rows(run: str, report: Report, news: list[tuple[str, str, str]]) -> list[HistoryRow]:
    return [
        {
            "run": run,
            "group": route["group"],
            "name": route["name"],
            "score": route["score"]["by_task"],
            "cost": route["cost"],
            "complete": route["complete"],
            "reused": route["reused"],
            "unknown_trials": route["faults"]["unknown_trials"],
            "simulated": report["simulated"],
            "flags": [text for group, name, text in news if (group, name) == (route["group"], route["name"])],
        }
        for route in report["routes"]
    ]


def of(run: Run, study: Study, report: Report, collect: Collect) -> list[HistoryRow]:
    """Return this run's rows, after those of the earlier runs of its spec."""
    own = run.recorded()
    same = registry.with_siblings(run)
    earlier = same[: same.index(run)]
    seen = [one for other in earlier for one in observations.of_run(other, collect)]
    seen += observations.of_study(study, run.id, own.get("created_at"))
    news = timeline.news(timeline.of(seen, accepted(run.folder.parent)), run.id) if earlier else []
    return [
        *(row for other in earlier[-KEPT_RUNS:] for row in history.rows(other)),
        *rows(run.id, report, news),
    ]


def accepted(output: Path) -> set[str]:
    """Return the runs after which the user accepted a new level."""
    return {path.stem for path in output.glob(".accepted/*.json")}


def accept(run: Run) -> None:
    files.write_json(run.folder.parent / ".accepted" / f"{run.id}.json", {"at": files.now()})
