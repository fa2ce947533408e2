"""A run, or a submission.json by itself, as a study. Bugs are counted, so there is no mean to show."""

from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.meter import ledger
from benchgate.results import accounting, faults, joins
from benchgate.results.figures import RunSpend
from benchgate.results.outcomes import Study, Table, WorkloadSection
from benchgate.runs import approval
from benchgate.runs.events import DISTURBANCES, Event, Invocation
from benchgate.runs.folder import Run
from benchgate.top50 import checkout, result, submission
from benchgate.top50.events import EpisodesStarted, ImageReady, Preflight, PullFailed, RunnerEnded, Uploaded
from benchgate.top50.result import Top50Result
from benchgate.top50.submission import EPISODES
from benchgate.top50.terms import Top50Terms
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.markup import count

_DIAGNOSTICS = "Diagnostics only. The board ranks by verified bugs and by nothing else."


def read(path: Path) -> Study | None:
    if not submission.looks_like_one(path):
        return None
    result = Top50Result(path=path, summary=submission.read(path))
    limit = "Rankability is the file's own word. `benchgate top50 validate` asks the benchmark's validator."
    return Study(
        title=f"Top50: {result.summary.model}",
        arms=[],
        provenance=[("Source", str(path))],
        limits=[limit],
        own=present(result),
    )


def _headline(result: Top50Result, verified: tuple[int, Path] | None, *, live: bool) -> str:
    summary, why_not = result.summary, result.unrankable
    done = f"{summary.completed} of {EPISODES} episodes"
    if summary.claimed_bugs is None:
        ended = "is still running," if live else "ended in run_error" if summary.run_error else "stopped"
        return f"{summary.model} {ended} after {done}, so it has no count of bugs."
    checked = f"{verified[0]} verified" if verified else "not yet verified"
    rank = f"It cannot be ranked: {'; '.join(why_not)}." if why_not else "It is rankable."
    return f"{summary.model} claims {count(summary.claimed_bugs, 'bug')} in {done}, {checked}. {rank}"


def present(
    result: Top50Result, verified: tuple[int, Path] | None = None, *, live: bool = False
) -> WorkloadSection:
    """Present a result. The checkpoint of a `live` run says run_error, though nothing has failed."""
    summary, why_not = result.summary, result.unrankable
    claimed, done = summary.claimed_bugs, f"{summary.completed} of {EPISODES}"
    partial = f" ({len(summary.claims)} so far in the checkpoint)" if summary.claims else ""
    verdict = result.verdict and ("accepts it" if result.verdict.valid else "; ".join(result.verdict.reasons))
    rows = [
        ["Completed episodes", done],
        ["Rankable", "not yet" if live else f"no: {'; '.join(why_not)}" if why_not else "yes"],
        *([["Run error", summary.run_error]] if summary.run_error and not live else []),
        ["Claimed bugs", f"unknown{partial}" if claimed is None else str(claimed)],
        ["Verified bugs", f"{verified[0]}, by {verified[1]}" if verified else "unknown until it is scored"],
        ["Cap hits", ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in summary.cap_hits.items())],
        ["Validator", verdict or "not run"],
        ["File", str(result.path)],
    ]
    contract = [[name, value or "unknown"] for name, value in summary.contract.model_dump().items()]
    tokens = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in (summary.tokens or {}).items())
    return WorkloadSection(
        headline=_headline(result, verified, live=live),
        tables=[
            Table("Result", ["Figure", "Value"], rows, "A cap hit is an episode that used all of a counter."),
            Table("Contract", ["Field", "Value"], [["model", summary.model], *contract]),
            Table("Diagnostics", ["Figure", "Value"], [["Tokens", tokens or "unknown"]], _DIAGNOSTICS),
        ],
        data={
            "model": summary.model,
            "contract": summary.contract.model_dump(),
            "completed": summary.completed,
            "claimed_bugs": claimed,
            "verified_bugs": verified[0] if verified else None,
            "rankable": not why_not,
            "unrankable_because": why_not,
            "run_error": None if live else summary.run_error,
            "cap_hits": summary.cap_hits,
            "tokens": summary.tokens,
            "validator": result.verdict
            and {"valid": result.verdict.valid, "reasons": result.verdict.reasons},
            "submission": str(result.path),
        },
        scored=False,
        resumable=False,
    )


