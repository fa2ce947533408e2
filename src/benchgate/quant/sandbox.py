"""Start Python with no network, no secrets and none of the user's files: in bubblewrap, or in Docker."""

import os
import platform
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.quant import seccomp
from benchgate.quant.settings import Sandbox
from benchgate.util import processes

START_SECONDS = 60
_NOBODY = "65534"
_PYTHON_FLAGS = ("-S", "-B", "-u", "-X", "utf8", "-c")
_SAME_HASHES = ("PYTHONHASHSEED", "0")
"""Otherwise the order of a set would differ between passes, and an honest strategy would fail the audit."""


def find(spec: Sandbox) -> Sandbox:
    """Return the sandbox that really starts here. With none, model-written code is not run at all."""
    problems = []
    for kind in ("bubblewrap", "docker") if spec.kind == "auto" else (spec.kind,):
        result = spec.model_copy(update={"kind": kind})
        if not (problem := _missing(result) or _fails_to_start(result)):
            return result
        problems.append(f"{kind}: {problem}")
    raise BadInput(
        "\n".join(["Model-written code runs only in a sandbox, and none is available.", *problems])
    )


def _missing(sandbox: Sandbox) -> str | None:
    if sandbox.kind == "bubblewrap":
        if sys.platform != "linux" or platform.machine() not in seccomp.MACHINES:
            return "it needs Linux on x86-64 or ARM64."
        if not shutil.which("bwrap"):
            return "install it with `sudo apt-get install bubblewrap` or `sudo dnf install bubblewrap`."
        return None
    if not shutil.which("docker"):
        return "it is not on PATH. Install it from https://docs.docker.com/get-docker/."
    if (engine := processes.run(["docker", "version"], timeout=START_SECONDS)).returncode:
        return f"the engine does not answer: {processes.output_tail(engine.stderr)}"
    if processes.run(["docker", "image", "inspect", "--", sandbox.image]).returncode:
        return f"get its image with `docker pull {sandbox.image}`, or set `sandbox.image`."
    return None


def _fails_to_start(sandbox: Sandbox) -> str | None:
    probe = "import json, math, resource, sys; sys.exit(sys.version_info < (3, 10) and 'it is before 3.10')"
    with started(sandbox, probe) as process:
        try:
            _, message = process.communicate(timeout=START_SECONDS)
        except subprocess.TimeoutExpired:
            return f"Python did not start in it within {START_SECONDS} s."
    words = processes.output_tail(message.decode(errors="replace"))
    return f"Python cannot start in it: {words}" if process.returncode else None


def refuse_if_visible(sandbox: Sandbox, path: Path) -> None:
    for folder in _libraries() if sandbox.kind == "bubblewrap" else []:
        if path.resolve().is_relative_to(folder.resolve()):
            raise BadInput(f"{path} is inside {folder}, which a strategy can read. Move it elsewhere.")


@contextmanager
def started(sandbox: Sandbox, script: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run a Python script with three pipes. Nothing of it outlives the block."""
    with ExitStack() as stack:
        passed, name = [], f"benchgate-quant-{uuid.uuid4().hex}"
        if sandbox.kind == "docker":
            command = _docker(sandbox, name)
            stack.callback(processes.run, ["docker", "rm", "--force", name])
        else:
            rules = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            rules.write(seccomp.program(platform.machine()))
            rules.seek(0)
            passed, command = [rules.fileno()], _bubblewrap(rules.fileno())
        process = subprocess.Popen(
            [*command, *_PYTHON_FLAGS, script, *arguments],
            bufsize=0,
            cwd="/",
            env=processes.child_env() if sandbox.kind == "docker" else {},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=passed,
            start_new_session=True,  # a Ctrl-C must not look like the strategy's own failure
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        yield process


def _libraries() -> list[Path]:
    """Return the system's shared libraries and Python's own. No other folder is shown to a strategy."""
    folders = [f"{prefix}/{name}" for prefix in ("", "/usr", sys.base_prefix) for name in ("lib", "lib64")]
    folders += [f"{os.path.realpath(sys.base_prefix)}/lib", sysconfig.get_path("stdlib")]
    return [folder for folder in map(Path, dict.fromkeys(folders)) if folder.is_dir()]


def _bubblewrap(rules: int) -> list[str]:
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    libraries = _libraries()
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--die-with-parent"]
    command += ["--new-session", "--cap-drop", "ALL", "--uid", _NOBODY, "--gid", _NOBODY]
    command += ["--hostname", "sandbox", "--seccomp", str(rules), "--setenv", *_SAME_HASHES]
    for path in (*map(str, libraries), python, "/etc/ld.so.cache"):
        command += ["--ro-bind-try", path, path]
    # Installed packages are covered up: benchgate may be among them, and it can make the synthetic holdout.
    installed = [Path(folder).resolve() for folder in site.getsitepackages([sys.prefix, sys.base_prefix])]
    for library in libraries:
        for folder in filter(Path.is_dir, dict.fromkeys(installed)):
            with suppress(ValueError):
                shown = str(library / folder.relative_to(library.resolve()))
                command += ["--tmpfs", shown, "--remount-ro", shown]
    return [*command, "--remount-ro", "/", "--chdir", "/", python]


def _docker(sandbox: Sandbox, name: str) -> list[str]:
    """Make the command for Docker.

    `timeout` ends the container even if benchgate is killed, and `env -i` drops what Docker adds.
    """
    memory = f"{sandbox.memory_mb + 64}m"
    command = ["docker", "run", "--rm", "--interactive", "--pull=never", f"--name={name}", "--network=none"]
    command += ["--read-only", "--ipc=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    command += [f"--user={_NOBODY}:{_NOBODY}", "--pids-limit=32", "--log-driver=none", "--workdir=/"]
    command += [f"--memory={memory}", f"--memory-swap={memory}", "--entrypoint=env", "--", sandbox.image]
    command += ["-i", "PATH=/usr/local/bin:/usr/bin:/bin", "=".join(_SAME_HASHES)]
    return [*command, "timeout", "-s", "KILL", str(sandbox.wall_seconds + START_SECONDS), "python3"]
