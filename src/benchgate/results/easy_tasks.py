"""Tell when "no worse" may only mean that the tasks are too easy to tell any two routes apart."""

from benchgate.results.figures import Comparison, RouteFigures

NEARLY_ALL = 0.9
"""From this score on, a route passes nearly every task."""
_CAVEAT = (
    'Both pass nearly every task, so "no worse" may only mean that the tasks are easy: '
    "they have told no weaker route apart. To check, add one as a control."
)


def caveat(route: str, routes: list[RouteFigures], comparisons: list[Comparison]) -> str | None:
    """Return the warning for a route that is to be shipped, if it needs one on any benchmark."""
    scores = {(figures["group"], figures["name"]): figures["score"]["by_task"] or 0 for figures in routes}
    told_apart = {pair["group"] for pair in comparisons if pair["verdict"] in ("better", "worse")}
    for pair in comparisons:
        if pair["route"] != route or pair["group"] in told_apart:
            continue
        if min(scores[pair["group"], route], scores[pair["group"], pair["baseline"]]) >= NEARLY_ALL:
            return _CAVEAT
    return None