def _result_so_far(run: Run, terms: Top50Terms | None) -> tuple[Top50Result | None, bool]:
    """Return the kept result or else the runner's checkpoint, and whether the runner is still at work."""
    if (kept := result.of(run)) or not terms or not run.events.last(EpisodesStarted):
        return kept, False
    with suppress(BadInput):
        summary = submission.read(terms.submission)
        live = run.state()["state"] == "running" and "incomplete after" in str(summary.run_error)
        return Top50Result(path=terms.submission, summary=summary), live
    return None, False


def study(run: Run) -> Study:
    plan = approval.latest_plan(run)
    terms = None if plan.action == "publish" else Top50Terms.of(plan)
    submitted, live = _result_so_far(run, terms)
    uploads = [upload for upload in run.events.of(Uploaded) if upload.state != "sending"]
    ids = [upload.submission_id for upload in uploads if upload.submission_id]
    verified = None
    if submitted and submitted.checkout:
        verified = checkout.verified(submitted.checkout, submitted.summary.digest, ids)
    own = present(submitted, verified, live=live) if submitted else _nothing_yet(run)

    image = run.events.last(ImageReady)
    limits = [*plan.notes.unmetered, *run.events.texts(*DISTURBANCES, PullFailed)]
    if image and image.origin != "pulled":
        own.headline = ("Local image, not for upload: " if submitted else "") + str(own.headline)
        limits.append(
            "The image is not the published one, whatever the runner certifies. It is never uploaded."
        )
    own.data |= {"image": image and image.origin, "upload": uploads[-1].state if uploads else None}

    def told(kind: type[Event]) -> str:
        return "\n".join(run.events.texts(kind))

    provenance = [
        *plan.notes.provenance,
        ("Image", told(ImageReady)),
        ("Preflight", told(Preflight)),
        accounting.approvals(run),
        ("Invocations", told(Invocation)),
        ("Uploaded", "\n".join(upload.text for upload in uploads) or "nothing"),
    ]
    calls, spend = ledger.read(run.ledger), None
    if terms:
        spend = accounting.spend(plan, calls)
        _add_diagnostics(own, run, calls, spend)
    whole = Study(
        title=f"Top50: {terms.model.name if terms else own.data['model']}",
        arms=[],
        simulated=plan.notes.simulated,
        provenance=[(label, text) for label, text in provenance if text],
        limits=limits,
        spend=spend,
        timeline=joins.timeline(calls),
        root=run.folder,
        own=own,
    )
    return accounting.attributed(run, whole)


def _nothing_yet(run: Run) -> WorkloadSection:
    data: Json = {
        "completed": 0,
        "claimed_bugs": None,
        "verified_bugs": None,
        "rankable": False,
        "submission": None,
    }
    own = WorkloadSection(data=data, scored=False, resumable=False)
    preflight = run.events.last(Preflight)
    if run.events.last(EpisodesStarted):
        own.headline = "The runner has left no checkpoint that can be read, so there is no count of bugs."
    elif preflight and preflight.passed:
        own.headline = "The preflight passed. No episode has run."
        own.ready = f"The episodes need an approval of their own: {run.resume_command}"
    else:
        own.headline = f"The preflight {'failed' if preflight else 'has not ended'}. No episode has run."
    return own


def _add_diagnostics(own: WorkloadSection, run: Run, calls: list[ledger.Call], spend: RunSpend) -> None:
    started, ended = run.events.last(EpisodesStarted), run.events.last(RunnerEnded)
    seconds = None
    if started and ended:
        took = datetime.fromisoformat(ended.at) - datetime.fromisoformat(started.at)
        seconds = round(took.total_seconds())
    served = Counter(
        (f"{call.provider}:" if call.provider else "") + call.served for call in calls if call.served
    )
    sent = [call for call in calls if call.phase == "run"]
    failed = sum(bool(faults.of_call(call)) for call in sent)
    own.data |= {"seconds": seconds, "served": dict(served.most_common()), "failed_requests": failed}
    if failed and own.data["claimed_bugs"] is not None:
        lost = f"Faults failed {failed:,} of its {count(len(sent), 'request')}, which may have cost it bugs."
        own.headline = f"{own.headline} {lost}"
    rows = [
        ["Time", "unknown" if seconds is None else f"{seconds // 60} min {seconds % 60} s"],
        ["Failed requests", f"{failed:,} of {len(sent):,}"],
        ["Cost", money.show_usd(spend["spend_usd"])],
        ["Calls served by", ", ".join(f"{name} {n}" for name, n in served.most_common()) or "unknown"],
    ]
    for table in own.tables:
        if table.title == "Diagnostics":
            table.rows.extend(rows)
