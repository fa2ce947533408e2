"""One whole Harbor job config for each job.

Harbor's own merging of flags and files has too many surprises.
"""

from dataclasses import dataclass, field
from pathlib import Path

from benchgate.errors import BadInput, Problems, suggest
from benchgate.harbor import agents, ec2, launcher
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
_PATHS = ("path", "registry_path", "extra_instruction_paths", "extra_docker_compose")


@dataclass
class Draft:
    config: Json
    agent: Agent
    environment: str
    concurrency_source: str
    warnings: list[str] = field(default_factory=list)


def shaped(path: Path) -> Document:
    """A job config whose parts that we rely on are of the right kind."""
    document = read_yaml(path)
    config = document.data
    for key in ("agents", "datasets", "tasks"):
        items = config.get(key) or []
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise BadInput(f"{document.where((key,))}: `{key}` must be a list of mappings.")
    for key, kind in (("n_attempts", int), ("n_concurrent_trials", int), ("environment", dict)):
        if config.get(key) is not None and type(config[key]) is not kind:
            raise BadInput(
                f"{document.where((key,))}: `{key}` must be "
                f"{'a whole number' if kind is int else 'a mapping'}."
            )
    return document


def read(path: Path, harbor: Launcher | None, start: Path | None = None) -> tuple[Json, list[str]]:
    """A user's job config, in today's form and with absolute paths; and warnings about it.

    Harbor takes relative paths from its working directory, which `start` stands for. A path that is not
    there is looked for beside the config, and then in each folder above it.
    """
    document = shaped(path)
    Problems(validation.literal_secrets(document)).check()
    config = dict(document.data)
    older = config.pop("orchestrator", None) or {}
    config = {
        key: older[key] for key in ("n_concurrent_trials", "quiet", "retry") if dig(older, key) is not None
    } | config

    starts, ambiguous = [start or path.parent, *path.parents], []

    def locate(place: Place, value: str) -> str:
        candidates = list(dict.fromkeys((folder / Path(value).expanduser()).resolve() for folder in starts))
        first, *others = [candidate for candidate in candidates if candidate.exists()] or candidates[:1]
        if others:
            ambiguous.append(f"{document.where(place)}: `{value}` is taken as {first}, not {others[0]}.")
        return str(first)

    def settle(place: Place, value: object) -> object:
        name = next((part for part in reversed(place) if isinstance(part, str)), "")
        owner = dig(config, *place[:-1])
        if (
            name in _PATHS
            and isinstance(value, str)
            and "kwargs" not in place
            and not (dig(owner, "repo") or dig(owner, "git_url"))
        ):
            return locate(place, value)
        return as_text(value) if name in ("version", "ref") else value

    known = launcher.ask(harbor, "job", "schema")["properties"] if harbor else config
    ignored = [key for key in config if key not in known]
    warnings = [f"{document.where((key,))}: Harbor ignores `{key}`.{suggest(key, known)}" for key in ignored]
    kept = {key: value for key, value in trees.rewrite(config, settle).items() if value is not None}
    return {
        key: value for key, value in kept.items() if key not in (*ignored, "job_name", "jobs_dir")
    }, warnings + ambiguous


def draft(base: Json, spec: JobSpec, agent: Agent, *, benchmark_owned: bool) -> Draft:
    """Lay the spec over `base`. Where a benchmark owns `base`, a conflict must be named as a deviation."""
    problems = Problems(
        f"`harbor.config.{key}` cannot be set there. Use the spec's own keys, which the plan accounts for."
        for key in spec.harbor.config
        if key in _OURS
    )

    def conflict(setting: str, theirs: object, ours: object) -> None:
        if benchmark_owned and ours is not None and theirs != ours and setting not in spec.deviations:
            problems.append(
                f"`{setting}` is {ours} in the spec, but the benchmark's job "
                f"config has {'its default' if theirs is None else theirs}. "
                f"Remove it, or accept an unofficial run with `deviations: [{setting}]`."
            )

    entries: list[Json] = base.get("agents") or []
    names = [entry.get("name") or entry.get("import_path") for entry in entries]
    if agent.name == "any":
        agent = Agent(name=str(names[0] if names else "terminus-2"))
    if names:
        conflict("agent", " and ".join(map(str, names)), agent.name)
    entry = next((entry for entry in entries if entry.get("name") == agent.name), {})
    if bypass := agents.endpoint_settings(agent.kwargs):
        problems.append(
            f"`agent.kwargs.{trees.dotted(bypass[0])}` would send "
            "the agent's calls past the meter. Use `endpoint`."
        )
    for place, value in trees.leaves(agent.kwargs | ({"version": agent.version} if agent.version else {})):
        if (theirs := dig(entry, "kwargs", *place)) is not None:
            conflict(f"agent.kwargs.{trees.dotted(place)}", theirs, value)
    entry = trees.merge(entry, {"kwargs": agent.kwargs})
    agent = agent.model_copy(update={"version": agent.version or as_text(entry["kwargs"].get("version"))})

    theirs = dig(base, "environment", "import_path") or dig(base, "environment", "type")
    theirs = {LOCAL_ENVIRONMENT: "local", ec2.PLUGIN: "ec2"}.get(theirs, theirs)
    ours = spec.environment or dig(spec.harbor.config, "environment", "type")
    for setting, owned, value in (
        ("environment", theirs, ours),
        ("concurrency", base.get("n_concurrent_trials"), spec.concurrency),
    ):
        if owned is not None:
            conflict(setting, owned, value)
    conflict("attempts", base.get("n_attempts", 1), spec.attempts)
    conflict("tasks", "its own list", spec.tasks and "narrowed")
    for place, value in trees.leaves(spec.harbor.config):
        conflict(f"harbor.config.{trees.dotted(place)}", dig(base, *place), value)
    problems.check()

    environment = ours or theirs or "docker"
    config = {**base, "agents": [entry]}
    if environment != theirs:  # one environment's options mean nothing to another
        kept = {
            k: v
            for k, v in (base.get("environment") or {}).items()
            if k not in ("type", "import_path") and (k != "kwargs" or not theirs)
        }
        path = LOCAL_ENVIRONMENT if environment == "local" else environment
        config["environment"] = kept | {"import_path" if ":" in path else "type": path}
    config = trees.merge(config, spec.harbor.config)
    config |= {"n_attempts": spec.attempts} if spec.attempts else {}
    config |= {"n_concurrent_trials": spec.concurrency} if spec.concurrency else {}
    source = (
        "the spec"
        if spec.concurrency
        else "the job config"
        if "n_concurrent_trials" in base
        else "Harbor's default"
    )
    return Draft(config, agent, environment, source)


def for_job(config: Json, entry: str, folder: Path, overlay: Path | None = None) -> Json:
    config = {**config, "job_name": folder.name, "jobs_dir": str(folder.parent)}
    config["agents"] = [config["agents"][0] | {"model_name": entry}]
    if overlay:
        overlays = [*(dig(config, "environment", "extra_docker_compose") or []), str(overlay)]
        config = trees.merge(config, {"environment": {"extra_docker_compose": overlays}})
    return config
