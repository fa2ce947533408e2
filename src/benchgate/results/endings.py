"""Why a route takes no part in later looks, and how a report says that."""

from typing import Literal, assert_never

from benchgate.results import stopping_rule
from benchgate.results.figures import Ending, Verdict
from benchgate.results.pairs import Pair
from benchgate.results.settling import Estimate
from benchgate.results.stopping_rule import StoppingRule

UNLIKELY_ERRORS = 1.8
"""How many standard errors under an equal route's difference an estimate must be to rule a route out."""


def pause(
    pair: Pair, margin: float, below: float = stopping_rule.PAUSE
) -> Literal["paused", "unlikely"] | None:
    """Say whether a route pauses, with all that is unknown scored in its favour.

    It is `unlikely` only if its estimate is beyond the margin, and far from what an equal route would show.
    """
    estimates = [pair.estimate(for_route=True)]
    if gain := pair.net_gain(for_route=True):
        estimates.append(Estimate(gain.difference - margin, gain.error))
    rule = StoppingRule(margin, step=pair.step(margin))
    below += rule.extra_overshoot
    paused = [one for one in estimates if rule.log_likelihood_ratio(one.difference, one.error**2) <= below]
    if any(one.difference <= -max(margin, UNLIKELY_ERRORS * one.error) for one in paused):
        return "unlikely"
    return "paused" if paused else None


def in_words(ending: Ending | None) -> str:
    match ending:
        case None:
            return "it is still in"
        case "verdict":
            return "it had its verdict"
        case "paused":
            return "it paused, since the evidence leans against it"
        case "unlikely":
            return "it lost more than the margin allows"
        case "dearer":
            return "it was clearly dearer than a route that is no worse"
        case "last-look":
            return "that was the last look"
        case "unfit":
            return "it could not be judged"
        case "dropped":
            return "it dropped out, since its provider failed"
        case _:
            assert_never(ending)


def at_a_look(route: str, verdict: Verdict, ending: Ending | None) -> str:
    if ending in (None, "verdict"):
        return f"{route} is {verdict}"
    return f"{route} stops: {in_words(ending)}"
