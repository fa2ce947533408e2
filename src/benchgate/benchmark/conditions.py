"""All that can change a route's results besides luck and the provider."""

from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor import agents
from benchgate.harbor.terms import Cell
from benchgate.results import harbor_trials
from benchgate.router import identity
from benchgate.util import files, trees
from benchgate.util.files import Json
from benchgate.util.trees import dig

_OF_THE_ROUTE = ("version", "session_id_headers", "model_info")
"""Agent options that are compared elsewhere, or that only describe the model and the way to it."""


def of_job(config: Json) -> Json:
    """Return what a job config sets, besides its tasks and its model, that can change a score."""
    agent, environment = dig(config, "agents", 0) or {}, config.get("environment") or {}
    parts = {
        "": config,
        "agent.": agent,
        "environment.": environment,
        "verifier.": config.get("verifier") or {},
    }
    result = {"environment": harbor_trials.environment_name(environment) or "docker"}
    result |= {
        prefix + key: value
        for prefix, part in parts.items()
        for key, value in part.items()
        if ("timeout" in key or key.startswith("override_")) and value not in (None, {}, [])
        if not (key == "timeout_multiplier" and value == 1)
    }
    if config.get("extra_instructions"):
        result["extra instructions"] = files.digest(config["extra_instructions"])[:12]
    options = agent.get("kwargs") or {}
    return result | {
        f"agent.kwargs.{trees.dotted(place)}": value
        for place, value in trees.leaves(options)
        if place[0] not in _OF_THE_ROUTE
        and place not in agents.endpoint_settings(options)
        and value is not None
    }


def setup(terms: HarborTerms, cell: Cell, route: str) -> dict[str, str]:
    """Digest each thing that the user chooses for a route: its config, prices, agent and tasks."""
    cell = cell.as_run_by(route)
    return identity.digests(terms.routers, route) | {
        "agent": files.digest([cell.agent.model_dump(exclude={"supply"}), of_job(cell.config)])[:12],
        "tasks": files.digest(sorted([task.name, task.digest] for task in cell.benchmark.tasks))[:12],
    }
