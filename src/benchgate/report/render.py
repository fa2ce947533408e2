"""Write a study as HTML, Markdown, JSON and CSV, and show it in the terminal."""

import csv
import heapq
import io
import json
import os
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, chain, repeat
from pathlib import Path
from urllib.parse import quote

import jinja2
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from benchgate import __version__
from benchgate.report import charts, decision_tables, first_screen, tables
from benchgate.report import excerpts as steps
from benchgate.results import outcomes, pairs, summary
from benchgate.results.figures import Report, Rule
from benchgate.results.outcomes import Outcome, RouteResults, Study
from benchgate.runs.folder import INVENTORY
from benchgate.util import files, markup, money
from benchgate.util.files import Json

_LISTED_FILES = 300
_LISTED_TASKS = 2_000
"""A browser is slow to lay out more. `trials.csv` has them all."""
_NEVER_FOLDED = ("Quality",)
"""Columns that a narrow terminal would otherwise break in the middle of a word."""
_UNLISTED = ("report", "state.json", "waivers.json")
"""What changes after a run has been reported."""
_CSV_HEADER = (
    "group,route,task,trial,reward,error,fault,rerun_reward,requests,"
    "cost_usd,cost_low_usd,cost_high_usd,cost_kind,seconds,simulated"
)


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("benchgate.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def write(study: Study, report: Report, folder: Path, *, excerpts: bool = False) -> Path:
    """Write the report's files.

    With `excerpts`, also write a page that holds the agents' steps. Once there, it is kept up to date.
    """
    inventory = _inventory(study, folder)
    files.write_text(folder / INVENTORY, "".join(f"{digest}  {name}\n" for name, digest in inventory.items()))
    files.write_json(folder / "report.json", report)
    files.write_text(folder / "report.md", as_markdown(report))
    files.write_text(folder / "trials.csv", _as_csv(study))
    scored = [arms for arms in summary.groups(study) if study.own.scored and not arms[0].unscored]
    grids = [_grid(arms, report["rule"], folder) for arms in scored]
    render = partial(
        templates().get_template("report.html").render,
        report=report,
        version=__version__,
        count=markup.count,
        figures=tables,
        screen=first_screen.describe(report),
        decision=decision_tables,
        charts={
            **study.own.charts,
            "Score against cost": charts.score_against_cost(report) if study.own.scored else "",
            "Difference against the margin": charts.difference_against_margin(report),
            "Model mix": charts.model_mix(report),
            "Spend over time": charts.spend_over_time(study.timeline),
        },
        own_charts=list(study.own.charts),
        grids=grids,
        configs={
            title: json.dumps(config, indent=2, ensure_ascii=False) for title, config in study.configs.items()
        },
        inventory=sorted(inventory.items(), key=lambda item: item[0].count("/"))[:_LISTED_FILES],
        inventory_size=len(inventory),
        inventory_digest=files.file_digest(folder / INVENTORY),
    )
    files.write_text(folder / "report.html", markup.plain(render(steps=steps.Embedded())))
    if excerpts or (folder / steps.FILE).exists():
        embedded = steps.embed(study, _widest_first(grids))
        files.write_text(folder / steps.FILE, markup.plain(render(steps=embedded)))
    return folder / "report.html"


def _inventory(study: Study, folder: Path) -> dict[str, str]:
    """Return a run's files, relative to the run folder; or else the files that were read."""
    if not study.root:
        return {
            markup.plain(name).replace("\n", " "): digest
            for arm in study.arms
            for name, digest in arm.checksums.items()
        }
    paths = {}
    for parent, folders, names in study.root.walk():
        if parent == study.root:
            folders[:], names = (
                [n for n in own if n not in _UNLISTED and n[0] != "."] for own in (folders, names)
            )
        if parent == folder:
            folders[:], names = [], []
        lead = f"{parent}/".removeprefix(f"{study.root}/")
        for name in (name for name in names if not name.endswith(("bitrouter.db", "-wal", "-shm"))):
            path = parent / name
            if stat.S_ISREG(path.lstat().st_mode) and os.access(path, os.R_OK) and "\n" not in lead + name:
                paths[lead + name] = path
    names = sorted(paths, key=lambda name: name.split("/"))
    with ThreadPoolExecutor(2) as pool:  # in batches, since a future for each file takes much memory
        digests = pool.map(lambda some: [files.file_digest(paths[name]) for name in some], batched(names, 64))
        return dict(zip(names, chain.from_iterable(digests), strict=True))


def _grid(arms: list[RouteResults], rule: Rule, folder: Path) -> Json:
    """Lay out the tasks by route, with the widest disagreements first."""
    counted = [pairs.trials_of(arm, *arms) for arm in arms]
    columns = [own.by_task for own in counted]
    bases: dict[str, str] = {}

    def link(outcome: Outcome) -> str | None:
        if not outcome.link:
            return None
        parent, _, trial = outcome.link.rpartition("/")
        if parent not in bases:
            bases[parent] = "./" + quote(os.path.relpath(parent, folder), errors="replace")
        has_trajectory = os.path.isfile(f"{outcome.link}/agent/trajectory.json")  # noqa: PTH113 (once for each trial)
        file = "agent/trajectory.json" if has_trajectory else ""
        return f"{bases[parent]}/{quote(trial, errors='replace')}/{file}"

    def mark(outcome: Outcome) -> tuple[str, str, str | None, str]:
        fault = outcome.fault and f"fault: {outcome.fault}"
        about = filter(None, [outcome.trial, outcome.error, fault, money.show(outcome.cost.value)])
        return *_kind_and_sign(outcome, outcome.score_under(rule)), link(outcome), ", ".join(about)

    means = [dict(zip(own.tasks, own.means(own.scores(rule)).tolist(), strict=True)) for own in counted]
    gaps = {}
    for task in sorted(set().union(*columns)):
        known = [by_task[task] for by_task in means if task in by_task]
        gaps[task] = max(known) - min(known)
    rows = []
    for task in sorted(gaps, key=gaps.__getitem__, reverse=True)[:_LISTED_TASKS]:
        marks = [[mark(outcome) for outcome in column.get(task, [])] for column in columns]
        scores = [by_task.get(task) for by_task in means]
        rows.append((gaps[task], task, list(zip(scores, marks, strict=True))))
    return {
        "group": arms[0].group,
        "routes": [arm.name for arm in arms],
        "columns": columns,
        "rows": rows,
        "tasks": len(gaps),
    }


def _kind_and_sign(outcome: Outcome, score: float) -> tuple[str, str]:
    if score >= 1:
        return "pass", "✓"
    if outcome.error or outcome.fault:
        return "error", "!"
    return ("part", f"{score:.2g}") if score else ("fail", "✗")


def _widest_first(grids: list[Json]) -> Iterator[tuple[str, str, dict[str, list[Outcome]]]]:
    """Yield the tasks of all grids, each with its group and its trials by route."""
    rows = heapq.merge(*(zip(grid["rows"], repeat(grid)) for grid in grids), key=lambda item: -item[0][0])
    for (_, task, _), grid in rows:
        columns = zip(grid["routes"], grid["columns"], strict=True)
        yield grid["group"], task, {route: column.get(task, []) for route, column in columns}


def _as_csv(study: Study) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_CSV_HEADER.split(","))
    for arm in study.arms:
        route = [markup.cell(arm.group), markup.cell(arm.name)]
        writer.writerows([*route, *_trial_row(outcome), study.simulated] for outcome in arm.outcomes)
    return text.getvalue()


