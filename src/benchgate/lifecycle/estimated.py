"""Put an estimate into any workload's plan: its row, a suggested ceiling, and the first warning."""

from benchgate.meter.pricing import Reach, Usage
from benchgate.results.estimates import Range
from benchgate.runs.plan import Estimate, Notes, Plan, Row, Terms
from benchgate.util import money

CALL_SECONDS = Range(1, 10, 60)
"""A model's reply, from a short one to a long train of thought."""


def add[T: Terms, N: Notes](
    plan: Plan[T, N], dollars: Range | None, seconds: Range, basis: str, *, headroom: int = 0
) -> Plan[T, N]:
    """Add the estimate after the plan's first row. `headroom` is in micro-dollars."""
    plan.estimate = Estimate(
        low_usd=dollars.low if dollars else None,
        high_usd=dollars.high if dollars else None,
        low_minutes=seconds.low / 60,
        high_minutes=seconds.high / 60,
        basis=basis,
    )
    text = f"Dollars unknown, since a model has no price; {_duration(seconds)}. From {basis}."
    if dollars:
        plan.suggested_ceiling_usd = money.rounded_up(dollars.high + headroom / money.MICRO)
        amounts = f"{money.about(dollars.low)} to {money.about(dollars.high)}"
        enough = money.about(plan.suggested_ceiling_usd)
        text = f"{amounts}, in {_duration(seconds)}. From {basis}. A ceiling of {enough} would cover it."
        if (ceiling := plan.budget.ceiling / money.MICRO) < dollars.likely:
            where, odds = ("under", "") if ceiling < dollars.low else ("low in", "probably ")
            plan.warnings.insert(
                0,
                f"The ceiling of {money.show(plan.budget.ceiling)} is {where} the estimate of {amounts}, "
                f"so the run will {odds}stop before it ends. Set `ceiling_usd` to {enough}, or run less.",
            )
    plan.rows.insert(1, Row("estimate", "Estimate", text))
    return plan


def of_calls(calls: list[tuple[Reach, int, int]], worst: int | None) -> Range | None:
    """Bound the cost of calls, each given as its reach, its count and its prompt's tokens.

    The least has short replies from the cheapest model, and the most is the `worst` case in micro-dollars.
    """
    if worst is None:
        return None
    least = sum(
        number
        * min((t.rates[0].cost(Usage(input=prompt, output=20)) for t in reach.serving if t.rates), default=0)
        for reach, number, prompt in calls
    )
    return Range(min(least, worst), min(least, worst), worst) * (1 / money.MICRO)


def _duration(seconds: Range) -> str:
    if seconds.high > 3 * 3600:
        least = float(f"{max(seconds.low / 3600, 0.1):.2g}")
        return f"{least:,g} to {seconds.high / 3600:,.0f} hours"
    low, high = (max(round(end / 60), 1) for end in (seconds.low, seconds.high))
    return "about a minute" if high == 1 else f"{low} to {high} minutes"
