"""Can a sandbox really start, and how does it reach us?"""

import fcntl
import json
import os
import re
import shutil
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from benchgate.errors import BadInput
from benchgate.harbor.plugins import benchgate_bubblewrap as bubblewrap
from benchgate.harbor.spec import ReachableMeter
from benchgate.harbor.terms import Address, Agent
from benchgate.util import processes
from benchgate.util.files import Json

LOOPBACK = Address(listen="127.0.0.1", host="127.0.0.1")
ON_THIS_MACHINE = ("local", "docker", "podman", "apple-container", "singularity")
_SIOCGIFADDR = 0x8915


def check_local() -> str:
    if sys.platform != "linux":
        raise BadInput("`environment: local` needs Linux. Use Docker here.")
    packages = {"bubblewrap": shutil.which("bwrap"), "tmux": shutil.which("tmux", path=bubblewrap.PATH)}
    if missing := " ".join(name for name, path in packages.items() if not path):
        raise BadInput(
            f"`environment: local` needs {missing}. Install with `sudo "
            f"apt-get install {missing}` or `sudo dnf install {missing}`."
        )
    probe = ["bwrap", *bubblewrap.options(), "true"]
    processes.output(probe, "bubblewrap cannot start a sandbox here; it needs unprivileged user namespaces")
    return "bubblewrap started a sandbox"


def check_docker(image: str | None = None) -> str:
    """Check that Docker and Compose work.

    Harbor's dry run passes without Compose, and then every trial fails.
    """
    if not shutil.which("docker"):
        raise BadInput(
            "Docker is not on PATH. Install it from https://docs.docker.com/get-docker/, "
            "or choose another `environment`."
        )
    version = processes.output(
        ["docker", "version", "--format", "{{.Server.Version}}"],
        "The Docker engine does not answer",
        timeout=20,
    )
    if processes.run(["docker", "compose", "version"]).returncode:
        raise BadInput(
            "Docker has no Compose plug-in, which Harbor needs. Install it: https://docs.docker.com/compose/install/"
        )
    if not image or not has_image(image):
        return f"Docker {version.strip()} with Compose; the plan gets no image and starts none"
    processes.output(_in_image(image, "true"), f"Docker cannot start {image}")
    return f"Docker {version.strip()} with Compose started {image}"


def docker_info() -> Json:
    """Return what the engine says of itself, or nothing if it does not answer."""
    with suppress(ValueError):
        info = json.loads(processes.run(["docker", "info", "--format", "{{json .}}"]).stdout)
        if isinstance(info, dict):
            return info
    return {}


def docker_folder() -> Path | None:
    """Return the folder of Docker's images and containers, where this machine can see it."""
    folder = docker_info().get("DockerRootDir")
    return Path(folder) if folder and os.path.isdir(folder) else None  # noqa: PTH112, as it may be forbidden


def has_image(image: str) -> bool:
    return processes.run(["docker", "image", "inspect", "--", image], timeout=20).returncode == 0


def _in_image(image: str, program: str, *arguments: str) -> list[str]:
    options = ["--rm", "--pull=never", "--network=none", f"--entrypoint={program}"]
    return ["docker", "run", *options, "--", image, *arguments]


def installed_version(executable: str, environment: str, image: str | None) -> str | None:
    """Return the version of an agent that is already in the sandbox, where Harbor would use it as it is."""
    if environment == "docker" and image and has_image(image):
        argv = _in_image(image, executable, "--version")
    elif environment == "local" and (path := shutil.which(executable, path=bubblewrap.PATH)):
        argv = [path, "--version"]
    else:
        return None
    result = processes.run(argv)
    match = re.search(r"\d+\.\d+\.\d+\S*", result.stdout)
    return match[0] if match and not result.returncode else None


def address(agent: Agent, environment: str, chosen: ReachableMeter | None) -> Address | None:
    """Return the narrowest address at which the agent can reach this machine, if there is one."""
    if chosen:
        host = urlsplit(chosen.url or "").hostname or chosen.host or chosen.listen
        return Address(listen=chosen.listen, host=host, port=chosen.port, url=chosen.url)
    if not agent.in_sandbox or environment == "local":
        return LOOPBACK
    if environment == "docker":
        return from_docker("Give a private address of this machine as `meter.listen`.")
    return None


def from_docker(remedy: str = "Use Podman, or a Docker that runs as root.") -> Address:
    """Return the narrowest address at which a container can reach this machine."""
    if sys.platform == "linux":
        with socket.socket() as probe, suppress(OSError):  # Docker Desktop and rootless Docker have no bridge
            interface = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", b"docker0"))
            bridge = socket.inet_ntoa(interface[20:24])
            return Address(listen=bridge, host=bridge)
        if "name=rootless" in processes.run(["docker", "info", "--format", "{{.SecurityOptions}}"]).stdout:
            raise BadInput(
                f"This Docker is rootless, so its containers cannot reach this machine's loopback. {remedy}"
            )
    return Address(listen="127.0.0.1", host="host.docker.internal")
