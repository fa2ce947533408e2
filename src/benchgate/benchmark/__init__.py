"""The Harbor workload: score or compare routes on a benchmark's tasks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchgate.benchmark.spec import HarborSpec
    from benchgate.lifecycle.workload import Workload


def load() -> "Workload[HarborSpec]":
    from benchgate.benchmark.workload import WORKLOAD

    return WORKLOAD
