"""Where AWS joins the plan and the session of any workload. Only a spec that asks for it imports boto3."""

from collections.abc import Callable

from benchgate.aws import journal, policies
from benchgate.aws.terms import AwsTerms
from benchgate.errors import BadInput, BenchgateError
from benchgate.infra.prefect import references
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.session.execution import Cloud
from benchgate.spec.aws import Aws, Ec2, Release
from benchgate.spec.common import Common
from benchgate.util.files import Json


def _asked(spec: Common) -> tuple[Aws | None, Ec2 | None]:
    return (
        getattr(getattr(spec, "endpoint", None), "aws", None),
        getattr(getattr(spec, "harbor", None), "ec2", None),
    )


def pinned(spec: Common, earlier: Plan | None = None) -> Common:
    """Return the spec with its AWS blocks expanded and its release fixed.

    A resume keeps the `earlier` release.
    """
    (host, boxes), before = _asked(spec), AwsTerms.of(earlier).host if earlier else None
    if host or boxes:
        spec = spec.model_copy(deep=True)
    if host:
        from benchgate.router import release as router_release

        host = references.expand_authority(host)
        host.release = router_release.pinned(
            host.release or (Release(version=before.archive.version) if before else None)
        )
        getattr(spec, "endpoint").aws = host  # noqa: B009
    if boxes:
        getattr(spec, "harbor").ec2 = references.expand_authority(boxes)  # noqa: B009
    return spec


def _secrets(spec: Common) -> dict[str, str]:
    return dict(sorted(getattr(getattr(spec, "endpoint", None), "credentials", {}).items()))


def _sandboxes(boxes: Ec2, plan: Plan) -> tuple[Json, int]:
    """Return Harbor's EC2 options, and how many sandboxes may run at one time."""
    from benchgate.benchmark import describe
    from benchgate.benchmark.terms import HarborTerms
    from benchgate.harbor import ec2

    if plan.workload != "harbor":
        raise BadInput(f"`harbor.ec2` is for the Harbor workload, not for {plan.workload}.")
    own = HarborTerms.of(plan)
    cells = [cell for cell in own.cells if cell.environment == "ec2"]
    most = max((describe.at_once(cell) * (cell.sandboxes_per_trial or 1) for cell in cells), default=0)
    routes_at_once = len(own.routers.routes) if own.order == "parallel" else 1
    return ec2.managed(boxes, own.harbor, own.cells), most * routes_at_once


def planned(plan: Plan, spec: Common, run: Run | None = None) -> Plan:
    """Return the workload's plan, with what inspecting AWS has found. `run` is the one to resume."""
    host, boxes = _asked(spec)
    if not host and not boxes:
        return plan
    from benchgate.aws import describe
    from benchgate.benchmark.terms import HarborTerms
    from benchgate.harbor import ec2
    from benchgate.infra.aws import cloud, inspect
    from benchgate.router.terms import routers_of

    terms, notes, run_id = AwsTerms(), inspect.Notes(), run.id if run else None
    sandboxes = boxes and _sandboxes(boxes, plan)
    with cloud.explained(BadInput):
        if host:
            routers = routers_of(plan)
            if not (routers and routers.routed):
                raise BadInput(
                    "Nothing in this spec uses a router, so `endpoint.aws` would deploy one in vain."
                )
            terms.host = inspect.host(host, routers, _secrets(spec), run_id, notes)
        if boxes and sandboxes:
            beside = []
            if host and not host.reuse and (host.account, host.region) == (boxes.account, boxes.region):
                beside.append(host.instance_type)
            terms.sandboxes = inspect.sandboxes(boxes, *sandboxes, beside, run_id, notes)
            notes.warnings += ec2.warnings(boxes, HarborTerms.of(plan).cells)
    return describe.added(plan, terms, notes.quotas, notes.warnings, journal.unremoved(run) if run else [])


def as_before(fresh: Plan, earlier: Plan) -> Plan:
    """Give a fresh plan the earlier one's AWS terms.

    A resume may differ in AWS, where it deploys anew and asks anew, though in nothing else.
    """
    return fresh.model_copy(update={"terms": fresh.terms.model_copy(update={"aws": earlier.terms.aws})})


def _expanded(spec: Common, consequence: str) -> tuple[Aws | None, Ec2 | None]:
    """Return the spec's AWS sections with their blocks expanded. It must have one."""
    host, boxes = _asked(spec)
    if not host and not boxes:
        raise BadInput(f"This spec has neither `endpoint.aws` nor `harbor.ec2`, so {consequence}.")
    return host and references.expand_authority(host), boxes and references.expand_authority(boxes)


def documents(spec: Common, plan: Callable[[], Plan]) -> Json:
    """Return the policies for a spec, with no call to AWS."""
    host, boxes = _expanded(spec, "it needs nothing in AWS")
    return policies.documents(host, _secrets(spec), boxes, _sandboxes(boxes, plan())[0] if boxes else {})


def scopes(spec: Common) -> list[journal.Scope]:
    """Return where a run of this spec may have left something."""
    host, boxes = _expanded(spec, "it names no account to ask")
    return journal.scopes(host, _secrets(spec), boxes)


def cloud_of(plan: Plan) -> Cloud | None:
    """Return the calls that deploy and check what the plan has in AWS, if it has anything there."""
    if not plan.terms.aws:
        return None
    from benchgate.infra.aws import deploy

    return Cloud(deploy.deployed, deploy.canary if AwsTerms.of(plan).sandboxes else lambda _: None)


def left_behind(run: Run) -> BenchgateError | None:
    """Return an error if AWS still has something of the run's.

    A run that could not clean up has not succeeded.
    """
    if left := [entry.id or entry.name for entry in journal.unremoved(run) if not entry.kept]:
        return BenchgateError(f"AWS still has {', '.join(left)}. Use `benchgate aws destroy {run.id}`.")
    return None
