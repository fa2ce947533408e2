"""The command that takes a run out of its folder: as a bundle, as rollouts, or as training rows."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchgate.cli import output
from benchgate.cli.arguments import IncludePrivate, Secrets, secret_reference
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput
from benchgate.operations import bundle, export_evals
from benchgate.operations import export as exports
from benchgate.operations.export import Choices
from benchgate.runs import registry
from benchgate.util.markup import count


def export(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="A run's id or folder. With --rollouts or --sft, any runs, Harbor jobs and .jsonl rollouts.",
        ),
    ],
    target: Annotated[
        Path | None,
        typer.Option(
            "--output", metavar="FILE", help="By default RUN.tar.gz, RUN.rollouts.jsonl or RUN.sft.jsonl."
        ),
    ] = None,
    rollouts: Annotated[
        bool, typer.Option("--rollouts", help="Write a rollout line for each trial.")
    ] = False,
    sft: Annotated[bool, typer.Option("--sft", help="Write chat rows from the successful ones.")] = False,
    evals: Annotated[
        bool, typer.Option("--evals", help="Write the rewards for BitRouter's learner, in a folder.")
    ] = False,
    holdout: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Hold these tasks out. May be repeated.")
    ] = None,
    include_holdout: Annotated[bool, typer.Option("--include-holdout", help="Keep held-out tasks.")] = False,
    include_official: Annotated[
        bool, typer.Option("--include-official", help="Keep the tasks of published benchmarks.")
    ] = False,
    include_private: IncludePrivate = False,
    min_reward: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="For a training row. By default, any above 0.")
    ] = None,
    sft_format: Annotated[
        Literal["openai", "hf"],
        typer.Option(help="With hf, tool arguments are objects, as Hugging Face's chat templates need."),
    ] = "openai",
    secret: Secrets = None,
    as_json: AsJson = False,
) -> None:
    """Write an audited bundle that someone else can verify, or audited rollouts and training rows.

    Example: benchgate export 20261225-120000-3f9a1c --rollouts --sft
    """
    if min_reward is not None and not (sft and math.isfinite(min_reward) and min_reward >= 0):
        raise BadInput("--min-reward needs --sft, and a number from 0 up.")
    if sft_format != "openai" and not sft:
        raise BadInput("--sft-format needs --sft.")
    is_for_lines = any([len(names) > 1, include_holdout, include_official, secret])
    if evals:
        if any([is_for_lines, rollouts, sft]):
            raise BadInput("--evals takes one run, and only --holdout and --output beside it.")
        _evals(names[0], target, holdout or [], include_private=include_private, as_json=as_json)
        return
    if not rollouts and not sft:
        if is_for_lines or holdout:
            raise BadInput("A bundle is one whole run. For anything else, add --rollouts or --sft.")
        _bundle(names[0], target, include_private=include_private, as_json=as_json)
        return

    extra = [secret_reference("--secret", text) for text in secret or []]
    choices = Choices(
        holdout or [], include_holdout, include_official, min_reward or 0, extra, sft_format, include_private
    )
    _lines(names, target, choices, rollouts=rollouts, sft=sft, as_json=as_json)


def _bundle(name: str, target: Path | None, *, include_private: bool, as_json: bool) -> None:
    run = registry.find(name)
    path = (target or Path(f"{run.id}.tar.gz")).expanduser().absolute()
    with output.emitting_refusal({"bundle": None}, as_json=as_json):
        checksum = bundle.export(run, path, include_private=include_private)
    if as_json:
        output.emit({"bundle": str(path), "sha256": checksum})
    else:
        output.result(f"{checksum}  {path}")


def _evals(
    name: str, target: Path | None, holdout: list[str], *, include_private: bool, as_json: bool
) -> None:
    run = registry.find(name)
    folder = (target or Path(f"{run.id}.evals")).expanduser().absolute()
    with output.emitting_refusal({"evals": None}, as_json=as_json):
        left_out = export_evals.write(run, folder, holdout, include_private=include_private)
    written = left_out.pop(export_evals.WRITTEN, 0)
    if as_json:
        output.emit({"evals": str(folder) if written else None, "trials": written, "left_out": left_out})
    else:
        output.result(f"{count(written, 'trial')}: {folder if written else 'nothing was written'}")
        for reason, number in left_out.items():
            output.result(f"- {number:,} left out: {reason}.")
    raise typer.Exit(0 if written else 1)


def _lines(
    names: list[str], target: Path | None, choices: Choices, *, rollouts: bool, sft: bool, as_json: bool
) -> None:
    """Write rollouts or training rows.

    With both kinds of file, --output names the rollouts, and the training rows go beside them.
    """
    origins = [exports.locate(name) for name in names]
    like = (target or Path(origins[0].name)).expanduser().absolute()
    stem = like.name.removesuffix(".jsonl").removesuffix(".ndjson").removesuffix(".rollouts")
    paths = {
        kind: like.parent / f"{stem}.{kind}.jsonl"
        for kind in (["rollouts"] if rollouts else []) + (["sft"] if sft else [])
    }
    paths |= {next(iter(paths)): like} if target else {}
    with output.emitting_refusal({"rollouts": None, "sft": None}, as_json=as_json):
        tally = exports.write(origins, choices, rollouts=paths.get("rollouts"), sft=paths.get("sft"))
    counts = {"rollouts": tally.rollouts, "sft": tally.rows}
    written = {
        kind: {"file": str(path) if counts[kind] else None, "lines": counts[kind]}
        for kind, path in paths.items()
    }
    if as_json:
        output.emit({"rollouts": None, "sft": None} | written | tally.as_json())
    else:
        for kind, path in paths.items():
            noun = "rollout" if kind == "rollouts" else "training row"
            output.result(f"{count(counts[kind], noun)}: {path if counts[kind] else 'no file was written'}")
        for remark in tally.remarks():
            output.result(f"- {remark}")
    raise typer.Exit(0 if all(counts[kind] for kind in paths) else 1)
