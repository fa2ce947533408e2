"""Give a job's sandboxes the agent that was fetched for them, read-only."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from benchgate.errors import BadInput, BenchgateError
from benchgate.harbor import agent_packages, jobconfig
from benchgate.harbor.terms import Agent
from benchgate.runs.events import Event
from benchgate.runs.folder import Run
from benchgate.util import files, trees
from benchgate.util.files import Json
from benchgate.util.logs import log

ENVIRONMENTS = ("docker", "local")
"""Those whose sandboxes can see a folder of this machine."""
FOLDER = "BENCHGATE_AGENT_FOLDER"
"""A variable, because Harbor locks a job's files and another machine has another cache."""


class AgentNotSupplied(Event):
    """The agent's package could not be had, so Harbor installed the agent in each sandbox."""

    kind: Literal["agent-not-supplied"] = "agent-not-supplied"


@dataclass(frozen=True)
class AgentMount:
    """What a job needs for it. Empty where Harbor installs the agent, or the agent is part of Harbor."""

    variables: dict[str, str] = field(default_factory=dict)
    overlay: Path | None = None

    def added_to(self, config: Json) -> Json:
        if not self.variables:
            return config
        (agent,) = config["agents"]
        if agent["name"] == "mini-swe-agent":  # Harbor looks for the others before it installs them
            config = config | {"agents": [trees.merge(agent, {"kwargs": {"skip_install": True}})]}
        return jobconfig.with_overlay(config, self.overlay)


def prepare(run: Run, agent: Agent, environment: str) -> AgentMount:
    """Fetch the agent, if the plan says so. Harbor's own install of the same version may stand in."""
    if not agent.supply:
        return AgentMount()
    overlay = run.harbor / f"{agent.name}.yaml"
    try:
        folder = agent_packages.fetch(agent)
    except BadInput as error:
        if agent.supply == "required" or overlay.exists():
            raise BenchgateError(f"{error}. The sandboxes have no other way to get it.") from None
        text = f"{error}. So Harbor installs {agent.name} {agent.version} in each sandbox."
        run.events.append(AgentNotSupplied(text=text))
        log.warning(text)
        return AgentMount()
    files.write_text(overlay, json.dumps(_compose(agent), indent=2) + "\n")
    return AgentMount({FOLDER: str(folder)}, overlay if environment == "docker" else None)


def _compose(agent: Agent) -> Json:
    """Put the command in /usr/local/sbin, which comes first on PATH and which no installer writes to."""
    command = agent_packages.EXECUTABLES[agent.name]
    targets = {
        f"${{{FOLDER}}}": agent_packages.MOUNT,
        f"${{{FOLDER}}}/bin/{command}": f"/usr/local/sbin/{command}",
    }
    volumes = [
        {"type": "bind", "source": source, "target": target, "read_only": True, "bind": {"selinux": "z"}}
        for source, target in targets.items()
    ]
    return {"services": {"main": {"volumes": volumes}}}
