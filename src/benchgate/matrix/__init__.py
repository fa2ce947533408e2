"""The matrix workload: benchmarks of questions, put to many cells under one plan."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchgate.lifecycle.workload import Workload
    from benchgate.matrix.spec import MatrixSpec


def load() -> "Workload[MatrixSpec]":
    from benchgate.matrix.workload import WORKLOAD

    return WORKLOAD
