"""Show a finished run in Prefect, and announce it."""

import base64
import re
from contextlib import suppress

import httpx
from prefect.artifacts import create_markdown_artifact

from benchgate.errors import BenchgateError
from benchgate.infra.prefect import announce, events, flow_runs
from benchgate.lifecycle import trend
from benchgate.operations import sources
from benchgate.report import charts, render
from benchgate.results.figures import Report
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.util import files


def publish(run: Run, figures: Report, failure: BenchgateError | None) -> None:
    link = flow_runs.run_link()
    with suppress(httpx.HTTPError, RuntimeError):  # the folder is the record; Prefect's copy is a view
        artifact = create_markdown_artifact(_with_chart(figures), key=_key(run), description=f"Run {run.id}")
        link = flow_runs.ui_link(f"artifacts/artifact/{artifact}")
    event, text = ("stopped", str(failure)) if failure else ("finished", render.opening(figures))
    _emit(run, figures, failure)
    news = [
        f"{row['name']}: {flag}"
        for row in figures["history"]
        if row["run"] == run.id
        for flag in row["flags"]
    ]
    if not failure and approval.history(run)[-1]["in_advance"]:  # nobody wants a message every night
        event, text = "has news", ""
    if lines := [*filter(None, [text]), *news]:
        announce.announce(run, approval.latest_plan(run), event, "\n".join(lines), link)


def _key(run: Run) -> str:
    """Give each spec a history of reports of its own. A key has only small letters, digits and dashes."""
    name = registry.spec_of(run).name
    if not re.fullmatch(r"[a-z0-9-]+", name):
        name = f"{re.sub(r'[^a-z0-9]+', '-', name.lower())}-{files.digest(name)[:6]}"
    return f"report-{name}"


def _emit(run: Run, figures: Report, failure: BenchgateError | None) -> None:
    if failure:
        events.emit("run.stopped", run, str(failure), exit_code=failure.exit_code)
    else:
        events.emit("run.finished", run, render.opening(figures))
    if advice := figures["recommendation"]:
        events.emit(f"recommendation.{advice['action']}", run, advice["reason"], route=advice["route"])
    if not any(row["flags"] for row in figures["history"] if row["run"] == run.id):
        return
    timeline = trend.read(
        registry.spec_of(run), registry.with_siblings(run), sources.of_run, accept=False
    ).timeline
    for alarm in (*timeline["alarms"], *timeline["past_alarms"]):
        if run.id in (alarm["raised"], alarm["ended"]):
            event = "alarm.ended" if alarm["ended"] == run.id else "alarm.raised"
            events.emit(event, run, alarm["text"], signal=alarm["signal"], route=alarm["route"])


def _with_chart(figures: Report) -> str:
    title, _, rest = render.as_markdown(figures).partition("\n## ")
    picture = ""
    if figures["scored"] and (chart := charts.score_against_cost(figures)):
        chart = chart.replace("currentColor", "#7b8494").replace("<svg ", '<svg width="560" ')
        encoded = base64.b64encode(chart.encode()).decode()
        picture = f"![Score against cost](data:image/svg+xml;base64,{encoded})\n"
    return f"{title}\n{picture}\n## {rest}"
