"""Why a route took no part in later looks, in words."""

from typing import assert_never

from benchgate.results.figures import Ending


def describe_ending(ending: Ending) -> str:
    """Return words that follow the route's name."""
    match ending:
        case "verdict":
            return "has its verdict"
        case "unlikely":
            return "is unlikely ever to be shown no worse"
        case "dearer":
            return "is clearly dearer than a route that is no worse"
        case "last-look":
            return "could not be shown to be no worse by the last look"
        case "unfit":
            return "cannot be judged"
        case _:
            assert_never(ending)
