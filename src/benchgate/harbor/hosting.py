"""Find the tasks that an environment cannot host. Harbor would end the whole job when their turn came."""

import gzip
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.harbor import sandbox
from benchgate.harbor.datasets import Found
from benchgate.util import processes, trees
from benchgate.util.files import Json
from benchgate.util.markup import some
from benchgate.util.trees import dig

WITH_GPUS = "beam cwsandbox daytona gke modal opensandbox prime smol"
WITH_ALLOWLIST = """
    aca-sandbox beam blaxel daytona e2b hyperbrowser islo langsmith modal mosaic novita prime runloop runta
    sail sbx smol superserve tensorlake vercel
"""
WITH_NO_NETWORK = WITH_ALLOWLIST + " boxd cwsandbox ec2 gke opensandbox skypilot"
"""What Harbor's environments can do at best, by their `capabilities`."""
NETWORK_IMAGE = "alpine:3.23.4@sha256:5b10f432ef3da1b8d4c7eb6c487f2f5a8f096bc91145e68878dd4a5019afde11"
"""The first of two images that Harbor pulls to enforce a network rule in Docker."""
_UNKNOWN = ("podman", "kata")
_NEEDS = {"no-network": "a sandbox with no network", "allowlist": "an allow-list of hosts"}


@dataclass(frozen=True)
class Capacity:
    """What an environment offers. None is unknown, and is taken to be enough."""

    name: str
    gpus: bool = True
    cpus: int | None = None
    memory_mb: int | None = None
    network_modes: tuple[str, ...] = tuple(_NEEDS)
    why_no_rules: str = ""


def capacity_of(environment: str, tasks: list[Found]) -> Capacity:
    if environment == "docker":
        return _of_docker(with_rules=any(task.network_modes for task in tasks))
    if environment == "local":
        memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
        return Capacity("`environment: local`", False, os.cpu_count(), memory_mb, ())
    if ":" in environment or environment in _UNKNOWN:
        return Capacity(environment)
    able = {"no-network": WITH_NO_NETWORK, "allowlist": WITH_ALLOWLIST}
    modes = tuple(mode for mode, names in able.items() if environment in names.split())
    return Capacity(environment, gpus=environment in WITH_GPUS.split(), network_modes=modes)


def _of_docker(*, with_rules: bool) -> Capacity:
    info = sandbox.docker_info()
    has_gpus = "nvidia" in json.dumps([info.get("Runtimes"), info.get("DiscoveredDevices")])
    why_no_rules = _why_no_rules(info) if with_rules else ""
    return Capacity(
        "Docker",
        gpus=has_gpus or bool(shutil.which("nvidia-smi")),
        cpus=info.get("NCPU"),
        memory_mb=(info.get("MemTotal") or 0) >> 20 or None,
        network_modes=() if why_no_rules else tuple(_NEEDS),
        why_no_rules=why_no_rules,
    )


def _why_no_rules(info: Json) -> str:
    """Say what keeps Harbor from starting the container that enforces a task's network rule."""
    if processes.run(["docker", "buildx", "version"]).returncode:
        return "it has no buildx plug-in"
    with suppress(OSError):
        kernel = gzip.decompress(Path("/proc/config.gz").read_bytes())
        if info.get("KernelVersion") == os.uname().release and not re.search(rb"NFT_FIB_INET=[ym]", kernel):
            return "its kernel lacks NFT_FIB_INET"
    has_own_way = dig(info, "RegistryConfig", "Mirrors") or info.get("HttpsProxy")
    if has_own_way or sandbox.has_image(NETWORK_IMAGE):
        return ""
    asked = processes.run(["docker", "manifest", "inspect", NETWORK_IMAGE], timeout=20)
    return "it reaches no image registry" if asked.returncode else ""


def _megabytes(environment: Json) -> float:
    """Read the memory, under today's key or as the older `memory = "2G"`."""
    if older := re.fullmatch(r"(?i)\s*(\d+(?:\.\d+)?)([GMK])\s*", str(environment.get("memory"))):
        return float(older[1]) * {"G": 1024, "M": 1, "K": 1 / 1024}[older[2].upper()]
    return _amount(environment.get("memory_mb"))


def _amount(value: object) -> float:
    return value if isinstance(value, int | float) else 0


def _environments(task: Json) -> Iterator[Json]:
    """Yield the task's own environment, and those of its verifiers."""
    places = [dig(part, "verifier", "environment") for part in (task, *task.get("steps", []))]
    return (place for place in (task.get("environment", {}), *places) if isinstance(place, dict))


def _lacking(task: Found, capacity: Capacity, overrides: Json, *, calls_out: bool) -> Iterator[str]:
    for environment in _environments(task.settings):
        asked = {name: _amount(environment.get(name)) for name in ("gpus", "cpus")}
        asked["memory_mb"] = _megabytes(environment)
        for name in asked:
            if overrides.get(f"override_{name}") is not None:
                asked[name] = _amount(overrides[f"override_{name}"])
        if asked["gpus"] and not capacity.gpus:
            yield "a GPU"
        if overrides.get("cpu_enforcement_policy") != "ignore" and asked["cpus"] > (capacity.cpus or 1e9):
            yield f"CPUs (it has {capacity.cpus})"
        is_enforced = overrides.get("memory_enforcement_policy") != "ignore"
        if is_enforced and asked["memory_mb"] > (capacity.memory_mb or 1e12):
            yield f"memory (it has {capacity.memory_mb:,} MB)"
    modes = set(task.network_modes)
    if calls_out and dig(task.settings, "agent", "network_mode") != "public" and modes:
        modes.add("allowlist")  # for the meter
    for mode in sorted(modes - set(capacity.network_modes)):
        yield _NEEDS[mode] + (f" ({capacity.why_no_rules})" if capacity.why_no_rules else "")


def unhostable(
    tasks: list[Found], capacity: Capacity, config: Json, *, calls_out: bool
) -> dict[str, list[str]]:
    """Name the tasks that the environment cannot host, under what each needs.
    `calls_out` says whether the agent calls its model from the sandbox.
    """
    by_need = defaultdict(list)
    for task in tasks:
        for need in dict.fromkeys(_lacking(task, capacity, config["environment"], calls_out=calls_out)):
            by_need[need].append(task.name)
    return dict(by_need)


def refusal(capacity: Capacity, by_need: dict[str, list[str]], remedy: Json | None) -> BadInput:
    """Make the error. `remedy` is the part of a spec that leaves the tasks out, if any others remain."""
    lines = [f"{capacity.name} cannot host these tasks:"]
    lines += [f"  {some(names, 20)}, for lack of {need}" for need, names in by_need.items()]
    if remedy:
        lines.append("Use another `environment`, or leave them out. Put this in the spec:")
        lines.append(trees.as_snippet(remedy))
    else:
        lines.append("Use another `environment`.")
    return BadInput("\n".join(lines))
