"""What is alive while an approved run spends: its ledger, routers and meters, and the watch over them."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.halt import StopSignal
from benchgate.meter.account import JobAccount
from benchgate.meter.ledger import Ledger
from benchgate.meter.relay import Meter
from benchgate.router import config, evidence, launch
from benchgate.router.terms import Routers
from benchgate.runs.approval import Approval
from benchgate.util import files, processes

WATCH_SECONDS = 1.0
LOW_DISK_BYTES = 32 << 20
"""Stop while there is still room to cancel trials and write the report."""
MOST_RESTARTS = 10
RESTART_WINDOW_SECONDS = 600
"""A launched router that exits more often than that in this time is given up."""

type Deploy = Callable[[Routers, str, list[int]], AbstractContextManager[dict[str, launch.Upstream]]]
"""Brings up what a plan has in a cloud, given the routers, the address to serve them at, and `hold`."""


@dataclass(frozen=True)
class Progress:
    stage: str = "Preparing"
    planned: int = 0
    finished: int = 0
    passed: int = 0
    errored: int = 0
    seconds_left: float | None = None


class Session:
    """Everything is started by `open` and stopped by `close`, whatever happens in between."""

    def __init__(self, approval: Approval, stop_signal: StopSignal) -> None:
        self.approval, self.run, self.stop_signal = approval, approval.run, stop_signal
        self.progress = Progress(planned=approval.plan.trials)
        self.ledger: Ledger | None = None
        self.hold: list[int] = []
        self.upstreams: dict[str, launch.Upstream] = {}
        self.deploy: Deploy | None = None
        self.direct_phase: str | None = None
        self.outages = 0
        """How many this approval has waited out."""
        self._stack = ExitStack()
        self._meters: dict[tuple[str, int], Meter] = {}
        self._watching = threading.Lock()
        self._noticed: set[str] = set()
        self._differing: set[str] = set()
        self._restarted: dict[str, processes.Child] = {}
        self._restarts: list[float] = []

    def open(
        self,
        routers: Routers,
        routes: dict[str, str],
        *,
        router_host: str = "127.0.0.1",
        direct: bool = False,
    ) -> None:
        """`routes` maps each job to its route."""
        self._routers, self._routes, self._direct = routers, routes, direct
        self.hold = [self._stack.enter_context(self.run.children_gone())]
        self.ledger = Ledger(self.run.ledger, self.approval.plan.budget)
        self._stack.callback(self.ledger.close)
        self._reconciler = evidence.Reconciler(self.run, routers, routes, self.ledger, self.stop_signal)
        self._since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S")
        self._stack.callback(self._last_look)
        deployed = self.deploy and self._stack.enter_context(self.deploy(routers, router_host, self.hold))
        self.upstreams = self._stack.enter_context(
            launch.started(self.approval, routers, host=router_host, hold=self.hold, deployed=deployed)
        )
        if sys.platform == "darwin":
            awake = processes.Child(["caffeinate", "-i"], env={}, log=Path(os.devnull), grace=1)
            self._stack.callback(awake.stop)
        self.reconcile()
        self._stack.enter_context(self._watch())

    def close(self) -> None:
        self._stack.close()

    def add_job(self, job: str, route: str) -> None:
        self._routes[job] = route

    @contextmanager
    def metered_endpoint(
        self,
        job: str,
        phase: str,
        protocol: str,
        listen: str,
        request_limit: int | None = None,
        *,
        blip_seconds: float | None = None,
        port: int = 0,
    ) -> Iterator[tuple[int, str]]:
        """The meter's port, and a token that works for one job until this block ends."""
        account = self.account(job, phase, protocol, request_limit)
        account.stops.blip_seconds = blip_seconds
        with self.serving(account, listen, port) as bound:
            yield bound, account.token

    @contextmanager
    def serving(self, account: JobAccount, listen: str, port: int = 0) -> Iterator[int]:
        """The port at which the meter honours the tab's token, until this block ends."""
        if not (meter := self._meters.get((listen, port))):
            meter = self._meters[listen, port] = Meter(listen, port)
            self._stack.callback(meter.close)
        with meter.serving(account):
            yield meter.port

    def account(self, job: str, phase: str, protocol: str, request_limit: int | None = None) -> JobAccount:
        """One job's account with the meter."""
        assert self.ledger
        route = self._routers.route(self._routes[job])
        upstream = self.upstreams[route.name]
        return JobAccount(
            job,
            phase,
            route.entry,
            protocol,
            route.reach,
            upstream.url,
            upstream.key,
            self.ledger,
            self.stop_signal,
            self._reconciler.expect,
            request_limit,
        )

    def reconcile(self) -> None:
        with self._watching:
            try:
                if self._direct and self.direct_phase:
                    self._reconciler.watch_direct(self._since, self.direct_phase)
                self._reconciler.poll()
            except BadInput as error:
                if self._direct:
                    self.stop_signal.request("router", f"{error} Without them nothing holds the ceiling.")
                self._notice_once("records", str(error))
            except OSError as error:
                self.stop_signal.request("disk", f"Cannot write {self.run.ledger}: {error.strerror}.")

    def _last_look(self) -> None:
        """A streamed request's record lands just after its reply."""
        if self._reconciler.is_waiting or self._direct:
            time.sleep(0.2)
        self.reconcile()
        with suppress(BadInput):  # `reconcile` has left a notice
            evidence.keep(self.run, self._routers)

    @contextmanager
    def _watch(self) -> Iterator[None]:
        done = threading.Event()

        def loop() -> None:
            wall, awake = time.time(), time.monotonic()
            while not done.wait(WATCH_SECONDS):
                slept = (time.time() - wall) - (time.monotonic() - awake)
                wall, awake = time.time(), time.monotonic()
                try:
                    self._look(slept)
                except Exception as error:  # a run that nobody watches must not go on
                    self.stop_signal.request(
                        "disk" if isinstance(error, OSError) else "router",
                        f"The run cannot be watched: {error!r}.",
                    )

        thread = threading.Thread(target=loop, name="watch", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _look(self, slept: float) -> None:
        if self.run.stop_request.exists():
            self.stop_signal.request("user", "Stopped by `benchgate stop`.")
        if shutil.disk_usage(self.run.folder).free < LOW_DISK_BYTES:
            self.stop_signal.request("disk", f"The disk that holds {self.run.folder} is nearly full.")
        self._keep_routers_running()
        if slept > 30:
            began = (datetime.now(UTC) - timedelta(seconds=slept)).isoformat()
            self.run.notice(
                "sleep",
                f"This machine slept for {slept:.0f} s, which may have decided the trials then running.",
                began=began,
                ended=files.now(),
            )
        for routing in self._routers.routings.values():
            if (
                self._routers.kind == "existing"
                and routing.path
                and routing.config
                and routing.path not in self._noticed
            ):
                self._check_config(routing.path, routing.config)
        self.reconcile()

    def _keep_routers_running(self) -> None:
        """Start a launched router again if it has exited. Its clients see a short blip."""
        for url, upstream in {upstream.url: upstream for upstream in self.upstreams.values()}.items():
            child = self._restarted.get(url, upstream.child)
            if not child or child.poll() is None:
                continue
            now = time.monotonic()
            self._restarts = [at for at in self._restarts if now - at < RESTART_WINDOW_SECONDS]
            if not upstream.restart or len(self._restarts) >= MOST_RESTARTS:
                self.stop_signal.request("router", f"BitRouter keeps exiting. Its log is {child.log}.")
                continue
            child.stop()
            self._restarts.append(now)
            self._restarted[url] = upstream.restart()
            self.run.notice("router", f"BitRouter exited, and was started again. Its log is {child.log}.")

    def _check_config(self, path: str, approved: config.Config) -> None:
        """A file that an editor is just saving is empty for a moment, so it must differ on two looks."""
        with suppress(BadInput):
            if config.load(Path(path)) == approved:
                self._differing.discard(path)
                return
        if path in self._differing:
            text = f"The routing config {path} changed during the run. The router may have reloaded it."
            self.stop_signal.request("policy", f"{text} Restore it to resume, or start a new run.")
            self._notice_once(path, text)
        self._differing.add(path)

    def _notice_once(self, subject: str, text: str) -> None:
        if subject not in self._noticed:
            self._noticed.add(subject)
            self.run.notice("router", text)
