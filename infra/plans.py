"""Plans, as the inspect stage and the command line both make them. Importing this does not import Prefect."""

import socket
from pathlib import Path
from typing import cast

from benchgate import workloads
from benchgate.errors import BadInput, Problems
from benchgate.infra.aws import planning
from benchgate.infra.prefect import references, server
from benchgate.operations import specs as operations_specs
from benchgate.router.spec import Endpoint
from benchgate.runs import approval, trust
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan
from benchgate.spec.common import Common
from benchgate.util import money
from benchgate.util.files import Json


def load(spec: Path, base: Path | None = None, *, trusted: bool = False) -> Common:
    """Every plan starts here, so a command that nobody has trusted goes no further."""
    if not spec.is_file():
        raise BadInput(
            f"There is no spec at {spec} on {socket.gethostname()}. "
            "A worker needs an absolute path that it can see."
        )
    asked = operations_specs.load(spec, base=base)
    if not trusted:
        trust.require(spec, list(trust.commands_in(asked)))
    if isinstance(endpoint := getattr(asked, "endpoint", None), Endpoint):
        return asked.model_copy(update={"endpoint": references.expand_endpoint(endpoint)})
    return asked


def _plan(asked: Common, *, dry_run: bool) -> Plan:
    return cast(Plan, workloads.part(asked.workload, "planning", "plan")(asked, dry_run=dry_run))


def for_run(spec: Path, *, dry_run: bool = True, trusted: bool = False) -> Plan:
    asked, problems = planning.pinned(load(spec, trusted=trusted)), Problems()
    with problems.collecting():
        _check_notify(asked)
    if problems:
        with problems.collecting():  # so that the user hears of everything at once
            _plan(asked, dry_run=False)
        problems.check()
    return planning.planned(_plan(asked, dry_run=dry_run), asked)


def _check_notify(asked: Common) -> None:
    if asked.notify:
        server.connect()()
        from benchgate.infra.prefect import notifications

        notifications.load(asked.notify)


def aws_policies(spec: Path) -> Json:
    asked = load(spec)
    return planning.documents(asked, lambda: _plan(planning.pinned(asked), dry_run=False))


def for_resume(
    run: Run, ceiling_usd: float | None, requests: int | None, tokens: int | None, rerun_faults: bool
) -> Plan:
    """From the run's own copy of its spec, so it does not matter what has become of the original."""
    last = approval.latest_plan(run)
    before = last.budget
    budget = Budget(
        ceiling=before.ceiling if ceiling_usd is None else money.micro(ceiling_usd),
        requests=requests or before.requests,
        tokens=tokens or before.tokens,
    )
    asked = planning.pinned(load(run.spec, Path(run.state()["spec"]).parent, trusted=trust.is_own(run)), last)
    if narrowed := workloads.optional(asked.workload, "resume", "still_asked"):
        asked = narrowed(asked)
    fresh = planning.as_before(_plan(asked, dry_run=False), last)
    resumed = workloads.part(fresh.workload, "resume", "plan")
    rest = cast(Plan, resumed(run, fresh, raised=budget, rerun_faults=rerun_faults))
    try:
        _check_notify(asked)
    except BadInput as error:  # no reason to strand a run that is partly paid for
        rest.warnings.append(f"Nobody will be notified. {error}")
    return planning.planned(rest, asked, run) if rest.trials else rest
