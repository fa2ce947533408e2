"""The commands for a Top50 submission that exists already."""

from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli import output, run_flow
from benchgate.cli.arguments import Approve, Wait, secret_reference
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput, BenchgateError
from benchgate.runs import registry
from benchgate.runs.folder import Run
from benchgate.top50 import checkout, collect, submission
from benchgate.top50 import upload as uploading
from benchgate.top50.events import Uploaded
from benchgate.top50.result import Top50Result

app = typer.Typer(
    help="Validate or upload a Top50 submission.\n\n"
    "Example: benchgate top50 validate submission.json --checkout problem-reductions-benchmark",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_CHECKOUT = typer.Option("--checkout", metavar="DIR", help="A clone of the benchmark's repository.")


@app.command()
def validate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A submission.json.")],
    folder: Annotated[Path, _CHECKOUT],
    as_json: AsJson = False,
) -> None:
    """Run the benchmark's validator on a submission. Exits 1 if it refuses the file.

    Example: benchgate top50 validate submission.json --checkout problem-reductions-benchmark
    """
    path, source = file.expanduser().resolve(), checkout.inspect(folder.expanduser().resolve())
    summary, verdict = submission.read(path), checkout.validate(source.path, path)
    verified = checkout.verified(source.path, summary.digest, [])
    own = collect.present(Top50Result(path=path, summary=summary, verdict=verdict), verified)
    if as_json:
        output.emit({"headline": own.headline, **own.data})
    else:
        output.result(f"{verdict.said}\n{own.headline}\n{path}")
    raise typer.Exit(0 if verdict.valid else 1)


@app.command()
def upload(
    source: Annotated[str, typer.Argument(metavar="RUN|FILE", help="A run, or a submission.json.")],
    folder: Annotated[Path | None, _CHECKOUT] = None,
    runs_folder: Annotated[
        Path, typer.Option("--output", metavar="DIR", help="Where the record of a file's upload goes.")
    ] = Path("runs"),
    token: Annotated[
        str, typer.Option(metavar="REFERENCE", help="Where the Cloudflare Access token is kept.")
    ] = "env:PRB_ACCESS_TOKEN",
    test: Annotated[bool, typer.Option("--test", help="Keep it off the public board.")] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Send it although the intake has it, or may have it.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(min=1, max=3600, metavar="SECONDS", help="How long to wait for the intake.")
    ] = 60,
    approve: Approve = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Validate and audit a submission, ask, and send it to the benchmark's intake once.

    Example: benchgate top50 upload submission.json --checkout problem-reductions-benchmark
    """
    token = secret_reference("--token", token)
    path, folder = Path(source).expanduser().resolve(), folder and folder.expanduser().resolve()
    if path.is_file() or source.endswith(".json"):
        run = uploading.adopt(path, folder, runs_folder.expanduser().resolve())
    else:
        run = registry.find(source)
    choices = {"token": token, "test": test, "again": again, "timeout_sec": timeout, "checkout": folder}
    publish(run, approve=approve, wait=wait, as_json=as_json, **choices)


def publish(run: Run, *, approve: str | None, wait: bool, as_json: bool, **choices: object) -> None:
    """Upload a Top50 run. This is also what `benchgate publish` does with a Top50 run."""
    options, before = uploading.Options.model_validate(choices), len(run.events.of(Uploaded))
    plan, error = None, None

    def start_flow() -> None:
        run_flow.flow("top50", "publish")(str(run.folder), options, return_state=True)

    try:
        plan = uploading.plan(run, options)
        how = run_flow.Answering(digest=approve, wait=wait)
        error = run_flow.offer(run, plan, start_flow, how, as_json=as_json)
    except BadInput:
        raise
    except BenchgateError as refusal:
        error = refusal
    sent = next(reversed(run.events.of(Uploaded)[before:]), None)
    if as_json:
        output.emit(
            {
                "run_id": run.id,
                "run_dir": str(run.folder),
                "digest": plan and plan.digest,
                "state": sent.state if sent else "not sent",
                "submission_id": sent and sent.submission_id,
                "reason": error and str(error),
            }
        )
    elif sent and not error:
        output.result(sent.text)
    raise typer.Exit(output.fail(error) if error else 0)
