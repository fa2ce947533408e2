"""Plan an upload to Harbor's Hub, and make it from a copy of exactly the bytes that were approved."""

import os
import re
import shutil
from collections import Counter
from pathlib import Path
from subprocess import CompletedProcess

from benchgate.audit import checks
from benchgate.audit.listing import describe
from benchgate.audit.scan import Finding, Scanner
from benchgate.benchmark import study
from benchgate.benchmark.events import Uploaded, UploadState
from benchgate.benchmark.spec import Publish
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput, BenchgateError, GuardStop, NotApproved
from benchgate.harbor import launcher
from benchgate.harbor.terms import Launcher
from benchgate.mining import privacy
from benchgate.runs import approval, trust
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan, Row, Terms, when_set
from benchgate.util import files, processes, secrets
from benchgate.util.markup import count, some

TIMEOUT_SECONDS = 3600
_HUB_VARIABLES = ("HARBOR_API_KEY", "HARBOR_SUPABASE_URL", "HARBOR_SUPABASE_PUBLISHABLE_KEY")


class Upload(Terms):
    """The terms of an upload."""

    run: str
    harbor: Launcher
    hub: str
    to: Publish
    jobs: dict[str, str]
    """Each job, with a digest of its audited bytes."""
    redact: bool
    waivers: list[str]
    earlier_uploads: int
    values_for_review: int | None = when_set()
    """How many values are sent that look like credentials, though the audit takes them to be harmless."""
    private_trials: int | None = when_set()
    """How many trials are sent whose tasks hold the user's private code."""


def _under(checksums: dict[str, str], prefix: str) -> str:
    return files.digest(
        {name.removeprefix(prefix): digest for name, digest in checksums.items() if name.startswith(prefix)}
    )


def plan(run: Run, to: Publish, *, redact: bool) -> Plan:
    last = approval.latest_plan(run)
    if last.workload != "harbor":
        raise BadInput(f"Run {run.id} has no Harbor job to upload. See `benchgate publish {run.id}`.")
    terms = HarborTerms.of(last, run)
    if not (jobs := [job.name for job in terms.jobs if (run.jobs / job.name / "result.json").is_file()]):
        raise BadInput(f"Run {run.id} has no job to upload.")
    audit = checks.audit(run.folder, study.of)
    checks.require_own_secrets(audit)
    sent = _findings_that_travel(run, audit, redact=redact)
    named = terms.harbor.command
    if named and not trust.is_own(run):
        trust.require(run.folder, [trust.Command("harbor.command", named)])
    upload = Upload(
        run=run.id,
        harbor=launcher.find(named),
        hub=launcher.hub(),
        to=to,
        jobs={job: _under(audit.checksums, f"jobs/{job}/") for job in jobs},
        redact=redact,
        waivers=sorted({str(finding.fingerprint) for finding in sent if finding.level == "waived"}),
        earlier_uploads=sum(record["plan"]["action"] == "publish" for record in approval.history(run)),
    )
    excused = {finding.fingerprint for finding in sent if finding.level == "review" and finding.harmless}
    upload.values_for_review = len(excused) or None
    upload.private_trials = len(privacy.private_trials_in(run)) or None
    rows = [*_private_code(upload), *_rows(upload, sent)]
    return Plan(
        workload=last.workload,
        action="publish",
        budget=Budget(ceiling=0),
        terms=upload,
        title=f"Upload {count(len(jobs), 'job')} of {run.id}, {to.visibility}",
        output=run.folder.parent,
        trials=sum(job.trials for job in terms.jobs if job.name in jobs),
        reachable=[],
        rows=rows,
        warnings=(["The run did not complete."] if run.recorded()["state"] != "completed" else [])
        + (["The models were simulated."] if terms.routers.simulated else []),
    )


def _findings_that_travel(run: Run, audit: checks.Audit, *, redact: bool) -> list[Finding]:
    """Return the findings about what would be uploaded, or raise a `GuardStop` if one blocks it."""
    sent = [item for item in audit.findings if item.file.startswith("jobs/") or item.level == "integrity"]
    if blocking := [finding for finding in sent if finding.blocks and not (redact and finding.redactable)]:
        raise GuardStop(
            f"The audit blocks this upload:{describe(blocking, folder=run.folder)}\nSee `benchgate audit`. "
            "--redact uploads a copy without the secrets in plain files."
        )
    return sent


def _private_code(upload: Upload) -> list[Row]:
    if not upload.private_trials:
        return []
    text = f"YOUR PRIVATE CODE is sent, in the steps and patches of {count(upload.private_trials, 'trial')}."
    return [Row("effects", "Private code", text)]


