"""Put benchmarks of questions to a matrix of cells."""

from benchgate.flows import gated
from benchgate.infra.prefect.decorators import workflow


@workflow("benchgate-matrix")
def run(spec: str) -> str:
    """Plan a matrix, ask once, and run it.

    Args:
        spec: The absolute path of a spec file.
    """
    return gated.start(spec)
