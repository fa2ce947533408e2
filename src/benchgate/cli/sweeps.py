"""The commands around a Prefect server: serving, blocks and standing approvals."""

import ipaddress
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchgate.cli import output, trusting
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput, BenchgateError
from benchgate.halt import StopSignal
from benchgate.infra.prefect import server
from benchgate.lifecycle import schedule
from benchgate.lifecycle import standing as approvals
from benchgate.operations import specs
from benchgate.runs import trust
from benchgate.util import files, processes
from benchgate.util.markup import count
from benchgate.util.money import show_usd

block = typer.Typer(
    help="Create, list, test and delete blocks.\n\nExample: benchgate block list",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def serve(
    host: Annotated[
        str, typer.Option(help="Beyond loopback, set PREFECT_SERVER_API_AUTH_STRING=user:password.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port of the server and its UI.")] = 4200,
    public_url: Annotated[
        str | None, typer.Option(help="The address that browsers use, behind a tunnel or proxy.")
    ] = None,
    sweep: Annotated[
        list[Path] | None,
        typer.Option(metavar="SPEC", help="Also deploy this spec as a sweep. May be repeated."),
    ] = None,
    cron: Annotated[str | None, typer.Option(help="Schedule those sweeps, in UTC.")] = None,
    trust_commands: Annotated[
        bool,
        typer.Option("--trust-commands", help="Let the worker run the commands of any spec it is given."),
    ] = False,
) -> None:
    """Start the Prefect server, its UI, a worker and the deployments.

    Example: benchgate serve --sweep nightly.yaml --cron "0 2 * * *"
    """

    login = os.environ.get("PREFECT_SERVER_API_AUTH_STRING")
    _refuse_open_access(host, public_url, login)
    if cron and not sweep:
        raise BadInput("--cron needs a --sweep to schedule.")
    if trust_commands:
        os.environ[trust.VARIABLE] = "1"
    for spec in sweep or []:
        trusting.confirm(spec, trusted=trust_commands)
    notify_by_spec = {specs.named(path): specs.load(path).notify for path in sweep or []}
    if running := server.served():
        raise BadInput(f"`benchgate serve` is already running at {running['ui_url']}.")

    local = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    ui_url, stop_signal = (public_url or local).rstrip("/"), StopSignal()
    chosen = {name: value for name, value in os.environ.items() if name.startswith("PREFECT_SERVER_")}
    os.environ.update(
        server.settings(f"{local}/api")
        | {"PREFECT_UI_URL": ui_url}
        | ({"PREFECT_API_AUTH_STRING": login} if login else {})
    )
    with stop_signal.on_signals(), ExitStack() as stack:
        stack.enter_context(
            server.started(host, port, chosen | {"PREFECT_SERVER_UI_API_URL": f"{ui_url}/api"})
        )()
        from benchgate.flows import catalog
        from benchgate.infra.prefect import deployments, missed_sweeps

        deployments.register(catalog.DEPLOYED, list(notify_by_spec), cron)
        # The worker stands in for this shell, so it keeps the variables that specs refer to.
        command = [
            sys.executable,
            "-m",
            "prefect",
            "worker",
            "start",
            "--pool",
            deployments.POOL,
            "--type",
            "process",
        ]
        worker = processes.Child(
            command,
            env={"PREFECT_WORKER_QUERY_SECONDS": "2", **os.environ},
            log=files.home() / "prefect" / "worker.log",
            grace=35,
        )
        stack.callback(worker.stop)
        files.write_json(
            record := files.home() / "server.json", {"api_url": f"{local}/api", "ui_url": ui_url}
        )
        stack.callback(record.unlink, missing_ok=True)
        output.result(f"{ui_url}/v2/runs")
        output.say("Serving. Ctrl-C stops the server and the worker.")
        for swept in notify_by_spec:
            schedule.remember(swept, cron)
        while not stop_signal.halt:
            for swept, notify in notify_by_spec.items():
                missed_sweeps.check(swept, notify)
            if (
                not worker.wait_until(lambda: stop_signal.halt, missed_sweeps.EVERY_SECONDS)
                and worker.poll() is not None
            ):
                raise BenchgateError(f"The worker exited: {worker.output_tail()} (see {worker.log})")


def _refuse_open_access(host: str, public_url: str | None, login: str | None) -> None:
    try:
        exposed = host != "localhost" and not ipaddress.IPv4Address(host).is_loopback
    except ValueError:
        raise BadInput(f"--host must be an IPv4 address, not `{host}`.") from None
    if (exposed or public_url) and not login:
        raise BadInput(
            "Anyone who reaches this server can approve and start runs. "
            "Set PREFECT_SERVER_API_AUTH_STRING=user:password first."
        )


Kind = Literal["endpoint", "secret", "aws", "notify"]


@block.command("set")
def set_block(
    kind: Kind, name: str, fields: Annotated[list[str], typer.Argument(metavar="FIELD=VALUE...")]
) -> None:
    """Create a block, or change some of its fields. An empty value clears one.

    Example: benchgate block set endpoint office url=http://127.0.0.1:4356 key=env:BITROUTER_API_KEY
    """
    server.connect()()
    from benchgate.infra.prefect import blocks

    pairs = [field.partition("=") for field in fields]
    if not all(equals for _, equals, _ in pairs):
        raise BadInput("Give each field as FIELD=VALUE.")
    blocks.save(blocks.KINDS[kind], name, {key: value for key, _, value in pairs})
    output.result(f"Saved the {kind} block {name}.")
    if kind == "notify":
        output.say(f"In a spec, say `notify: {name}`. To try it: benchgate block test {name}")


@block.command("test")
def send_test_message(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As a spec's `notify` gives it.")],
) -> None:
    """Send a test message through a notification block.

    Example: benchgate block test team
    """
    server.connect()()
    from benchgate.infra.prefect import notifications

    notifications.send(name, "benchgate: a test message", f"Runs with `notify: {name}` are announced here.")
    output.result(f"Sent a test message through {name}.")


@block.command("list")
def list_blocks(as_json: AsJson = False) -> None:
    """Show benchgate's blocks and what they hold.

    Example: benchgate block list
    """
    server.connect()()
    from benchgate.infra.prefect import blocks

    stored = blocks.listed()
    if as_json:
        output.emit({"blocks": stored})
        return
    for item in stored:
        output.result(
            f"{item['kind']:<9} {item['name']}  "
            + " ".join(f"{key}={value}" for key, value in item["fields"].items() if value)
        )


@block.command("delete")
def delete_block(kind: Kind, name: str) -> None:
    """Delete a block.

    Example: benchgate block delete endpoint office
    """
    server.connect()()
    from benchgate.infra.prefect import blocks

    blocks.load(blocks.KINDS[kind], name).delete(name)
    output.result(f"Deleted the {kind} block {name}.")


def standing(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SPEC]",
            help="A spec or an output folder. By default, ./runs and the folders that you have used.",
        ),
    ] = None,
    revoke: Annotated[str | None, typer.Option(metavar="DIGEST", help="Revoke this one.")] = None,
    as_json: AsJson = False,
) -> None:
    """List standing approvals, or revoke one.

    Example: benchgate standing nightly.yaml --revoke 5d41402abc4b
    """
    folders = [specs.output_of(source)] if source else approvals.usual_outputs()
    if revoke:
        approvals.revoke(folders, revoke)
    granted = approvals.listed(folders)
    if as_json:
        output.emit({"standing": granted})
        return
    for item in granted:
        output.result(
            f"{item['digest'][:12]}  {item['status']:<7}  {count(item['runs_left'], 'run')} and "
            f"{show_usd(item['usd_left'])} left, until {item['until']}  {item['name']}: {item['title']}"
        )
    if not source:
        output.say("For those that others have granted, name a spec or its output folder.")
    elif not granted:
        output.say(f"{source} holds no standing approval.")
