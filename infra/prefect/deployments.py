"""What `benchgate serve` registers: the block types, a work pool, and a deployment for each flow."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists
from prefect.utilities.callables import parameter_schema
from prefect.workers.process import ProcessWorker

from benchgate.errors import BadInput
from benchgate.infra.prefect import blocks
from benchgate.runs.named_spec import NamedSpec

POOL = "benchgate"


def register_blocks() -> dict[str, object]:
    """Make benchgate's block types known to the server. `prefect.yaml` has this as a step."""
    for kind in blocks.KINDS.values():
        kind.register_type_and_schema()
    return {}


def register(flows: Mapping[str, Flow[..., Any]], sweeps: list[NamedSpec], cron: str | None) -> None:
    """Deploy each flow under its name, and each sweep spec. A schedule is active only with `cron`."""
    try:
        schedules = (
            [DeploymentScheduleCreate(schedule=CronSchedule(cron=cron, timezone="UTC"))] if cron else []
        )
    except ValueError:
        raise BadInput(f"--cron: `{cron}` is not a cron expression, such as '0 2 * * *'.") from None
    register_blocks()
    wanted = [(name, flow, None) for name, flow in flows.items()]
    named = [(re.sub(r"[^\w-]+", "-", spec.name), flows["sweep"], spec.path) for spec in sweeps]
    for name, times in Counter(name for name, _, _ in named).items():
        if times > 1:
            raise BadInput(f"--sweep: {times} specs are called `{name}`. Give each a `name` of its own.")
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(
                WorkPoolCreate(
                    name=POOL, type="process", base_job_template=ProcessWorker.get_default_base_job_template()
                )
            )
        for name, flow, spec in [*wanted, *named]:
            client.create_deployment(
                client.create_flow(flow),
                name,
                entrypoint=f"{flow.fn.__module__}.{flow.fn.__name__}",
                description=flow.description,
                work_pool_name=POOL,
                pull_steps=[],
                parameter_openapi_schema=parameter_schema(flow).model_dump_for_openapi(),
                parameters={"spec": str(spec)} if spec else {},
                schedules=schedules if spec else [],
            )
