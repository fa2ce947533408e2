"""Hold the ledger against the router's records, while the run goes on and once more at its end."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from benchgate.halt import StopSignal
from benchgate.meter import booking, ledger
from benchgate.meter.ledger import Call, Ledger, Settlement
from benchgate.meter.pricing import Bounds, Reach
from benchgate.router import hosts, launch, records
from benchgate.router.terms import Routers
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.files import Json

DECISION_POLLS = 3
"""How often a record is read again for the decision model's tokens, which land just after it."""


def outcome(call: Call, record: records.Reading, reach: Reach) -> Settlement | None:
    """Return how a record settles a call. None where it holds no usage of the provider's own."""
    if not (usage := record.usage):
        return None
    model, provider = record.model, record.provider
    settled = booking.of_usage(
        call,
        reach,
        usage,
        model,
        provider,
        billed_usd=record.billed_usd,
        router_charge=record.sound_charge,
        decision=record.decision,
        passes=record.passes,
    )
    if call.kind == "unknown" and not usage.total and reach.may_have_dropped_a_hop(call.latency_ms):
        return None  # the last hop refused for nothing, and says nothing of the one before
    targets = reach.matching(model, provider)
    settled["served"], settled["provider"] = targets[0].model if targets else model, provider
    return settled


class Reconciler:
    """`routes` maps each job to its route."""

    def __init__(
        self, run: Run, terms: Routers, routes: dict[str, str], book: Ledger, stop_signal: StopSignal
    ) -> None:
        self._run, self._terms, self._routes = run, terms, routes
        self._ledger, self._stop_signal = book, stop_signal
        self._lock = threading.Lock()
        earlier = ledger.read(run.ledger)
        # A follower gives each line once, so `poll` and `watch_direct` cannot share one.
        self._by_id, self._by_time = cache(records.Follower), cache(records.Follower)
        self._polls: dict[str, int] = {}
        self._known = {call.id for call in earlier}
        self._waiting = {
            call.id: call
            for call in earlier
            if call.kind != "released" and not call.provider and not self._has_no_router(call.job)
        }

    def _has_no_router(self, job: str) -> bool:
        return job in self._routes and not self._terms.route(self._routes[job]).routing

    def expect(self, call: Call) -> None:
        if self._has_no_router(call.job):
            return
        reached_router = call.kind != "released" or (call.status and self._reach(call.job).decision_model)
        if reached_router and self._terms.has_records:
            self._ledger.expect_record(call)
            with self._lock:
                self._waiting[call.id] = call

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting) and self._terms.has_records

    def poll(self) -> None:
        """Settle each waiting call once, by its last record. Exports that overlap repeat records."""
        with self._lock:
            waiting = dict(self._waiting)
        latest = {
            record["request_id"]: record
            for source in (sources(self._run, self._terms) if waiting else ())
            for record in self._by_id(source).fetch(ids=waiting)
        }
        for id, record in latest.items():
            self._settle(waiting[id], record)

    def _settle(self, call: Call, record: Json) -> None:
        reach, reading = self._reach(call.job), records.reading(record)
        settled, decision = outcome(call, reading, reach), reading.decision
        if call.kind == "released":  # the decision model was asked before the provider refused
            settled = {"cost": booking.decision_cost(reach, decision) or 0}
        elif not settled and not call.open and call.kind != "billed":  # the router had guessed its usage
            settled = {"kind": "unknown", "cost": None, "most": None, "doubt": None, "usage": None}
        if settled and replace(call, **settled) != call:
            call = self._ledger.settle(call, **settled)
        self._ledger.confirm(call)
        with self._lock:
            self._waiting[call.id], self._polls[call.id] = call, self._polls.get(call.id, 0) + 1
            if decision or not reach.decision_model or self._polls[call.id] >= DECISION_POLLS:
                del self._waiting[call.id], self._polls[call.id]
        self._guard(call.job, record)

    def pass_over(self, since: str) -> None:
        """Note the records that came before our first call. A usage export has no times to tell them by."""
        for source in sources(self._run, self._terms):
            self._known.update(record["request_id"] for record in self._by_time(source).fetch(since=since))

    def watch_direct(self, since: str, phase: str) -> None:
        """Book the router's new records.

        With no meter in the way, every new record is taken as ours, and the ceiling is checked afterwards.
        """
        jobs = list(self._routes)
        for source in sources(self._run, self._terms):
            for record in self._by_time(source).fetch(since=since):
                if record["request_id"] in self._known:
                    continue
                self._known.add(record["request_id"])
                owners = [job for job in jobs if self._owns(job, record)]
                job = (owners or jobs)[0]
                reach = self._reach(job)
                tokens, cost = reach.worst(Bounds())
                failed = record["error"] and record["error"] != "upstream_timeout" and not record["streamed"]
                entry = self._terms.route(self._routes[job]).entry
                call = Call(job, phase, entry, cost, tokens, id=record["request_id"])
                unproven: Settlement = {"kind": "released", "cost": 0} if failed else {"kind": "unknown"}
                timed = replace(call, latency_ms=record["latency_ms"])
                settled = outcome(timed, records.reading(record), reach) or unproven
                self._ledger.observe(replace(call, **settled))
                if not hosts.of(self._terms).is_shared:
                    self._guard(job, record)
        if limit := self._ledger.excess():
            self._stop_signal.request("ceiling", f"The router's records show that {limit} has been passed.")

    def _owns(self, job: str, record: Json) -> bool:
        route = self._terms.route(self._routes[job])
        return bool(record["user_id"] == route.name or record["original_selector"] == route.entry)

    def _reach(self, job: str) -> Reach:
        return self._terms.route(self._routes[job]).reach

    def _guard(self, job: str, record: Json) -> None:
        provider = record["provider_id"]
        for model in (record["model_id"], *(one.model for one in records.reading(record).passes)):
            if provider and model and not self._reach(job).matching(model, provider):
                self._stop_signal.request(
                    "policy", f"`{provider}:{model}` served {job}, and is not among the approved models."
                )
        if limit := self._ledger.excess():
            self._stop_signal.request("ceiling", f"The router's records show that {limit} no longer holds.")


