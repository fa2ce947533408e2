"""Every flow, by the name of its deployment."""

from typing import Any

from prefect import Flow

from benchgate.flows import harbor, matrix, publish, quant, top50

DEPLOYED: dict[str, Flow[..., Any]] = {
    "run": harbor.run,
    "resume": harbor.resume,
    "sweep": harbor.sweep,
    "publish": publish.publish,
    "top50-run": top50.run,
    "top50-resume": top50.resume,
    "top50-publish": top50.publish,
}
_NAMED_FOR_A_WORKLOAD: dict[str, Flow[..., Any]] = {"matrix-run": matrix.run, "quant-run": quant.run}
"""The same stages as `run`, under a name that tells them apart in Prefect."""


def flow(workload: str, action: str) -> Flow[..., Any]:
    """Return the workload's own flow for `run`, `resume` or `publish`, or else the shared one."""
    return (DEPLOYED | _NAMED_FOR_A_WORKLOAD).get(f"{workload}-{action}") or DEPLOYED[action]
