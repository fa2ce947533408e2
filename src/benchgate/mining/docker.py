"""Start the containers of one mining run, and leave none behind."""

import io
import shutil
import subprocess
import tarfile
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from benchgate.errors import BadInput, BenchgateError
from benchgate.util import files, processes

PROXY_VARIABLES = [
    name
    for scheme in ("http", "https", "ftp", "all", "no")
    for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper())
]

type Files = Mapping[str, bytes | Path]


def count_cores() -> int:
    """Return the cores of the Docker engine, which may be another machine's."""
    if not shutil.which("docker"):
        raise BadInput("Docker is not on PATH. Install it from https://docs.docker.com/get-docker/.")
    answer = processes.output(
        ["docker", "info", "--format", "{{.NCPU}}"], "The Docker engine does not answer"
    )
    if not int(answer):
        raise BadInput("The Docker engine does not answer. Start it, and run this again.")
    return int(answer)


def image_id(image: str) -> str | None:
    found = processes.run(["docker", "image", "inspect", "--format", "{{.Id}}", "--", image])
    return found.stdout.strip() or None


def pull_if_missing(image: str) -> str:
    if not image_id(image):
        processes.output(
            ["docker", "pull", "--", image], f"Docker cannot get the image {image}", timeout=3600
        )
    return image_id(image) or ""


def write_tar(stream: IO[bytes], contents: Files) -> None:
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        for name, content in contents.items():
            if isinstance(content, Path):
                archive.add(content, name)
                continue
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


class Container(NamedTuple):
    """A shell script in a container, with pipes to it."""

    name: str
    process: subprocess.Popen[bytes]
    input: IO[bytes]
    output: IO[bytes]


class Containers:
    """Containers are known by the start of their names. A label would pass to the images made from them."""

    def __init__(self, owner: Path) -> None:
        self._prefix = f"benchgate-mining-{files.digest(str(owner))[:12]}"
        self._is_closed = False

    @contextmanager
    def start(
        self,
        image: str,
        script: str,
        arguments: Sequence[str] = (),
        *,
        seconds: float,
        is_build: bool = False,
    ) -> Iterator[Container]:
        """Run a script, with no variable of ours. Only a build has a network.

        Any other container removes itself when its input closes, as it does if this process is killed.
        """
        if self._is_closed:
            raise BenchgateError("Mining was stopped.")
        name = f"{self._prefix}-{uuid.uuid4().hex[:12]}"
        options = ["--tmpfs=/run/benchgate"] if is_build else ["--rm", "--network=none"]
        # Docker would otherwise add the proxies of its own config, with their passwords.
        options += [f"--env={variable}=" for variable in PROXY_VARIABLES]
        command = ["docker", "run", "-i", f"--name={name}", "--pull=never", "--user=0", "--entrypoint="]
        command += ["--pids-limit=4096", "--log-driver=none", *options, "--", image]
        process = subprocess.Popen(
            [*command, "sh", "-c", script, "sh", *arguments],
            env=processes.child_env(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        deadline = threading.Timer(seconds, _remove, [name])
        deadline.daemon = True
        deadline.start()
        try:
            yield Container(name, process, process.stdin, process.stdout)
        finally:
            with suppress(BrokenPipeError):
                process.stdin.close()
            process.stdout.close()
            process.wait()
            deadline.cancel()
            if is_build:
                _remove(name)

    def remove_all(self) -> None:
        listed = processes.run(["docker", "ps", "--all", "--quiet", "--filter", f"name={self._prefix}"])
        _remove(*listed.stdout.split())

    def close(self) -> None:
        self._is_closed = True
        self.remove_all()


def _remove(*containers: str) -> None:
    if containers:
        processes.run(["docker", "rm", "--force", "--volumes", *containers])
