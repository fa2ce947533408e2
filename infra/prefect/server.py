"""Find a Prefect server, or start one of our own.

Prefect reads its settings on import, so this comes first.
"""

import atexit
import functools
import os
import socket
import sys
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from filelock import FileLock

from benchgate.errors import BadInput, BenchgateError
from benchgate.runs import background
from benchgate.util import files, processes
from benchgate.util.trees import dig

START_SECONDS = 180
MOST_RESTARTS = 5
QUIET_CLIENT = {
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "DO_NOT_TRACK": "1",
}
UNATTENDED = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
    # The catalog of block types is for the UI. Without the second setting, `serve` would think it was there.
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}
"""For a server that lives for one command."""
_OWN_SERVER = "BENCHGATE_OWN_SERVER"
_SERVER = {
    # With the default batches, SQLite locks stall about every other flow for two seconds.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "500",
    # Leases kept in memory would crash the runs that are live when the server restarts.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
}


def is_up(api_url: str) -> bool:
    try:
        return httpx.get(
            f"{api_url}/health", timeout=3, trust_env=False, verify=api_url.startswith("https")
        ).is_success
    except httpx.HTTPError:
        return False


def served() -> files.Json | None:
    """Return the `api_url` and `ui_url` of `benchgate serve`, if it is running."""
    with suppress(BadInput):
        if is_up((record := files.read_json(files.home() / "server.json"))["api_url"]):
            return record
    return None


def cloud_login() -> str | None:
    """Return the workspace's API in the active Prefect profile, after `prefect cloud login`."""
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    path = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml")
    if not path.is_file():
        return None
    try:
        profiles = tomllib.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise BadInput(f"Prefect's profiles in {path} cannot be read: {error}.") from None
    active = dig(profiles, "profiles", os.environ.get("PREFECT_PROFILE") or profiles.get("active", ""))
    url = str(dig(active, "PREFECT_API_URL"))
    return url if is_cloud(url) and dig(active, "PREFECT_API_KEY") else None


def is_cloud(api_url: str) -> bool:
    return "/accounts/" in api_url and "/workspaces/" in api_url


def has_ui() -> bool:
    """Say whether the server has a UI.

    A server that lives for one command has none, so a link to it would lead nowhere.
    """
    return _OWN_SERVER not in os.environ


def settings(api_url: str) -> dict[str, str]:
    return QUIET_CLIENT | {"PREFECT_HOME": str(files.home() / "prefect"), "PREFECT_API_URL": api_url}


def as_client(api_url: str) -> None:
    """Talk to this server, unless the user has pointed Prefect somewhere already."""
    os.environ.update(QUIET_CLIENT if os.environ.get("PREFECT_API_URL") else settings(api_url))
    if login := os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        os.environ.setdefault("PREFECT_API_AUTH_STRING", login)


def _own_pages_only(api_url: str, extra: dict[str, str]) -> dict[str, str]:
    """Limit the API to its own pages.

    By default, any page in a browser may read Prefect's secrets, and start and approve runs.
    """
    urls = (api_url, api_url.replace("127.0.0.1", "localhost"), extra.get("PREFECT_SERVER_UI_API_URL"))
    origins = dict.fromkeys("://".join(urlsplit(url)[:2]) for url in urls if url)
    return {"PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": ",".join(origins)}


@contextmanager
def started(host: str, port: int, extra: dict[str, str]) -> Iterator[Callable[[], None]]:
    """Start a server on benchgate's own database, and yield a function that waits until it answers."""
    api_url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}/api"
    (files.home() / "prefect").mkdir(parents=True, exist_ok=True, mode=0o700)
    with ExitStack() as stack:
        starting = stack.enter_context(ExitStack())
        # Two servers would race to migrate the database.
        starting.enter_context(FileLock(files.home() / "prefect" / "start.lock", thread_local=False))
        log = files.home() / "prefect" / "server.log"
        log.unlink(missing_ok=True)
        try:
            socket.create_server((host, port)).close()
        except OSError as error:
            raise BadInput(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port."
            ) from None
        command = [sys.executable, "-m", "prefect", "server", "start", "--host", host, "--port", str(port)]
        env = settings(api_url) | _SERVER | _own_pages_only(api_url, extra) | extra
        launch = functools.partial(processes.Child, command, env=env, log=log, grace=8)
        children = [launch()]
        stack.callback(lambda: children[-1].stop())

        def keep_alive() -> None:
            """Restart the server if it exits.

            Prefect's clients wait about a minute for a server to come back, so a run rides this out.
            """
            if children[-1].poll() is not None and len(children) <= MOST_RESTARTS:
                children[-1].stop()
                children.append(launch())

        @functools.cache
        def wait() -> None:
            if not children[0].wait_until(lambda: is_up(api_url), START_SECONDS):
                raise BenchgateError(
                    f"Prefect's server did not start: {children[0].output_tail()} (see {log})"
                )
            starting.close()
            stack.enter_context(background.every(0.5, keep_alive))

        yield wait


def is_shared() -> bool:
    """Say whether `connect` would find a server, which may know the runs of other machines."""
    return bool(os.environ.get("PREFECT_API_URL") or served() or cloud_login())


@functools.cache
def connect() -> Callable[[], None]:
    """Point Prefect at PREFECT_API_URL, else `benchgate serve`, else a Cloud login, else our own server.

    Returns a function that waits for the server, so that the caller can work while it starts.
    """
    os.environ["NO_PROXY"] = ",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"]))
    if api_url := os.environ.get("PREFECT_API_URL"):
        os.environ.update(QUIET_CLIENT)
        if not os.environ.get("PREFECT_API_KEY") and not is_up(api_url):
            raise BadInput(
                f"No Prefect server answers at PREFECT_API_URL ({api_url}). Start it, or unset the variable."
            )
        return lambda: None
    if record := served():
        as_client(record["api_url"])
        os.environ["PREFECT_UI_URL"] = record["ui_url"]
        return lambda: None
    if api_url := cloud_login():  # Prefect reads the key from the profile itself
        os.environ.update(QUIET_CLIENT | {"PREFECT_API_URL": api_url})
        return lambda: None
    port, stack = processes.free_port(), ExitStack()
    os.environ.update(settings(f"http://127.0.0.1:{port}/api") | {_OWN_SERVER: "1"})
    wait = stack.enter_context(started("127.0.0.1", port, UNATTENDED))
    atexit.register(stack.close)
    return wait
