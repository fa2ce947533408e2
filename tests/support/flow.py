"""The real flow's stages in their real order, with no Prefect server to record them."""

from contextlib import ExitStack, closing
from unittest.mock import patch


def run_trials(execution):
    """Prepare, smoke, run the trials and stop everything. A failure is left in `execution.failure`."""
    from benchgate.flows import gated
    from benchgate.tasks import stages

    with ExitStack() as stack:
        for name in ("prepare", "smoke", "trials"):
            stack.enter_context(patch.object(stages, name, getattr(stages, name).fn))
        with closing(execution), execution.until_failure():
            gated.run_trials(execution)