def _rows(upload: Upload, sent: list[Finding]) -> list[Row]:
    to, jobs, excused = upload.to, list(upload.jobs), upload.values_for_review
    review = Counter(
        f"{finding.kind} ({finding.harmless})" if finding.harmless else finding.kind.partition(" (")[0]
        for finding in sent
        if finding.level == "review"
    )
    changed = sorted({finding.file for finding in sent if finding.blocks})
    return [
        Row(
            "effects", "Visibility", "PUBLIC: anyone can read it" if to.visibility == "public" else "private"
        ),
        Row(
            "effects",
            "Destination",
            upload.hub + (f", under {to.org}" if to.org else ", under your own account"),
        ),
        Row("effects", "Shared with", ", ".join([*to.share, *to.share_users]) or "nobody"),
        Row("effects", "Sends", f"{some(jobs)}: configs, results, logs, trajectories and artifacts"),
        Row("effects", "Sensitivity", "; ".join(review) or "nothing was flagged"),
        Row(
            "effects",
            "Audit",
            (
                f"No credential is sent but the {count(excused, 'value')} under Sensitivity."
                if excused
                else "No credential is sent."
            )
            + f" {count(len(upload.waivers), 'waiver')}."
            + (f" Redacted in a copy: {some(changed)}." if changed else ""),
        ),
        Row("effects", "Status", "An upload is not an official result."),
    ]


def already_approved_by(run: Run, offered: Plan) -> str | None:
    """Return who approved this very upload with the run itself.

    That holds once, and never for a standing approval or for private code.
    """
    upload, first = Upload.of(offered), approval.history(run)[0]
    terms = HarborTerms.model_validate(first["plan"]["terms"])
    as_named = (
        terms.publish == upload.to
        and upload.hub == terms.hub
        and not (upload.redact or upload.waivers or upload.values_for_review or upload.earlier_uploads)
        and not upload.private_trials
    )
    return (
        f"{first['approver_claimed']} (with the run's plan)" if as_named and not first["in_advance"] else None
    )


def arguments(job: Path, to: Publish) -> list[str]:
    """Make the arguments of `harbor upload`.

    The visibility is always stated, since a repeated upload would otherwise keep the old one.
    """
    shares = [*(f"--share={name}" for name in to.share), *(f"--share-user={name}" for name in to.share_users)]
    return [
        "upload",
        str(job),
        f"--{to.visibility}",
        *([f"--org={to.org}"] if to.org else []),
        *shares,
        "--yes",
    ]


def send(granted: Approval) -> None:
    run, upload = granted.run, Upload.of(granted.plan)
    staging = run.folder / ".upload"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        changes = {job: _stage(run, upload, job, staging / job) for job in upload.jobs}
        env = launcher.environment(upload.harbor) | {
            name: secrets.remember(os.environ[name]) if name.endswith("API_KEY") else os.environ[name]
            for name in _HUB_VARIABLES
            if name in os.environ
        }
        failures = []
        for job in upload.jobs:
            result = processes.run(
                [*launcher.command(upload.harbor), *arguments(staging / job, upload.to)],
                env=env,
                timeout=TIMEOUT_SECONDS,
            )
            state, detail = _how_it_ended(result)
            text = f"Upload of {job} ({upload.to.visibility}) {state}: {detail}"
            redacted = f" Redacted: {some(changes[job], 20)}." if changes[job] else ""
            run.events.append(Uploaded(text=text + redacted, job=job, state=state, redacted=changes[job]))
            if state != "complete":
                failures.append(text)
        if failures:
            raise BenchgateError(
                "\n".join([*failures, "Nothing is retried by itself. Publishing again continues the upload."])
            )
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _how_it_ended(result: CompletedProcess[str]) -> tuple[UploadState, str]:
    link = re.search(r"View at (\S+)", result.stdout)
    if link and not result.returncode:
        return "complete", link[1]
    if link:
        return "partial", f"some trials are missing from {link[1]}"
    if result.returncode == 124:
        return "timed out", "some of it may have arrived"
    return "failed", processes.output_tail(result.stdout + result.stderr)


def _stage(run: Run, upload: Upload, job: str, copy: Path) -> list[str]:
    """Copy a job, prove that the copy is what was approved, and redact it. Returns the files that changed."""
    shutil.copytree(run.jobs / job, copy, symlinks=True)
    scanner = Scanner(checks.own_secrets(run, [])[0])
    scan = scanner.folder(copy)
    if files.digest(scan.checksums) != upload.jobs[job]:
        raise NotApproved(
            f"{job} changed after it was audited, which voids the approval. Nothing was uploaded."
        )

    def secret(findings: list[Finding]) -> list[Finding]:
        findings = checks.judged(findings, copy, scanner, home=run.folder)
        return [finding for finding in findings if finding.level in ("own", "credential")]

    leaks = secret(scan.findings)
    changed = sorted({finding.file for finding in leaks if finding.redactable}) if upload.redact else []
    for name in changed:
        (copy / name).write_bytes(scanner.redact((copy / name).read_bytes()))
    if blocking := secret(scanner.folder(copy).findings) if changed else leaks:
        raise GuardStop(
            f"The copy of {job} still holds a secret, so nothing was uploaded:{describe(blocking)}"
        )
    return changed
