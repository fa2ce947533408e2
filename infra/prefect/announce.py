"""Announce a run through an optional Prefect notification block."""

import socket
import time

from benchgate.errors import BenchgateError
from benchgate.infra.prefect import notifications
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan, Terms
from benchgate.util import secrets
from benchgate.util.logs import log

PAUSES_SEC = (0, 1, 4)
"""Before each try."""


class _Announced(Terms):
    notify: str | None = None


def block_of(plan: Plan) -> str | None:
    return _Announced.of(plan).notify


def announce(run: Run, plan: Plan, event: str, text: str, link: str) -> None:
    send(block_of(plan), run, event, text, link)


def send(block: str | None, run: Run, event: str, text: str, link: str) -> None:
    """Notify through a block.

    A notification that fails is tried again and then logged. It never stops a run.
    """
    if not block:
        return
    where = link or f"On {socket.gethostname()}: benchgate status {run.id}"
    for pause in PAUSES_SEC:
        time.sleep(pause)
        try:
            notifications.send(block, f"benchgate run {run.id}: {event}", f"{secrets.redact(text)}\n{where}")
        except BenchgateError as error:
            failure = error
        else:
            return
    log.warning(f"Could not announce that the run {event}. {failure}")
