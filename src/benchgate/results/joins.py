"""Give an arm its cost and traffic, from the ledger joined to the router's records."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from datetime import datetime
from functools import cache, partial
from itertools import accumulate
from operator import attrgetter
from statistics import median
from typing import cast

from benchgate.meter import booking
from benchgate.meter.ledger import Call, Doubt
from benchgate.meter.pricing import Rates, Reach, Target, Usage
from benchgate.results.figures import CostKind, Traffic
from benchgate.results.outcomes import Cost, Outcome, Request, RouteResults
from benchgate.router import evidence
from benchgate.router.records import Reading
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.markup import count

TIMELINE_POINTS = 200
_BUCKETS = [item.name for item in fields(Usage)]
_INPUT_RATE = attrgetter("input")
_DOUBTS: dict[Doubt | None, str] = {
    "bill": "For {} the provider's bill and the price list disagree: the bill is less than half. "
    "The cost is a range between the two.",
    "hop": "For {} the router may have dropped a silent hop that its provider bills, so the cost is a range.",
    "decision": "For {} the decision model's cost is not known, so the route's cost is not exact.",
    "usage": "For {} only the router's record could say how the provider counted, so the cost is a range.",
}


def attach(
    arm: RouteResults,
    by_trial: Mapping[str | None, list[Call]],
    strays: list[Call],
    reach: Reach,
    records: Mapping[str, Reading] | None,
    decisions: Mapping[str, Json],
) -> None:
    """Give the arm and its trials their requests and costs. `strays` are the route's calls with no trial.

    Without `records`, route and savings claims are withheld.
    """
    sent, loose = _attach(arm, by_trial, strays, _Join(reach, records, decisions))
    calls = [request.call for request in sent]
    if records is None:
        arm.cost_by_task = False
        arm.notes.append(
            "The requests are not matched to the router's records, so route and savings claims are withheld."
        )
    else:
        arm.traffic |= _recorded_traffic(sent, loose, reach, records)
        classifiers = Counter(records[call.id].classifier for call in calls if call.id in records)
        arm.classifier = next((name for name, _ in classifiers.most_common() if name), None)
        arm.notes += _gaps(calls, loose, reach, records)


def attach_replies(
    arm: RouteResults, by_trial: Mapping[str | None, list[Call]], strays: list[Call], reach: Reach
) -> None:
    """Do as `attach` does for a route with no BitRouter, whose replies are the evidence."""
    sent, loose = _attach(arm, by_trial, strays, _Join(reach, None, {}, by_reply=True))
    calls = [request.call for request in sent]
    arm.traffic |= _served(calls, reach)
    if doubtful := sum(call.open for call in calls):
        arm.notes.append(
            f"{count(doubtful, 'request')} ended with no usage to price, so the cost is a range."
        )
    if unnamed := sum(not call.open and not call.served for call in calls):
        arm.notes.append(f"For {count(unnamed, 'request')} the reply did not name the model that served it.")
    if dearer := sum(call.doubt == "prices" for call in calls):
        arm.notes.append(f"For {count(dearer, 'request')} the gateway's own sum is above the plan's prices.")
    arm.notes += _gaps([], loose, reach, {})


def _attach(
    arm: RouteResults, by_trial: Mapping[str | None, list[Call]], strays: list[Call], join: "_Join"
) -> tuple[list[Request], int]:
    """Return the requests that left, and how many of them belong to no trial."""
    loose = [join.request(call) for call in strays if call.kind != "released"]
    sent = list(loose)
    for outcome in arm.outcomes:
        requests = [join.request(call) for call in by_trial[outcome.trial]]
        sent += _attach_to_trial(outcome, requests, has_strays=bool(loose))
    arm.cost = _total(sent) if arm.outcomes else Cost()
    arm.cost_by_task = not loose and arm.cost.high is not None

    calls = [request.call for request in sent]
    failed = sum(call.kind == "released" for outcome in arm.outcomes for call in by_trial[outcome.trial])
    arm.traffic = _traffic(calls) | {"failed_requests": failed}
    doubts = Counter(call.doubt for call in calls if call.doubt in _DOUBTS)
    arm.notes += [_DOUBTS[doubt].format(count(n, "request")) for doubt, n in doubts.items()]
    return sent, len(loose)


class _Join:
    """Makes each call a `Request`, by the router's record and decision."""

    def __init__(
        self,
        reach: Reach,
        records: Mapping[str, Reading] | None,
        decisions: Mapping[str, Json],
        *,
        by_reply: bool = False,
    ) -> None:
        self._has_evidence = by_reply or records is not None
        self._reach, self._records, self._decisions = reach, records, decisions
        self._passed_over, self._candidates = cache(partial(_passed_over, reach)), cache(self._priced)

    def request(self, call: Call) -> Request:
        record = (self._records or {}).get(call.id)
        if self._records is not None and call.kind != "released":
            proven = evidence.outcome(call, record, self._reach) if record else None
            if not proven:
                call = _unproven(call)
            elif attrgetter(*proven)(call) != tuple(proven.values()):
                call = replace(call, **proven)
        recorded = self._has_evidence and bool(call.served)
        decision = self._decisions.get(call.id)
        selected = str(decision["selected_model"]) if decision else None
        passed_over = self._passed_over(call.served, call.provider, selected) if recorded else None
        decided = booking.decision_cost(self._reach, record.decision) if record and record.decision else None
        cost = _cost(call, self._reach)
        return Request(call, cost, recorded, decision, passed_over, self._rates(call), decided or 0)

    def _rates(self, call: Call) -> Rates | None:
        targets = self._candidates(call.served, call.provider)
        if not call.usage or not targets:
            return None
        prompt = call.usage.prompt
        return max([target.rates_for(prompt) for target in targets], key=_INPUT_RATE)

    def _priced(self, model: str | None, provider: str | None) -> list[Target]:
        """Return the targets that may have served a call, or none unless each has a price."""
        targets = self._reach.candidates(model, provider)
        return targets if all(target.rates for target in targets) else []


