"""List a job config's tasks and what they need, the way that Harbor will find them."""

import glob
import math
import os
import random
import shutil
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from benchgate.errors import BadInput, Problems, suggest
from benchgate.harbor import launcher
from benchgate.harbor.spec import Dataset, Tasks
from benchgate.harbor.terms import Launcher
from benchgate.util import files, processes, secrets, trees
from benchgate.util.files import Json
from benchgate.util.markup import count
from benchgate.util.trees import dig

_IF_PRIVATE = " (if it is private, list its variables under `harbor.env`)"


@dataclass(frozen=True)
class Found:
    name: str
    digest: str
    path: Path | None
    """None for a task that Harbor will download."""
    image: str | None
    has_dockerfile: bool
    network_modes: tuple[str, ...]
    """The rules that it sets in any phase: `no-network` and `allowlist`."""
    variables: dict[str, bool] = field(default_factory=dict)
    """Host variables that it asks for, each with whether it has no default."""
    sandbox_variables: tuple[str, ...] = ()
    checksum: str | None = None
    """Harbor's own, where it was asked for."""
    settings: Json = field(default_factory=dict)
    """Its task.toml."""


def source(dataset: Dataset) -> Json:
    """Return the part of a job config that names the tasks."""
    if dataset.path:
        if not dataset.path.is_dir():
            raise BadInput(
                f"The dataset {dataset.path} is not a folder. Relative paths start from the spec's folder."
            )
        is_one_task = (dataset.path / "task.toml").is_file()
        return {"tasks" if is_one_task else "datasets": [{"path": str(dataset.path)}]}
    if dataset.repo:
        return {"datasets": [{"repo": dataset.repo, **({"path": dataset.folder} if dataset.folder else {})}]}
    name, _, version = (dataset.name or "").partition("@")
    registry = {"registry_path": str(dataset.registry)} if dataset.registry else {}
    return {"datasets": [{"name": name, "ref" if "/" in name else "version": version, **registry}]}


def label(config: Json) -> str:
    def one(item: Json) -> str:
        name = str(item.get("repo") or item.get("name") or Path(item["path"]).name)
        version = item.get("ref") or item.get("version")
        return f"{name}@{version}" if version else name

    items = [*(config.get("datasets") or []), *(config.get("tasks") or [])]
    return ", ".join(dict.fromkeys(map(one, items)))


def listing(
    config: Json, harbor: Launcher | None, *, checksums: bool = False, variables: Iterable[str] = ()
) -> list[Found]:
    """List the config's tasks.

    A remote dataset is downloaded to a scratch folder, since only its files say what it needs.

    `variables` are those of this machine that the download may see, such as a private dataset's key.
    """
    result = []
    for task in config.get("tasks") or []:
        if task.get("git_url") or not task.get("path"):
            raise BadInput(
                "The job config lists remote `tasks` one by one, "
                "which benchgate cannot inspect. Name their dataset under `datasets`."
            )
        result.append(_read(Path(task["path"]), Path(task["path"]).name, local=True, checksum=checksums))
    for dataset in config.get("datasets") or []:
        if _is_local(dataset):
            result += _filtered(_read_folder(Path(dataset["path"]), checksums), dataset)
        elif harbor:
            with _downloaded(dataset, harbor, _values(variables)) as (folders, prefix):
                found = [task for path in folders for task in _read_folder(path, checksums, prefix=prefix)]
            result += _filtered(found, dataset)
        else:
            return []
    if not result:
        raise BadInput(
            f"{label(config) or 'The job config'} has no tasks. A task is a folder with a task.toml. "
            "`benchgate tasks` makes them from a repository's history."
        )
    return result


def _read_folder(folder: Path, checksums: bool, *, prefix: str | None = None) -> list[Found]:
    """Read a folder's tasks. Harbor drops a broken task without a word. We name it."""
    if not folder.is_dir():
        raise BadInput(f"The dataset {folder} is not a folder.")
    problems, result = Problems(), []
    for path in sorted(folder.iterdir()):
        if (path / "task.toml").exists() or (path / "instruction.md").exists():
            name = (prefix or "") + path.name
            with problems.collecting():
                result.append(_read(path, name, local=prefix is None, checksum=checksums))
    problems.check()
    return result


