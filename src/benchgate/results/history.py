"""What earlier runs say about the next one."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from benchgate.errors import BadInput
from benchgate.results.figures import HistoryRow, Report
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.util import files, money
from benchgate.util.markup import count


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


def estimate(
    output: Path, jobs: list[tuple[str, str, str, int]], *, simulated: bool
) -> tuple[int | None, str]:
    """Return micro-dollars for jobs given as (benchmark, agent, entry model, trials), and
    the basis in words.
    """
    earlier = [
        dict[str, Any](route, run=run.id)
        for run, report in reports(output)
        if report["simulated"] == simulated
        for route in report["routes"]
        if route["cost"]["usd"] and route["measured"]
    ]
    total, used, borrowed = 0.0, set(), False
    for benchmark, agent, entry, trials in jobs:
        alike = [route for route in earlier if (route["benchmark"], route["agent"]) == (benchmark, agent)]
        if not alike:
            return None, "there is no earlier run of this agent and dataset in the output folder"
        same = [route for route in alike if route["entry"] == entry]
        borrowed |= not same
        basis = same or alike
        total += (
            trials
            * sum(route["cost"]["usd"] for route in basis)
            / sum(route["trials"]["finished"] for route in basis)
        )
        used |= {route["run"] for route in basis}
    rough = ", in part on other routes" if borrowed else ""
    return money.micro(
        total
    ), f"the mean cost of a trial in {count(len(used), 'earlier run')} of this agent and dataset{rough}"
