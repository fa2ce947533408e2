"""An evidence bundle: a run that someone else can verify and report on, offline."""

import tarfile
from pathlib import Path

from benchgate.audit import checks, listing
from benchgate.errors import BadInput, GuardStop
from benchgate.mining import privacy
from benchgate.operations import sources
from benchgate.runs import folder
from benchgate.runs.folder import Run
from benchgate.util import files

_ALSO_PACKED = ("state.json", "waivers.json")


def export(run: Run, target: Path, *, include_private: bool = False) -> str:
    """Write `target` and a .sha256 file beside it, and return the checksum."""
    if target.exists() or target.resolve().is_relative_to(run.folder):
        raise BadInput(f"{target} already exists, or is inside the run. Name another file with --output.")
    with run.owned():
        privacy.refuse_unless_asked(privacy.private_trials_in(run), include_private=include_private)
        audit = checks.audit(run.folder, sources.of_run)
        checks.require_own_secrets(audit)
        if audit.blocking:
            found = listing.describe(audit.blocking, folder=run.folder)
            raise GuardStop(f"The audit blocks this export:{found}")
        inventory = (run.report / folder.INVENTORY).read_text().splitlines()
        names = [line.partition("  ")[2] for line in inventory]
        names += [name for name in audit.checksums if name.startswith("report/") or name in _ALSO_PACKED]
        draft = target.with_name(f".{target.name}.part")
        with tarfile.open(draft, "w:gz") as tar:
            for name in dict.fromkeys(names):
                tar.add(run.folder / name, f"{run.id}/{name}", filter=_without_owner)
        draft.replace(target)
    checksum = files.file_digest(target)
    files.write_text(target.with_name(f"{target.name}.sha256"), f"{checksum}  {target.name}\n")
    return checksum


def _without_owner(item: tarfile.TarInfo) -> tarfile.TarInfo:
    return item.replace(uid=0, gid=0, uname="", gname="", deep=False)
