"""All that can change a route's results besides luck and the provider."""

from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor import agents
from benchgate.harbor.terms import Cell
from benchgate.results import harbor_trials
from benchgate.router import identity
from benchgate.util import files, trees
from benchgate.util.files import Json
from benchgate.util.trees import dig

_DOES_NOT_MATTER = trees.matcher(
    [
        "schema_version",
        "job_name",
        "jobs_dir",
        "debug",
        "quiet",
        "metrics",
        "skip_credential_checks",
        "datasets",
        "tasks",
        "n_attempts",
        "n_concurrent_trials",
        "environment.type",
        "environment.import_path",
        "environment.delete",
        "environment.force_build",
        "agent.name",
        "agent.import_path",
        "agent.n_concurrent",
        "agent.concurrency_group",
        "agent.env.NO_PROXY",
        "agent.env.no_proxy",
        "agent.model_name",
        "agent.model_api_format",
        "agent.model_api_key_name",
        "agent.skip_model_parsing",
        "agent.kwargs.version",
        "agent.kwargs.session_id_headers",
        "agent.kwargs.model_info",
    ]
)
"""What cannot change a score, what is compared elsewhere, and what only describes the way to the model."""
_HARBORS_DEFAULTS = {
    "timeout_multiplier": 1,
    "environment.cpu_enforcement_policy": "auto",
    "environment.memory_enforcement_policy": "auto",
}


def of_job(config: Json, inputs: dict[str, str] | None = None) -> Json:
    """Return all that a job config sets, but for what is known not to matter.

    `inputs` has the digest of each file that it names, which then stands in place of the path.
    """
    agent = dig(config, "agents", 0) or {}
    settings = {key: value for key, value in config.items() if key != "agents"} | {"agent": agent}
    if not dig(config, "retry", "max_retries"):
        settings.pop("retry", None)
    endpoint = {("agent", *place) for place in agents.endpoint_settings(agent)}
    result = {"environment": harbor_trials.environment_name(config.get("environment") or {}) or "docker"}
    for place, value in trees.leaves(settings):
        name = trees.dotted(place)
        is_option = place[:2] == ("agent", "kwargs")
        is_default = (
            value is None or (value is False and not is_option) or value == _HARBORS_DEFAULTS.get(name)
        )
        is_ours = isinstance(value, str) and "${BENCHGATE_" in value
        if not (is_default or is_ours or place in endpoint or _DOES_NOT_MATTER(place)):
            digest = (inputs or {}).get(name.replace("agent.", "agents[0].", 1))
            if place[0] == "extra_instructions":
                digest = files.digest(value)
            result[name] = f"content {digest[-12:]}" if digest else value
    return result


def setup(terms: HarborTerms, cell: Cell, route: str) -> dict[str, str]:
    """Digest each thing that the user chooses for a route: its config, prices, agent and tasks."""
    cell = cell.as_run_by(route)
    agent = [cell.agent.model_dump(exclude={"supply"}), of_job(cell.config, cell.inputs)]
    return identity.digests(terms.routers, route) | {
        "agent": files.digest(agent)[:12],
        "tasks": files.digest(sorted([task.name, task.digest] for task in cell.benchmark.tasks))[:12],
    }
