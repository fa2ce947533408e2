"""Docker or Podman: which is here, with which flags, and how a container of it reaches the meter."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.harbor import sandbox
from benchgate.harbor.leftovers import LABEL
from benchgate.runs.folder import Run
from benchgate.spec import common
from benchgate.top50.terms import Engine
from benchgate.util import processes

BUILD_KILOBYTES = 7_500_000
"""With less memory than this, compiling pred is killed."""


def detect(wanted: str | None, meter: common.Meter | None) -> Engine:
    """Choose Docker if it answers, and otherwise Podman, as the benchmark itself chooses."""
    complaints = []
    for name in [wanted] if wanted else ["docker", "podman"]:
        if not shutil.which(name):
            complaints.append(f"{name} is not on PATH")
        elif (info := processes.run([name, "info"], timeout=60)).returncode:
            complaints.append(f"`{name} info` fails ({processes.output_tail(info.stderr, 1)})")
        else:
            engine = _docker() if name == "docker" else _podman(info.stdout)
            if meter:
                engine.listen, engine.host, engine.forward = meter.listen, meter.host or meter.listen, False
            return engine
    raise BadInput(
        f"The benchmark runs in a container, but {' and '.join(complaints)}. "
        "Install or start Docker or Podman; on Windows, inside WSL2."
    )


def _docker() -> Engine:
    if re.match(r"ssh:|tcp://(?!127\.|localhost\b)", os.environ.get("DOCKER_HOST", "")):
        raise BadInput(
            "DOCKER_HOST names another machine, where the checkpoints would land. Run benchgate there."
        )
    address = sandbox.from_docker()
    return Engine(name="docker", listen=address.listen, host=address.host)


def _podman(info: str) -> Engine:
    engine = Engine(name="podman")
    engine.relabel = processes.run(["getenforce"]).stdout.strip() in ("Enforcing", "Permissive")
    if rootless := re.search(r"(?i)rootless: *true", info):
        # keep-id alone would start the runner as the user, and it refuses to run as anyone but root.
        engine.flags = ["--userns=keep-id", "--user=0:0"]
    if sys.platform != "linux":
        engine.listen, engine.host = "127.0.0.1", "host.containers.internal"
    elif rootless and shutil.which("pasta"):
        engine.listen, engine.host, engine.forward = "127.0.0.1", "127.0.0.1", True
    return engine


def short_of_memory() -> bool:
    with suppress(OSError, IndexError):
        return int(re.findall(r"MemTotal:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) < BUILD_KILOBYTES
    return False


def image_id(engine: Engine, name: str) -> str | None:
    return _inspect(engine, name, "{{.Id}}")


def came_from_registry(engine: Engine, name: str) -> bool:
    """Say whether an image was pulled.

    A build or a tag can give any image the published name, but no digest from that repository.
    """
    digests = _inspect(engine, name, "{{range .RepoDigests}}{{.}} {{end}}") or ""
    return any(digest.partition("@")[0] == name.rpartition(":")[0] for digest in digests.split())


def _inspect(engine: Engine, name: str, form: str) -> str | None:
    result = processes.run([engine.name, "image", "inspect", "--format", form, "--", name], timeout=60)
    return None if result.returncode else result.stdout.strip()


def command(engine: Engine, run: Run, env_file: Path, port: int | None) -> list[str]:
    """Return the Makefile's `run`, with a label by which a container that a hard kill left can be found."""
    argv = [engine.name, "run", "--rm", "--pull=never", f"--label={LABEL}={run.id}", *engine.flags]
    if port:
        if engine.forward:
            argv.append(f"--network=pasta:-T,{port}")
        argv += [f"--env={name}={engine.host}" for name in ("NO_PROXY", "no_proxy")]
    return [*argv, f"--env-file={env_file}"]


def output_flags(engine: Engine, stamp_folder: Path) -> list[str]:
    """Mount the output folder.

    Only this stamp is mounted, so the model cannot read the answers of earlier runs.
    """
    inside = f"/out/{stamp_folder.name}"
    return [
        f"--env=OUTPUT={inside}/submission.json",
        f"--volume={stamp_folder}:{inside}" + (":z" if engine.relabel else ""),
    ]


def remove_containers(engine: Engine, run: Run) -> None:
    listing = [engine.name, "ps", "--all", "--quiet", f"--filter=label={LABEL}={run.id}"]
    if result := processes.run(listing, timeout=60).stdout.split():
        processes.run([engine.name, "rm", "--force", "--volumes", *result])
