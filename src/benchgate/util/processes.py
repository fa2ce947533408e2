"""Start other programs: in an empty folder, with an allow-listed environment, and never orphaned."""

import io
import math
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.util import files, secrets

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "BITROUTER_NO_UPDATE_CHECK": "1",
    "DO_NOT_TRACK": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # otherwise LiteLLM looks for a .env file above its own folder
    "PYDANTIC_DISABLE_PLUGINS": "1",  # looking for them reads every installed package's metadata
    "PYTHON_DOTENV_DISABLED": "1",
}
_INHERITED = """
    PATH HOME USER LOGNAME LANG LC_ALL LC_CTYPE TZ TMPDIR XDG_RUNTIME_DIR
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO
    HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy
    DOCKER_HOST DOCKER_CONFIG DOCKER_CONTEXT DOCKER_CERT_PATH DOCKER_TLS_VERIFY
"""
MAX_OUTPUT_BYTES = 64 << 20
"""For each stream of a program that is asked a question."""
_POLL_SECONDS = 0.05
_FOR_INSTALLERS = ("UV_", "PIP_", "CARGO_", "RUSTUP_", "PYENV_")


def child_env(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED.split() if name in os.environ}
    return {**inherited, **QUIET, **(extra or {})}


def installer_env() -> dict[str, str]:
    """Return the user's package-manager settings, for the children that install something."""
    return {name: value for name, value in os.environ.items() if name.startswith(_FOR_INSTALLERS)}


def run(
    command: Sequence[str | Path], *, env: Mapping[str, str] | None = None, timeout: float = 120
) -> subprocess.CompletedProcess[str]:
    """Run to the end. A program that cannot start or does not finish exits 127 or 124, as in a shell.

    One that prints more than `MAX_OUTPUT_BYTES` exits 125, since a part of an answer is no answer.
    """
    argv = [str(part) for part in command]
    with tempfile.TemporaryDirectory(prefix="benchgate-") as empty:
        try:
            process = subprocess.Popen(
                argv,
                cwd=empty,
                env=child_env(env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            return subprocess.CompletedProcess(argv, 127, "", f"{argv[0]}: {error.strerror}")
        with process:
            try:
                stdout, stderr = _communicate(process, timeout)
            except subprocess.TimeoutExpired:
                return subprocess.CompletedProcess(argv, 124, "", f"no answer after {timeout:g} s")
            except OverflowError:
                problem = f"{argv[0]} printed more than the limit of {MAX_OUTPUT_BYTES:,} bytes"
                return subprocess.CompletedProcess(argv, 125, "", problem)
            finally:
                process.kill()
    return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)


def _communicate(process: subprocess.Popen[bytes], timeout: float) -> list[str]:
    """Read a program's output as `Popen.communicate`, which has no limit on size.

    Pipes still work when the disk is full.
    """
    deadline, streams = time.monotonic() + timeout, [bytearray(), bytearray()]
    with selectors.DefaultSelector() as selector:
        for pipe, received in zip((process.stdout, process.stderr), streams, strict=True):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, received)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise subprocess.TimeoutExpired(process.args, timeout)
            for key, _ in selector.select(left):
                if not (chunk := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fileobj)
                key.data.extend(chunk)
                if len(key.data) > MAX_OUTPUT_BYTES:
                    raise OverflowError
    process.wait(max(deadline - time.monotonic(), 0))
    return [io.TextIOWrapper(io.BytesIO(raw), "utf-8", "replace").read() for raw in streams]


def output(
    command: Sequence[str | Path], failure: str, *, env: Mapping[str, str] | None = None, timeout: float = 120
) -> str:
    """Return the program's output. If it fails, raise a `BadInput` with `failure` and its last lines."""
    result = run(command, env=env, timeout=timeout)
    if result.returncode:
        raise BadInput(f"{failure}: {output_tail(result.stdout + result.stderr)}")
    return result.stdout


def output_tail(text: str, lines: int = 3) -> str:
    """Return the end of a program's output, less the frames that Rich draws around a traceback."""
    text = text[-(64 << 10) :]
    kept = [line.strip() for line in text.splitlines() if line.strip() and line[0] not in "│╭╰"]
    return secrets.redact(" ".join(kept[-lines:] or text.split()[-40:]))[-700:] or "it printed nothing"


def free_port(host: str = "127.0.0.1") -> int:
    with socket.create_server((host, 0)) as probe:
        return int(probe.getsockname()[1])


class Child:
    """A long-running program in its own session, so that a Ctrl-C reaches it only through us.

    `hold` names open files, such as a lock, that stay open until the program is gone.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str],
        log: Path,
        grace: float,
        hold: Sequence[int] = (),
    ) -> None:
        self.log, self._grace, self._interrupted = log, grace, False
        log.parent.mkdir(parents=True, exist_ok=True)
        self._folder = tempfile.TemporaryDirectory(prefix="benchgate-", ignore_cleanup_errors=True)
        watched, pipe = os.pipe()
        self._pipe = os.fdopen(pipe, "wb", buffering=0)
        guard = [sys.executable, "-IS", Path(__file__).with_name("watchdog.py"), watched, grace]
        try:
            with log.open("ab") as file:
                self._process = subprocess.Popen(
                    [str(part) for part in (*guard, *command)],
                    cwd=self._folder.name,
                    env=child_env(env),
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=subprocess.STDOUT,
                    pass_fds=(watched, *hold),
                    start_new_session=True,
                )
        finally:
            os.close(watched)

    def poll(self) -> int | None:
        return self._process.poll()

    def wait_until(self, condition: Callable[[], object], seconds: float = math.inf) -> bool:
        """Wait for `condition`. Return False if the program exits, or the time runs out, before it holds."""
        deadline = time.monotonic() + seconds
        while not condition():
            if self.poll() is not None or time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def output_tail(self) -> str:
        return output_tail(files.tail(self.log))

    def interrupt(self) -> None:
        """Send one SIGINT, ever: a second would stop Harbor halfway through removing its sandboxes."""
        if not self._interrupted and self.poll() is None:
            self._interrupted = True
            self._process.send_signal(signal.SIGINT)
            with suppress(OSError):
                self._pipe.write(b"!")

    def stop(self) -> None:
        self.interrupt()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._grace)
        if not self._pipe.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._pipe.close()
            self._folder.cleanup()
