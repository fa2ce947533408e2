"""Read what a run's report has stored."""

from pathlib import Path
from typing import cast

from benchgate.errors import BadInput
from benchgate.results.figures import HistoryRow, Report
from benchgate.runs.folder import Run
from benchgate.util import files


def stored_report(run: Run) -> Report:
    report = cast(Report, files.read_json(run.report / "report.json"))
    advice = report.get("recommendation")
    if advice and advice.get("config"):  # ship/ may since have gone, or moved with the run
        config = run.ship / Path(advice["config"] or "").name
        advice["config"] = str(config) if config.is_file() else None
    return report


def is_current(report: Report) -> bool:
    """Say whether a stored report has all that today's forms show. That of an earlier release may not."""
    return Report.__required_keys__ <= report.keys()


def rows(run: Run) -> list[HistoryRow]:
    """Return the run's own rows of its report's history, if it has one.

    Older ones mark reuse in the routes.
    """
    try:
        report = stored_report(run)
    except BadInput:
        return []
    reused = {(route["group"], route["name"]): route.get("reused") for route in report["routes"]}
    stored = report.get("history", [])
    return [
        row | {"run": run.id, "reused": reused.get((row["group"], row["name"]))}
        for row in stored
        if row["run"] == stored[-1]["run"]
    ]
