"""A scripted answer in each of the three wire protocols, whole or as a stream."""

import json
import uuid
from dataclasses import dataclass

from benchgate.files import Json
from benchgate.meter.pricing import Usage


@dataclass(frozen=True)
class Answer:
    model: str
    usage: Usage
    text: str = ""
    tool: tuple[str, Json] | None = None
    """A tool's name and arguments, in place of text."""


def render(protocol: str, answer: Answer, *, stream: bool) -> bytes:
    whole, events = {"chat": _chat, "responses": _responses, "messages": _messages}[protocol](
        answer, uuid.uuid4().hex
    )
    if not stream:
        return json.dumps(whole).encode()
    lines = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events]
    return ("".join(lines) + ("data: [DONE]\n\n" if protocol == "chat" else "")).encode()


def _chat(answer: Answer, id: str) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": answer.text or None}
    if answer.tool:
        function = {"name": answer.tool[0], "arguments": json.dumps(answer.tool[1])}
        message["tool_calls"] = [{"index": 0, "id": f"call_{id}", "type": "function", "function": function}]
    usage = {
        "prompt_tokens": answer.usage.prompt,
        "completion_tokens": answer.usage.output,
        "total_tokens": answer.usage.total,
        "prompt_tokens_details": {"cached_tokens": answer.usage.cache_read},
    }
    head = {"id": f"chatcmpl-{id}", "object": "chat.completion.chunk", "created": 0, "model": answer.model}
    end = {"index": 0, "finish_reason": "tool_calls" if answer.tool else "stop"}
    return {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}, [
        {**head, "choices": [{"index": 0, "delta": message}]},
        {**head, "choices": [{**end, "delta": {}}], "usage": usage},
    ]


def _responses(answer: Answer, id: str) -> tuple[Json, list[Json]]:
    item: Json
    if answer.tool:
        text, kind = json.dumps(answer.tool[1]), "function_call_arguments"
        empty = {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": f"call_{id}",
            "name": answer.tool[0],
            "arguments": "",
        }
        item = {**empty, "arguments": text}
    else:
        text, kind = answer.text, "output_text"
        empty = {"type": "message", "id": f"msg_{id}", "role": "assistant"}
        item = {**empty, "status": "completed", "content": [{"type": kind, "text": text, "annotations": []}]}
    usage = {
        "input_tokens": answer.usage.prompt,
        "input_tokens_details": {"cached_tokens": answer.usage.cache_read},
        "output_tokens": answer.usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.usage.total,
    }
    head = {"id": f"resp_{id}", "object": "response", "created_at": 0, "model": answer.model}
    whole = {**head, "status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {
            "type": "response.output_item.added",
            "output_index": 0,
            "item": empty if answer.tool else {**empty, "content": []},
        },
        {
            "type": f"response.{kind}.delta",
            "output_index": 0,
            "content_index": 0,
            "item_id": item["id"],
            "delta": text,
        },
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def _messages(answer: Answer, id: str) -> tuple[Json, list[Json]]:
    empty: Json = {"type": "text", "text": ""}
    block, delta, stop = (
        {**empty, "text": answer.text},
        {"type": "text_delta", "text": answer.text},
        "end_turn",
    )
    if answer.tool:
        empty = {"type": "tool_use", "id": f"toolu_{id}", "name": answer.tool[0], "input": {}}
        block, stop = {**empty, "input": answer.tool[1]}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer.tool[1])}
    usage = {
        "input_tokens": answer.usage.input,
        "cache_read_input_tokens": answer.usage.cache_read,
        "output_tokens": answer.usage.output,
    }
    head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": answer.model}
    return {**head, "content": [block], "stop_reason": stop, "usage": usage}, [
        {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"output_tokens": answer.usage.output},
        },
        {"type": "message_stop"},
    ]
