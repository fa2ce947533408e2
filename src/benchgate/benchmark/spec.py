"""The spec of a Harbor run: one score, or a comparison on each dataset with each agent."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    model_validator,
)

from benchgate.errors import suggest
from benchgate.harbor.spec import Agent, Dataset, JobSpec
from benchgate.router.spec import Route
from benchgate.spec.fields import (
    Count,
    Dollars,
    LocalPath,
    Section,
    Text,
    Word,
    as_word,
    beside_spec,
    listed,
    not_bool,
)
from benchgate.upstreams import spec as upstream_spec
from benchgate.util.trees import dig

LAST = "last"

type Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Publish(Section):
    """An upload to Harbor's Hub. Naming it here spares `benchgate publish` its own question."""

    visibility: Annotated[Literal["private", "public"], Word] = "private"
    org: Text | None = None
    share: Annotated[list[Text], BeforeValidator(listed)] = []
    share_users: Annotated[list[Text], BeforeValidator(listed)] = []

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"visibility": value}


class Side(Route):
    """A route: an entry model, with its own upstream, agent or instructions, or its earlier results."""

    model: Text = ""
    """The entry model: what the agent asks for."""
    endpoint: upstream_spec.Endpoint | None = None
    """A provider or a gateway, in place of the spec's `endpoint`."""
    agent: Agent | None = None
    """In place of the spec's `agent`."""
    instructions: LocalPath | None = None
    """A file such as an AGENTS.md, whose text follows each task's instruction."""
    source: Text | None = Field(default=None, alias="from")
    """RUN/ROUTE, a Harbor job's folder, or `last` for the newest equal trials in the output folder.
    With a `model`, the trials that are missing there are run."""
    max_age_days: Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(not_bool)] | None = None
    """How old the reused results may be."""

    @model_validator(mode="after")
    def _own_parts(self) -> Self:
        if self.endpoint and not upstream_spec.is_api(self.endpoint):
            raise ValueError(
                "a route's `endpoint` names a `provider` or a `gateway`. BitRouter is the spec's `endpoint`"
            )
        if not self.model and (self.endpoint or self.agent or self.instructions):
            raise ValueError("a route with its own `endpoint`, `agent` or `instructions` needs a `model`")
        return self

    @model_validator(mode="after")
    def _run_or_reused(self, info: ValidationInfo) -> Self:
        if as_word(self.source) == LAST:
            self.source = LAST
            if not (self.model and self.max_age_days):
                raise ValueError(
                    "`from: last` needs `max_age_days`, and the `model` to run when none is so recent"
                )
        elif self.source:
            if self.routing and not self.model:
                raise ValueError("a route with `from` and no `model` gets no request, so it has no `routing`")
            path = beside_spec(Path(self.source), info)
            is_path = (
                self.source.startswith((".", "/", "~"))
                or beside_spec(Path(Path(self.source).parts[0]), info).exists()
            )
            self.source = str(path) if is_path else self.source
        elif not self.model:
            raise ValueError("give the entry `model`, or take earlier results with `from`")
        elif self.max_age_days:
            raise ValueError("`max_age_days` goes with `from`")
        return self


class Rounds(Section):
    count: Annotated[Count, Field(ge=2, le=20)]
    seed: int = 0
    """Decides which tasks fall in which round."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"count": value}


class Until(Section):
    """Repeat the tasks until each route has a verdict."""

    goal: Annotated[Literal["settled"], Word] = "settled"
    reuse_days: Annotated[float, Field(ge=0, le=365), BeforeValidator(not_bool)] = 0
    """Count the baseline's stored trials of this many days as evidence.

    The claim is then about those days.
    """

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"goal": value}


class Candidates(Section):
    """Routes that benchgate writes itself, from the baseline and its config."""

    models: Annotated[list[Text], BeforeValidator(listed)] = []
    """Each is tried alone. Name them as the config does, such as provider:model."""
    efforts: Annotated[list[Annotated[Effort, Word]], BeforeValidator(listed)] = []
    """Each model is also tried at those of these that it supports."""
    escalate_after: Annotated[list[Count], BeforeValidator(listed)] = []
    """Each model also starts a task, and hands it to the baseline's model after this many requests."""
    locks: Annotated[list[LocalPath], BeforeValidator(listed)] = []
    """Policy locks, such as BitRouter has learned, each tried in place of the config's own."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"models": value}

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.models or self.locks):
            raise ValueError("name some `models`, or `locks`")
        return self


class Rotate(Section):
    """Run a sample of the tasks, and the next ones in each later run of the spec."""

    tasks: Count
    """How many each run takes."""
    monthly_usd: Dollars | None = None
    """No run starts whose ceiling could take the spec's last 30 days past this."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"tasks": value}


