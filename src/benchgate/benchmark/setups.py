"""Give each route its agent on each dataset, set up for the route's upstream."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchgate import upstreams
from benchgate.benchmark.spec import HarborSpec, Side
from benchgate.errors import BadInput, Problems
from benchgate.harbor import agents, compatibility, fitting, remedies
from benchgate.harbor import cells as harbor_cells
from benchgate.harbor.cells import CellInspection
from benchgate.harbor.spec import Agent, Dataset
from benchgate.harbor.terms import Cell, Instructions, Launcher, Setup
from benchgate.router.terms import Route, Routers
from benchgate.util import secrets, userfiles
from benchgate.util.files import Json

MOST_INSTRUCTION_BYTES = 100_000
"""Harbor hands an agent its task in one argument or variable, which Linux limits to 128 KiB."""


@dataclass
class Pairing:
    """One dataset with one of the spec's agents. A route that names its own agent runs that one instead."""

    spec: HarborSpec
    dataset: Dataset
    agent: Agent | None
    harbor: Launcher
    _inspected: dict[tuple[str, agents.Needs], CellInspection] = field(default_factory=dict)

    def _side(self, route: str) -> Side:
        """Return what the spec says of a route. A candidate runs as the route that it is written from."""
        sides = self.spec.routes
        return sides.get(route) or next(iter(self.spec.routed.values()), Side(model="default"))

    def _agent(self, side: Side) -> Agent:
        agent = side.agent or self.agent
        assert agent
        return agent

    def agent_of(self, route: Route) -> Agent:
        return self._agent(self._side(route.name))

    def _inspect(self, agent: Agent, needs: agents.Needs) -> CellInspection:
        key = (agent.model_dump_json(), needs)
        if key not in self._inspected:
            self._inspected[key] = harbor_cells.inspect(self.spec, self.dataset, agent, self.harbor, needs)
        return self._inspected[key]

    def check_early(self) -> None:
        """Inspect what needs no upstream, so that its problems are reported with those of the upstreams."""
        problems = Problems()
        for side in [side for side in self.spec.routes.values() if side.model] or [self._side("")]:
            with problems.collecting():
                self._inspect(self._agent(side), agents.Needs())
            with problems.collecting():
                _instructions(side.instructions)
        problems.check()

    def _sharing(self, route: Route, terms: Routers) -> list[Route]:
        """List the routes through BitRouter with this one's agent. They share a protocol and tools."""
        agent = self.agent_of(route)
        return [other for other in terms.routed if self.agent_of(other) == agent]

    def of_route(self, route: Route, terms: Routers) -> CellInspection:
        agent = self.agent_of(route)
        plain = self._inspect(agent, agents.Needs())
        if route.api:
            upstream = upstreams.of_api(route.api, [route])
            protocols = compatibility.preferred(
                plain.cell.agent.name, route.api.protocols or (), route.reach.serving
            )
            needs = agents.Needs(False, protocols, upstream.native_agent, upstream.name)
            return self._inspect(agent, needs)
        targets = [target for other in self._sharing(route, terms) for target in other.reach.serving]
        client = compatibility.client_of(plain.cell, targets, is_protocol_fixed=bool(agent.protocol))
        working = compatibility.working_protocol(client, targets, lenient=terms.is_lenient)
        protocol = working or client.protocols[0]
        if protocol == plain.cell.agent.protocol:
            return plain
        fixed = agent.model_copy(update={"name": plain.cell.agent.name, "protocol": protocol})
        return self._inspect(fixed, agents.Needs())

    def cell(self, terms: Routers) -> CellInspection:
        """Make the cell: the baseline's way to run the tasks, and each route's that is another."""
        problems = Problems()
        inspections = {}
        for route in terms.routes:
            with problems.collecting():
                inspections[route.name] = self.of_route(route, terms)
        problems.check()

        base = inspections[terms.routes[0].name]
        usual = _setup(base.cell, None)
        setups = {
            name: _setup(inspection.cell, self._side(name).instructions)
            for name, inspection in inspections.items()
        }
        cell = base.cell.model_copy()
        cell.setups = {name: setup for name, setup in setups.items() if setup != usual} or None
        if len({setup.agent.name for setup in setups.values()}) > 1:
            cell.name = cell.benchmark.name
            if self.agent and len(self.spec.agent) > 1:
                cell.name += f" with {self.agent.name}"
        warnings = [warning for inspection in inspections.values() for warning in inspection.warnings]
        settings: dict[str, Json] = {}
        for own, routes in self.through_router(cell, terms):
            settings |= fitting.settings(own, routes, lenient=terms.is_lenient) or {}
            warnings += compatibility.warnings(own, routes, lenient=terms.is_lenient)
        cell.route_settings = settings or None
        return CellInspection(cell, base.tasks, base.sandbox, base.diff, list(dict.fromkeys(warnings)))

    def through_router(self, cell: Cell, terms: Routers) -> Iterator[tuple[Cell, list[Route]]]:
        """Yield the cell as each agent runs it through BitRouter, with that agent's routes."""
        for route in terms.routed:
            sharing = self._sharing(route, terms)
            if route is sharing[0]:
                yield cell.as_run_by(route.name), sharing


def _setup(cell: Cell, instructions: Path | None) -> Setup:
    return Setup(
        agent=cell.agent,
        entry=cell.config["agents"][0],
        host_variables=cell.host_variables,
        address=cell.address,
        inputs=cell.inputs,
        instructions=_instructions(instructions),
    )


def _instructions(path: Path | None) -> Instructions | None:
    if not path:
        return None
    text = "\n".join(userfiles.read_text(path).splitlines()).strip()
    if not text:
        raise BadInput(f"`instructions`: {path} is empty. For a route with none, leave the key out.")
    if len(text.encode()) > MOST_INSTRUCTION_BYTES:
        raise BadInput(
            f"`instructions`: {path} is over {MOST_INSTRUCTION_BYTES:,} bytes, too long for a task."
        )
    if secrets.redact(text) != text:
        raise BadInput(f"`instructions`: {path} holds a key, which would enter every sandbox. Remove it.")
    return Instructions(name=path.name, text=text)


def router_problems(
    spec: HarborSpec, pairings: list[Pairing], cells: list[Cell], terms: Routers
) -> list[str]:
    """Say what BitRouter would refuse, with one remedy for it all, and where a name changes an agent."""
    problems = Problems()
    clients = []
    reasons = []
    for pairing, cell in zip(pairings, cells, strict=True):
        for own, routes in pairing.through_router(cell, terms):
            targets = [target for route in routes for target in route.reach.serving]
            is_fixed = bool(pairing.agent_of(routes[0]).protocol)
            client = compatibility.client_of(own, targets, is_protocol_fixed=is_fixed)
            clients.append(client)
            reasons += compatibility.refusals(client, own.agent.protocol, routes, lenient=terms.is_lenient)
            problems += compatibility.unequal_names(own, routes, spec.deviations)
            for route in routes:
                with problems.collecting():
                    agents.check_entry(own.agent, route.entry)
    if reasons:
        assert spec.endpoint
        sources = (spec.routing, *(side.routing for side in spec.routes.values()))
        files = {str(source.config) for source in sources if source}
        editable = {key for key, routing in terms.routings.items() if routing.origin in files}
        remedy = remedies.remedy(clients, terms, spec.endpoint, editable)
        problems.append("\n".join([*dict.fromkeys(reasons), remedy]))
    return problems
