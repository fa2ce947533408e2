"""A trajectory as chat messages, in the shape that OpenAI's API and most trainers take."""

import json
from collections.abc import Iterator

from benchgate.files import Json
from benchgate.trajectories.atif import Step, Trajectory, text_of


def messages(trajectory: Trajectory) -> list[Json]:
    return [
        message | ({"is_copied_context": True} if step.is_copied_context else {})
        for step in trajectory.steps
        for message in _of_step(step)
    ]


def _of_step(step: Step) -> Iterator[Json]:
    """Every tool call gets one answer. Output that names no call goes to the last one that has none."""
    message: Json = {
        "role": "assistant" if step.source == "agent" else step.source,
        "content": text_of(step.message),
    }
    if step.reasoning_content:
        message["reasoning_content"] = step.reasoning_content
    if step.tool_calls:
        message["tool_calls"] = [
            {
                "id": call.tool_call_id,
                "type": "function",
                "function": {
                    "name": call.function_name,
                    "arguments": json.dumps(call.arguments, ensure_ascii=False),
                },
            }
            for call in step.tool_calls
        ]
    yield message
    answers: dict[str | None, list[str]] = {call.tool_call_id: [] for call in step.tool_calls}
    loose: list[str] = []
    for result in (result for result in step.results if result.content is not None):
        answers.get(result.source_call_id, loose).append(text_of(result.content))
    if loose and (unanswered := [id for id, texts in answers.items() if not texts]):
        answers[unanswered[-1]], loose = loose, []
    for id, texts in answers.items():
        yield {"role": "tool", "tool_call_id": id, "content": "\n".join(texts)}
    if loose:
        yield {"role": "user", "content": "\n".join(loose)}


def tools(definitions: list[Json]) -> list[Json]:
    """In the Chat Completions shape, from any protocol's. A hosted tool has no name, and is left out."""
    functions = (tool["function"] if isinstance(tool.get("function"), dict) else tool for tool in definitions)
    return [
        {
            "type": "function",
            "function": {
                "parameters" if key == "input_schema" else key: value
                for key, value in function.items()
                if key in ("name", "description", "parameters", "input_schema")
            },
        }
        for function in functions
        if function.get("name") and isinstance(function["name"], str)
    ]
