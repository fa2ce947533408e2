"""Routes whose every request has its tokens and its price."""

import random

from benchgate.meter.ledger import Call
from benchgate.meter.pricing import Rates, Usage
from benchgate.results import summary
from benchgate.results.outcomes import Cost, Outcome, Request, RouteResults, Study

RATES = {
    "large": Rates(input=10, output=40, cache_read=1),
    "small": Rates(input=5, output=20, cache_read=0.5),
}


def route(name, model="large", *, fails=(), faults=(), tasks=200, tokens=1.0, cached=0.8):
    """It solves four tasks in five, less those that it `fails`."""
    outcomes = []
    for n in range(tasks):
        size = 10_000 * tokens * random.Random(n).randint(5, 15)
        usage = Usage(
            input=round(size * (1 - cached)), cache_read=round(size * cached), output=round(size / 100)
        )
        cost = Cost(amount := RATES[model].cost(usage), amount, "computed")
        call = Call(
            name,
            "run",
            name,
            amount,
            kind="computed",
            cost=amount,
            usage=usage,
            served=model,
            provider="acme",
        )
        requests = [Request(call, cost, recorded=True, rates=RATES[model])]
        reward = None if n in faults else float(n % 5 > 0 and n not in fails)
        outcomes.append(
            Outcome(
                f"task-{n}",
                f"{name}-{n}",
                reward,
                fault="route" if n in faults else None,
                cost=cost,
                calls=requests,
                requests=1,
            )
        )
    return RouteResults(
        name, outcomes, planned=tasks, cost=Cost.total([o.cost for o in outcomes]), cost_by_task=True
    )


def report(*routes, **settings):
    return summary.summarize(Study("study", list(routes), **settings))
