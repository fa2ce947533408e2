"""Run a quant campaign."""

from benchgate.flows import gated
from benchgate.infra.prefect.decorators import workflow


@workflow("benchgate-quant")
def run(spec: str) -> str:
    """Plan a campaign, ask once, and have each author's strategies written, audited and scored.

    Args:
        spec: The absolute path of a spec file.
    """
    return gated.start(spec)
