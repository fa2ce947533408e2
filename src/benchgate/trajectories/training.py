"""The training row that a rollout may give, in OpenAI's chat format or in Hugging Face's."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Literal

from benchgate.trajectories.rollout import Message, Rollout
from benchgate.util.files import Json

type Format = Literal["openai", "hf"]


def why_untrainable(line: Rollout, *, holdout: bool, least_reward: float, form: Format) -> str | None:
    """Return the first rule that keeps a line out of the training rows."""
    result, split = line.outcome, line.task.split
    spoke = any(message.role == "assistant" and not message.is_copied_context for message in line.messages)
    calls = [call for message in line.messages for call in message.tool_calls or []]
    broken = {
        f"{split} split": split != "search" and not (holdout and split == "holdout"),
        "faked success": result.realness_gated,
        "truncated": result.is_truncated,
        "error": result.error is not None,
        "no reward": result.reward is None,
        "reward too low": (result.reward or 0) <= 0 or (result.reward or 0) < least_reward,
        "no transcript": not spoke,
        "tool result missing": _lacks_results(line.messages),
        "incomplete": not result.is_completed or bool(line.provenance.lossy_projection),
        "arguments are no object": form == "hf" and any(_parsed(c.function.arguments) is None for c in calls),
    }
    return next((reason for reason, holds in broken.items() if holds), None)


def _lacks_results(messages: list[Message]) -> bool:
    """Say whether some reply has tool calls and an answer to none of them. A chat may end on calls."""
    for n, message in enumerate(messages[:-1], 1):
        if message.tool_calls:
            ids = {m.tool_call_id for m in takewhile(lambda m: m.role == "tool", messages[n:])}
            if ids.isdisjoint(call.id for call in message.tool_calls):
                return True
    return False


def _parsed(arguments: str) -> Json | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(arguments or "{}"), dict):
            return value
    return None


def _for_templates(messages: list[Json]) -> None:
    """Chat templates want arguments as an object, content as text, and the tool's name on its answer."""
    names = {}
    for message in messages:
        message["content"] = message["content"] or ""
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = _parsed(call["function"]["arguments"])
            names[call["id"]] = call["function"]["name"]
        if message["role"] == "tool" and message["tool_call_id"] in names:
            message["name"] = names[message["tool_call_id"]]


def _each_call_answered(messages: list[Json]) -> Iterator[Json]:
    """Give each tool call its own answer.

    OpenAI's format needs an answer for each call, so calls that share one result each get that result.
    """
    for n, message in enumerate(messages, 1):
        yield message
        if calls := message.get("tool_calls"):
            answers = list(takewhile(lambda later: later["role"] == "tool", messages[n:]))
            answered = {answer["tool_call_id"] for answer in answers}
            sharing = [call["id"] for call in calls if answers and call["id"] not in answered]
            yield from (answers[-1] | {"tool_call_id": id} for id in sharing)


def row(line: Rollout, form: Format) -> Json:
    messages = [item.as_json(marked=False) for item in line.messages if not item.is_copied_context]
    if form == "hf":
        _for_templates(messages)
    else:
        messages = list(_each_call_answered(messages))
    tools = [tool.model_dump() for tool in line.tool_defs]
    return {
        "messages": messages,
        **({"tools": tools} if tools else {}),
        "metadata": {
            "rollout_id": line.rollout_id,
            "run_id": line.run_id,
            "candidate_id": line.candidate_id,
            "instance_id": line.task.instance_id,
            "reward": line.outcome.reward,
            "realness_gated": line.outcome.realness_gated,
            "realness_screened": line.outcome.realness_screened,
        },
    }
