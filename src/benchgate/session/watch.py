"""Look each second at what may stop a live run: the user, the disk, the routers and their records."""

import shutil
import threading
import time
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.halt import Cause, StopSignal
from benchgate.router import config, evidence, hosts
from benchgate.router.terms import Routers
from benchgate.router.upstream import Connection
from benchgate.runs import background
from benchgate.runs.events import ConfigChanged, Event, RouterNotice, Sleep
from benchgate.runs.folder import Run
from benchgate.runs.mirror import mirror_of
from benchgate.util import files, processes

WATCH_SECONDS = 1.0
LOW_DISK_BYTES = 32 << 20
"""Stop while there is still room to cancel trials and write the report."""
MOST_RESTARTS = 10
RESTART_WINDOW_SECONDS = 600
"""A launched router that exits more often than that in this time is given up."""


class Watch:
    def __init__(
        self,
        run: Run,
        routers: Routers,
        upstreams: dict[str, Connection],
        reconciler: evidence.Reconciler,
        stop_signal: StopSignal,
        *,
        direct: bool,
    ) -> None:
        self._run, self._routers, self._upstreams = run, routers, upstreams
        self._reconciler, self._stop_signal, self._direct = reconciler, stop_signal, direct
        self.direct_phase: str | None = None
        """With direct metering: the phase under which the router's new records are booked."""
        self.disks = {run.folder: LOW_DISK_BYTES}
        """The folders that the run needs room in, each with the least free bytes."""
        self._since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S")
        self._reconciling = threading.Lock()
        self._noticed: set[str] = set()
        self._differing: set[str] = set()
        self._restarted: dict[str, processes.Child] = {}
        self._restarts: list[float] = []
        self._keeping = threading.Lock()
        self._mirror = mirror_of(run.folder)
        if self._mirror:
            self._mirror.keep_evidence = self._keep_evidence

    def reconcile(self) -> None:
        """Hold the ledger against the records that the router has written since the last time."""
        with self._reconciling:
            try:
                if self._direct and self.direct_phase:
                    self._reconciler.watch_direct(self._since, self.direct_phase)
                elif self._direct:
                    self._reconciler.pass_over(self._since)
                self._reconciler.poll()
            except BadInput as error:
                if self._direct:
                    self._stop_signal.request("router", f"{error} Without them nothing holds the ceiling.")
                self._record_once("records", RouterNotice(text=str(error)))
            except OSError as error:
                self._stop_signal.request("disk", f"Cannot write {self._run.ledger}: {error.strerror}.")

    def finish(self) -> None:
        """Book the last records, of which a streamed request's lands just after its reply."""
        self.reconcile()
        if self._reconciler.is_waiting or self._direct:
            time.sleep(0.2)
            self.reconcile()
        self._keep_evidence()

    def _keep_evidence(self) -> None:
        with self._keeping, suppress(BadInput):  # `reconcile` has left a notice
            evidence.keep(self._run, self._routers)

    def running(self) -> AbstractContextManager[None]:
        self._clock_gap = time.time() - time.monotonic()  # it grows while the machine sleeps
        return background.every(WATCH_SECONDS, self._look_or_stop)

    def _look_or_stop(self) -> None:
        try:
            self._look()
        except Exception as error:  # a run that nobody watches must not go on
            cause: Cause = "disk" if isinstance(error, OSError) else "router"
            self._stop_signal.request(cause, f"The run cannot be watched: {error!r}.")

    def _look(self) -> None:
        slept = time.time() - time.monotonic() - self._clock_gap
        self._clock_gap += slept
        if self._run.stop_request.exists():
            self._stop_signal.request("user", "Stopped by `benchgate stop`.")
        if self._mirror and (problem := self._mirror.lease.problem()):
            self._stop_signal.request("disk", f"It stopped spending, since {problem}.")
        for folder, least in list(self.disks.items()):
            if shutil.disk_usage(folder).free < least:
                self._stop_signal.request("disk", f"The disk that holds {folder} is nearly full.")
        self._keep_routers_running()
        if slept > 30:
            began = (datetime.now(UTC) - timedelta(seconds=slept)).isoformat()
            self._run.events.append(
                Sleep(
                    text=f"This machine slept for {slept:.0f} s, "
                    "which may have decided the trials then running.",
                    began=began,
                    ended=files.now(),
                )
            )
        is_shared = hosts.of(self._routers).is_shared
        for routing in self._routers.routings.values():
            if is_shared and routing.path and routing.config and routing.path not in self._noticed:
                self._check_config(routing.path, routing.config)
        self.reconcile()

    def _keep_routers_running(self) -> None:
        """Start a launched router again if it has exited. Its clients see a short blip."""
        for url, upstream in {upstream.url: upstream for upstream in self._upstreams.values()}.items():
            child = self._restarted.get(url, upstream.child)
            if not child or child.poll() is None:
                continue
            now = time.monotonic()
            self._restarts = [at for at in self._restarts if now - at < RESTART_WINDOW_SECONDS]
            if not upstream.restart or len(self._restarts) >= MOST_RESTARTS:
                self._stop_signal.request("router", f"BitRouter keeps exiting. Its log is {child.log}.")
                continue
            child.stop()
            self._restarts.append(now)
            self._restarted[url] = upstream.restart()
            self._run.events.append(
                RouterNotice(text=f"BitRouter exited, and was started again. Its log is {child.log}.")
            )

    def _check_config(self, path: str, approved: config.Config) -> None:
        """Stop if a config differs on two looks in a row. One that is being saved is empty for a moment."""
        with suppress(BadInput):
            if config.load(Path(path)) == approved:
                self._differing.discard(path)
                return
        if path in self._differing:
            text = f"The routing config {path} changed during the run. The router may have reloaded it."
            self._stop_signal.request("policy", f"{text} Restore it to resume, or start a new run.")
            self._record_once(path, ConfigChanged(text=text))
        self._differing.add(path)

    def _record_once(self, subject: str, event: Event) -> None:
        if subject not in self._noticed:
            self._noticed.add(subject)
            self._run.events.append(event)
