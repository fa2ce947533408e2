"""The table of workloads. Each is imported when it is first needed, so that a command loads only its own."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from benchgate.errors import BadInput, suggest

if TYPE_CHECKING:
    from benchgate.lifecycle.workload import Workload
    from benchgate.runs.folder import Run

DEFAULT = "harbor"
TABLE = {
    "harbor": "benchgate.benchmark.workload:WORKLOAD",
    "matrix": "benchgate.matrix.workload:WORKLOAD",
    "quant": "benchgate.quant.workload:WORKLOAD",
    "top50": "benchgate.top50.workload:WORKLOAD",
}


def get(name: str) -> "Workload[Any]":
    if name not in TABLE:
        raise BadInput(f"`{name}` is not a workload. There are {', '.join(TABLE)}.{suggest(name, TABLE)}")
    return cast("Workload[Any]", resolve_name(TABLE[name]))


def of(run: "Run") -> "Workload[Any]":
    from benchgate.runs import approval

    return get(approval.latest_plan(run).workload)
