"""Plans, as the inspect stage and the command line both make them. Importing this does not import Prefect."""

import socket
from functools import partial
from pathlib import Path

from benchgate import workloads
from benchgate.errors import BadInput, Problems
from benchgate.infra.aws import planning
from benchgate.infra.prefect import references, server
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.operations import specs
from benchgate.router.spec import Endpoint
from benchgate.runs import approval, records, trust
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan, Row
from benchgate.spec.common import Common
from benchgate.store import location
from benchgate.store.base import StoreError
from benchgate.util import money
from benchgate.util.files import Json


def load(path: Path, base: Path | None = None, *, trusted: bool = False) -> Common:
    """Read a spec, and expand its blocks.

    Every plan starts here, so a command that nobody has trusted goes no further.
    """
    if not path.is_file():
        raise BadInput(
            f"There is no spec at {path} on {socket.gethostname()}. "
            "A worker needs an absolute path that it can see."
        )
    spec = specs.load(path, base=base)
    if not trusted:
        trust.require(path, list(trust.commands_in(spec)))
    if isinstance(endpoint := getattr(spec, "endpoint", None), Endpoint):
        return spec.model_copy(update={"endpoint": references.expand_endpoint(endpoint)})
    return spec


def _plan(spec: Common, *, dry_run: bool) -> Plan:
    make = partial(workloads.get(spec.workload).plan, spec, dry_run=dry_run)
    if not location.address_of(spec.output):
        return make()
    try:
        location.store_of(spec.output).versions(records.FOLDER)
    except StoreError as error:
        raise BadInput(f"`output`: {error}") from None
    return _naming_bucket(make())


def _naming_bucket(plan: Plan) -> Plan:
    """Make the bucket a term, and show it in place of its working copy."""
    store = location.store_of(plan.output)
    rows = [row._replace(text=row.text.replace(str(plan.output), store.url)) for row in plan.rows]
    text = f"The run's folder, with its trials and logs, is uploaded to {store.url} as it goes."
    rows.append(Row("effects", "Bucket", text))
    return plan.model_copy(update={"terms": plan.terms.model_copy(update={"store": store.url}), "rows": rows})


def for_run(path: Path, *, dry_run: bool = True, trusted: bool = False) -> Plan:
    spec, problems = planning.pinned(load(path, trusted=trusted)), Problems()
    with problems.collecting():
        _check_notify(spec)
    if problems:
        with problems.collecting():  # so that the user hears of everything at once
            _plan(spec, dry_run=False)
        problems.check()
    return planning.planned(_plan(spec, dry_run=dry_run), spec)


def _check_notify(spec: Common) -> None:
    if spec.notify:
        server.connect()()
        from benchgate.infra.prefect import notifications

        notifications.load(spec.notify)


def aws_policies(path: Path) -> Json:
    spec = load(path)
    return planning.documents(spec, lambda: _plan(planning.pinned(spec), dry_run=False))


def for_resume(run: Run, options: ResumeOptions) -> Plan:
    """Plan the rest of a run from its own copy of the spec, whatever has become of the original."""
    last = approval.latest_plan(run)
    before = last.budget
    budget = Budget(
        ceiling=before.ceiling if options.ceiling_usd is None else money.micro(options.ceiling_usd),
        requests=options.requests or before.requests,
        tokens=options.tokens or before.tokens,
    )
    spec = planning.pinned(load(run.spec, Path(run.state()["spec"]).parent, trusted=trust.is_own(run)), last)
    workload = workloads.get(spec.workload)
    spec = workload.spec_for_resume(spec)
    fresh = planning.as_before(_plan(spec, dry_run=False), last)
    if not (planner := workload.plan_settle if options.settle else workload.plan_resume):
        raise BadInput(
            f"Only a comparison on a Harbor benchmark can be settled, and this is a {spec.workload} run."
        )
    rest = planner(run, fresh, raised=budget, rerun_faults=options.rerun_faults)
    try:
        _check_notify(spec)
    except BadInput as error:  # no reason to strand a run that is partly paid for
        rest.warnings.append(f"Nobody will be notified. {error}")
    return planning.planned(rest, spec, run) if rest.trials or options.settle else rest
