"""A line in the `tangle.rollout.v1` format.

Lines are checked when they are made and when they are read. Keys that are not named here are kept.
"""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from benchgate.util.files import Json

SCHEMA = "tangle.rollout.v1"
_PUBLISHED = re.compile(
    r"(?i)(?:^|[/:])(?:(?:terminal|swe)[-_ ]?bench|harbor[-_ ]index|(?:hotpot|simple)[-_ ]?qa)"
)

Name = Annotated[str, Field(min_length=1)]
Amount = Annotated[float, Field(ge=0)] | None
Whole = Annotated[int, BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)]
"""A data frame writes 3 as 3.0."""
Tokens = Annotated[Whole, Field(ge=0)] | None


def _timestamp(text: str) -> str:
    datetime.fromisoformat(text)
    return text


def names_a_benchmark(name: str) -> bool:
    """Say whether a name is a published benchmark's.

    This is for tasks that come with no other sign of where they are from.
    """
    return bool(_PUBLISHED.search(name))


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False, protected_namespaces=())


class Function(_Part):
    name: Name


class Invoked(Function):
    arguments: str


class ToolDefinition(_Part):
    type: Literal["function"]
    function: Function


class ToolCall(_Part):
    id: str
    type: Literal["function"]
    function: Invoked


class Message(_Part):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    is_copied_context: bool | None = None

    @model_validator(mode="after")
    def _answers_a_call(self) -> Self:
        if self.role == "tool" and self.tool_call_id is None:
            raise ValueError("a tool's message needs a `tool_call_id`")
        return self

    def as_json(self, *, marked: bool) -> Json:
        """Write a message as JSON.

        `marked` keeps the note that it was copied, which is no part of the chat format.
        """
        rest = self.model_dump(exclude_none=True, exclude={"is_copied_context"})
        copied = {"is_copied_context": True} if marked and self.is_copied_context else {}
        return {"role": self.role, "content": self.content} | rest | copied


class Task(_Part):
    suite: Name
    instance_id: Name
    split: Annotated[
        Literal["search", "dev", "holdout", "canary"],
        BeforeValidator(lambda value: "search" if value == "train" else value),  # its earlier name
    ]
    seed: Whole | None = None
    rep: Whole = 0
    official: bool = False
    """Ours: whether the task is from a published benchmark."""


class Policy(_Part):
    harness: str | None = None
    harness_version: str | None = None
    model: str | None = None
    provider: str | None = None
    profile_commit: str | None = None
    sampling: Json | None = None


class Result(_Part):
    reward: float | None = None
    reward_source: str | None = None
    verdict: Any = None
    metrics: Json = Field(default_factory=dict)
    is_completed: bool
    is_truncated: bool
    error: str | None = None
    realness_gated: bool = False
    """Whether a screen found that the success was faked."""
    realness_screened: bool | None = None
    """False where the producer says that it has no such screen. None says nothing, and is not written."""

    @model_validator(mode="after")
    def _is_earned(self) -> Self:
        if (self.reward or 0) > 0 and self.realness_gated:
            raise ValueError("a reward above 0 cannot be `realness_gated`, which marks a faked success")
        if (self.reward or 0) > 0 and self.realness_screened is False:
            raise ValueError("a reward above 0 cannot have `realness_screened: false`")
        return self


class Cost(_Part):
    usd: Amount = None
    tokens_in: Tokens = None
    tokens_out: Tokens = None
    tokens_reasoning: Tokens = None
    cache_read: Tokens = None
    cache_write: Tokens = None
    wall_s: Amount = None


class Artifacts(_Part):
    patch_path: str | None = None
    run_dir: str | None = None
    transcript_ref: str | None = None


class Provenance(_Part):
    captured_at: Annotated[str, AfterValidator(_timestamp)]
    capture: Literal["mint", "settle-time", "backfill"]
    gap: str | None = None
    lossy_projection: bool | None = None
    """Set where the messages are not all that the model saw or said."""


class Rollout(_Part):
    schema_: Literal["tangle.rollout.v1"] = Field("tangle.rollout.v1", alias="schema")
    rollout_id: Name
    parent_rollout_id: str | None = None
    run_id: Name
    experiment_id: str | None = None
    candidate_id: str | None = None
    generation: Whole | None = None
    candidate_index: Whole | None = None
    role: Literal["agent", "supervisor", "worker", "proposer", "judge", "analyst"]
    task: Task
    policy: Policy = Field(default_factory=Policy)
    messages: list[Message]
    tool_defs: list[ToolDefinition] = Field(default_factory=list)
    outcome: Result
    cost: Cost = Field(default_factory=Cost)
    artifacts: Artifacts = Field(default_factory=Artifacts)
    provenance: Provenance

    @model_validator(mode="after")
    def _explains_its_gap(self) -> Self:
        if not self.messages and not self.provenance.gap:
            raise ValueError("with no `messages`, `provenance.gap` must say why")
        return self

    @property
    def is_official(self) -> bool:
        return self.task.official or names_a_benchmark(self.task.suite)

    def as_json(self) -> Json:
        line = self.model_dump(by_alias=True, exclude={"messages"})
        if self.outcome.realness_screened is None:
            del line["outcome"]["realness_screened"]
        line["provenance"] = self.provenance.model_dump(exclude_none=True)
        if not self.provenance.lossy_projection:
            line["provenance"].pop("lossy_projection", None)
        return line | {"messages": [message.as_json(marked=True) for message in self.messages]}
