"""Standing approvals: one exact digest, for a bounded number of runs, dollars and days."""

from datetime import UTC, date, datetime
from pathlib import Path

from filelock import FileLock

from benchgate.aws.terms import AwsTerms
from benchgate.errors import BadInput
from benchgate.meter import ledger
from benchgate.router.terms import spend_is_unseen
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.util import files, money
from benchgate.util.files import Json


def _path(plan: Plan) -> Path:
    """Beside the runs, so that every worker that can run the plan sees the same one."""
    return plan.output / ".standing" / f"{plan.digest}.json"


def _machines(plan: Plan) -> int:
    """Return the most that AWS can bill for a run.

    It is outside the ceiling, but not outside a standing total.
    """
    return AwsTerms.of(plan).most


def grant(plan: Plan, *, runs: int, total: int, until: date, approver: str) -> Json:
    if until < datetime.now(UTC).date():
        raise BadInput(f"--until {until} is in the past.")
    if total < (most := plan.budget.ceiling + _machines(plan)):
        raise BadInput(
            f"{money.show(total)} in all does not cover one "
            f"run's ceiling{' and machines' if _machines(plan) else ''} of {money.show(most)}."
        )
    record = {
        "digest": plan.digest,
        "title": plan.title,
        "runs": runs,
        "total": total,
        "until": until.isoformat(),
        "approver": approver,
        "revoked": False,
        "debits": [],
    }
    (path := _path(plan)).parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        files.write_json(path, record)
    files.write_json(files.home() / "standing" / f"{files.digest(str(path))[:24]}.json", {"path": str(path)})
    return _described(record)


def debit(run: Run, plan: Plan) -> str | None:
    """Debit one run and its whole ceiling. Return the approver, or None if a person must be asked."""
    if plan.action != "run" or not (path := _path(plan)).exists():
        return None
    with FileLock(f"{path}.lock"):
        record = files.read_json(path)
        left = _described(record)
        if not left["active"] or _used(record) + plan.budget.ceiling + _machines(plan) > record["total"]:
            return None
        record["debits"].append(
            {"run": str(run.folder), "ceiling": plan.budget.ceiling, "machines": _machines(plan)}
        )
        files.write_json(path, record)
    return f"{record['approver']} (standing approval)"


def _used(record: Json) -> int:
    """Add up what a standing approval has used.

    A run counts at its ceiling until it has completed, and then at what it spent.
    """

    def cost(entry: Json) -> int:
        run = Run(Path(entry["run"]))
        if (
            not run.exists
            or run.state()["state"] != "completed"
            or spend_is_unseen(approval.latest_plan(run))
        ):
            return int(entry["ceiling"])
        return ledger.Totals.of(ledger.read(run.ledger)).committed

    return sum(cost(entry) + int(entry.get("machines", 0)) for entry in record["debits"])


def _described(record: Json) -> Json:
    runs_left = record["runs"] - len(record["debits"])
    in_time = datetime.now(UTC).date().isoformat() <= record["until"]
    shown = {key: record[key] for key in ("digest", "title", "until", "approver", "revoked")}
    return shown | {
        "runs_left": runs_left,
        "usd_left": money.usd(record["total"] - _used(record)),
        "active": in_time and runs_left > 0 and not record["revoked"],
    }


def _known() -> list[Path]:
    paths = (Path(files.read_json(entry)["path"]) for entry in sorted(files.home().glob("standing/*.json")))
    return [path for path in paths if path.exists()]


def listed() -> list[Json]:
    return [_described(files.read_json(path)) for path in _known()]


def revoke(digest: str) -> None:
    if len(digest) < 6 or not (paths := [path for path in _known() if path.name.startswith(digest.lower())]):
        raise BadInput(f"No standing approval has the digest {digest}. `benchgate standing` lists them.")
    for path in paths:
        with FileLock(f"{path}.lock"):
            files.write_json(path, files.read_json(path) | {"revoked": True})
