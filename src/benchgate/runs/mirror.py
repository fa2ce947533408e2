"""Own a run that lives in a bucket: hold its lease, and upload its files as it goes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchgate.errors import BenchgateError
from benchgate.runs import background, mirrored_files
from benchgate.runs.mirrored_files import LEDGER, RESULT, STATE, Part, Stamp
from benchgate.runs.working_copy import Manifest, WorkingCopy, in_parallel
from benchgate.store import location
from benchgate.store.base import Conflict, StoreError
from benchgate.store.lease import RENEWALS, Lease
from benchgate.util import files, secrets
from benchgate.util.logs import log

HANDOVER_SECONDS = 10
"""A worker that has just suspended its flow is still uploading."""
MAX_FILE_BYTES = 1 << 30
IDLE_FACTOR = 20
"""However large the run, finding what to upload takes about a twentieth of its time at most."""

_owned: dict[Path, "Mirror"] = {}


def mirror_of(folder: Path) -> "Mirror | None":
    """Return the mirror of a run that this process owns in a bucket."""
    return _owned.get(folder)


@contextmanager
def mirrored(copy: WorkingCopy, patience: float) -> Iterator[None]:
    """Take the run's lease and download it. When the block ends, upload the rest and release it."""
    term = copy.manifest().term
    lease = Lease(copy.store, copy.lease_key, copy.holder, patience=patience + HANDOVER_SECONDS, term=term)
    is_uploaded = False
    try:
        mirror = Mirror(copy, lease, _taken_over(copy, lease))
        _owned[copy.folder] = mirror
        try:
            with background.every(mirror.pause, mirror.keep_up):
                yield
        finally:
            del _owned[copy.folder]
            mirror.upload_the_rest()
            is_uploaded = True
    finally:
        with suppress(StoreError):  # the lease then runs out, and the next owner counts its allowance
            lease.close(release=is_uploaded)
            if is_uploaded:
                copy.keep(copy.manifest().model_copy(update={"term": None}))


def _taken_over(copy: WorkingCopy, lease: Lease) -> Manifest:
    copy.store.delete(copy.stop_key)
    with copy.locked():
        manifest = copy.manifest()
        if manifest.term != lease.record.term:
            manifest = copy.download(Part.WHOLE)
            copy.count_lost_calls(lease.record.allowance)
            manifest.term = lease.record.term
            copy.keep(manifest)
    return manifest


class Mirror:
    def __init__(self, copy: WorkingCopy, lease: Lease, manifest: Manifest) -> None:
        self.lease = lease
        self.pause = lease.record.seconds / RENEWALS
        self.keep_evidence: Callable[[], None] = lambda: None
        """Writes what finished trials need from outside the run's files, before they are uploaded."""
        self._copy = copy
        self._manifest = manifest
        self._lock = threading.Lock()
        self._left_out: set[str] = set()
        self._due = 0.0

    def keep_up(self) -> None:
        """Pass on a request to stop, and upload what is finished if that is due."""
        with suppress(BenchgateError, OSError):  # the next upload makes up for this one
            if self._copy.store.read(self._copy.stop_key):
                (self._copy.folder / ".stop").touch()
            began = time.monotonic()
            if began >= self._due:
                cpu_before = time.thread_time()  # leaves out the transfers, which putting off would not save
                self.upload(finished_only=True)
                self._due = began + min(IDLE_FACTOR * (time.thread_time() - cpu_before), 10 * self.pause)

    def upload_the_rest(self) -> None:
        try:
            self.upload()
        except StoreError as error:
            raise StoreError(
                f"{error} The run's last files are only in {self._copy.folder}. Unless another worker goes "
                f"on with it first, `benchgate stop {location.name_of(self._copy.folder)}` here uploads them."
            ) from None

    def upload(self, *, finished_only: bool = False) -> None:
        """Upload what has changed, so that the stored run is whole wherever this is cut off.

        A file that speaks of others is read before them and uploaded after them: the state and the notices
        speak of trials, and a trial's result of its logs, its calls and their records.
        """
        with self._lock:
            self.lease.confirm()
            top = [name for name in mirrored_files.walk(self._copy.folder, lambda _: False) if name != LEDGER]
            top.sort(key=lambda name: name != STATE)
            records = {name: self._read(name) for name in top if self._has_changed(name)}
            found = self._copy.folder.glob(f"jobs/*/*/{RESULT}")
            names = (path.relative_to(self._copy.folder).as_posix() for path in found)
            results = {name for name in names if self._has_changed(name)}
            if finished_only and (results or any(name.endswith(".jsonl") for name in records)):
                self.keep_evidence()

            def enter(folder: str) -> bool:
                return (
                    not (finished_only and mirrored_files.is_trial(folder)) or f"{folder}/{RESULT}" in results
                )

            rest = [
                name
                for name in mirrored_files.walk(self._copy.folder, enter)
                if ("/" in name or name == LEDGER) and name not in results and self._has_changed(name)
            ]
            for batch in (rest, results):
                in_parallel(lambda name: self._put(name, self._read(name)), batch)
            state = records.pop(STATE, None)
            in_parallel(lambda name: self._put(name, records[name]), records)
            self._put(STATE, state)
            gone = [name for name in self._manifest.versions if not (self._copy.folder / name).exists()]
            in_parallel(self._delete, gone)
            if rest or results or records or state or gone:
                with suppress(OSError):  # a full disk must not keep the lease from being released
                    self._copy.keep(self._manifest)

    def _has_changed(self, name: str) -> bool:
        stamp = mirrored_files.stamp(self._copy.folder / name)
        return stamp is not None and stamp != self._manifest.stamps.get(name)

    def _read(self, name: str) -> tuple[bytes, Stamp | None] | None:
        path = self._copy.folder / name
        stamp = mirrored_files.stamp(path)
        reason = "its name cannot be a key"
        try:
            if mirrored_files.can_be_a_key(name):
                return secrets.redact_bytes(files.read_limited(path, MAX_FILE_BYTES)), stamp
        except FileNotFoundError:
            return None
        except OSError as error:
            if "/" not in name:
                raise StoreError(f"Cannot upload {path}: {error.strerror}.") from None
            reason = str(error.strerror)
        if name not in self._left_out:
            self._left_out.add(name)
            log.warning(f"{name!a} stays on this machine: {reason}.")
        return None

    def _put(self, name: str, content: tuple[bytes, Stamp | None] | None) -> None:
        """Write only over a version that was seen under the lease, so a late write undoes no successor's."""
        if not content:
            return
        data, stamp = content
        store = self._copy.store
        key = self._copy.key(name)
        self.lease.confirm()
        try:
            version = store.write(key, data, replacing=self._manifest.versions.get(name) or None)
        except Conflict:  # our own earlier process wrote it, or one whose lease has run out
            stored = store.read(key)
            self.lease.confirm()
            version = store.write(key, data, replacing=stored.version if stored else None)
        self._manifest.versions[name] = version
        self._manifest.stamps[name] = stamp

    def _delete(self, name: str) -> None:
        self.lease.confirm()
        self._copy.store.delete(self._copy.key(name))
        del self._manifest.versions[name]
        self._manifest.stamps.pop(name, None)
