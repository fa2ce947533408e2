"""What is alive while an approved run spends: its ledger, routers and meters."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from benchgate import upstreams
from benchgate.meter.account import AccountSettings, JobAccount
from benchgate.meter.ledger import Call
from benchgate.meter.refusals import Refusal, refusal_in
from benchgate.meter.trial_keys import TrialKeys
from benchgate.router import evidence
from benchgate.router.terms import Routers
from benchgate.router.upstream import Connection, Start
from benchgate.session.execution import Execution
from benchgate.session.watch import Watch
from benchgate.simulator.provider import Script
from benchgate.util import processes

if TYPE_CHECKING:
    from benchgate.meter.relay import Meter


class Session:
    """Building one starts the routers and the watch over them. The execution's `close` stops them."""

    def __init__(
        self,
        execution: Execution,
        routers: Routers,
        routes: dict[str, str],
        *,
        router_host: str = "127.0.0.1",
        direct: bool = False,
        script: Script | None = None,
    ) -> None:
        """Start the routers.

        `routes` maps each job to its route. `script` answers for the models that are simulated.
        """
        self.approval, self.run, self.cloud = execution.approval, execution.run, execution.cloud
        self.stop_signal, self.progress = execution.stop_signal, execution.progress
        self.outages = 0
        """How many this approval has waited out."""
        self.refusals: dict[str, Refusal] = {}
        """Each agent session whose last call was refused."""
        self._routers, self._routes, self._resources = routers, routes, execution.resources
        self._meters: dict[tuple[str, int], Meter] = {}

        enter = self._resources.enter_context
        self.hold = [enter(self.run.children_gone())]
        """The locks that every child inherits."""
        self.ledger = execution.open_ledger()
        self._reconciler = evidence.Reconciler(self.run, routers, routes, self.ledger, self.stop_signal)
        self.upstreams: dict[str, Connection] = {}
        self.watch = Watch(
            self.run, routers, self.upstreams, self._reconciler, self.stop_signal, direct=direct
        )
        self._resources.callback(self.watch.finish)  # before the routers, so that it runs after they stop
        deployed = None
        if self.cloud:
            deployed = enter(
                self.cloud.deploy(self.approval, routers, router_host, self.hold, self.stop_signal)
            )
        start = Start(self.approval, router_host, self.hold, deployed, script)
        for upstream in upstreams.every(routers):
            self.upstreams |= enter(upstream.start(start))
        if sys.platform == "darwin":
            awake = processes.Child(["caffeinate", "-i"], env={}, log=Path(os.devnull), grace=1)
            self._resources.callback(awake.stop)
        self.watch.reconcile()
        enter(self.watch.running())

    def _on_settled(self, call: Call) -> None:
        self._reconciler.expect(call)
        self.refusals.pop(call.session or "", None)
        if call.session and not call.fault and (refusal := refusal_in(call.error)):
            self.refusals[call.session] = refusal

    def add_job(self, job: str, route: str) -> None:
        self._routes[job] = route

    @contextmanager
    def serving(self, account: JobAccount, listen: str, port: int = 0) -> Iterator[int]:
        """Yield the port at which the meter honours the account's token, until this block ends."""
        from benchgate.meter.relay import Meter  # it imports aiohttp, which a plan or a report does not need

        if not (meter := self._meters.get((listen, port))):
            meter = self._meters[listen, port] = Meter(listen, port)
            self._resources.callback(meter.close)
        with meter.serving(account):
            yield meter.port

    def account(
        self, job: str, phase: str, protocol: str, settings: AccountSettings | None = None
    ) -> JobAccount:
        """Open one job's account with the meter."""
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
            self.stop_signal.for_job(job),
            self._on_settled,
            settings or AccountSettings(),
            TrialKeys(upstream.sign) if upstream.sign else None,
            upstream.peer,
        )