class Volume(Section):
    """What the report's dollars a month are worked out from."""

    tasks_per_month: Count | None = None
    """How many such tasks you run."""
    usd_per_month: Annotated[Dollars, Field(gt=0)] | None = None
    """What you pay today for the work that the baseline does."""

    @model_validator(mode="after")
    def _one_measure(self) -> Self:
        return self.exactly_one("tasks_per_month", "usd_per_month")


class Recover(Section):
    """Continue after an outage with nobody there, and rerun once the trials that a fault decided."""

    wait_minutes: Annotated[float, Field(gt=0, le=1440), BeforeValidator(not_bool)] = 60
    """The longest wait for one outage to end."""
    times: Annotated[Count, Field(le=100)] = 5
    """How many outages to continue after."""
    after_seconds: Annotated[float, Field(ge=1, le=3600), BeforeValidator(not_bool)] | None = None
    """How long failures last before they are an outage. By default 90, and 30 in an official run."""


class HarborSpec(JobSpec):
    """A Harbor run: one score, or a comparison on each dataset with each agent."""

    CHOICES: ClassVar[dict[str, str]] = {
        "dataset": "{name: org/name@version}, {path: DIR}, {repo: URL} or {job_config: FILE}",
        "agent": "terminus-2, codex, claude-code, or another that Harbor lists",
        "endpoint": "{provider: NAME}, {gateway: NAME}, or a BitRouter as {url: URL, key: env:NAME}, "
        "{launch: local}, {block: NAME} or {aws: {account, region, profile, subnet}}",
        "intent": "private, comparison or official",
        "ceiling_usd": "the most that the run may spend, in dollars",
    }

    workload: Annotated[Literal["harbor"], Word] = "harbor"
    dataset: Annotated[list[Dataset], Field(min_length=1), BeforeValidator(listed)]
    """One dataset, or a list of them."""
    agent: Annotated[list[Agent], BeforeValidator(listed)] = []
    """One agent, or a list of them, for the routes that have none of their own."""
    endpoint: upstream_spec.Endpoint | None = None  # type: ignore[assignment]
    """For the routes that have none of their own."""
    routes: dict[str, Side] = {}  # type: ignore[assignment]
    baseline: Text | None = None
    """The route that the others are held against. By default, the first."""
    ceiling_usd: Dollars
    """The most that the run may spend."""

    order: Annotated[Literal["parallel", "sequential"], Word] = "parallel"
    margin_points: Annotated[float, Field(ge=0, le=100), BeforeValidator(not_bool)] = 5
    """How many points worse still counts as no worse."""
    task_value_usd: Annotated[Dollars, Field(gt=0)] | None = None
    """What a solved task is worth. The margin then follows from it and from the planned saving."""
    rounds: Rounds | None = None
    """Run a comparison in this many rounds, and stop when the answer is known."""
    until: Until | None = None
    """`settled` repeats the tasks until each route has a verdict on them."""
    candidates: Candidates | None = None
    """Routes for benchgate to write and race against the baseline. This implies `until: settled`."""
    rotate: Rotate | None = None
    """For a nightly sweep: a sample of the tasks that moves on with each run."""
    volume: Volume | None = None
    recover: Recover | None = None
    """Continue after outages. Without it, nothing that was paid for is repeated."""
    publish: Publish | None = None

    chosen: list[str] = Field(default=[], exclude=True)
    """Filled in for each `any`."""

    @classmethod
    def missing(cls, data: dict[str, Any]) -> dict[str, str]:
        missing = super().missing(data)
        routes = data["routes"].values() if isinstance(data.get("routes"), dict) else []
        running = [route for route in routes if dig(route, "model") or not dig(route, "from")]
        for key in ("agent", "endpoint"):
            if running and all(dig(route, key) for route in running):
                missing.pop(key, None)
        if dig(data, "routing", "declared") and not data.get("routes"):
            missing["routes"] = 'the entry model to ask for, as {name: "@preset"}'
        return missing

    @property
    def routed(self) -> dict[str, Side]:
        """The routes that run through BitRouter."""
        return {name: route for name, route in self.routes.items() if route.model and not self.api_of(route)}

    def api_of(self, route: Side) -> upstream_spec.Endpoint | None:
        """Return the provider or the gateway that a route calls, unless it goes through BitRouter."""
        endpoint = route.endpoint or self.endpoint
        return endpoint if upstream_spec.is_api(endpoint) else None

    @model_validator(mode="after")
    def _routes_fit_endpoints(self) -> Self:
        if upstream_spec.is_api(self.endpoint) and not self.routes:
            raise ValueError("`routes` is missing: the model to ask for, as {name: MODEL}")
        direct = {name: route for name, route in self.routes.items() if route.model and self.api_of(route)}
        for name, route in direct.items():
            if route.routing and not route.routing.declared:
                raise ValueError(f"{name} has no BitRouter, so its `routing` can only be `declared`")
            if self.metering == "direct":
                raise ValueError(f"`metering: direct` would put the key of {name} in the sandbox. Remove it")
        return self

    @model_validator(mode="after")
    def _baseline_comes_first(self) -> Self:
        if not self.baseline:
            return self
        if self.baseline not in self.routes:
            hint = suggest(self.baseline, self.routes)
            raise ValueError(f"`baseline` is {self.baseline}, which is none of the `routes`.{hint}")
        self.routes = {self.baseline: self.routes[self.baseline], **self.routes}
        return self

    @model_validator(mode="after")
    def _routes_fit_intent(self) -> Self:
        if self.intent == "comparison" and len(self.routes) < (1 if self.candidates else 2):
            raise ValueError("a comparison needs at least two `routes`; the first is the baseline")
        if self.intent != "comparison" and len(self.routes) > 1:
            raise ValueError(f"`intent: {self.intent}` scores one route; for several, say `comparison`")
        if self.rounds and self.intent != "comparison":
            raise ValueError(
                "`rounds` may stop at a sample of the tasks, which is no score, "
                f"so `intent: {self.intent}` cannot use them"
            )
        if self.metering == "direct" and self.meter and (self.meter.port or self.meter.url):
            raise ValueError("`metering: direct` starts no meter, so it takes no `meter.port` or `meter.url`")
        if self.routes and all(route.source for route in self.routes.values()):
            raise ValueError(
                "every route has `from`, so nothing need run. `benchgate compare` reads finished results"
            )
        return self

    @model_validator(mode="after")
    def _can_be_settled(self) -> Self:
        if self.candidates:
            self.until = self.until or Until()
            if self.intent != "comparison":
                raise ValueError("`candidates` are compared with a baseline, so say `intent: comparison`")
            if not self.endpoint or self.endpoint.launch != "local":
                raise ValueError(
                    "`candidates` run on routers of their own, so say `endpoint: {launch: local}`"
                )
        if not self.until:
            return self
        if self.intent != "comparison":
            raise ValueError("`until: settled` needs a comparison to settle, so say `intent: comparison`")
        if self.rounds:
            raise ValueError("`until: settled` has looks of its own, so remove `rounds`")
        if not self.margin_points:
            raise ValueError("no number of attempts can settle a `margin_points` of 0")
        if any(route.source for route in self.routes.values()):
            raise ValueError(
                "`until: settled` takes stored trials with `until: {reuse_days: N}`, so remove `from`"
            )
        return self

    @model_validator(mode="after")
    def _one_margin(self) -> Self:
        if self.task_value_usd and "margin_points" in self.model_fields_set:
            raise ValueError("`task_value_usd` sets the margin, so remove it or `margin_points`")
        if self.task_value_usd and self.intent != "comparison":
            raise ValueError("`task_value_usd` weighs one route against another, so say `intent: comparison`")
        return self

    @model_validator(mode="after")
    def _can_rotate(self) -> Self:
        reuses = any(route.source for route in self.routes.values())
        if self.rotate and (self.until or self.rounds or reuses or self.intent == "official"):
            raise ValueError(
                "`rotate` runs a sample, so it cannot go with `until`, `rounds`, `from` or an official run"
            )
        if self.rotate and (self.rotate.monthly_usd or self.ceiling_usd) < self.ceiling_usd:
            raise ValueError("`rotate.monthly_usd` is under one run's `ceiling_usd`, so no run could start")
        return self
