"""The commands that start and continue runs."""

import os
from pathlib import Path
from typing import Annotated

import typer

from benchgate import workloads
from benchgate.cli import asking, output, run_flow, trusting
from benchgate.cli import detach as background
from benchgate.cli.arguments import Approve, RunName, SpecFile, Wait, dollars
from benchgate.cli.output import AsJson
from benchgate.cli.trusting import TrustCommands
from benchgate.infra import plans
from benchgate.lifecycle import finish_run
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.operations import demo as spec
from benchgate.operations import sources
from benchgate.operations.specs import load
from benchgate.runs import registry

Ceiling = Annotated[str | None, typer.Option(metavar="DOLLARS", help="A new ceiling for the whole run.")]


def run(
    spec: SpecFile,
    approve: Approve = None,
    again: Annotated[
        bool, typer.Option("--again", help="Let --approve pay for a digest that was already spent.")
    ] = False,
    wait: Wait = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="After the approval, go on without this terminal.")
    ] = False,
    trust_commands: TrustCommands = False,
    as_json: AsJson = False,
    run_id: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Plan, ask once, and run.

    Example: benchgate run benchgate.yaml
    """
    loaded = load(spec)
    trusting.confirm(spec, trusted=trust_commands)

    how = run_flow.Answering(digest=approve, again=again, wait=wait)
    if detach:
        background.run(spec.absolute(), loaded.output, how, as_json=as_json)
    else:
        run_flow.run_spec(spec.absolute(), how, as_json=as_json, run_id=run_id)


def demo(
    folder: Annotated[
        Path, typer.Option("--output", metavar="DIR", help="Where the run's folder goes.")
    ] = Path("runs"),
    sandbox: Annotated[
        str | None, typer.Option(help="docker or local. By default, whichever is ready.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Twelve tasks, too few for a verdict on cost.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare two simulated routes on forty small tasks, for nothing.

    Example: benchgate demo --output runs
    """
    os.environ["PREFECT_PROFILES_PATH"] = os.devnull  # the demo stays on this machine, whoever is logged in
    path, setting = spec.write(folder.expanduser().absolute(), sandbox, quick=quick)
    output.say(setting)
    run_flow.run_spec(path, run_flow.Answering(free=not asking.is_terminal()), as_json=as_json)


def resume(
    name: RunName,
    approve: Approve = None,
    ceiling: Ceiling = None,
    requests: Annotated[
        int | None, typer.Option(min=1, help="A new limit on requests, for unpriced models.")
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(min=1, help="A new limit on tokens, for unpriced models.")
    ] = None,
    rerun_faults: Annotated[
        bool, typer.Option("--rerun-faults", help="Also repeat the trials that a fault decided.")
    ] = False,
    wait: Wait = False,
    trust_commands: TrustCommands = False,
    as_json: AsJson = False,
) -> None:
    """Show what remains of a run, ask, and continue it.

    Example: benchgate resume runs/20261225-120000-3f9a1c --ceiling 40
    """
    options = ResumeOptions(dollars("--ceiling", ceiling), requests, tokens, rerun_faults)
    _continue(name, options, approve=approve, wait=wait, trusted=trust_commands, as_json=as_json)


def settle(
    name: RunName,
    approve: Approve = None,
    ceiling: Ceiling = None,
    wait: Wait = False,
    trust_commands: TrustCommands = False,
    as_json: AsJson = False,
) -> None:
    """Repeat a finished comparison's tasks until it is settled.

    Example: benchgate settle runs/20261225-120000-3f9a1c --ceiling 3000
    """
    options = ResumeOptions(dollars("--ceiling", ceiling), settle=True)
    _continue(name, options, approve=approve, wait=wait, trusted=trust_commands, as_json=as_json)


def _continue(
    name: str, options: ResumeOptions, *, approve: str | None, wait: bool, trusted: bool, as_json: bool
) -> None:
    stopped = registry.find(name)
    trusting.confirm_run(stopped, trusted=trusted)
    with stopped.owned(), stopped.children_gone():
        workloads.of(stopped).clean_up_after_crash(stopped)
        rest = plans.for_resume(stopped, options)
        if not (rest.trials or options.settle):
            output.say(f"Nothing remains of run {stopped.id}.")
            _, failure = finish_run.record(stopped, sources.of_run(stopped), sources.of_run)
            run_flow.finish(stopped, rest, failure, as_json=as_json)

    def start_flow() -> None:
        from benchgate.flows import catalog  # it imports Prefect, which must wait for the server's address

        catalog.resume(rest.workload, stopped.location, options)

    how = run_flow.Answering(digest=approve, wait=wait)
    error = run_flow.offer(stopped, rest, start_flow, how, as_json=as_json)
    run_flow.finish(stopped, rest, error, as_json=as_json)
