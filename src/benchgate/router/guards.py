"""Where a `progress_guard` can be measured.

BitRouter follows a user's sessions by their messages. Two attempts at a task open alike, so under one user it
loses count of them, and escalates at another request than it would on new work.
"""

from contextlib import suppress

from benchgate.errors import BadInput
from benchgate.router import choices, hosts
from benchgate.router.terms import Route, Routers
from benchgate.util.trees import dig

NO_COST_VERDICT = (
    "its `progress_guard` miscounts any task that your router has seen before, "
    "which `endpoint: {launch: local}` avoids"
)


def miscounts(routers: Routers, route: Route, *, metered: bool = True) -> bool:
    """Say whether the route's guard would count the sessions of one task together."""
    if not route.routing or (metered and not hosts.of(routers).is_shared):
        return False  # the meter gives each trial a user of its own
    config = routers.routing_of(route).config
    guard = None
    with suppress(BadInput):
        guard = config and dig(choices.of(config, route.entry, None, {}).policy, "progress_guard")
    if not guard:
        return False
    escalates_at_once = guard.get("max_episode_requests") in (1, 2)
    return not (escalates_at_once and guard.get("incomplete_history") == "escalate")


def refusals(routers: Routers, *, metered: bool = True) -> list[str]:
    """Refuse each route that cannot be measured in a run that repeats its tasks."""
    remedy = "`endpoint: {launch: local}`" if metered else "the meter, and a router that benchgate starts"
    return [
        f"{route.name} has a `progress_guard`, and this run repeats its tasks under one user of the router. "
        f"The guard would escalate at another request than on new work. Use {remedy}."
        for route in routers.routes
        if miscounts(routers, route, metered=metered)
    ]
