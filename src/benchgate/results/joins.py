"""Give an arm its cost and traffic, from the ledger joined to the router's records."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import datetime
from functools import cache, partial
from statistics import median

from benchgate.meter.ledger import Call
from benchgate.meter.pricing import Reach
from benchgate.results.outcomes import Cost, Request, RouteResults
from benchgate.router import evidence
from benchgate.router import records as router_records
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.markup import count

TIMELINE_POINTS = 200
_DOUBTS = {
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
    records: Mapping[str, Json] | None,
    decisions: Mapping[str, Json],
) -> None:
    """`strays` are the route's calls with no trial.

    Without `records`, route and savings claims are withheld.
    """

    def proven(calls: list[Call]) -> list[Call]:
        sent = [call for call in calls if call.kind != "released"]
        if records is None:
            return sent
        settled = (
            (call, call.id in records and evidence.outcome(call, records[call.id], reach)) for call in sent
        )
        return [replace(call, **(outcome or _unproven(call))) for call, outcome in settled]

    ahead = cache(partial(_passed_over, reach))

    def request(call: Call) -> Request:
        recorded, decision = records is not None and bool(call.served), decisions.get(call.id)
        selected = str(decision["selected_model"]) if decision else None
        passed_over = ahead(call.served, call.provider, selected) if recorded else None
        return Request(call, _cost(call, reach), recorded, decision, passed_over)

    loose = proven(strays)
    calls, costs = list(loose), [_cost(call, reach) for call in loose]
    for outcome in arm.outcomes:
        own = {call.id: call for call in proven(by_trial[outcome.trial])}
        requests = [request(own.get(call.id, call)) for call in by_trial[outcome.trial]]
        paid = [item.cost for item in requests if item.call.id in own]
        unknown = bool(loose) and not own
        outcome.calls = None if unknown and not requests else requests
        outcome.requests = None if unknown else len(own)
        outcome.cost = Cost() if unknown else Cost.total(paid or [Cost(0, 0, "computed")])
        calls += own.values()
        costs += paid
    arm.cost = Cost.total(costs or [Cost(0, 0, "computed")]) if arm.outcomes else Cost()
    arm.cost_by_task = records is not None and not loose and arm.cost.high is not None

    tokens = Counter[str]()
    for call in calls:
        tokens.update(asdict(call.usage) if call.usage else {})
    if not tokens["cache_write_1h"]:
        del tokens["cache_write_1h"]
    prompt = tokens["input"] + tokens["cache_read"] + tokens["cache_write"]
    latencies = sorted(call.latency_ms for call in calls if call.latency_ms is not None)
    arm.traffic = {
        "requests": len(calls),
        "failed_requests": sum(call.kind == "released" for o in arm.outcomes for call in by_trial[o.trial]),
        "tokens": dict(tokens) or None,
        "cache_share": tokens["cache_read"] / prompt if prompt else None,
        "latency_ms": {"median": median(latencies), "p95": latencies[int(0.95 * (len(latencies) - 1))]}
        if latencies
        else None,
        "notional_usd": money.usd(sum(call.cost or 0 for call in calls if call.notional)),
    }
    doubts = Counter(call.doubt for call in calls if call.doubt)
    arm.notes += [
        _DOUBTS[doubt].format(count(n, "request")) for doubt, n in doubts.items() if doubt in _DOUBTS
    ]
    if records is None:
        arm.notes.append(
            "There is no isolated join to the router's records, so route and savings claims are withheld."
        )
        return
    served = [call for call in calls if call.served]
    charged = [call for call in calls if call.id in records and records[call.id]["charge"] is not None]
    arm.traffic |= {
        "model_mix": dict(Counter(f"{call.provider}:{call.served}" for call in served).most_common()),
        "fallbacks": sum(bool(reach.is_fallback(call.served or "", call.provider)) for call in served)
        if reach.ordered
        else None,
        "tiers": dict(
            Counter(str(decisions[call.id]["selected_tier"]) for call in calls if call.id in decisions)
        ),
        "join": {
            "requests": len(calls),
            "with_record": sum(call.id in records for call in calls),
            "with_trial": len(calls) - len(loose),
            "with_equal_cost": sum(call.cost == records[call.id]["charge"] for call in charged),
        },
    }
    if doubtful := sum(call.open for call in calls):
        arm.notes.append(
            f"{count(doubtful, 'request')} had no record, "
            "or only usage that the router guessed, so the cost is a range."
        )
    if unequal := sum(_prices_differ(call, records[call.id], reach) for call in charged):
        arm.notes.append(
            f"For {count(unequal, 'request')} the plan's prices "
            "give another cost than the router's own table."
        )
    if loose:
        arm.notes.append(
            f"{count(len(loose), 'request')} could not be joined "
            "to a trial, so the cost cannot be split by task."
        )


def _unproven(call: Call) -> Json:
    """What a call may have cost where no record holds the provider's own usage."""
    return {
        "kind": "unknown",
        "cost": None,
        "most": call.most if call.open else None,
        "doubt": None,
        "usage": None,
        "served": None,
        "reserved": max(call.reserved, call.committed),
    }


def _prices_differ(call: Call, record: Json, reach: Reach) -> bool:
    if call.kind != "computed" or not call.usage or (theirs := router_records.charge(record)) is None:
        return False
    return reach.charge(call.usage, call.served, call.provider).cost != theirs


def _passed_over(
    reach: Reach, model: str, provider: str | None, selected: str | None
) -> tuple[str, ...] | None:
    """The router records only the last hop, so the hops before it follow from the chain that it took.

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
    return Cost(least, call.cost, call.kind)


def timeline(calls: list[Call]) -> dict[str, list[tuple[float, float]]]:
    lines: dict[str, list[tuple[float, float]]] = defaultdict(lambda: [(0, 0)])
    for call in calls:
        seconds = (datetime.fromisoformat(call.at) - datetime.fromisoformat(calls[0].at)).total_seconds()
        lines[call.job].append((seconds, lines[call.job][-1][1] + call.committed / money.MICRO))
    return {job: [*line[: -1 : 1 + len(line) // TIMELINE_POINTS], line[-1]] for job, line in lines.items()}
