"""Plan an upload to the benchmark's intake, and make it once, with the checkout's own client."""

import os
import re
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess
from urllib.parse import urlsplit

from pydantic import BaseModel

from benchgate import __version__
from benchgate.audit import checks
from benchgate.audit.checklist import PERSON
from benchgate.audit.listing import describe
from benchgate.audit.scan import Finding
from benchgate.errors import BadInput, BenchgateError, GuardStop, NotApproved
from benchgate.lifecycle import finish_run
from benchgate.runs import approval, registry
from benchgate.runs import folder as runs
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan, Row, Terms
from benchgate.top50 import checklist, checkout, collect, result, submission
from benchgate.top50.events import EpisodesStarted, Uploaded, UploadState
from benchgate.top50.terms import Top50Terms, kept_file
from benchgate.util import files, processes, secrets
from benchgate.util.markup import count

INTAKE = "https://intake.prb-bench.workers.dev/submit"
TOKEN = "env:PRB_ACCESS_TOKEN"

_ADVICE = {
    "401": "Log in again for a new token.",
    "403": "The GitHub account is not on the intake's list; ask a maintainer to add it.",
    "413": "The file is too large for the intake.",
    "429": "The intake's quota is used up for now.",
}
_NEVER_LEFT = re.compile(
    r"Connection refused|Name or service not known|name resolution|nodename nor|CERTIFICATE_VERIFY"
)


class Options(BaseModel):
    token: str = TOKEN
    """Where the Cloudflare Access token is kept."""
    test: bool = False
    again: bool = False
    timeout_sec: float = 60
    checkout: Path | None = None


class Upload(Terms):
    """The terms of an upload."""

    run: str
    url: str
    sha256: str
    client: Path
    client_digest: str
    options: Options
    waivers: list[str]
    earlier_uploads: int


def adopt(path: Path, folder: Path | None, output: Path) -> Run:
    """Find the run that made this file, whose record then binds it. Otherwise make a run folder for it."""
    summary = submission.read(path)
    own = Run(output / f"top50-{summary.digest[:12]}")
    for run in filter(approval.history, (*registry.known(), *registry.under(output))):
        if not (kept := result.of(run)):
            # It may have been killed before it could keep its file.
            started = run.events.last(EpisodesStarted)
            if started and Top50Terms.of(approval.latest_plan(run)).submission == path:
                return run
        elif kept.summary.digest == summary.digest:
            return run
        elif summary.created_at and summary.created_at == kept.summary.created_at:
            raise GuardStop(
                f"{path} is an edited copy of what run {run.id} holds. The benchmark allows no edits. "
                f"To upload the original: benchgate publish {run.id}"
            )
    if not folder:
        raise BadInput("--checkout is missing: the benchmark's clone, whose validator and client are used.")
    checkout.inspect(folder)
    with own.owned():
        why_not = "; ".join(result.keep(own, path, folder).unrankable)
        own.update(
            state=runs.STATES[GuardStop.exit_code] if why_not else "ready",
            exit_code=GuardStop.exit_code if why_not else 0,
            reason=why_not or f"It holds {path}, for `benchgate publish`.",
            workload="top50",
            version=__version__,
            created_at=files.now(),
        )
    own.register()
    return own


def _destination() -> str:
    url = os.environ.get("PRB_SUBMIT_URL") or INTAKE
    if not re.fullmatch(r"(https://[\w.-]+|http://(127\.0\.0\.1|localhost))(:\d+)?/[^\s?#@]*", url):
        raise BadInput(f"PRB_SUBMIT_URL must be an https URL with no user name or query, such as {INTAKE}.")
    return url


def _token(options: Options, url: str) -> str:
    try:
        return secrets.resolve(options.token)
    except BadInput as error:
        origin = "{0.scheme}://{0.netloc}".format(urlsplit(url))
        raise BadInput(
            f"{error}\nThe intake takes a Cloudflare Access token, and no GitHub token. To get one:\n"
            f'  export PRB_ACCESS_TOKEN="$(cloudflared access login --no-verbose --auto-close {origin})"'
        ) from None


