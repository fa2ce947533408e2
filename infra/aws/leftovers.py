"""`aws status` and `aws destroy`: what runs have left, by their tags, and which of it may be removed."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchgate.aws import journal
from benchgate.aws.journal import Scope
from benchgate.aws.terms import AwsTerms
from benchgate.errors import BadInput, BenchgateError
from benchgate.infra.aws import cleanup, deploy, inventory
from benchgate.infra.aws.cleanup import Left
from benchgate.infra.aws.cloud import Cloud, explained
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.util import files

_NOT_NAMED = "It was not named."


@dataclass
class Outcome:
    removed: list[str] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)
    """What exists, and with an error, what could not be asked about or removed."""


def scopes_of(run: Run) -> list[Scope]:
    """Return where a run may have something, by its journal and by its approved plan."""
    result = [Scope(entry.authority, (entry.kind,)) for entry in journal.entries(run)]
    with suppress(BadInput):
        terms = AwsTerms.of(approval.latest_plan(run))
        host, boxes = terms.host, terms.sandboxes
        planned = journal.scopes(
            host.asked if host else None, host.secrets if host else {}, boxes.asked if boxes else None
        )
        result = planned + result
    return result


def is_settled(run: Run) -> bool:
    """Say whether its own clean-up has already waited for AWS's listings."""
    return bool(journal.entries(run)) and all(entry.kept for entry in journal.unremoved(run))


def _as_recorded(item: Left, run: Run | None) -> Left:
    """Add what the journal knows to a resource.

    The journal knows more than the tags do, such as when a thing was made and that it is kept.
    """
    for entry in reversed(journal.entries(run) if run else []):
        if entry.kind == item.entry.kind and (entry.kind == "sandboxes" or entry.name == item.entry.name):
            return replace(item, entry=replace(entry, facts=entry.facts | item.entry.facts))
    return item


def status(scopes: list[Scope], local: list[Run], *, only: str | None = None, settled: bool) -> list[Left]:
    """List what is left in AWS.

    Changes nothing. Unless `settled`, an empty answer is believed only when it is given again later.
    """

    def ask() -> list[Left]:
        by_id = {run.id: run for run in local}
        found, unanswered = inventory.take(scopes)
        result = [item for item in found if only in (None, item.run_id)]
        return [*(_as_recorded(item, by_id.get(item.run_id)) for item in result), *unanswered]

    if (result := ask()) or settled:
        return result
    time.sleep(cleanup.SETTLE_SECONDS)
    return ask()


def _sweep(scopes: list[Scope], spared: Callable[[str, list[Left]], str | None], settled: float) -> Outcome:
    """Remove by tag until a listing that can be believed shows nothing more to remove.

    `spared` gives the reason, if any, to leave a run's things alone.
    """
    removed: list[str] = []
    tried: dict[tuple[str, ...], str | None] = {}
    reasons: dict[str, str | None] = {}
    while True:
        believable = time.monotonic() >= settled
        found, unanswered = inventory.take(scopes)
        for id in {item.run_id for item in found} - set(reasons):
            reasons[id] = spared(id, [item for item in found if item.run_id == id])
        due = [item for item in found if not reasons[item.run_id] and tuple(item.ids) not in tried]
        for item in due:
            tried[tuple(item.ids)] = None
            try:
                with explained():
                    removed += cleanup.delete(Cloud(item.entry.authority), item.run_id, item.entry)
            except BenchgateError as error:
                tried[tuple(item.ids)] = str(error)
        if believable and not due:
            errors = (reasons[item.run_id] or tried[tuple(item.ids)] for item in found)
            stays = [replace(item, error=error) for item, error in zip(found, errors, strict=True)]
            return Outcome(removed, [*stays, *unanswered])
        if not due:
            time.sleep(max(settled - time.monotonic(), 0))


def destroy_run(run: Run, *, with_records: bool) -> Outcome:
    """Finish the run's own clean-up, then remove whatever else carries its tags."""
    wait = 0 if journal.entries(run) else cleanup.SETTLE_SECONDS
    with run.owned():
        removed, failed = deploy.finish(run, with_records=with_records)
        settled = time.monotonic() + wait
        swept = _sweep(scopes_of(run), lambda id, _: None if id == run.id else _NOT_NAMED, settled)
    left = [_as_recorded(item, run) for item in swept.left if item.error != _NOT_NAMED]
    kinds = {item.entry.kind for item in left}
    left += [item for item in failed if item.entry.kind not in kinds]
    return Outcome([*removed, *swept.removed], left)


def _folder_of(run_id: str) -> Path | None:
    """Return where a run was started, if it was started under this user, even if its folder is gone."""
    entries = (files.home() / "runs").glob("*.json")
    return next((Path(files.read_json(path)["folder"]) for path in entries if path.stem == run_id), None)


def destroy_for_spec(
    scopes: list[Scope], spec: Path, output: Path, named: list[str], *, with_records: bool
) -> Outcome:
    """Remove what runs have left in a spec's accounts, but nothing of a run that may still be going.

    Other people's runs carry the same tags. So a run must be `named`, be known here as this spec's, or be
    past its deadline.
    """
    settled = time.monotonic() + cleanup.SETTLE_SECONDS
    removed: list[str] = []
    local = {run.id: run for run in (*registry.known(), *registry.under(output))}

    def spared(id: str, items: list[Left]) -> str | None:
        if named and id not in named:
            return _NOT_NAMED
        if run := local.get(id):
            if not named and Path(run.recorded().get("spec", "")).resolve() != spec.resolve():
                return f"It is of another spec. `benchgate aws destroy {id}` removes it."
            try:
                owned.enter_context(run.owned())  # to the end, so that no resume starts meanwhile
                removed.extend(deploy.finish(run, with_records=with_records)[0])
            except BenchgateError as error:
                return str(error)
            return None
        deadlines = [item.entry.facts.get("deadline") for item in items]
        over = all(deadline and deadline < files.now() for deadline in deadlines)
        folder = _folder_of(id)
        if named or over or (folder and folder.parent == output and not folder.exists()):
            return None
        return f"Its run may still be going on another machine. If it is not, add `--run {id}`."

    with ExitStack() as owned:
        swept = _sweep(scopes, spared, settled)
    left = [_as_recorded(item, local.get(item.run_id)) for item in swept.left if item.error != _NOT_NAMED]
    return Outcome([*removed, *swept.removed], left)
