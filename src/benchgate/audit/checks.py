"""Audit a run or any Harbor job: its secrets, and whether its books agree."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from benchgate.audit import task_files
from benchgate.audit.scan import Finding, Scanner
from benchgate.errors import BadInput
from benchgate.meter import ledger
from benchgate.results import summary
from benchgate.results.outcomes import Collect
from benchgate.router import config, evidence, references
from benchgate.runs import approval, trust
from benchgate.runs.folder import INVENTORY, Run
from benchgate.util import files, secrets, trees
from benchgate.util.files import Json

SHORTEST_SECRET = 8
"""A shorter value would match by chance."""
_NO_SECRETS = ("config", "withheld", "settings")
"""Where a routing lists its variables that hold only a host or a setting."""


@dataclass
class Audit:
    findings: list[Finding]
    checksums: dict[str, str]
    unchecked: list[str]
    """The run's own secrets that cannot be read here, and so were not searched for."""

    @property
    def blocking(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocks]


def _run_of(folder: Path) -> Run | None:
    runs = map(Run, (folder, *folder.parents[:2]))
    return next((run for run in runs if run.exists and approval.history(run)), None)


def _references(terms: Json) -> Iterator[str]:
    """Yield the secrets that a plan names.

    Every workload calls them by the same keys, wherever it keeps them.
    """
    for place, value in trees.leaves(terms):
        holder, name = (None, *place)[-2:]
        if holder == "credentials" and name in (trees.dig(terms, *place[:-2], *_NO_SECRETS) or ()):
            continue
        if holder == "host_variables" and secrets.is_secret_field((value,)):
            yield f"env:{value}"
        elif name in ("key", "token", "records") or holder == "credentials":
            with suppress(ValueError):
                yield secrets.check_reference(str(value))


