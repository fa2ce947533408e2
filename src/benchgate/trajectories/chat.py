"""A trajectory as chat messages, in the shape that OpenAI's API and most trainers take."""

import json
from collections.abc import Iterator

from benchgate.trajectories.atif import Trajectory
from benchgate.trajectories.steps import Step, text_of
from benchgate.util.files import Json

_TERMINUS_DONE = "mark_task_complete"
"""No tool, but Harbor's name for a flag in a reply. It shares the output of the commands beside it."""


def messages(trajectory: Trajectory) -> list[Json]:
    return [
        message | ({"is_copied_context": True} if step.is_copied_context else {})
        for step in trajectory.steps
        for message in _of_step(step)
    ]


def _of_step(step: Step) -> Iterator[Json]:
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
    answers, loose = _answers(step)
    for id, text in answers.items():
        yield {"role": "tool", "tool_call_id": id, "content": text}
    if loose:
        yield {"role": "user", "content": "\n".join(loose)}


def _answers(step: Step) -> tuple[dict[str, str], list[str]]:
    """Return the recorded result of each call that has one, and the output that answers no call.

    Results that name no call go to the open calls in order if there are as many, and else to the last.
    """
    texts: dict[str, list[str]] = {call.tool_call_id: [] for call in step.tool_calls}
    loose: list[str] = []
    for result in step.results:
        if result.source_call_id in texts:
            if result.content is not None or not result.subagent_trajectory_ref:
                texts[result.source_call_id].append(text_of(result.content))
        elif result.content is not None:
            loose.append(text_of(result.content))
    if loose and (open_calls := [id for id, results in texts.items() if not results]):
        if len(open_calls) == len(loose):
            texts |= {id: [text] for id, text in zip(open_calls, loose, strict=True)}
        else:
            texts[open_calls[-1]] = loose
        loose = []
    return {id: "\n".join(results) for id, results in texts.items() if results}, loose


def lost_results(trajectory: Trajectory) -> int:
    """Return the calls whose result the model saw and the trajectory lacks.

    The last step's were never seen.
    """
    lost = 0
    for step in trajectory.steps[:-1]:
        answers, _ = _answers(step)
        if not any(result.source_call_id is None and result.content is not None for result in step.results):
            unanswered = [call for call in step.tool_calls if call.tool_call_id not in answers]
            lost += sum(not (answers and call.function_name == _TERMINUS_DONE) for call in unanswered)
    return lost


def tools(definitions: list[Json]) -> list[Json]:
    """Convert any protocol's tools to Chat Completions. A hosted tool has no name, and is left out."""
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
