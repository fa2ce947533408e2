"""The problem-reductions Top50 benchmark. Its checkout owns prompts, limits and harness; we only drive it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchgate.lifecycle.workload import Workload
    from benchgate.top50.spec import Top50Spec


def load() -> "Workload[Top50Spec]":
    from benchgate.top50.workload import WORKLOAD

    return WORKLOAD
