"""Permission to spend or change something: for one plan and one flow run, claimed once."""

from pathlib import Path
from typing import TypedDict, cast

from benchgate.errors import BadInput, NotApproved
from benchgate.runs import migrations
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan, PlanJson
from benchgate.store.base import Conflict, encode, read_json
from benchgate.store.location import store_of
from benchgate.util import files

_CLAIMED = object()


class Approval:
    """Everything that has an effect takes one of these. Only `claim`, called by the gate, makes one."""

    def __init__(self, run: Run, plan: Plan, proof: object) -> None:
        if proof is not _CLAIMED:
            raise TypeError("An Approval comes from the gate.")
        self.run, self.plan = run, plan


def claim(
    run: Run,
    plan: Plan,
    *,
    flow_run: str,
    approver: str,
    in_advance: bool = False,
    first_use_only: bool = False,
) -> Approval:
    """Spend an answer. Of any number of retries and racing processes, one gets the `Approval`."""
    record: files.Json = {"digest": plan.digest, "run_id": run.id, "flow_run": flow_run, "at": files.now()}
    try:
        store_of(run.folder.parent).write(_spent(plan), encode(record), replacing=None)
    except Conflict:
        if first_use_only:
            refuse_if_spent(plan, run.folder.parent)
    try:
        record |= {"number": len(history(run)), "approver_claimed": approver, "in_advance": in_advance}
        files.write_json(_file(run, flow_run), {**record, "plan": plan.as_json()}, exclusive=True)
    except FileExistsError:
        refuse_if_claimed(run, flow_run)
    return Approval(run, plan, _CLAIMED)


def refuse_if_claimed(run: Run, flow_run: str) -> None:
    if is_claimed(run, flow_run):
        raise NotApproved(
            "This flow run has used its approval, and a retry does not get another. "
            f"To continue the run: {run.resume_command}"
        )


def refuse_if_spent(plan: Plan, output: Path | None = None) -> None:
    if marker := read_json(store_of(output or plan.output), _spent(plan)):
        raise NotApproved(
            f"This digest was already spent on run {marker['run_id']}. "
            "Add --again to pay for the same plan once more."
        )


class Record(TypedDict):
    digest: str
    run_id: str
    flow_run: str
    at: str
    number: int
    """How many approvals the run had before this one. It gives their order, which a clock cannot."""
    approver_claimed: str
    in_advance: bool
    """Whether it was given before this run asked, as a standing approval is."""
    plan: PlanJson


def history(run: Run) -> list[Record]:
    """Read the approvals that this run has had, oldest first."""
    stored = sorted(map(files.read_json, run.approvals.glob("*.json")), key=lambda record: record["at"])
    records = [migrations.approval(record, n, run.events.path) for n, record in enumerate(stored)]
    return sorted(cast(list[Record], records), key=lambda record: record["number"])


def spending_history(run: Run) -> list[Record]:
    return [record for record in history(run) if record["plan"]["action"] != "publish"]


def first_id(run: Run) -> str:
    """Return the id under which the run was first approved, whatever its folder is called now."""
    return next((record["run_id"] for record in history(run)), run.id)


def first_plan(run: Run) -> Plan:
    return Plan.model_validate(spending_history(run)[0]["plan"])


def latest_plan(run: Run) -> Plan:
    """Return the plan under which the run last spent, with the jobs and budget of its last resume."""
    plans = [record["plan"] for record in spending_history(run) or history(run)]  # it may only have uploaded
    if not plans:
        raise BadInput(
            f"Run {run.id} was never approved, so it has done nothing. Start one with `benchgate run`."
        )
    return Plan.model_validate(plans[-1])


def is_claimed(run: Run, flow_run: str) -> bool:
    return _file(run, flow_run).exists()


def was_paused(run: Run, flow_run: str) -> bool:
    """Say whether a pause has ended this flow run's approval, and it has had no other since."""
    return any(run.approvals.glob(f"{flow_run}.paused-*.json")) and not is_claimed(run, flow_run)


def end_for_pause(run: Run, flow_run: str) -> None:
    """Keep the approval on record, and let the same flow run ask for another."""
    _file(run, flow_run).rename(_file(run, f"{flow_run}.paused-{len(history(run))}"))


def _file(run: Run, flow_run: str) -> Path:
    return run.approvals / f"{flow_run}.json"


def _spent(plan: Plan) -> str:
    return f".spent/{plan.digest}"
