"""Split a saving into tokens, cache, price and decision model: as parts that add up, and as factors.

The route's use is priced at the baseline's rates twice: with the baseline's share of cached prompts, and
with its own. The first step is `tokens`, the second is `cache`, and what remains is `price`.
"""

from collections import defaultdict

import numpy as np

from benchgate.results.figures import Consumption, CostFactors, SavingParts
from benchgate.results.outcomes import Bill
from benchgate.results.pairs import Pair
from benchgate.results.trials import Trials
from benchgate.util import money
from benchgate.util.files import Json

_INPUT = 0
_CACHE_READ = 1
_OUTPUT = 3
_PROMPT = slice(0, _OUTPUT)
_TRACE = 1e-9
"""Each request adds this many tokens of every kind, so that a kind which was never used still has a rate."""


def split(pair: Pair, saving: float | None) -> tuple[SavingParts | None, CostFactors | None]:
    """Explain a pair's saving, where the tokens and the prices of both routes are known."""
    baseline, route = pair.baseline.bill, pair.other.bill
    tasks = [len(arm.outcomes) or 1 for arm in pair.arms]
    is_by_task = not (baseline and route)
    if is_by_task:
        baseline, route = map(_of_tasks, pair.costed)
        tasks = [pair.cost_tasks] * 2
    if not baseline or not route or saving is None:
        return None, None
    if not sum(baseline.listed) or not sum(baseline.tokens[_PROMPT]):
        return None, None
    # What the attempts read of each other's cache was not paid for, and is no saving either.
    paid_saving = 1 - route.total / baseline.total if is_by_task and pair.shares_cache else saving
    before, after_tokens, after_cache = _repriced(baseline, route)
    parts = SavingParts(
        price=0,
        tokens=(before - after_tokens) / baseline.total,
        cache=(after_tokens - after_cache) / baseline.total + saving - paid_saving,
        decision_model=(baseline.decision_model - route.decision_model) / baseline.total,
    )
    parts["price"] = saving - parts["tokens"] - parts["cache"] - parts["decision_model"]
    if min(before, after_tokens, after_cache, route.total - route.decision_model, 1 - paid_saving) <= 0:
        return parts, None
    decision_model = _markup(route) / _markup(baseline)
    return parts, CostFactors(
        price=(1 - paid_saving) * before / after_cache / decision_model,
        tokens=after_tokens / before,
        cache=after_cache / after_tokens * (1 - saving) / (1 - paid_saving),
        decision_model=decision_model,
        baseline=_consumption(baseline, tasks[0]),
        route=_consumption(route, tasks[1]),
    )


def _repriced(baseline: Bill, route: Bill) -> tuple[float, float, float]:
    """Return what the baseline's models cost, then with the route's tokens, then with its cache too."""
    for_models = baseline.total - baseline.decision_model
    baseline_tokens = np.array(baseline.tokens)
    route_tokens = np.array(route.tokens)
    rates = np.array(baseline.listed) / baseline_tokens * for_models / sum(baseline.listed)
    same_cache = baseline_tokens * route_tokens[_PROMPT].sum() / baseline_tokens[_PROMPT].sum()
    same_cache[_OUTPUT] = route_tokens[_OUTPUT]
    return for_models, float(rates @ same_cache), float(rates @ route_tokens)


def _markup(bill: Bill) -> float:
    """Return the factor by which the decision model raises the cost of the models that answer."""
    return bill.total / (bill.total - bill.decision_model)


def _consumption(bill: Bill, tasks: int) -> Consumption:
    prompt = sum(bill.tokens[_PROMPT])
    rates = [listed / tokens for listed, tokens in zip(bill.listed, bill.tokens, strict=True)]
    return Consumption(
        input_tokens=prompt / tasks,
        output_tokens=bill.tokens[_OUTPUT] / tasks,
        cached_share=bill.tokens[_CACHE_READ] / prompt,
        input_rate=rates[_INPUT],
        cache_read_rate=rates[_CACHE_READ],
        output_rate=rates[_OUTPUT],
        decision_model_usd=bill.decision_model / money.MICRO / tasks,
    )


def _of_tasks(side: Trials) -> Bill | None:
    """Add up one mean trial of each task. None where a request's tokens or price are unknown."""
    tokens = [0.0] * 4
    listed = [0.0] * 4
    total = decided = 0.0
    for trial, weight in zip(side.outcomes, (1 / side.attempts[side.places]).tolist(), strict=True):
        if trial.calls is None or trial.cost.value is None:
            return None
        total += weight * trial.cost.value
        for request in (request for request in trial.calls if request.call.kind != "released"):
            if not (usage := request.call.usage) or not request.rates:
                return None
            decided += weight * request.decision_cost
            used = (usage.input, usage.cache_read, usage.cache_write, usage.output + usage.reasoning)
            for kind, rate in enumerate(request.rates.by_kind):
                tokens[kind] += weight * (used[kind] + _TRACE)
                listed[kind] += weight * (used[kind] + _TRACE) * rate
    return Bill(tokens, listed, total, decided) if total else None


def fitted(rows: list[Json]) -> Bill | None:
    """Total the rows of BitRouter's usage export, with the rates that fit each model's charges best."""
    by_model = defaultdict(list)
    for row in rows:
        by_model[str(row.get("model_id"))].append(row)
    bills = [bill for bill in map(_fitted_to_one_model, by_model.values()) if bill]
    total = sum(bill.total for bill in bills)
    if len(bills) < len(by_model) or not total:
        return None
    tokens = np.sum([bill.tokens for bill in bills], axis=0)
    listed = np.sum([bill.listed for bill in bills], axis=0)
    return Bill(tokens.tolist(), listed.tolist(), total)


def _fitted_to_one_model(rows: list[Json]) -> Bill | None:
    names = (
        "prompt_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "completion_tokens",
        "final_charge_micro_usd",
    )
    try:
        table = np.array([[row.get(name) or 0 for name in names] for row in rows], dtype=float).reshape(-1, 5)
    except (TypeError, ValueError, OverflowError):
        return None
    used, charges = table[:, :4], table[:, 4]
    used[:, 0] -= used[:, 1] + used[:, 2]
    if not np.isfinite(table).all() or (charges.any() and not used.any()):
        return None
    rates = np.linalg.lstsq(used, charges)[0].clip(0)
    rates = np.where(used.any(axis=0), rates, rates[0])
    tokens = used.sum(axis=0) + _TRACE
    return Bill(tokens.tolist(), (tokens * rates).tolist(), float(charges.sum()))
