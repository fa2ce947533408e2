"""The only use of Prefect's private names: it lets a command end promptly when its server has gone."""

import asyncio
import threading
import time
from contextlib import suppress

import httpx
from prefect._internal.concurrency.threads import get_global_loop
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from benchgate.infra.prefect import hooks
from benchgate.util.logs import log

PATIENCE_SECONDS = 15
"""Long enough for our own server to be started again."""
FLUSH_SECONDS = 5

_server_gone = threading.Event()


def disconnect_if_server_is_gone() -> None:
    """Make the flow's remaining calls to Prefect fail at once. Each would otherwise be retried for a minute.

    A deployed flow keeps trying, since nobody waits for it.
    """
    context = FlowRunContext.get()
    if hooks.is_unattended() or not (context and isinstance(client := context.client, SyncPrefectClient)):
        return
    if not _server_gone.is_set() and not _comes_back(client):
        log.warning("Prefect's server does not answer, so only the run's folder records how this ended.")
        _server_gone.set()
        client._client.close()


def _comes_back(client: SyncPrefectClient) -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        while (left := deadline - time.monotonic()) > 0:
            with suppress(httpx.HTTPError):
                client._client.get("/health", timeout=left)
                return True
            time.sleep(0.5)
    return False


def flush() -> None:
    """Send the last events and logs. With the server gone, drop them, or Python would wait at exit."""
    with suppress(Exception):
        if _server_gone.is_set() and (loop := get_global_loop().loop):
            for task in asyncio.all_tasks(loop):
                if getattr(task.get_coro(), "__name__", "") == "_run":  # each of Prefect's queue services
                    loop.call_soon_threadsafe(task.cancel)
        EventsWorker.drain_all(timeout=FLUSH_SECONDS)
        APILogWorker.drain_all(timeout=FLUSH_SECONDS)
