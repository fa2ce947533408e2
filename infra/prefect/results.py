"""Show a finished run in Prefect, and announce it."""

import base64
from contextlib import suppress

import httpx
from prefect.artifacts import create_markdown_artifact

from benchgate.errors import BenchgateError
from benchgate.infra.prefect import announce, flow_runs
from benchgate.report import charts, render
from benchgate.results.figures import Report
from benchgate.runs import approval
from benchgate.runs.folder import Run


def publish(run: Run, figures: Report, failure: BenchgateError | None) -> None:
    link = flow_runs.run_link()
    with suppress(httpx.HTTPError, RuntimeError):  # the folder is the record; Prefect's copy is a view
        artifact = create_markdown_artifact(_with_chart(figures), key="report", description=f"Run {run.id}")
        link = flow_runs.ui_link(f"artifacts/artifact/{artifact}")
    event, text = ("stopped", str(failure)) if failure else ("finished", render.opening(figures))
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


def _with_chart(figures: Report) -> str:
    title, _, rest = render.as_markdown(figures).partition("\n## ")
    picture = ""
    if figures["scored"] and (chart := charts.score_against_cost(figures)):
        chart = chart.replace("currentColor", "#7b8494").replace("<svg ", '<svg width="560" ')
        encoded = base64.b64encode(chart.encode()).decode()
        picture = f"![Score against cost](data:image/svg+xml;base64,{encoded})\n"
    return f"{title}\n{picture}\n## {rest}"