def _attach_to_trial(outcome: Outcome, requests: list[Request], *, has_strays: bool) -> list[Request]:
    """Return the requests that left. Where some calls have no trial, one with no calls may be theirs."""
    sent = [request for request in requests if request.call.kind != "released"]
    unknown = has_strays and not sent
    outcome.calls = None if unknown and not requests else requests
    outcome.requests = None if unknown else len(sent)
    outcome.cost = Cost() if unknown else _total(sent)
    return sent


def _total(requests: list[Request]) -> Cost:
    return Cost.total([request.cost for request in requests] or [Cost(0, 0, "computed")])


def _traffic(calls: list[Call]) -> Traffic:
    usages = [call.usage for call in calls if call.usage]
    tokens = {name: sum(map(attrgetter(name), usages)) for name in _BUCKETS}
    if not tokens["cache_write_1h"]:
        del tokens["cache_write_1h"]
    prompt = tokens["input"] + tokens["cache_read"] + tokens["cache_write"]
    latencies = sorted(call.latency_ms for call in calls if call.latency_ms is not None)
    return {
        "requests": len(calls),
        "tokens": tokens if usages else None,
        "cache_share": tokens["cache_read"] / prompt if prompt else None,
        "latency_ms": {"median": median(latencies), "p95": latencies[int(0.95 * (len(latencies) - 1))]}
        if latencies
        else None,
        "notional_usd": money.usd(sum(call.cost or 0 for call in calls if call.notional)),
    }


def _served(calls: list[Call], reach: Reach) -> Traffic:
    served = Counter((call.provider, call.served) for call in calls if call.served)
    fallbacks = sum(n for (provider, model), n in served.items() if reach.is_fallback(model, provider))
    return {
        "model_mix": {f"{provider}:{model}": n for (provider, model), n in served.most_common()},
        "fallbacks": fallbacks if reach.ordered else None,
    }