def plan(run: Run, options: Options) -> Plan:
    submitted, url = checklist.result_of(run), _destination()
    items = checklist.items(run, options.checkout)
    if failing := [f"{item.name}: {item.detail}" for item in items if item.result == "fail"]:
        raise GuardStop("\n  ".join([f"{submitted.path} cannot be uploaded:", *failing]))
    if (earlier := _standing(run, test=options.test)) and not options.again:
        raise GuardStop(
            f"{earlier.text}\nIt is not sent twice. `benchgate top50 upload --again` overrides that."
        )
    _token(options, url)

    checksum, sent = _audited(run, submitted.sha256, options.token)

    assert submitted.checkout
    client, summary = checkout.inspect(options.checkout or submitted.checkout), submitted.summary
    upload = Upload(
        run=run.id,
        url=url,
        sha256=checksum,
        client=client.path,
        client_digest=client.digest,
        options=options,
        waivers=sorted({str(finding.fingerprint) for finding in sent if finding.level == "waived"}),
        earlier_uploads=sum(record["plan"]["action"] == "publish" for record in approval.history(run)),
    )
    review = sorted({finding.kind for finding in sent if finding.level == "review"})
    kind = "A test, which stays off the board" if options.test else "Official"
    claims = f"{count(len(summary.claims), 'bug')} by {summary.model}, in {summary.completed} episodes"
    checked = "\n".join(f"{item.result}: {item.name}: {item.detail}" for item in items)
    rows = [
        Row("effects", "Destination", f"{url}, the benchmark's private store; token from {options.token}"),
        Row("effects", "File", f"{submitted.path}, as it was kept (SHA-256 {upload.sha256[:12]})"),
        Row("effects", "Claims", claims),
        Row("effects", "Kind", f"{kind}. It is sent once. The intake only queues it; scoring comes later."),
        Row("effects", "Sends", "The whole file, with its certificates and transcripts"),
        Row("checklist", "Checklist", checked),
        Row("effects", "Audit", f"No credential is sent. {count(len(upload.waivers), 'waiver')}."),
        Row("effects", "Sensitivity", "; ".join(review) or "nothing was flagged"),
    ]
    return Plan(
        workload="top50",
        action="publish",
        budget=Budget(ceiling=0),
        terms=upload,
        title=f"Upload the Top50 result of {summary.model}" + (", as a test" if options.test else ""),
        output=run.folder.parent,
        trials=summary.completed,
        reachable=[],
        rows=rows,
        warnings=[item.detail for item in items if item.result == PERSON]
        + ([f"This may make a duplicate. {earlier.text}"] if earlier else []),
    )


def _audited(run: Run, expected: str | None, token: str) -> tuple[str, list[Finding]]:
    """Audit the kept file, and return its checksum and findings. Raises a `GuardStop` if it must stay."""
    audit = checks.audit(run.folder, collect.study, extra_secrets=[token])
    name = str(kept_file(run).relative_to(run.folder))
    checks.require_own_secrets(audit)
    sent = [finding for finding in audit.findings if finding.file == name or finding.level == "integrity"]
    if blocking := [finding for finding in sent if finding.blocks]:
        raise GuardStop(f"The audit blocks this upload:{describe(blocking, folder=run.folder)}")
    if audit.checksums[name] != expected:
        raise GuardStop(f"{kept_file(run)} has changed since the run kept it, so it is not uploaded.")
    return audit.checksums[name], sent


def _standing(run: Run, *, test: bool) -> Uploaded | None:
    """Return an earlier upload that the intake has, or may have. One that never ended is among them."""
    endings = {upload.attempt: upload for upload in run.events.of(Uploaded) if upload.test == test}
    return next((upload for upload in reversed(endings.values()) if upload.state != "refused"), None)


def send(granted: Approval) -> None:
    run, upload = granted.run, Upload.of(granted.plan)
    options, file = upload.options, kept_file(run)
    if files.file_digest(file) != upload.sha256:
        raise NotApproved(f"{file} changed after it was audited, which voids the approval. Nothing was sent.")
    env = {"PRB_SUBMIT_URL": upload.url, "PRB_ACCESS_TOKEN": _token(options, upload.url)}
    uploaded = partial(Uploaded, attempt=upload.earlier_uploads + 1, test=options.test)
    run.events.append(uploaded(text="An upload began and never ended, so it may be queued.", state="sending"))
    finish_run.refresh(run, collect.study)  # so that the audit still passes after a crash here
    done = checkout.python(
        upload.client,
        *("-m", "benchmark.submit", "--predictions", str(file), "--timeout", f"{options.timeout_sec:g}"),
        *(["--test"] if options.test else []),
        env=env,
        timeout=10 * options.timeout_sec + 60,
    )
    state, text, id = _ending(done)
    kind = "test upload" if options.test else "upload"
    run.events.append(uploaded(text=f"The {kind} {text}", state=state, submission_id=id))
    if not run.events.last(EpisodesStarted):  # the upload is all that an adopted file's run does
        code = int(state != "queued")
        run.update(state=runs.STATES[code], exit_code=code, reason=f"The upload {text}")
    finish_run.refresh(run, collect.study)
    if state != "queued":
        raise BenchgateError(f"The upload {text}")


def _ending(done: CompletedProcess[str]) -> tuple[UploadState, str, str | None]:
    """Classify how an upload ended.

    Only a clear refusal, or a connection that was never made, shows that the intake does not have it.
    """
    if not done.returncode and (id := re.search(r"\bid (\S+)", done.stdout)):
        return "queued", f"is queued as {id[1]}. It is not scored yet; scoring runs daily.", id[1]
    message = " ".join(secrets.redact(done.stderr or done.stdout).split()).removeprefix("✗ ")[:300]
    message = processes.output_tail(done.stderr, 1) if message.startswith("Traceback") else message
    if status := re.match(r"endpoint returned HTTP (4(?!08)\d\d)", message):
        return "refused", f"was refused: {message}. {_ADVICE.get(status[1], '')}".strip(), None
    if "non-JSON" in message:
        return "refused", f"met a page that is not the intake. {_ADVICE['401']}", None
    if message.startswith("<urlopen") and _NEVER_LEFT.search(message):
        return "refused", f"could not connect: {message}.", None
    return "unknown", f"got no clear answer ({message}). It may be queued, so it is not retried.", None
