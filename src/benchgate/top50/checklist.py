"""What stands between a run and the benchmark's intake."""

from pathlib import Path

from benchgate.audit.checklist import PERSON, Item
from benchgate.errors import BadInput
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.top50 import checkout, result
from benchgate.top50.events import ImageReady
from benchgate.top50.terms import Top50Terms, kept_file

MAX_UPLOAD_BYTES = 25 << 20


def result_of(run: Run) -> result.Top50Result:
    if not (kept := result.of(run)):
        raise BadInput(f"Run {run.id} has no submission yet. See `benchgate status {run.id}`.")
    if not kept_file(run).is_file():
        raise BadInput(f"Run {run.id} lacks its copy of the submission, which an export leaves out.")
    return kept


def items(run: Run, folder: Path | None = None) -> list[Item]:
    """Check a result against the upload's conditions.

    The validator and the version are asked afresh, of `folder` or else of the run's own checkout.
    """
    submitted = result_of(run)
    assert submitted.checkout
    source = checkout.inspect(folder or submitted.checkout)
    verdict, version = checkout.validate(source.path, kept_file(run)), checkout.version(source.version)
    summary, image = submitted.summary, run.events.last(ImageReady)

    def item(name: str, passes: bool, detail: str) -> Item:
        return Item(name, "pass" if passes else "fail", detail)

    size = summary.upload_bytes
    listed = [
        item("rankable", not summary.unrankable, "; ".join(summary.unrankable) or "whole, and certified"),
        item("validator", verdict.valid, "; ".join(verdict.reasons) or "it accepts the file"),
        Item("version", {"match": "pass", "mismatch": "fail"}.get(version.state, PERSON), str(version)),
        item("size", size <= MAX_UPLOAD_BYTES, f"{size:,} bytes, of at most {MAX_UPLOAD_BYTES:,}"),
    ]
    if not image:
        unknown = "benchgate did not make this file. Upload it only if the published image made it."
        return [*listed, Item("image", PERSON, unknown)]
    terms = Top50Terms.of(approval.latest_plan(run))
    simulated, state = terms.routers.simulated, run.recorded()["state"]
    local = "; only the published image's results are uploaded" if image.origin != "pulled" else ""
    return [
        *listed,
        item("image", not local, image.text + local),
        item("models", not simulated, "simulated" if simulated else "not simulated by benchgate"),
        item("run", state == "completed", f"its state is {state}"),
    ]