def _trial_row(trial: Outcome) -> list[object]:
    cost = trial.cost
    dollars: list[float | None] = [None, None, None]
    if cost.high is not None:
        dollars = [money.usd(cost.value), money.usd(cost.low), money.usd(cost.high)]
    seconds = trial.seconds
    return [
        markup.cell(trial.task),
        markup.cell(trial.trial),
        trial.reward,
        trial.error and markup.cell(trial.error),
        trial.fault,
        trial.rerun and trial.latest.reward,
        trial.requests,
        *dollars,
        cost.kind,
        seconds and round(seconds, 1),
    ]


def opening(report: Report) -> str:
    """Return the whole advice as one paragraph, for a notification."""
    return advice["reason"] if (advice := report.get("recommendation")) else report["headline"]


def as_markdown(report: Report) -> str:
    text = markup.markdown
    screen = first_screen.describe(report)
    lines = [f"# {text(report['title'])}", "", f"**{text(screen.title + screen.marks)}**", ""]
    if screen.why:
        lines += [text(screen.why), ""]
    if screen.facts:
        lines += [*(f"- **{label}:** {text(fact)}" for label, fact in screen.facts.items()), ""]
    for shown in (*_main_tables(report), *_further_tables(report)):
        if shown.rows:
            rows = [shown.head, ["---"] * len(shown.head), *shown.rows]
            lines += [f"## {text(shown.title)}", ""]
            lines += [*("| " + " | ".join(map(text, row)) + " |" for row in rows), ""]
            if shown.note:
                lines += [text(shown.note), ""]
    if report["recommendation"]:
        lines += ["## In words", "", text(report["headline"]), ""]
    if report["spend"]:
        lines += [text(tables.spend(report)), ""]
    if report["limits"]:
        lines += ["## Limits", "", *(f"- {text(limit)}" for limit in report["limits"]), ""]
    provenance = [f"- **{text(row['label'])}**: {text(row['text'])}" for row in report["provenance"]]
    return "\n".join([*lines, "## Provenance", "", *provenance, ""])


