"""One whole Harbor job config for each job.

Harbor's own merging of flags and files has too many surprises.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchgate.errors import BadInput, Problems, suggest
from benchgate.harbor import agents, ec2, inputs, launcher
from benchgate.harbor.spec import Agent, JobSpec
from benchgate.harbor.terms import Launcher
from benchgate.spec import validation
from benchgate.util import trees
from benchgate.util.files import Json
from benchgate.util.trees import Place, dig
from benchgate.util.userfiles import Document, as_text, read_yaml

LOCAL_ENVIRONMENT = "benchgate_local:LocalEnvironment"
DEFAULT_CONCURRENCY = 4
_OURS = (
    "agents",
    "datasets",
    "tasks",
    "job_name",
    "jobs_dir",
    "n_attempts",
    "n_concurrent_trials",
    "source_jobs",
)
"""Set through the spec's own keys, so that the plan accounts for them."""
_PATHS = ("path", "registry_path")


@dataclass
class Draft:
    config: Json
    agent: Agent
    environment: str
    concurrency_source: str


def shaped(path: Path) -> Document:
    """Read a job config whose parts that we rely on are of the right kind."""
    document = read_yaml(path)
    config = document.data
    for key in ("agents", "datasets", "tasks"):
        items = config.get(key) or []
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise BadInput(f"{document.where((key,))}: `{key}` must be a list of mappings.")
    for key, kind in (("n_attempts", int), ("n_concurrent_trials", int), ("environment", dict)):
        if config.get(key) is not None and type(config[key]) is not kind:
            wanted = "a whole number" if kind is int else "a mapping"
            raise BadInput(f"{document.where((key,))}: `{key}` must be {wanted}.")
    return document


def read(path: Path, harbor: Launcher | None, start: Path | None = None) -> tuple[Json, list[str]]:
    """Read a user's job config, in today's form and with absolute paths; and warnings about it.

    Harbor takes relative paths from its working directory, which `start` stands for. A path that is not
    there is looked for beside the config, and then in each folder above it.
    """
    document = shaped(path)
    Problems(validation.literal_secrets(document)).check()
    config = dict(document.data)
    older = config.pop("orchestrator", None) or {}
    moved = [key for key in ("n_concurrent_trials", "quiet", "retry") if dig(older, key) is not None]
    config = {key: older[key] for key in moved} | config

    starts, ambiguous = [start or path.parent, *path.parents], []

    def locate(place: Place, value: str) -> str:
        candidates = list(dict.fromkeys((folder / Path(value).expanduser()).resolve() for folder in starts))
        first, *others = [candidate for candidate in candidates if candidate.exists()] or candidates[:1]
        if others:
            ambiguous.append(f"{document.where(place)}: `{value}` is taken as {first}, not {others[0]}.")
        return str(first)

    def settle(place: Place, value: object) -> object:
        name = inputs.key_of(place)
        owner = dig(config, *place[:-1])
        is_remote = dig(owner, "repo") or dig(owner, "git_url")
        holds_tasks = name in _PATHS and isinstance(value, str) and "kwargs" not in place and not is_remote
        if holds_tasks or inputs.names_a_path(config, place, value):
            return locate(place, str(value))
        return as_text(value) if name in ("version", "ref") else value

    known = launcher.ask(harbor, "job", "schema")["properties"] if harbor else config
    ignored = [key for key in config if key not in known]
    warnings = [f"{document.where((key,))}: Harbor ignores `{key}`.{suggest(key, known)}" for key in ignored]
    dropped = (*ignored, "job_name", "jobs_dir")
    settled = trees.rewrite(config, settle)
    kept = {key: value for key, value in settled.items() if value is not None and key not in dropped}
    return kept, warnings + ambiguous


