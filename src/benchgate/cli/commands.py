"""The list of commands. Only the one that is asked for is imported, so that help is quick."""

from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

# Each command's place in this package, and its line in `benchgate --help`.
COMMANDS = {
    "demo": ("start:demo", "Try benchgate on simulated models, for nothing."),
    "examples": ("setup:examples", "Write the tutorial's files."),
    "init": ("setup:init", "Write a spec from your answers."),
    "doctor": ("setup:doctor", "Check this machine."),
    "schema": ("setup:schema", "Print the spec's JSON Schema."),
    "tasks": ("tasks:tasks", "Make tasks from a repository's history."),
    "plan": ("plan:plan", "Show what a spec would run and cost."),
    "run": ("start:run", "Plan, ask once, and run."),
    "status": ("status:status", "Show one run, or list them all."),
    "approve": ("manage:approve", "Approve a waiting run, or a sweep in advance."),
    "reject": ("manage:reject", "Reject a waiting run."),
    "stop": ("manage:stop", "Stop a run so that it can be resumed."),
    "resume": ("start:resume", "Continue a run."),
    "settle": ("start:settle", "Buy the trials that settle a comparison."),
    "report": ("results:report", "Report on a run, or on results that you hold."),
    "compare": ("results:compare", "Compare routes with a baseline."),
    "explain": ("explain:explain", "Show why a route lost its tasks."),
    "apply": ("applying:apply", "Put the winning route in your routing config."),
    "history": ("history:history", "Show score, cost and alarms over time."),
    "audit": ("sharing:audit", "Search a run for secrets, and verify its books."),
    "checklist": ("sharing:checklist", "Hold a run against a leaderboard's rules."),
    "publish": ("sharing:publish", "Audit a run, ask, and upload it."),
    "export": ("exporting:export", "Write an audited bundle, or training rows."),
    "serve": ("sweeps:serve", "Start Prefect's server, its UI and a worker."),
    "standing": ("sweeps:standing", "List standing approvals, or revoke one."),
    "block": ("sweeps:block", "Create, list, test and delete blocks."),
    "aws": ("aws:app", "Print IAM policies, and clean up in AWS."),
    "quant": ("quant:app", "Certify a quant campaign's candidates."),
    "top50": ("top50:app", "Validate or upload a Top50 submission."),
}


def load(name: str) -> Any:
    """Import a command, or a group of them."""
    module, _, attribute = COMMANDS[name][0].partition(":")
    target = getattr(import_module(f"benchgate.cli.{module}"), attribute)
    parent = typer.Typer(rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        parent.add_typer(target, name=name)
    else:
        parent.command(name)(target)
    return typer.main.get_group(parent).commands[name]


class LazyGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, load(name) if name else None, rest