def _read(path: Path, name: str, *, local: bool, checksum: bool) -> Found:
    try:
        settings = tomllib.loads((path / "task.toml").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise BadInput(
            f"Harbor would leave out the task {name}, since {path / 'task.toml'} cannot be read: {error}."
        ) from None
    values = list(trees.leaves(settings))
    requested = [
        (place, match)
        for place, value in values
        if isinstance(value, str) and {"env", "headers"} & set(place) and place[0] != "solution"
        for match in secrets.VARIABLE.finditer(value)
    ]
    definitions = [path / "environment" / file for file in ("Dockerfile", "docker-compose.yaml")]
    modes = {mode for place, value in values if (mode := _network_rule(place, value))}
    return Found(
        name=dig(settings, "task", "name") or name if "/" in name else name,
        digest=files.tree_digest(path),
        path=path if local else None,
        image=dig(settings, "environment", "docker_image"),
        has_dockerfile=any(file.exists() for file in definitions),
        network_modes=tuple(sorted(modes)),
        variables={match[1]: match[2] is None for _, match in requested},
        sandbox_variables=tuple(match[1] for place, match in requested if place[0] == "environment"),
        checksum=_harbors_checksum(path) if checksum else None,
        settings=settings,
    )


def _network_rule(place: trees.Place, value: object) -> str | None:
    if place[0] == "metadata":
        return None
    if place[-1] == "network_mode" and value in ("no-network", "allowlist"):
        return str(value)
    return "no-network" if place[-1] == "allow_internet" and not value else None


def _harbors_checksum(task: Path) -> str:
    from dirhash import dirhash

    return str(dirhash(task, "sha256"))


def _is_local(dataset: Json) -> bool:
    return bool(dataset.get("path")) and not dataset.get("repo")


def local_part(config: Json) -> Json:
    """Return the tasks and datasets of a job config that are folders of this machine."""
    return {
        "tasks": config.get("tasks") or [],
        "datasets": list(filter(_is_local, config.get("datasets") or [])),
    }


def _values(variables: Iterable[str]) -> dict[str, str]:
    return {name: secrets.remember(os.environ[name]) for name in variables if name in os.environ}


@contextmanager
def _downloaded(dataset: Json, harbor: Launcher, env: dict[str, str]) -> Iterator[tuple[list[Path], str]]:
    """Yield scratch folders that hold a remote dataset's tasks, and the prefix of their names."""
    name = dataset.get("name") or ""
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        if dataset.get("repo") and not name:
            yield [_clone(dataset["repo"], Path(scratch), dataset.get("path") or "tasks", env)], ""
        else:
            _harbor_download(dataset, harbor, ["--export", "--output-dir", scratch], env)
            yield sorted(Path(scratch).iterdir()), name.partition("/")[0] + "/" if "/" in name else ""


def copy_environment(config: Json, task: str, harbor: Launcher, variables: Iterable[str], to: Path) -> None:
    """Copy the folder from which a task's image is built."""
    name = task.rpartition("/")[2]
    with ExitStack() as stack:
        candidates = [Path(item["path"]) for item in config.get("tasks") or []]
        for dataset in config.get("datasets") or []:
            if _is_local(dataset):
                folders = [Path(dataset["path"])]
            else:
                folders, _ = stack.enter_context(_downloaded(dataset, harbor, _values(variables)))
            candidates += [folder / name for folder in folders]
        source = next((path for path in candidates if path.name == name and path.is_dir()), None)
        if not source:
            raise BadInput(f"The task {task} is gone, and the smoke was to run in its image.")
        shutil.copytree(source / "environment", to, dirs_exist_ok=True)


def fill_cache(config: Json, harbor: Launcher, variables: Iterable[str]) -> None:
    """Put the remote datasets in Harbor's cache. Two jobs that fill it at once delete each other's tasks."""
    for dataset in config.get("datasets") or []:
        if _is_local(dataset):
            continue
        if dataset.get("repo") and dataset.get("path"):
            url, ref = _url_and_ref(dataset["repo"])
            if "://" not in url:  # Harbor's command takes a folder only as part of a URL
                continue
            dataset = dataset | {"repo": f"{url}/tree/{ref}/{dataset['path']}"}
        where = ["--output-dir", dataset["download_dir"]] if dataset.get("download_dir") else []
        _harbor_download(dataset, harbor, ["--cache", *where], _values(variables))


def _harbor_download(dataset: Json, harbor: Launcher, options: list[str], env: dict[str, str]) -> None:
    dataset = {f"registry_{key}": value for key, value in (dataset.get("registry") or {}).items()} | dataset
    name, version = dataset.get("name") or "", dataset.get("ref") or dataset.get("version")
    if "/" in name and not version and not dataset.get("repo"):
        version = "latest"
    sources = [
        f"--{key.replace('_', '-')}={dataset[key]}"
        for key in ("repo", "registry_url", "registry_path")
        if dataset.get(key)
    ]
    wanted = f"{name}@{version}" if version else name
    processes.output(
        [*launcher.command(harbor), "datasets", "download", *options, *sources, "--", wanted],
        f"Harbor cannot get the dataset {wanted or dataset['repo']}{_IF_PRIVATE}",
        env=env | launcher.environment(harbor),
        timeout=900,
    )


def _url_and_ref(repo: str) -> tuple[str, str]:
    """Split a repository's URL from its ref, as Harbor reads them."""
    url, _, ref = repo.rpartition("@")
    if not url or ":" in ref:
        url, ref = repo, "HEAD"
    if "://" in url or url.startswith("git@"):
        return url, ref
    if "." in url.partition("/")[0]:
        return f"https://{url}", ref
    return f"https://github.com/{url.removesuffix('.git')}.git", ref


def _clone(repo: str, scratch: Path, folder: str, env: dict[str, str]) -> Path:
    """Fetch a repository, and return its folder of tasks.

    Harbor reads tasks from the named folder, by default `tasks`.
    """
    for args in (
        ["init", "-q"],
        ["fetch", "-q", "--depth=1", "--", *_url_and_ref(repo)],
        ["checkout", "-q", "FETCH_HEAD"],
    ):
        failure = f"Cannot fetch the dataset {repo}{_IF_PRIVATE}"
        processes.output(["git", "-C", scratch, *args], failure, env=env, timeout=900)
    if not (scratch / folder).is_dir():
        raise BadInput(f"{repo} has no folder `{folder}`. Name the folder of tasks as `dataset.folder`.")
    return scratch / folder


def _filtered(tasks: list[Found], dataset: Json) -> list[Found]:
    wanted, unwanted = dataset.get("task_names") or ["*"], dataset.get("exclude_task_names") or []
    kept = [task for task in tasks if _matches(task.name, wanted) and not _matches(task.name, unwanted)]
    return kept[: dataset.get("n_tasks")]


def _matches(name: str, patterns: list[str]) -> bool:
    return any(name == pattern or fnmatch(name, pattern) for pattern in patterns)


def select(tasks: list[Found], spec: Tasks) -> list[Found]:
    """Pick the tasks that the spec names. A name may leave out the organisation."""

    def picks(task: Found, patterns: list[str]) -> bool:
        return _matches(task.name, patterns) or _matches(task.name.rpartition("/")[2], patterns)

    names = [task.name for task in tasks]
    Problems(
        f"`tasks`: `{pattern}` matches no task among {len(tasks):,}.{suggest(pattern, names)}"
        for pattern in (*spec.names, *spec.exclude)
        if not any(picks(task, [pattern]) for task in tasks)
    ).check()
    tasks = [task for task in tasks if picks(task, spec.names or ["*"]) and not picks(task, spec.exclude)]
    if not tasks:
        raise BadInput("`tasks.exclude` leaves no task.")
    if spec.sample is None:
        return tasks
    if spec.sample > len(tasks):
        raise BadInput(
            f"`tasks.sample` is {spec.sample}, but the dataset has only {count(len(tasks), 'task')}."
        )
    drawn = random.Random(spec.seed).sample(sorted(task.name for task in tasks), spec.sample)
    return [task for task in tasks if task.name in drawn]


def narrowed(config: Json, names: list[str]) -> Json:
    """Return the config for these tasks only. A name that is given twice runs twice."""
    counts = Counter(names)
    layers = [[name for name in counts if counts[name] > depth] for depth in range(max(counts.values()))]
    tasks = [
        task for layer in layers for task in config.get("tasks") or [] if Path(task["path"]).name in layer
    ]
    datasets = [part for layer in layers for part in _holding(config.get("datasets") or [], layer)]
    rest = {key: value for key, value in config.items() if key not in ("tasks", "datasets")}
    return rest | ({"tasks": tasks} if tasks else {}) | ({"datasets": datasets} if datasets else {})


def in_order(config: Json, names: list[str], parts: int = 4) -> Json:
    """Narrow a config so that Harbor, which has its own order within a dataset, keeps roughly to this one."""
    size = math.ceil(len(names) / parts)
    each = [narrowed(config, names[start : start + size]) for start in range(0, len(names), size)]
    lists = {key: [item for part in each for item in part.get(key, [])] for key in ("tasks", "datasets")}
    return each[0] | {key: items for key, items in lists.items() if items}


def _holding(datasets: list[Json], names: list[str]) -> list[Json]:
    return [
        {key: value for key, value in dataset.items() if key != "n_tasks"}
        | {"task_names": [glob.escape(name) for name in own]}
        for dataset in datasets
        if (own := [name for name in names if _may_hold(dataset, name)])
    ]


def _may_hold(dataset: Json, name: str) -> bool:
    if _is_local(dataset):
        return Path(dataset["path"], name).is_dir()
    return _matches(name, dataset.get("task_names") or ["*"])
