"""The commands that check and share a finished run."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from benchgate import workloads
from benchgate.audit import checklist as lists
from benchgate.audit import checks, listing
from benchgate.audit.checklist import Item
from benchgate.benchmark import official, upload
from benchgate.benchmark.events import Accepted, Submitted, Uploaded
from benchgate.benchmark.spec import Publish
from benchgate.benchmark.terms import HarborTerms
from benchgate.cli import output, run_flow, top50, trusting
from benchgate.cli.arguments import Approve, IncludePrivate, RunName, Secrets, Wait, secret_reference
from benchgate.cli.output import AsJson
from benchgate.errors import BadInput, BenchgateError, GuardStop
from benchgate.harbor import jobconfig
from benchgate.lifecycle import finish_run
from benchgate.mining import privacy
from benchgate.operations import sources
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.util import secrets
from benchgate.util.markup import count
from benchgate.util.users import user

REVIEW_LINES = 12


def _folder(name: str) -> Path:
    path = registry.locate(name)
    return path if path.exists() or "/" in name else registry.find(name).folder


def _workload(run: Run) -> str:
    return str(run.recorded().get("workload") or approval.latest_plan(run).workload)


def _has_no_board(run: Run, workload: str) -> BadInput:
    return BadInput(
        f"Run {run.id} is of the workload `{workload}`, which has no leaderboard or upload service. "
        f"To share it: benchgate export {run.id}"
    )


def _refuse_options(workload: str, options: dict[str, object]) -> None:
    if given := [name for name, value in options.items() if value]:
        raise BadInput(
            f"{', '.join(given)}: only for Harbor runs, and this one is of the workload `{workload}`. "
            f"See `benchgate {workload} --help`."
        )


def audit(
    source: Annotated[str, typer.Argument(metavar="DIR", help="A run or any Harbor job.")],
    secret: Secrets = None,
    waive: Annotated[
        str | None, typer.Option(metavar="FINGERPRINT", help="Put on record that this finding is harmless.")
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Why it is waived.")] = None,
    as_json: AsJson = False,
) -> None:
    """Search for secrets, and verify a run's checksums and books. Exits 4 on a finding that blocks.

    Example: benchgate audit jobs/2026-12-01__09-30-00 --secret env:OPENAI_API_KEY
    """
    extra = [secret_reference("--secret", text) for text in secret or []]
    if waive and not reason:
        raise BadInput("--waive needs a --reason.")
    if short := [name for name in extra if len(secrets.resolve(name)) < checks.SHORTEST_SECRET]:
        raise BadInput(
            f"--secret: {short[0]} holds fewer than {checks.SHORTEST_SECRET} characters, "
            "which would match by chance, so it cannot be searched for."
        )
    search = partial(
        checks.audit, folder := _folder(source), sources.of_run, extra_secrets=extra, any_run=False
    )
    audited = search()
    if waive and reason:
        checks.waive(folder, audited, waive, reason=reason, by=user())
        audited = search()
    if as_json:
        output.emit(
            {
                "files": len(audited.checksums),
                "blocked": bool(audited.blocking),
                "values": [asdict(value) for value in listing.by_value(audited.findings, folder)],
                "findings": [asdict(f) | {"blocking": f.blocks} for f in audited.findings],
            }
        )
    else:
        others = [finding for finding in audited.findings if not finding.blocks]
        output.result(
            f"Searched {count(len(audited.checksums), 'file')}. "
            + (
                f"These block an upload:{listing.describe(audited.blocking, 200, folder=folder)}"
                if audited.blocking
                else "Nothing blocks an upload."
            )
        )
        output.result(
            f"For a person to judge (--json lists all):{listing.describe(others, REVIEW_LINES)}"
            if others
            else "Nothing needs a person."
        )
    raise typer.Exit(GuardStop.exit_code if audited.blocking else 0)


def checklist(
    source: Annotated[str, typer.Argument(metavar="RUN|JOB|CONFIG")],
    rules: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="By default, the shipped rules for the dataset.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Hold a run, a Harbor job or a job config against a leaderboard's rules. Exits 4 if an item fails.

    Example: benchgate checklist job.yaml --rules terminal-bench-2.1
    """
    if (run := Run(path := _folder(source))).exists and (workload := _workload(run)) != workloads.DEFAULT:
        if not (own_items := workloads.get(workload).checklist):
            raise _has_no_board(run, workload)
        _refuse_options(workload, {"--rules": rules})
        _show_checklist(f"The rules of {workload}", None, own_items(run), [], as_json=as_json)
    if run.exists:
        terms = HarborTerms.of(approval.latest_plan(run), run)
        cell = terms.cells[0]
        used = (
            lists.Rules.model_validate(cell.rules)
            if cell.rules and not rules
            else lists.load(rules, cell.config)
        )
        items = official.after(
            run.jobs / terms.jobs[0].name, used, cell.config, routed=official.is_routed(terms)
        )
    else:
        config = jobconfig.shaped(path / "config.json" if path.is_dir() else path).data
        used = lists.load(rules, config)
        items = official.after(path, used) if path.is_dir() else lists.check(config, used)
    title = f"{used.name}, from {used.source} ({used.ref}), read {used.retrieved}"
    _show_checklist(title, used.model_dump(mode="json"), items, lists.warnings(used), as_json=as_json)


