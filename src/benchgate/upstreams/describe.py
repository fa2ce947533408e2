"""Put the routes that go to a provider or a gateway into words."""

from collections.abc import Iterator

from benchgate import upstreams
from benchgate.router import describe, probe
from benchgate.router.inspect import RouterInspection
from benchgate.router.terms import Routers
from benchgate.runs.plan import Row
from benchgate.util.markup import some


def rows(terms: Routers, inspection: RouterInspection) -> Iterator[Row]:
    for upstream in upstreams.apis(terms):
        names = some([route.name for route in upstream.routes], 12)
        yield Row("endpoint", "Endpoint", f"{names}: {upstream.describe()}")
        for route in upstream.routes:
            yield Row("route", "Route", describe.route_line(route))
        serving = dict.fromkeys(target for route in upstream.routes for target in route.reach.serving)
        yield Row("route", "Prices", describe.models(serving, inspection))
        helpers = dict.fromkeys(target for route in upstream.routes for target in route.reach.helpers or ())
        if helpers:
            lead = f"The agent of {names} may also ask for these, as for a subagent. They count in its cost:"
            yield Row("routing", "Helpers", f"{lead}\n{describe.models(helpers, inspection)}")
        if upstream.key and not probe.is_loopback(upstream.url or ""):
            text = f"After approval, and not before: {upstream.key} to {upstream.url}."
            yield Row("effects", "Sends", text)
        if upstream.has_evidence:
            yield Row("evidence", "Evidence", f"{names}: {upstream.evidence}")
        else:
            unpriced = some([target.name for target in serving if not target.rates])
            text = f"{names}: there can be no verdict on cost, since {unpriced} has no price. Give `prices`."
            yield Row("setup", "Evidence", text)
