"""The command line."""

import io
import os
import sys

import typer

from benchgate import __version__
from benchgate.cli.commands import LazyGroup
from benchgate.cli.output import LOG_FORMAT, fail, refuse_url_as_output

app = typer.Typer(
    cls=LazyGroup,
    help="Run Harbor benchmarks through BitRouter, and learn whether a route is cheaper and no worse.",
    epilog="Example: benchgate demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
