"""Announce a run through an optional Prefect notification block."""

import structlog
from prefect.blocks.core import Block

from benchgate import secrets
from benchgate.plan import Plan
from benchgate.runs import Run

log = structlog.get_logger()


def announce(run: Run, plan: Plan, event: str, text: str, link: str) -> None:
    """A notification that fails is logged, and never stops a run."""
    if not (name := plan.terms.get("notify")):
        return
    try:
        Block.load(name).notify(f"{secrets.redact(text)}\n{link}", subject=f"benchgate run {run.id}: {event}")  # type: ignore[union-attr]
    except Exception as error:
        log.warning("Could not notify", block=name, error=type(error).__name__)
