"""What earlier runs say about the next one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from benchgate.errors import BadInput
from benchgate.results.figures import HistoryRow, Report
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.util import files


def reports(output: Path) -> Iterator[tuple[Run, Report]]:
    """Yield the runs under an output folder that have a report, oldest first."""
    for run in registry.under(output):
        with suppress(BadInput):
            yield run, stored_report(run)


def stored_report(run: Run) -> Report:
    return cast(Report, files.read_json(run.report / "report.json"))


def own_rows(run: Run, report: Report) -> list[HistoryRow]:
    """Return the run's own rows of its report's history. Older ones mark reuse in the routes."""
    reused = {(route["group"], route["name"]): route.get("reused") for route in report["routes"]}
    return [
        row | {"reused": reused.get((row["group"], row["name"]))}
        for row in report.get("history", [])
        if row["run"] == run.id
    ]