def sources(run: Run, terms: Routers) -> list[str]:
    host = hosts.of(terms)
    return list(filter(None, dict.fromkeys(host.record_source(run, key) for key in terms.routings)))


def keep(run: Run, terms: Routers) -> None:
    """Copy the records and decisions of this run's requests, and of nobody else's, into its folder."""
    ids = {call.id for call in ledger.read(run.ledger)}
    rows = kept(run, "records") | {
        r["request_id"]: r for s in sources(run, terms) for r in records.fetch(s, ids=ids)
    }
    files.write_lines(run.router / "records.jsonl", rows.values())
    logs = [terms.decisions] if terms.decisions else [launch.decision_log(run, key) for key in terms.routings]
    decided = kept(run, "decisions") | {
        row["request_id"]: row for log in logs for row in records.decisions(log, ids)
    }
    files.write_lines(run.router / "decisions.jsonl", decided.values())


def readings(run: Run, calls: Iterable[Call] = ()) -> dict[str, records.Reading]:
    """Read the records in a run's folder, by request id. They share what they can with `calls`."""
    known, result = {call.id: call for call in calls}, {}
    for _, row in files.read_lines(run.router / "records.jsonl"):
        call = known.get(row["request_id"])
        result[call.id if call else row["request_id"]] = records.reading(row, call.usage if call else None)
    return result


def kept(run: Run, name: str) -> dict[str, Json]:
    """Return the `records` or `decisions` in a run's folder, by request id."""
    return {row["request_id"]: row for _, row in files.read_lines(run.router / f"{name}.jsonl")}
