"""`environment: local`: a Harbor environment on bubblewrap, for tasks that need no image.

Each trial gets an empty root with the host's programs read-only, and one long-lived shell that runs
what Harbor sends. Files cross as tar archives, so a link planted inside never leads us outside.
It has a network of its own, in which only the agent's model endpoint leads out.
"""

import asyncio
import itertools
import json
import os
import shlex
import shutil
import socket
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import benchgate_bubblewrap as bubblewrap  # type: ignore[import-not-found]
from benchgate_forward import forward  # type: ignore[import-not-found]
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

MAX_OUTPUT_BYTES = 32 << 20
_SERVE = """
while read -r n; do
  { setsid -w bash /.in/$n >/.out/$n.stdout 2>/.out/$n.stderr </dev/null; echo "$n $?"; } &
done
"""
_FOLDERS = ("app", "etc", "root", "tmp", "logs/agent", "logs/verifier", "logs/artifacts")
_AGENT = "/opt/benchgate-agent"
_ENV = {"HOME": "/root", "LANG": "C.UTF-8"}


class LocalEnvironment(BaseEnvironment):
    _shell: asyncio.subprocess.Process | None = None
    _forwarder: asyncio.Server | None = None

    def __init__(self, *args: Any, network: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._shares_network = network == "host"

    @staticmethod
    def type() -> str:
        return "local"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities()

    def _validate_definition(self) -> None:
        definitions = [self.environment_dir / name for name in ("Dockerfile", "docker-compose.yaml")]
        if self.task_env_config.docker_image or any(path.exists() for path in definitions):
            raise ValueError(
                f"{self.environment_name} needs a container image, which `local` cannot give it."
            )

    async def start(self, force_build: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="sandbox-"))
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[int]] = {}
        for name in ("in", "out", *(f"root/{inner}" for inner in _FOLDERS)):
            (self._folder / name).mkdir(parents=True)
        argv: list[Any] = ["--bind", self._folder / "root", "/"]
        argv += ["--ro-bind", self._folder / "in", "/.in", "--bind", self._folder / "out", "/.out"]
        needed = urlsplit(os.environ.get("BENCHGATE_SANDBOX_URL", ""))
        if self._shares_network:
            argv += [*bubblewrap.options("/etc/hosts", "/etc/resolv.conf"), "--share-net"]
        else:
            argv += bubblewrap.options()
            names = f"localhost {socket.gethostname()} {needed.hostname or ''}"
            (self._folder / "root/etc/hosts").write_text(f"127.0.0.1 {names}\n")
        if agent := os.environ.get("BENCHGATE_AGENT_FOLDER"):
            argv += ["--ro-bind", agent, _AGENT, "--setenv", "PATH", f"{_AGENT}/bin:{bubblewrap.PATH}"]
        with tempfile.TemporaryFile() as info:
            self._shell = await asyncio.create_subprocess_exec(
                shutil.which("bwrap") or "bwrap",
                *map(str, [*argv, "--info-fd", info.fileno(), "bash", "-c", _SERVE]),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=_ENV,
                pass_fds=[info.fileno()],
            )
            self._listener = asyncio.create_task(self._listen(self._shell))
            await self._must(f"mkdir -p {shlex.quote(self._workdir)}")
            info.seek(0)
            pid = json.load(info)["child-pid"]
        if any(self.environment_dir.glob("*")):  # as Harbor does for an image that it has not built
            await self.upload_dir(self.environment_dir, self._workdir)
        if needed.hostname and not self._shares_network:
            port = needed.port or (443 if needed.scheme == "https" else 80)
            self._forwarder = await forward(pid, needed.hostname, port)

    @property
    def _workdir(self) -> str:
        return self.task_env_config.workdir or "/app"

    async def _listen(self, shell: asyncio.subprocess.Process) -> None:
        assert shell.stdout
        async for line in shell.stdout:
            with suppress(ValueError, KeyError, asyncio.InvalidStateError):
                number, status = map(int, line.split())
                self._waiting.pop(number).set_result(status)
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_exception(RuntimeError("The bubblewrap sandbox has exited."))

    async def stop(self, delete: bool) -> None:
        if self._forwarder:
            self._forwarder.close()
        if shell := self._shell:
            self._shell = None
            with suppress(ProcessLookupError):
                shell.kill()
            await shell.wait()
            await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if not self._shell or not self._shell.stdin or self._listener.done():
            raise RuntimeError("The bubblewrap sandbox is not running.")
        number = next(self._numbers)
        script = [f"echo $$ >/.out/{number}.pid", f"cd {shlex.quote(cwd or self._workdir)} || exit"]
        script += [
            f"export {shlex.quote(f'{name}={value}')}" for name, value in (self._merge_env(env) or {}).items()
        ]
        (self._folder / "in" / str(number)).write_text("\n".join([*script, command, ""]))
        self._waiting[number] = waiter = asyncio.get_running_loop().create_future()
        self._shell.stdin.write(f"{number}\n".encode())
        try:
            status = await asyncio.wait_for(waiter, timeout_sec)
        except (TimeoutError, asyncio.CancelledError) as error:
            killer = next(self._numbers)
            (self._folder / "in" / str(killer)).write_text(f"kill -9 -- -$(cat /.out/{number}.pid)\n")
            self._shell.stdin.write(f"{killer}\n".encode())
            if isinstance(error, TimeoutError):
                raise RuntimeError(f"Command timed out after {timeout_sec} seconds") from None
            raise
        out, err = self._printed(f"{number}.stdout"), self._printed(f"{number}.stderr")
        return ExecResult(stdout=out, stderr=err, return_code=status)

    def _printed(self, name: str) -> str:
        """A command's output, or the end of it, so that one trial cannot take the whole job's memory."""
        with self._open(name) as stream:
            stream.seek(max(os.fstat(stream.fileno()).st_size - MAX_OUTPUT_BYTES, 0))
            return stream.read(MAX_OUTPUT_BYTES).decode(errors="replace")

    def _open(self, name: str) -> BinaryIO:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return os.fdopen(os.open(self._folder / "out" / name, flags), "rb")

    async def _must(self, command: str) -> None:
        result = await self.exec(command, cwd="/")
        if result.return_code:
            raise RuntimeError(f"`{command}` failed in the sandbox: {result.stderr}")

    async def _upload(self, source: Path | str, name: str, target_dir: str) -> None:
        archive, target = f"{next(self._numbers)}.tar", shlex.quote(target_dir)
        with tarfile.open(self._folder / "in" / archive, "w") as tar:
            tar.add(source, arcname=name)
        await self._must(f"mkdir -p {target} && tar -x --no-same-owner -f /.in/{archive} -C {target}")

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        target = PurePosixPath(target_path)
        await self._upload(Path(source_path).resolve(), target.name, str(target.parent))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._upload(Path(source_dir).resolve(), ".", target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        name = f"{next(self._numbers)}.file"
        await self._must(f"cat -- {shlex.quote(source_path)} >/.out/{name}")
        with self._open(name) as source, Path(target_path).open("wb") as target:
            shutil.copyfileobj(source, target)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        name = f"{next(self._numbers)}.tar"
        pack = f"tar -c -f /.out/{name} -C {shlex.quote(source_dir)} ."
        await self._must(f"{pack} || [ $? = 1 ]")  # 1: a log grew
        with self._open(name) as source, tarfile.open(fileobj=source) as tar:
            tar.extractall(target_dir, filter=_harmless)


def _harmless(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    try:
        return tarfile.data_filter(member, folder)
    except tarfile.FilterError:
        return None