def _show_checklist(
    title: str, rules: object, items: list[Item], warnings: list[str], *, as_json: bool
) -> NoReturn:
    if as_json:
        output.emit({"rules": rules, "items": [asdict(item) for item in items], "warnings": warnings})
    else:
        lines = (f"  {item.result:<15} {item.name:<17} {item.detail}" for item in items)
        output.result("\n".join([title, *lines, *warnings]))
    raise typer.Exit(GuardStop.exit_code if any(item.result == "fail" for item in items) else 0)


def publish(
    name: RunName,
    public: Annotated[
        bool | None, typer.Option("--public/--private", help="Private, unless the run's plan said otherwise.")
    ] = None,
    org: Annotated[str | None, typer.Option(help="The organisation that will own the upload.")] = None,
    share: Annotated[
        list[str] | None, typer.Option(metavar="ORG", help="Share it with this organisation.")
    ] = None,
    share_user: Annotated[
        list[str] | None, typer.Option(metavar="USER", help="Share it with this user.")
    ] = None,
    redact: Annotated[
        bool, typer.Option("--redact", help="Upload a copy without the secrets that the audit finds.")
    ] = False,
    include_private: IncludePrivate = False,
    approve: Approve = None,
    wait: Wait = False,
    trust_commands: trusting.TrustCommands = False,
    submitted: Annotated[
        str | None,
        typer.Option(metavar="REFERENCE", help="Upload nothing; record your submission to a board."),
    ] = None,
    accepted: Annotated[
        str | None, typer.Option(metavar="REFERENCE", help="Upload nothing; record the board's acceptance.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Audit a run, ask, and upload it: to Harbor's Hub, or to its own benchmark's intake.

    Example: benchgate publish 20261225-120000-3f9a1c --share my-team
    """
    run = registry.find(name)
    if not (submitted or accepted):
        trusting.confirm_run(run, trusted=trust_commands)
    if (workload := _workload(run)) != workloads.DEFAULT:
        if workload != "top50":
            raise _has_no_board(run, workload)
        sharing = {"--public": public, "--org": org, "--share": share, "--share-user": share_user}
        _refuse_options(
            workload, sharing | {"--redact": redact, "--submitted": submitted, "--accepted": accepted}
        )
        top50.publish(run, approve=approve, wait=wait, as_json=as_json)
        return
    terms, before = HarborTerms.of(approval.latest_plan(run), run), len(run.events.of(Uploaded))
    given = {
        "visibility": {True: "public", False: "private", None: None}[public],
        "org": org,
        "share": share,
        "share_users": share_user,
    }
    to = terms.publish if terms.publish and not any(given.values()) else Publish.model_validate(given)
    plan, error = None, None

    def start_flow() -> None:
        flow = run_flow.flow(workload, "publish")
        flow(str(run.folder), to.visibility, to.org, to.share, to.share_users, redact, return_state=True)

    try:
        if reference := accepted or submitted:
            with run.owned():
                official.record(run, terms, (Accepted if accepted else Submitted)(text=reference))
                finish_run.refresh(run, sources.of_run)
        else:
            privacy.refuse_unless_asked(privacy.private_trials_in(run), include_private=include_private)
            plan = upload.plan(run, to, redact=redact)
            in_advance = bool(upload.already_approved_by(run, plan))
            how = run_flow.Answering(digest=approve, wait=wait, in_advance=in_advance)
            error = run_flow.offer(run, plan, start_flow, how, as_json=as_json)
    except BadInput:
        raise
    except BenchgateError as refusal:
        error = refusal
    state = official.state(run, terms, complete=run.recorded()["state"] == "completed")
    _print_uploads(
        run, run.events.of(Uploaded)[before:], state, plan.digest if plan else None, error, as_json=as_json
    )


def _print_uploads(
    run: Run,
    uploads: list[Uploaded],
    state: str,
    digest: str | None,
    error: Exception | None,
    *,
    as_json: bool,
) -> None:
    if as_json:
        sent = [upload.model_dump() for upload in uploads]
        output.emit(
            {
                "run_id": run.id,
                "digest": digest,
                "state": state,
                "uploads": sent,
                "reason": error and str(error),
            }
        )
    else:
        whole = [upload.text for upload in uploads if upload.state == "complete"]
        output.result("\n".join([*whole, f"{run.id}: {state}."]))
    raise typer.Exit(output.fail(error) if error else 0)