def _main_tables(report: Report) -> list[outcomes.Table]:
    return [
        *tables.own(report),
        decision_tables.decision(report),
        tables.verdicts(report),
        *decision_tables.savings(report),
        decision_tables.looks(report),
        tables.scores(report),
        tables.reliability(report),
        tables.errors(report),
    ]


def _further_tables(report: Report) -> list[outcomes.Table]:
    """Return the tables for which a terminal has no room."""
    return [
        tables.traffic(report),
        tables.tokens(report),
        tables.history(report),
        *decision_tables.breakdowns(report),
    ]


def table(source: outcomes.Table) -> Group:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in source.head:
        grid.add_column(Text(markup.plain(name)), overflow="fold", no_wrap=name in _NEVER_FOLDED)
    for row in source.rows:
        grid.add_row(*(Text(markup.plain(cell)) for cell in row))
    return Group(
        Text(markup.plain(source.title), style="bold cyan"),
        grid,
        Text(markup.plain(source.note), style="dim"),
    )


def terminal(report: Report, *, details: bool = False) -> Group:
    """Show the first screen. The tables follow with `details`, or where no advice sums them up."""
    screen = first_screen.describe(report)
    advice = report["recommendation"]
    parts: list[RenderableType] = [Text(markup.plain(screen.title + screen.marks), style="bold")]
    if screen.why:
        parts.append(Text(markup.plain(screen.why)))
    if screen.facts:
        parts += ["", _labelled(screen.facts.items())]
    if details and advice:
        parts += ["", Text(markup.plain(report["headline"]))]
    shown = []
    if details or not advice:
        shown = _main_tables(report)
    elif advice["action"] == "fix-the-run":
        shown = [tables.errors(report)]
    for one in shown:
        if one.rows:
            parts += ["", table(one)]
    latest = [row for row in report["history"] if row["run"] == report["history"][-1]["run"]]
    flags = [f"{row['name']}: {flag}" for row in latest for flag in row["flags"]]
    if spent := tables.spend(report):
        parts += ["", Text(spent)]
    if remarks := [*flags, *report["limits"]]:
        parts += ["", _labelled(("-", remark) for remark in remarks)]
    return Group(*parts)


def _labelled(facts: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold cyan", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, fact in facts:
        grid.add_row(label, Text(markup.plain(fact)))
    return grid
