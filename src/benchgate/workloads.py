"""The table of workloads. Each is imported when it is first needed, so that a command loads only its own."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from benchgate import benchmark, matrix, quant, top50
from benchgate.errors import BadInput, suggest

if TYPE_CHECKING:
    from benchgate.lifecycle.workload import Workload
    from benchgate.runs.folder import Run

DEFAULT = "harbor"
TABLE: "dict[str, Callable[[], Workload[Any]]]" = {
    "harbor": benchmark.load,
    "matrix": matrix.load,
    "quant": quant.load,
    "top50": top50.load,
}


def get(name: str) -> "Workload[Any]":
    if name not in TABLE:
        raise BadInput(f"`{name}` is not a workload. There are {', '.join(TABLE)}.{suggest(name, TABLE)}")
    return TABLE[name]()


def of(run: "Run") -> "Workload[Any]":
    from benchgate.runs import approval

    return get(approval.latest_plan(run).workload)
