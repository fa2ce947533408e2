"""Every flow, by the name of its deployment."""

from typing import Any

from prefect import Flow, State

from benchgate.flows import harbor, matrix, publish, quant, top50
from benchgate.lifecycle.resume_plan import ResumeOptions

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


def resume(workload: str, run: str, options: ResumeOptions) -> State[Any]:
    """Run the flow that continues a run, and return how it ended."""
    limits = (options.ceiling_usd, options.requests, options.tokens)
    if workload == "top50":
        return _final_state(top50.resume, run, *limits, rerun_faults=options.rerun_faults)
    return _final_state(harbor.resume, run, *limits, rerun_faults=options.rerun_faults, settle=options.settle)


def _final_state[**P](flow: Flow[P, Any], *args: P.args, **kwargs: P.kwargs) -> State[Any]:
    """Call a flow with its arguments checked, which Prefect's own overload for `return_state` leaves out."""
    state: State[Any] = flow(*args, return_state=True, **kwargs)
    return state
