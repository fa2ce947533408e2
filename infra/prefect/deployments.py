"""What `benchgate serve` registers: the block types, a work pool, and a deployment for each flow."""

import importlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists
from prefect.flows import load_flow_from_entrypoint
from prefect.utilities.callables import parameter_schema
from prefect.workers.process import ProcessWorker

from benchgate import workloads
from benchgate.errors import BadInput
from benchgate.infra.prefect import blocks

POOL = "benchgate"
ENTRYPOINTS = {
    "run": "benchgate.flows.harbor.run",
    "resume": "benchgate.flows.harbor.resume",
    "sweep": "benchgate.flows.harbor.sweep",
    "publish": "benchgate.flows.publish.publish",
} | {
    f"{workload}-{flow}": f"benchgate.flows.{workload}.{flow}"
    for workload in workloads.names()
    for module in [importlib.import_module(f"benchgate.flows.{workload}")]
    for flow in ("run", "resume", "publish")
    if hasattr(module, flow) and not hasattr(module, "stages")  # or else the flows above carry it
}


def register(sweeps: list[Path], cron: str | None) -> None:
    """A sweep's schedule is active only when `cron` is given."""
    try:
        schedules = (
            [DeploymentScheduleCreate(schedule=CronSchedule(cron=cron, timezone="UTC"))] if cron else []
        )
    except ValueError:
        raise BadInput(f"--cron: `{cron}` is not a cron expression, such as '0 2 * * *'.") from None
    for kind in blocks.KINDS.values():
        kind.register_type_and_schema()
    wanted = [(name, entrypoint, None) for name, entrypoint in ENTRYPOINTS.items()]
    named = [(re.sub(r"[^\w-]+", "-", spec.stem), ENTRYPOINTS["sweep"], spec) for spec in sweeps]
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(
                WorkPoolCreate(
                    name=POOL, type="process", base_job_template=ProcessWorker.get_default_base_job_template()
                )
            )
        for name, entrypoint, spec in [*wanted, *named]:
            flow: Flow[..., Any] = load_flow_from_entrypoint(entrypoint)
            client.create_deployment(
                client.create_flow(flow),
                name,
                entrypoint=entrypoint,
                description=flow.description,
                work_pool_name=POOL,
                pull_steps=[],
                parameter_openapi_schema=parameter_schema(flow).model_dump_for_openapi(),
                parameters={"spec": str(spec)} if spec else {},
                schedules=schedules if spec else [],
            )
