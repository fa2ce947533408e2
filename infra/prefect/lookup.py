"""Find runs by what a Prefect server knows of them, for someone who may have nothing but its address."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import cast
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import ArtifactSort, FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelling

from benchgate.errors import BenchgateError
from benchgate.infra.prefect import flow_runs
from benchgate.runs.folder import Question, State

MOST_LISTED = 200
_STATES_BY_NAME: dict[str, State] = {
    "Completed": "completed",
    "Failed": "failed",
    "Stopped": "stopped",
    "Declined": "declined",
    "Skipped": "declined",
    "Interrupted": "interrupted",
    "Cancelled": "interrupted",
    "Crashed": "crashed",
}


@contextmanager
def _client() -> Iterator[SyncPrefectClient]:
    try:
        with get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        raise BenchgateError(f"Prefect's server did not answer: {error}") from None


@dataclass(frozen=True)
class ServerRun:
    """A run as its latest flow run shows it."""

    flow_run: FlowRun

    @property
    def id(self) -> str:
        return self.flow_run.name

    @property
    def location(self) -> str | None:
        return cast(str | None, self.flow_run.labels.get(flow_runs.LOCATION_LABEL))

    @property
    def link(self) -> str:
        return flow_runs.ui_link(f"runs/flow-run/{self.flow_run.id}")

    @property
    def state(self) -> State:
        state = self.flow_run.state
        if state and state.is_paused():
            return "waiting" if state.state_details.run_input_keyset else "interrupted"
        if state and state.is_final():
            return _STATES_BY_NAME.get(state.name or "", "failed")
        return "running"

    @property
    def reason(self) -> str | None:
        state = self.flow_run.state
        return state.message if state and state.is_final() and not state.is_completed() else None

    def again(self) -> "ServerRun":
        with _client() as client:
            return ServerRun(client.read_flow_run(self.flow_run.id))

    def question(self) -> Question | None:
        if not self.flow_run.state or self.state != "waiting":
            return None
        key = flow_runs.question_key(str(self.flow_run.state.state_details.pause_key))
        with _client() as client:
            inputs = client.filter_flow_run_input(self.flow_run.id, key, limit=1, exclude_keys=set())
        if not inputs:
            return None
        return cast(Question, json.loads(inputs[0].value) | {"api_url": get_current_settings().api.url})

    def is_asking(self, question: Question) -> bool:
        now = self.again()
        state = now.flow_run.state
        return now.state == "waiting" and bool(state and state.state_details.pause_key == question["key"])

    def cancel(self) -> None:
        """The run sees this state within seconds, and stops so that it can be resumed."""
        with _client() as client:
            client.set_flow_run_state(self.flow_run.id, Cancelling())

    def latest_text(self) -> str | None:
        """Return the run's report in Markdown, or before there is one, its progress."""
        own = filters.ArtifactFilter(flow_run_id=filters.ArtifactFilterFlowRunId(any_=[self.flow_run.id]))
        with _client() as client:
            artifacts = client.read_artifacts(artifact_filter=own, sort=ArtifactSort.CREATED_DESC)
        for artifact in artifacts:
            if (artifact.key or "").startswith("report"):
                lines = str(artifact.data).splitlines()
                return "\n".join(line for line in lines if not line.startswith("!["))
            if artifact.type == "progress":
                return artifact.description
        return None


def _latest(name: str | None, limit: int) -> list[ServerRun]:
    wanted = filters.FlowRunFilter(
        tags=filters.FlowRunFilterTags(all_=[flow_runs.TAG]),
        name=filters.FlowRunFilterName(any_=[name]) if name else None,
    )
    with _client() as client:
        found = client.read_flow_runs(flow_run_filter=wanted, sort=FlowRunSort.START_TIME_DESC, limit=limit)
    return [ServerRun(flow_run) for flow_run in found]


def listed() -> list[ServerRun]:
    """List the latest runs, oldest first. One that was resumed has several flow runs, and is listed once."""
    by_id = {run.id: run for run in reversed(_latest(None, MOST_LISTED))}
    return sorted(by_id.values(), key=lambda run: run.id)


def find(name: str) -> ServerRun | None:
    """Find a run by its flow run's name or id."""
    with suppress(ValueError, ObjectNotFound), _client() as client:
        return ServerRun(client.read_flow_run(UUID(name)))
    return next(iter(_latest(name, 1)), None)
