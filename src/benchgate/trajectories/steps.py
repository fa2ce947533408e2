"""One step of a trajectory, as the Agent Trajectory Interchange Format (ATIF) has it."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, FailFast, Field

from benchgate.util.files import Json
from benchgate.util.trees import dig

OrEmpty = BeforeValidator(lambda value: [] if value is None else value)


class Part(BaseModel):
    type: str
    text: str | None = None


type Content = str | list[Part] | None


def text_of(content: Content) -> str:
    """Read a message's text. An image or a sound is only named."""
    if not isinstance(content, list):
        return content or ""
    return "\n".join((part.text or "") if part.type == "text" else f"[{part.type}]" for part in content)


class ToolCall(BaseModel):
    tool_call_id: str
    function_name: str
    arguments: Json


class Reference(BaseModel):
    trajectory_path: str | None = None


class Result(BaseModel):
    source_call_id: str | None = None
    content: Content = None
    subagent_trajectory_ref: Annotated[list[Reference], OrEmpty] = []


class Observation(BaseModel):
    results: Annotated[list[Result], FailFast()]


class Metrics(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: Annotated[float, Field(ge=0, lt=1e9)] | None = None


class Step(BaseModel):
    step_id: int
    source: Literal["system", "user", "agent"]
    timestamp: str | None = None
    model_name: str | None = None
    message: Content
    reasoning_content: str | None = None
    tool_calls: Annotated[list[ToolCall], FailFast(), OrEmpty] = Field(default_factory=list)
    observation: Observation | None = None
    metrics: Metrics | None = None
    is_copied_context: bool | None = None
    llm_call_count: int | None = None
    extra: Json | None = None
    file: str = ""
    """Ours: where in the trial's folder the step was read."""

    @property
    def results(self) -> list[Result]:
        return self.observation.results if self.observation else []

    @property
    def output(self) -> Content:
        """What the step holds, where all of it is a tool's result."""
        return self.results[0].content if self.results else self.message

    @property
    def sidechain(self) -> str | None:
        """The subagent whose step this is, where Claude Code keeps them among the agent's own."""
        return str(dig(self.extra, "agent_id") or "sidechain") if dig(self.extra, "is_sidechain") else None

    def attach(self, call_id: str | None, content: Content) -> None:
        result = Result(source_call_id=call_id, content=content)
        self.observation = Observation(results=[*self.results, result])

    @property
    def has_media(self) -> bool:
        contents = (self.message, *(result.content for result in self.results))
        return any(part.type != "text" for parts in contents if isinstance(parts, list) for part in parts)
