"""Tell a true zero from one that only means "not recorded", in results that no meter of ours has seen."""

import re
from collections.abc import Sequence

from benchgate.results import faults
from benchgate.results.outcomes import Cost, Outcome, RouteResults
from benchgate.util.markup import count

_CRASH = "NonZeroAgentExitCodeError"


def fault_of_row(error: str | None, reward: float | None) -> str | None:
    """Find the fault from a table, where a trial with no reward was never graded, for whatever reason."""
    if error and (fault := faults.of_error(error, error, began=True, graded=True, tokens=None)):
        return fault
    if error and re.search(r"(?i)rate.?limit|api.error|provider|upstream", error):
        return "route"
    return "unknown" if reward is None else None


def mark_idle(outcomes: Sequence[Outcome]) -> None:
    """Mark as faults the trials in which the agent never got to try, and so used no tokens.

    A trial that passed did try. So where one has no tokens, the agent does not always record them, and
    their lack shows nothing. An agent may lose its count only when it is cut off, so a pass with an error
    speaks only for trials with an error.
    """
    uncounted = [outcome for outcome in outcomes if not outcome.tokens]
    has_counts = len(uncounted) < len(outcomes)
    suspects = [outcome for outcome in uncounted if _looks_idle(outcome, has_counts=has_counts)]
    if not suspects:
        return
    passes = {(outcome.tokens, bool(outcome.error)) for outcome in uncounted if outcome.passed}
    for outcome in suspects:
        if not passes & {(outcome.tokens, False), (outcome.tokens, bool(outcome.error))}:
            outcome.end_on(outcome.ended_on or "ours")


def _looks_idle(outcome: Outcome, *, has_counts: bool) -> bool:
    if has_counts:
        return outcome.tokens == 0 or outcome.error == _CRASH
    if outcome.tokens is None:
        return False
    return bool(faults.of_error(outcome.error, outcome.message, began=True, graded=True, tokens=0))


def doubt_costs(route: RouteResults) -> None:
    """Make a lower bound of each cost that leaves something out, and say why in `cost_gap`."""
    unpriced = _unpriced(route.outcomes)
    for outcome in unpriced:
        outcome.cost = Cost()
    if unpriced:
        trials = count(len(unpriced), "trial")
        route.cost_gap = (
            f"the cost of {trials} that ran is given as $0, which shows only that a price is missing"
        )
    if route.retries:
        for outcome in route.outcomes:
            outcome.cost = Cost(outcome.cost.low)
        route.cost_gap = f"the harness retried {count(route.retries, 'attempt')} and kept no cost for those"


def _unpriced(outcomes: list[Outcome]) -> list[Outcome]:
    """Find the trials whose cost of 0 cannot be true. Only one that never began is free."""
    free = [outcome for outcome in outcomes if outcome.cost.high == 0]
    if not free:
        return []
    has_prices = any(outcome.cost.low for outcome in outcomes)
    if not has_prices or any(outcome.passed for outcome in free):
        return [outcome for outcome in free if outcome.tokens or not outcome.fault]
    return [outcome for outcome in free if outcome.tokens]