def _recorded_traffic(
    sent: list[Request], strays: int, reach: Reach, records: Mapping[str, Reading]
) -> Traffic:
    calls = [request.call for request in sent]
    return _served(calls, reach) | {
        "tiers": dict(Counter(str(item.decision["selected_tier"]) for item in sent if item.decision)),
        "join": {
            "requests": len(calls),
            "with_record": sum(call.id in records for call in calls),
            "with_trial": len(calls) - strays,
            "with_equal_cost": sum(call.cost == records[call.id].charge for call in _charged(calls, records)),
        },
    }


def _charged(calls: list[Call], records: Mapping[str, Reading]) -> list[Call]:
    return [call for call in calls if call.id in records and records[call.id].charge is not None]


def _gaps(calls: list[Call], strays: int, reach: Reach, records: Mapping[str, Reading]) -> Iterator[str]:
    if doubtful := sum(call.open for call in calls):
        yield (
            f"{count(doubtful, 'request')} had no record, "
            "or only usage that the router guessed, so the cost is a range."
        )
    if unequal := sum(_prices_differ(call, records[call.id], reach) for call in _charged(calls, records)):
        yield f"For {count(unequal, 'request')} the plan's prices give another cost than the router's table."
    if strays:
        lost = count(strays, "request")
        yield f"{lost} could not be joined to a trial, so the cost cannot be split by task."


def _unproven(call: Call) -> Call:
    """Take the call at the most that it may have cost, since no record holds the provider's own usage."""
    return replace(
        call,
        kind="unknown",
        cost=None,
        most=call.most if call.open else None,
        doubt=None,
        usage=None,
        served=None,
        reserved=max(call.reserved, call.committed),
    )


def _prices_differ(call: Call, record: Reading, reach: Reach) -> bool:
    if call.kind != "computed" or not call.usage or (theirs := record.sound_charge) is None:
        return False
    return reach.charge(call.usage, call.served, call.provider).cost != theirs


def _passed_over(
    reach: Reach, model: str, provider: str | None, selected: str | None
) -> tuple[str, ...] | None:
    """Name the targets that were tried before the one that served.

    The router records only the last hop, so the hops before it follow from the chain that it took.

    `selected` is the policy's choice. Where several chains fit and they disagree, nothing is claimed.
    """
    if not reach.ordered:
        return None
    chosen = [chain for chain in reach.chains if selected and all(t.is_called(selected) for t in chain)]
    hops = [
        [target.name for target in chain[: serving.index(True)]]
        for chain in chosen or reach.chains
        if any(serving := [target.is_called(model, provider) for target in chain])
    ]
    if not hops:
        return None
    certain = tuple(dict.fromkeys(name for name in hops[0] if all(name in other for other in hops)))
    return certain if certain or not any(hops) else None


def _cost(call: Call, reach: Reach) -> Cost:
    if call.cost is None:
        priced = call.open and all(target.rates for target in reach.serving)
        return Cost(0, call.most or call.reserved, "range") if priced else Cost()
    least = call.cost
    if call.kind == "upper-bound" and call.usage:
        least = reach.charge(call.usage, call.served, call.provider).least
    if call.doubt in _DOUBTS:
        unpriced = call.doubt == "decision" and reach.decision_model and not reach.decision_model.rates
        return Cost(least) if unpriced else Cost(least, call.committed, "range")
    return Cost(least, call.cost, cast(CostKind, call.kind))


def timeline(calls: list[Call]) -> dict[str, list[tuple[float, float]]]:
    """Sample each job's spending, as seconds since the first call and dollars so far."""
    by_job = defaultdict(list)
    for call in calls:
        by_job[call.job].append(call)
    return {job: _spending(own, datetime.fromisoformat(calls[0].at)) for job, own in by_job.items()}


def _spending(calls: list[Call], began: datetime) -> list[tuple[float, float]]:
    spent, step = list(accumulate(call.committed for call in calls)), 1 + len(calls) // TIMELINE_POINTS
    shown = [*range(step - 1, len(calls) - 1, step), len(calls) - 1]
    points = (((datetime.fromisoformat(calls[n].at) - began).total_seconds(), spent[n]) for n in shown)
    return [(0, 0), *((seconds, amount / money.MICRO) for seconds, amount in points)]
