"""The command line. Each command imports what it needs when it runs, so that help and errors are quick."""

import atexit
import gc
import io
import os
import sys

import typer

from benchgate import __version__
from benchgate.cli import (
    applying,
    aws,
    explain,
    exporting,
    history,
    manage,
    quant,
    results,
    setup,
    sharing,
    start,
    sweeps,
    tasks,
    top50,
)
from benchgate.cli.output import LOG_FORMAT, fail, refuse_url_as_output

app = typer.Typer(
    help="Run Harbor benchmarks through BitRouter, and learn whether a route is cheaper and no worse.",
    epilog="Example: benchgate demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    start.demo,
    setup.examples,
    setup.init,
    setup.doctor,
    setup.schema,
    tasks.tasks,
    start.plan,
    start.run,
    manage.status,
    manage.approve,
    manage.reject,
    manage.stop,
    start.resume,
    start.settle,
    results.report,
    results.compare,
    explain.explain,
    applying.apply,
    history.history,
    sharing.audit,
    sharing.checklist,
    sharing.publish,
    exporting.export,
    sweeps.serve,
    sweeps.standing,
):
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)

app.add_typer(sweeps.block, name="block")
app.add_typer(aws.app, name="aws")
app.add_typer(quant.app, name="quant")
app.add_typer(top50.app, name="top50")


@app.callback(invoke_without_command=True)
def options(
    version: bool = typer.Option(False, "--version", help="Print the version."),
    debug: bool = typer.Option(
        False, "--debug", help="Show tracebacks and Prefect's own log. Allowed anywhere."
    ),
    json_logs: bool = typer.Option(
        False, "--json-logs", help="Write stderr as JSON Lines. Allowed anywhere."
    ),
) -> None:
    if version:
        print(f"benchgate {__version__}")
        raise typer.Exit


def main() -> None:
    # Imports and ledgers make many objects and little garbage. Collecting less saves a quarter of their time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    arguments = [argument for argument in sys.argv[1:] if argument not in ("--debug", "--json-logs")]
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every package's metadata
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale lacks is no reason to fail
    if "--json-logs" in sys.argv:
        os.environ[LOG_FORMAT] = "json"  # so that a detached run has them too
    try:
        refuse_url_as_output(arguments)
        app(arguments, prog_name="benchgate")
    except Exception as error:
        if "--debug" in sys.argv:
            raise
        sys.exit(fail(error))
