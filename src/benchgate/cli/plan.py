"""`plan`, apart from the commands that run, so that it does not import the report."""

from typing import Annotated

import typer

from benchgate.cli import output, trusting
from benchgate.cli.arguments import SpecFile
from benchgate.cli.output import AsJson
from benchgate.cli.trusting import TrustCommands
from benchgate.infra import plans
from benchgate.runs import plan_view


def plan(
    spec: SpecFile,
    as_json: AsJson = False,
    details: Annotated[
        bool, typer.Option("--details", help="Also show settings, prices and limits.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    trust_commands: TrustCommands = False,
) -> None:
    """Inspect, and print the plan. Writes only benchgate's cache.

    Example: benchgate plan benchgate.yaml
    """
    trusting.confirm(spec, trusted=trust_commands)

    made = plans.for_run(spec.absolute())
    if as_json:
        output.emit(made.as_json())
    elif markdown:
        output.result(plan_view.as_markdown(made))
    else:
        output.show(plan_view.terminal(made, details=details))
    made.refuse_if_failing()