def own_secrets(
    run: Run | None, extra: list[str], *, offline: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Return values by reference, and the references that cannot be read.

    `offline` asks no server for one.
    """
    terms = approval.latest_plan(run).terms.as_json() if run else {}
    routers = terms.get("routers") or {}
    routings = (routers.get("routings") or {}).values()
    named = {
        str(value).partition(":")[2] for place, value in trees.leaves(routers) if place[-1] == "credential"
    }
    result = {reference: secrets.resolve(reference) for reference in extra}
    result |= {f"env:{name}": os.environ[name] for name in named & os.environ.keys()}
    unchecked = []
    for reference in dict.fromkeys(_references(terms)):
        if offline and not reference.startswith(("env:", "file:")):
            unchecked.append(reference)
            continue
        try:
            value = secrets.resolve(reference)
        except BadInput:
            unchecked.append(reference)
        else:
            is_database = reference == routers.get("records")
            result |= _database_secrets(reference, value) if is_database else {reference: value}
    for routing in (routing for routing in routings if routing["path"]):
        try:
            result |= _config_secrets(routing)
        except BadInput:
            unchecked.append(routing["path"])
    return {name: value for name, value in result.items() if len(value) >= SHORTEST_SECRET}, unchecked


def _config_secrets(routing: Json) -> dict[str, str]:
    """Return the keys of a routing config, as its file is now.

    The plan of a release up to 0.3.1 does not name them all, since it held some of their values.
    """
    path = Path(routing["path"])
    names = config.Config.model_validate(routing["config"]).secret_variables
    written = {}
    if path.is_file() or references.LITERAL in str(routing["config"]):
        written = config.written_secrets(path, os.environ.get)
        with suppress(BadInput):
            names += config.load(path, strict=False).secret_variables
    found = {f"env:{name}": os.environ[name] for name in names if name in os.environ}
    return found | {f"{path} ({place})": key for place, key in written.items() if key not in found.values()}


def _database_secrets(reference: str, url: str) -> dict[str, str]:
    """Return a PostgreSQL URL, and its password alone. The path of a SQLite file is no secret."""
    if not url.startswith(("postgres://", "postgresql://")):
        return {}
    written = re.search(r"://[^/:@]*:([^/]+)@|[?&]password=([^&]+)", url)
    password = unquote(written[1] or written[2]) if written else ""
    if re.fullmatch("[a-z]{,12}", password):  # a word such as `bitrouter` is in every run, by chance
        return {reference: url}
    return {reference: url, f"{reference} (its password)": password}


def audit(
    folder: Path, collect: Collect, *, extra_secrets: list[str] | None = None, any_run: bool = True
) -> Audit:
    """Search a folder, or one file of JSON Lines, and hold a run's report against what `collect` reads.

    Without `any_run`, only the plan of the user's own run can have a server asked for a secret.
    """
    if not folder.is_dir() and not (folder.is_file() and folder.suffix.lower() in (".jsonl", ".ndjson")):
        raise BadInput(f"{folder} is not a folder. Unpack a bundle before auditing it.")
    run = _run_of(folder)
    is_trusted = any_run or (run and trust.is_own(run))
    own, unchecked = own_secrets(run, extra_secrets or [], offline=not is_trusted)
    scanner = Scanner(own)
    scan = scanner.folder(folder)
    findings = judged(scan.findings, folder, scanner, home=run.folder if run else folder)
    for name in unchecked:
        kind = f"the secret at {name} cannot be read here, so only patterns could find it"
        findings.append(Finding(".", None, kind, "review"))
    if private := [name for name in scan.checksums if {"agent", "artifacts"} & set(Path(name).parts[:-1])]:
        kind = f"prompts, model output or code, which may be private (this and {len(private) - 1} more files)"
        findings.append(Finding(scanner.shown(private[0]), None, kind, "review"))
    if run and run.folder == folder:
        findings += [
            Finding(scanner.shown(name), None, why, "integrity")
            for name, why in _disagreements(run, scan.checksums, collect)
        ]
    return Audit(sorted(findings, key=lambda finding: not finding.blocks), scan.checksums, unchecked)


def judged(findings: list[Finding], folder: Path, scanner: Scanner, *, home: Path) -> list[Finding]:
    """Return the findings under `folder`, allowing for the tasks' own files and the waivers of `home`."""
    recorded = waivers(home)
    waived = {item.fingerprint for item in findings if item.match_fingerprint in recorded} | set(recorded)
    findings = [replace(item, level="waived") if item.fingerprint in waived else item for item in findings]
    return task_files.excuse(findings, folder, scanner, run_folder=home)


def require_own_secrets(audit: Audit) -> None:
    """Refuse an audit that could not read the run's own secrets.

    Before a run leaves this machine. No pattern is sure to find a secret that was not searched for.
    """
    if audit.unchecked:
        raise BadInput(
            "The audit must search for the run's own secrets, "
            f"and cannot read {', '.join(audit.unchecked)} here. Provide them as for the run."
        )


def _disagreements(run: Run, checksums: dict[str, str], collect: Collect) -> Iterator[tuple[str, str]]:
    inventory = run.report / INVENTORY
    if not inventory.is_file():
        yield "report", "there is no report yet, so nothing can be verified; run `benchgate report`"
        return
    lines = (line.partition("  ") for line in inventory.read_text(errors="replace").splitlines())
    listed = {name: digest for digest, _, name in lines}
    for name, digest in listed.items():
        if name not in checksums:
            yield name, "it is in the inventory, but missing"
        elif checksums[name] != digest:
            yield name, "it has changed since the report"
    for name in checksums.keys() - listed.keys():
        if name.startswith("jobs/") and not (run.folder / name).is_symlink():
            yield name, "it was added after the report"
    yield from _unfounded_figures(run, collect)


def _unfounded_figures(run: Run, collect: Collect) -> Iterator[tuple[str, str]]:
    """Hold the report against the ledger and the records. A later release's new figures are no difference."""
    try:
        calls = {call.id: call for call in ledger.read(run.ledger)}
        for id, record in evidence.readings(run).items():
            if id not in calls:
                yield "router/records.jsonl", f"the record {id} has no call in the ledger"
            elif record.usage and calls[id].usage and record.usage != calls[id].usage:
                yield "ledger.jsonl", f"the call {id} has other token counts than the router's record"
        written, fresh = files.read_json(run.report / "report.json"), summary.summarize(collect(run))
    except BadInput as error:
        yield "ledger.jsonl", str(error)
        return
    for part in ("routes", "comparisons", "spend"):
        then, now = (trees.rewrite(side.get(part), _rounded) for side in (written, fresh))
        if difference := trees.difference(then, trees.with_keys_of(then, now), most=2):
            why = f"its {part} do not follow from the trials, ledger and records: {'; '.join(difference)}"
            yield "report/report.json", why


def _rounded(_: trees.Place, value: object) -> object:
    return round(value, 9) if isinstance(value, float) else value


def _waiver_file(folder: Path) -> Path:
    """Beside a run's other records. A job from elsewhere is never written to."""
    if Run(folder).exists:
        return folder / "waivers.json"
    return files.home() / "waivers" / f"{files.digest(str(folder))[:24]}.json"


def waivers(folder: Path) -> Json:
    return files.read_json(path)["waivers"] if (path := _waiver_file(folder)).exists() else {}


def waive(folder: Path, audit: Audit, fingerprint: str, *, reason: str, by: str) -> None:
    matching = [finding for finding in audit.findings if finding.fingerprint == fingerprint]
    if not matching:
        raise BadInput(
            f"No finding has the fingerprint {fingerprint}. "
            "The run's own secrets have none, and cannot be waived."
        )
    folder = run.folder if (run := _run_of(folder)) else folder
    record = {"kind": matching[0].kind, "reason": reason, "by_claimed": by, "at": files.now()}
    files.write_json(_waiver_file(folder), {"waivers": waivers(folder) | {fingerprint: record}})
