"""This machine's copy of a run that lives in a bucket, and how it is brought up to date."""

import socket
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from benchgate.errors import BadInput
from benchgate.runs import mirrored_files
from benchgate.runs.mirrored_files import LEDGER, STATE, Part, Stamp
from benchgate.store import lease, location
from benchgate.store.lease import Allowance, SeenLease
from benchgate.util import files, jsonl

LEASES = ".leases"
TRANSFERS = 8


class Manifest(BaseModel):
    """What this copy knows of the store."""

    versions: dict[str, str] = {}
    stamps: dict[str, Stamp | None] = {}
    """Each file as it was here when it last equalled the stored one."""
    term: int | None = None
    """The lease's term, from when this copy takes the run until all that it wrote is uploaded."""
    lease_version: str | None = None
    part: Part = Part.SUMMARY
    """That much is up to date for as long as the lease has that version."""


def in_parallel[T](work: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(work, items))  # which cancels the rest when one fails


class WorkingCopy:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.store = location.store_of(folder.parent)
        self.lease_key = f"{LEASES}/{folder.name}.json"
        self.stop_key = f"{LEASES}/{folder.name}.stop"
        self.holder = f"{socket.gethostname()} ({files.digest(str(folder))[:6]})"
        self._manifest_file = folder / ".mirror.json"

    def key(self, name: str) -> str:
        return f"{self.folder.name}/{name}"

    def manifest(self) -> Manifest:
        with suppress(BadInput, ValidationError):
            return Manifest.model_validate(files.read_json(self._manifest_file))
        return Manifest()

    def keep(self, manifest: Manifest) -> None:
        files.write_json(self._manifest_file, manifest.model_dump(mode="json"))

    def locked(self) -> FileLock:
        """Keep other processes on this machine from downloading meanwhile."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return FileLock(self.folder / ".mirror.lock")

    def is_ahead(self, seen: SeenLease) -> bool:
        """Say whether this copy's process died as the run's last owner, perhaps before its last upload."""
        is_ours = (seen.record.holder, seen.record.term) == (self.holder, self.manifest().term)
        return is_ours and not seen.record.is_released

    def is_leased_elsewhere(self) -> bool:
        seen = lease.read(self.store, self.lease_key)
        return bool(seen and seen.is_held and not self.is_ahead(seen))

    def is_current(self, part: Part, lease_version: str | None) -> bool:
        manifest = self.manifest()
        return lease_version is not None and manifest.lease_version == lease_version and manifest.part >= part

    def refresh(self, part: Part, is_owned_here: Callable[[], bool]) -> None:
        """Download what has changed, unless the copy is itself the newest record of the run."""
        seen = lease.read(self.store, self.lease_key)
        if seen and self.is_current(part, seen.version):
            return
        if not seen and not self.store.read(self.key(STATE)):
            return
        with self.locked():
            seen = lease.read(self.store, self.lease_key)
            if is_owned_here() or (seen and self.is_ahead(seen)):
                return
            manifest = self.download(part)
            if seen and not seen.is_held:
                if part >= Part.STATUS and self.count_lost_calls(seen.record.allowance):
                    manifest.versions[LEDGER] = ""  # its owner may yet come back with the whole ledger
                manifest.lease_version = seen.version
                manifest.part = part
            self.keep(manifest)

    def count_lost_calls(self, allowance: Allowance) -> bool:
        """Note in the ledger the most that a lost worker may have used, and say whether there was any."""
        if allowance == Allowance():
            return False
        jsonl.append(self.folder / LEDGER, {"event": "lost", "at": files.now(), **allowance.model_dump()})
        return True

    def download(self, part: Part) -> Manifest:
        """Fetch what differs from the store, while `locked`. Return the manifest to keep."""
        manifest = self.manifest()
        if manifest.term is not None:
            self._set_aside_what_was_overtaken(manifest)
        manifest.lease_version = None

        def get(name: str) -> None:
            if stored := self.store.read(self.key(name)):
                files.write_bytes(self.folder / name, stored.data, durable=False)
                manifest.versions[name] = stored.version
                manifest.stamps[name] = mirrored_files.stamp(self.folder / name)

        get(STATE)  # first, so that it promises nothing that the other files lack
        listed = self._listed(part)
        changed = [
            name
            for name, version in listed.items()
            if name != STATE
            and (version != manifest.versions.get(name) or not self._is_whole(name, manifest))
        ]
        in_parallel(get, changed)
        for name in manifest.versions.keys() - listed.keys():
            if mirrored_files.part_of(name) <= part:
                (self.folder / name).unlink(missing_ok=True)
                self._remove_empty_folders(name)
                del manifest.versions[name]
                manifest.stamps.pop(name, None)
        return manifest

    def _is_whole(self, name: str, manifest: Manifest) -> bool:
        """Say whether a file is still here. A download is not synced, so a power cut may have emptied it."""
        now = mirrored_files.stamp(self.folder / name)
        return now is not None and (now[0] > 0 or now == manifest.stamps.get(name))

    def _listed(self, part: Part) -> dict[str, str]:
        listed = self.store.versions(self.folder.name, deep=part == Part.WHOLE)
        for inner in mirrored_files.FOLDERS_OF_A_STATUS:
            if f"{inner}/" in listed:
                versions = self.store.versions(self.key(inner))
                listed |= {f"{inner}/{name}": version for name, version in versions.items()}
        return {
            name: version
            for name, version in listed.items()
            if mirrored_files.is_mirrored(name) and mirrored_files.part_of(name) <= part
        }

    def _remove_empty_folders(self, name: str) -> None:
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (self.folder / parent).rmdir()

    def _set_aside_what_was_overtaken(self, manifest: Manifest) -> None:
        """Move what this copy never uploaded out of the run, since another worker went on without it."""
        for name in list(mirrored_files.walk(self.folder)):
            if mirrored_files.stamp(self.folder / name) != manifest.stamps.get(name):
                target = self.folder / ".overtaken" / str(manifest.term) / name
                target.parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).replace(target)
                self._remove_empty_folders(name)
        manifest.term = None
