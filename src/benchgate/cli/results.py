"""The commands that read results. They need no spec, no Prefect and no network."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchgate.cli import output
from benchgate.cli.arguments import dollars
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput
from benchgate.lifecycle import finish_run
from benchgate.operations import sources
from benchgate.report import render as forms
from benchgate.results.figures import Report
from benchgate.results.outcomes import Study
from benchgate.results.readers.source import ReadOptions

Rule = Literal["reward-kept", "errors-zeroed"]


class Requirement(StrEnum):
    NO_WORSE = "no-worse"
    BETTER = "better"
    CHEAPER = "cheaper"


Folder = Annotated[
    Path | None,
    typer.Option(
        "--output",
        metavar="DIR",
        help="Where the files go. By default a run's report/, or else ./benchgate-report.",
    ),
]
Scoring = Annotated[Rule, typer.Option(help="Whether an errored trial keeps its reward.")]
Excerpts = Annotated[
    bool, typer.Option("--excerpts", help="Also write excerpts.html, with the agents' commands and output.")
]
Reward = Annotated[
    str | None, typer.Option(metavar="KEY", help="The reward to score, where trials have several.")
]
Baseline = Annotated[
    str | None, typer.Option(metavar="NAME", help="The route to compare with. By default, the first.")
]


Scope = Annotated[
    Literal["similar-tasks", "these-tasks"] | None,
    typer.Option(help="What a verdict is about. `these-tasks` gains from several attempts of each task."),
]
TasksPerMonth = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Your volume, for dollars a month.")
]
UsdPerMonth = Annotated[
    str | None, typer.Option(metavar="DOLLARS", help="What the baseline costs you a month today.")
]
Details = Annotated[bool, typer.Option("--details", help="Also show the tables.")]
Prices = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A what-if: price the same tokens at this file's `prices`."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name a table's column: its task, reward, cost, route or attempt. May be repeated.",
    ),
]
OneRoute = Annotated[
    bool, typer.Option("--one-route", help="Read each source as one route, although its jobs differ.")
]


def report(
    source: Annotated[str, typer.Argument(metavar="DIR")],
    folder: Folder = None,
    rule: Scoring = "reward-kept",
    reward: Reward = None,
    baseline: Baseline = None,
    scope: Scope = None,
    tasks_per_month: TasksPerMonth = None,
    usd_per_month: UsdPerMonth = None,
    prices: Prices = None,
    columns: Columns = None,
    one_route: OneRoute = False,
    excerpts: Excerpts = False,
    details: Details = False,
    as_json: AsJson = False,
) -> None:
    """Report on a run, a Harbor job, another harness's results or a table.

    Example: benchgate report jobs/2026-12-01__09-30-00
    """
    choices = sources.Choices(
        reward=reward,
        baseline=baseline,
        scope=scope,
        tasks_per_month=tasks_per_month,
        usd_per_month=dollars("--usd-per-month", usd_per_month),
        prices=prices,
    )
    study = sources.chosen(sources.read(source, options=_read_options(columns, one_route)), choices)
    _present(study, [source], folder, rule, excerpts=excerpts, details=details, as_json=as_json)


def compare(
    sources_: Annotated[list[str], typer.Argument(metavar="BASELINE OTHER...")],
    margin: Annotated[
        float | None,
        typer.Option(
            "--margin",
            "--margin-points",
            min=0,
            max=100,
            help="In points. One that no plan fixed is marked post hoc.",
        ),
    ] = None,
    require: Annotated[
        list[Requirement] | None, typer.Option(help="Exit 1 unless every route meets this. May be repeated.")
    ] = None,
    folder: Folder = None,
    rule: Scoring = "reward-kept",
    reward: Reward = None,
    baseline: Baseline = None,
    scope: Scope = None,
    tasks_per_month: TasksPerMonth = None,
    usd_per_month: UsdPerMonth = None,
    prices: Prices = None,
    pair_by_name: Annotated[
        bool,
        typer.Option(
            "--pair-by-name",
            help="Pair tasks of one name although their checksums differ. The report says so.",
        ),
    ] = False,
    columns: Columns = None,
    one_route: OneRoute = False,
    excerpts: Excerpts = False,
    details: Details = False,
    as_json: AsJson = False,
) -> None:
    """Compare routes with a baseline, task by task.

    Example: benchgate compare jobs/strong jobs/auto --require no-worse
    """
    choices = sources.Choices(
        reward=reward,
        baseline=baseline,
        margin_points=margin,
        scope=scope,
        tasks_per_month=tasks_per_month,
        usd_per_month=dollars("--usd-per-month", usd_per_month),
        prices=prices,
        pair_by_name=pair_by_name,
    )
    study = sources.comparison(sources_, choices, _read_options(columns, one_route))
    figures = _present(study, sources_, folder, rule, excerpts=excerpts, details=details, as_json=as_json)
    meets = {"no-worse": ("no-worse", "better"), "better": ("better",), "cheaper": ("cheaper",)}
    failed = [
        f"Required {wanted}, but {pair['route']} is {got}."
        for wanted in require or []
        for pair in figures["comparisons"]
        if (got := pair["cost_verdict"] if wanted is Requirement.CHEAPER else pair["verdict"])
        not in meets[wanted]
    ]
    if failed:
        output.say("\n".join(failed))
        raise typer.Exit(1)


def _read_options(columns: list[str] | None, one_route: bool) -> ReadOptions:
    by_role: dict[str, list[str]] = {}
    for column in columns or []:
        role, equals, name = column.partition("=")
        if not equals:
            raise BadInput(f"--column: write `{column}` as ROLE=NAME, such as task=problem.")
        by_role.setdefault(role.strip(), []).append(name)
    return ReadOptions(by_role, one_route)


def _present(
    study: Study,
    names: list[str],
    folder: Path | None,
    rule: Rule,
    *,
    excerpts: bool,
    details: bool,
    as_json: bool,
) -> Report:
    """Print the report, and write its files.

    With --json, files are written only when --output or --excerpts asks for them.
    """
    if not folder and (excerpts or not as_json):
        as_planned = rule == "reward-kept" and study.as_planned
        folder = study.root / "report" if study.root and as_planned else Path("benchgate-report")
    figures = finish_run.report_on(study, sources.of_run, rule, folder, read_from=names, excerpts=excerpts)
    if as_json:
        output.emit(figures)
    else:
        output.show(forms.terminal(figures, details=details))
        output.result(f"\nReport: {figures['report']}")
        if excerpts:
            output.result(f"With the agents' commands and output, not for forwarding: {figures['excerpts']}")
    return figures
