"""Standing approvals: one exact digest of one spec, for a bounded number of runs, dollars and days."""

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal, TypedDict

from pydantic import BaseModel

from benchgate.aws.terms import AwsTerms
from benchgate.errors import BadInput
from benchgate.lifecycle import run_status
from benchgate.runs import approval, records, registry
from benchgate.runs.folder import Run
from benchgate.runs.named_spec import NamedSpec
from benchgate.runs.plan import CODE_LENGTH, Plan
from benchgate.store.location import name_of, store_of
from benchgate.util import files, money
from benchgate.util.logs import log

type Status = Literal["active", "revoked", "ended", "moved"]


class Debit(BaseModel):
    """What one run takes from a standing total, in micro-dollars."""

    calls: int
    """Its ceiling until it has completed, and then what it spent."""
    machines: int
    """The most that AWS can bill. It is outside the ceiling, but not outside a standing total."""


class Standing(BaseModel):
    title: str
    runs: int
    total: int
    until: date
    approver: str
    granted_in: str
    """It spends only in this store. A moved or copied record would escape being revoked."""
    revoked: bool = False
    debits: dict[str, Debit] = {}
    """By run id."""

    @property
    def runs_left(self) -> int:
        return self.runs - len(self.debits)

    @property
    def money_left(self) -> int:
        return self.total - sum(debit.calls + debit.machines for debit in self.debits.values())

    def status(self, output: Path) -> Status:
        if self.revoked:
            return "revoked"
        if store_of(output).url != self.granted_in:
            return "moved"
        if self.runs_left <= 0 or self.until < datetime.now(UTC).date():
            return "ended"
        return "active"


class Grants(records.Record):
    KIND = "standing"

    by_digest: dict[str, Standing] = {}


class Listed(TypedDict):
    digest: str
    name: str
    output: str
    title: str
    until: str
    approver: str
    status: Status
    active: bool
    revoked: bool
    runs_left: int
    usd_left: float | None


def grant(spec: NamedSpec, plan: Plan, *, runs: int, total: int, until: date, approver: str) -> Listed:
    if until < datetime.now(UTC).date():
        raise BadInput(f"--until {until} is in the past.")
    one_run = _debit_for(plan)
    most = one_run.calls + one_run.machines
    if total < most:
        raise BadInput(
            f"{money.show(total)} in all does not cover one "
            f"run's ceiling{' and machines' if one_run.machines else ''} of {money.show(most)}."
        )
    granted = Standing(
        title=plan.title,
        runs=runs,
        total=total,
        until=until,
        approver=approver,
        granted_in=store_of(spec.output).url,
    )
    _remember(spec.output)
    with records.updating(spec, Grants) as grants:
        grants.by_digest[plan.digest] = granted
    return _described(spec, plan.digest, granted)


def _debit_for(plan: Plan) -> Debit:
    return Debit(calls=plan.budget.ceiling, machines=AwsTerms.of(plan).most)


def debit(run: Run, plan: Plan) -> str | None:
    """Debit one run and its whole ceiling. Return the approver, or None if a person must be asked.

    Only a run's first approval can be a standing one.
    """
    if plan.action != "run" or approval.history(run):
        return None
    spec = registry.spec_of(run)
    with records.updating(spec, Grants) as grants:
        granted = grants.by_digest.get(plan.digest)
        if not granted:
            return None
        granted.debits.pop(run.id, None)  # it was debited, and died before it could spend
        status = granted.status(spec.output)
        wanted = _debit_for(plan)
        if status != "active" or wanted.calls + wanted.machines > granted.money_left:
            log.warning(
                f"The standing approval does not cover this run: it is {status}, "
                f"with {money.show(granted.money_left)} left."
            )
            return None
        granted.debits[run.id] = wanted
    return f"{granted.approver} (standing approval)"


def book(run: Run) -> None:
    """Replace a completed run's debit by what it spent."""
    first = approval.history(run)[0]
    if not first["in_advance"] or run.recorded()["state"] != "completed":
        return
    with records.updating(registry.spec_of(run), Grants) as grants:
        granted = grants.by_digest.get(first["digest"])
        if granted and first["run_id"] in granted.debits:
            granted.debits[first["run_id"]].calls = run_status.most_spent(run)


def _described(spec: NamedSpec, digest: str, granted: Standing) -> Listed:
    status = granted.status(spec.output)
    return Listed(
        digest=digest,
        name=spec.name,
        output=name_of(spec.output),
        title=granted.title,
        until=granted.until.isoformat(),
        approver=granted.approver,
        status=status,
        active=status == "active",
        revoked=granted.revoked,
        runs_left=granted.runs_left,
        usd_left=money.usd(granted.money_left),
    )


def _remember(output: Path) -> None:
    entry = files.home() / "outputs" / f"{files.digest(str(output))[:24]}.json"
    files.write_json(entry, {"folder": str(output)})


def usual_outputs() -> list[Path]:
    """Return where to look when nobody says: `./runs`, and wherever this user has granted or run anything."""
    entries = sorted(files.home().glob("outputs/*.json"))
    granted = [Path(files.read_json(entry)["folder"]) for entry in entries]
    ran = [run.folder.parent for run in registry.known()]
    return list(dict.fromkeys(output.resolve() for output in (Path("runs"), *granted, *ran)))


def _each(outputs: Iterable[Path]) -> Iterator[tuple[NamedSpec, str, Standing]]:
    for output in outputs:
        for spec in records.specs_with(output, Grants):
            for digest, granted in records.read(spec, Grants).by_digest.items():
                yield spec, digest, granted


def listed(outputs: Iterable[Path]) -> list[Listed]:
    return [_described(spec, digest, granted) for spec, digest, granted in _each(outputs)]


def revoke(outputs: Iterable[Path], code: str) -> None:
    """Revoke each approval whose digest starts with `code`."""
    found = [(spec, digest) for spec, digest, _ in _each(outputs) if digest.startswith(code.lower())]
    if len(code) < CODE_LENGTH or not found:
        raise BadInput(
            f"No standing approval with the digest {code} was found, so nothing was revoked. "
            "Name its spec or its output folder: benchgate standing SPEC"
        )
    for spec, digest in found:
        with records.updating(spec, Grants) as grants:
            grants.by_digest[digest].revoked = True