def draft(base: Json, spec: JobSpec, agent: Agent, *, benchmark_owned: bool) -> Draft:
    """Lay the spec over `base`. Where a benchmark owns `base`, a conflict must be named as a deviation."""
    entries: list[Json] = base.get("agents") or []
    names = [str(entry.get("name") or entry.get("import_path")) for entry in entries]
    if agent.name == "any":
        agent = Agent(name=names[0] if names else "terminus-2")
    entry = next((entry for entry in entries if entry.get("name") == agent.name), {})
    theirs = dig(base, "environment", "import_path") or dig(base, "environment", "type")
    theirs = {LOCAL_ENVIRONMENT: "local", ec2.PLUGIN: "ec2"}.get(theirs, theirs)
    ours = spec.environment or dig(spec.harbor.config, "environment", "type")

    problems = Problems(_forbidden(spec, agent))
    if benchmark_owned:
        named = {"agent": (" and ".join(names) or None, agent.name), "environment": (theirs, ours)}
        problems += _conflicts(base, entry, spec, agent, named)
    problems.check()

    entry = trees.merge(entry, {"kwargs": agent.kwargs})
    agent = agent.model_copy(update={"version": agent.version or as_text(entry["kwargs"].get("version"))})
    environment, config = ours or theirs or "docker", {**base, "agents": [entry]}
    if environment != theirs:
        section = base.get("environment") or {}
        config["environment"] = _other_environment(section, environment, named=bool(theirs))
    config = trees.merge(config, spec.harbor.config)
    source = "the job config" if "n_concurrent_trials" in base else "Harbor's default"
    if spec.attempts:
        config["n_attempts"] = spec.attempts
    if spec.concurrency:
        config["n_concurrent_trials"], source = spec.concurrency, "the spec"
    return Draft(config, agent, environment, source)


def _forbidden(spec: JobSpec, agent: Agent) -> Iterator[str]:
    for key in spec.harbor.config:
        if key in _OURS:
            remedy = "Use the spec's own keys, which the plan accounts for."
            yield f"`harbor.config.{key}` cannot be set there. {remedy}"
    if bypass := agents.endpoint_settings(agent.kwargs):
        setting = f"agent.kwargs.{trees.dotted(bypass[0])}"
        yield f"`{setting}` would send the agent's calls past the meter. Use `endpoint`."


def _conflicts(
    base: Json, entry: Json, spec: JobSpec, agent: Agent, named: dict[str, tuple[object, object]]
) -> Iterator[str]:
    """Name each setting on which the spec overrides the benchmark. `named` has their value and ours."""
    options = trees.leaves(agent.kwargs | ({"version": agent.version} if agent.version else {}))
    named = named | {
        f"agent.kwargs.{trees.dotted(at)}": (dig(entry, "kwargs", *at), value) for at, value in options
    }
    named["concurrency"] = base.get("n_concurrent_trials"), spec.concurrency
    settings = {name: values for name, values in named.items() if values[0] is not None}
    settings["attempts"] = base.get("n_attempts", 1), spec.attempts
    settings["tasks"] = "its own list", spec.tasks and "narrowed"
    for place, value in trees.leaves(spec.harbor.config):
        settings[f"harbor.config.{trees.dotted(place)}"] = dig(base, *place), value
    for setting, (theirs, ours) in settings.items():
        if ours is not None and theirs != ours and setting not in spec.deviations:
            yield (
                f"`{setting}` is {ours} in the spec, but the benchmark's job "
                f"config has {'its default' if theirs is None else theirs}. "
                f"Remove it, or accept an unofficial run with `deviations: [{setting}]`."
            )


def _other_environment(section: Json, environment: str, *, named: bool) -> Json:
    """Switch a config's section to another environment, to which the `named` one's options mean nothing."""
    dropped = ("type", "import_path", "kwargs") if named else ("type", "import_path")
    path = LOCAL_ENVIRONMENT if environment == "local" else environment
    kept = {key: value for key, value in section.items() if key not in dropped}
    return kept | {"import_path" if ":" in path else "type": path}


def for_job(config: Json, entry: str, folder: Path, overlay: Path | None = None) -> Json:
    config = {**config, "job_name": folder.name, "jobs_dir": str(folder.parent)}
    config["agents"] = [config["agents"][0] | {"model_name": entry}]
    return with_overlay(config, overlay)


def with_overlay(config: Json, overlay: Path | None) -> Json:
    if not overlay:
        return config
    overlays = [*(dig(config, "environment", "extra_docker_compose") or []), str(overlay)]
    return trees.merge(config, {"environment": {"extra_docker_compose": overlays}})
