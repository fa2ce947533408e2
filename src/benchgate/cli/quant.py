"""The quant arena's own commands. A campaign itself is `benchgate run`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchgate.cli import output
from benchgate.cli.arguments import RunName
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput
from benchgate.quant import certify as certifying
from benchgate.quant import collect, data, tables
from benchgate.quant.market import Market
from benchgate.quant.notebook import Notebook
from benchgate.quant.settings import Data
from benchgate.quant.terms import QuantTerms
from benchgate.report import render
from benchgate.runs import registry

app = typer.Typer(
    help="Read a quant campaign's notebook, certify a candidate, and prepare prices.\n\n"
    "Example: benchgate quant notebook RUN",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command(short_help="Show every candidate of a campaign, with its verdict.")
def notebook(name: RunName, as_json: AsJson = False) -> None:
    """Show every candidate of a campaign, with its verdict.

    Example: benchgate quant notebook RUN --json
    """
    run = registry.find(name)
    terms, book = QuantTerms.of_run(run), Notebook.of(run)
    if as_json:
        output.emit(collect.as_json(terms, book))
        return
    output.result(collect.headline(terms, book))
    for table in (
        tables.candidates(book.candidates),
        tables.rejections(book.candidates),
        tables.certifications(book.certifications),
    ):
        if table.rows:
            output.result("")
            output.show(render.table(table))


@app.command(short_help="Score an accepted candidate on the holdout, once.")
def certify(
    name: RunName,
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Its id, such as c1.")],
    force: Annotated[
        bool,
        typer.Option("--force", help="Also if it was rejected, or has seen the holdout. This is recorded."),
    ] = False,
    holdout: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The later prices. By default, the spec's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score an accepted candidate on the holdout, once. Exits 1 if it is not certified, and 4 if refused.

    Example: benchgate quant certify RUN c1
    """
    with output.emitting_refusal({"candidate": candidate, "certified": None}, as_json=as_json, key="refused"):
        result = certifying.certify(
            registry.find(name), candidate, force=force, holdout=holdout and holdout.expanduser().resolve()
        )
    if as_json:
        output.emit(result.model_dump(mode="json"))
    else:
        output.show(render.table(tables.certifications([result])))
    raise typer.Exit(0 if result.certified else 1)


@app.command(short_help="Check CSV files of daily bars, and split off a holdout.")
def prices(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of CSV files, or one file.")],
    index: Annotated[
        str | None, typer.Option(metavar="SYMBOL", help="The market's own. By default IDX.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="For ambiguous dates.")
    ] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="For ambiguous prices.")] = None,
    adjust: Annotated[bool, typer.Option("--adjust", help="Scale prices to the adjusted close.")] = False,
    gaps: Annotated[
        Literal["refuse", "skip"], typer.Option(help="With skip, only shared days are used.")
    ] = "refuse",
    holdout_from: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The holdout's first day.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--output", metavar="DIR", help="Write in-sample/ and holdout/ here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check CSV files of daily bars as a campaign would read them, and split off a holdout.

    Example: benchgate quant prices exports --index SPY --holdout-from 2024-07-01 --output market
    """
    if bool(holdout_from) != bool(folder):
        raise BadInput("--holdout-from and --output go together.")
    source = source.expanduser().resolve()
    options = {
        "index": index or None,
        "date_order": date_order,
        "decimal": decimal,
        "adjust": adjust,
        "gaps": gaps,
    }
    market, remarks = data.read(source, Data.model_validate({"csv": source, **options}))
    parts = (
        data.split(market, str(holdout_from.date()), folder.expanduser()) if holdout_from and folder else {}
    )
    if as_json:
        written = {str(path): _facts(part) for path, part in parts.items()}
        output.emit(_facts(market) | {"warnings": remarks, "written": written})
        return
    output.result("\n".join([market.summary, *(f"{path}: {part.summary}" for path, part in parts.items())]))
    for remark in remarks:
        output.say(remark)


def _facts(market: Market) -> dict[str, object]:
    span = {"days": len(market), "first_day": market.dates[0], "last_day": market.dates[-1]}
    return {"symbols": market.symbols, **span, "digest": market.digest}
