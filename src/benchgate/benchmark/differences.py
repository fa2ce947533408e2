"""All that differs between two routes besides their models, in the same words for the plan and the report."""

from collections.abc import Iterator

from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor import agents, compatibility, fitting
from benchgate.harbor.terms import Cell
from benchgate.results import agent_options
from benchgate.router.terms import Route
from benchgate.runs.plan import Row
from benchgate.util import files

PROTOCOLS = {"chat": "Chat Completions", "responses": "Responses", "messages": "Messages"}
_HOSTED_SEARCH = ("claude-code", "codex")


def settings(terms: HarborTerms, cell: Cell, route: Route) -> dict[str, str]:
    """Describe how a route runs a cell's tasks. Two routes differ wherever these do."""
    own = cell.as_run_by(route.name)
    upstream = terms.upstream(route)
    result = {"gateway": upstream.name, "cost": "a bill" if upstream.is_billed else "a list price"}
    if not cell.setups:
        return result
    setup = cell.setups.get(route.name)
    instructions = setup and setup.instructions
    return result | {
        "protocol": PROTOCOLS[own.agent.protocol],
        "unable to": ", ".join(_lost(cell, route)) or "nothing",
        "instructions": f"{instructions.name} ({files.digest(instructions.text)[:6]})"
        if instructions
        else "none",
    }


def follows_from_route(cell: Cell, option: str) -> bool:
    """Say whether benchgate set an agent's option, so that `settings` says what it stands for."""
    fitted = (agent_options.flatten(options) for options in (cell.route_settings or {}).values())
    return any(option in options for options in fitted) or bool(cell.setups and option in agents.OUR_OPTIONS)


def _lost(cell: Cell, route: Route) -> list[str]:
    lost = fitting.abilities_lost(cell, route.name) if route.routing else []
    own = cell.as_run_by(route.name)
    if compatibility.runs_generically(own, route):
        lost.append("use its own prompt and tools for the model")
    options = agent_options.flatten(own.config["agents"][0]["kwargs"])
    if (
        own.agent.name == "claude-code"
        and route.api
        and options.get("config.env.ENABLE_TOOL_SEARCH") != "true"
    ):
        lost.append("search for its tools")
    return lost


def _planned(terms: HarborTerms, cell: Cell, route: Route) -> dict[str, str]:
    own = cell.as_run_by(route.name)
    options = agent_options.flatten(own.config["agents"][0]["kwargs"])
    result = {"agent": f"{own.agent.name} {own.agent.version}"} | settings(terms, cell, route)
    result["upstream"] = result.pop("gateway")
    return result | {
        agent_options.PREFIX + name: agent_options.shown(name, value)
        for name, value in options.items()
        if name != "version" and not follows_from_route(cell, name)
    }


def rows(terms: HarborTerms, cell: Cell) -> Iterator[Row]:
    """Yield the plan's rows on what an agent may not do, and on how each route differs from the baseline."""
    yield from _turned_off(terms, cell)
    baseline = _planned(terms, cell, terms.baseline)
    lines = []
    for route in terms.routers.routes[1:]:
        own = _planned(terms, cell, route)
        names = agent_options.differing([baseline, own])
        if cell.as_run_by(route.name).agent.name != cell.as_run_by(terms.baseline.name).agent.name:
            names = [name for name in names if name in own]  # the baseline's options mean nothing to it
        parts = [f"{name}: {baseline.get(name, 'unset')} against {own.get(name, 'unset')}" for name in names]
        if parts:
            lines.append(f"{route.name}: {'; '.join(parts)}")
    if lines:
        yield Row("setup", "Differs", "\n".join([f"From {terms.baseline.name}, besides the model:", *lines]))


def _turned_off(terms: HarborTerms, cell: Cell) -> Iterator[Row]:
    by_loss: dict[tuple[str, str], list[str]] = {}
    for route in terms.routers.routed:
        if lost := fitting.abilities_lost(cell, route.name):
            agent = cell.as_run_by(route.name).agent.name
            by_loss.setdefault((agent, " or ".join(lost)), []).append(route.name)
    lines = []
    for (agent, abilities), names in by_loss.items():
        where = "any route" if len(names) == len(terms.routers.routes) else ", ".join(names)
        lines.append(
            f"{agent} cannot {abilities} on {where}, since the router would refuse or drop that. "
            "It can still use its shell."
        )
    if any(own.agent.name in _HOSTED_SEARCH for own in cell.variants):
        lines.append(
            "The provider's web search is off on every route, since the meter cannot hold its price."
        )
    if lines:
        yield Row("setup", "Turned off", "\n".join(lines))
