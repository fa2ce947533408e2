"""An answer in each of the three wire protocols, whole or as a stream, with its vendor's usage shape."""

import hashlib
import json
import uuid
from dataclasses import dataclass

from benchgate.meter.pricing import Usage
from benchgate.simulator.models import Vendor
from benchgate.util.files import Json

CODE_TOOL = "exec"
"""For the models that it knows, Codex offers this one tool, whose JavaScript calls the others."""


@dataclass(frozen=True)
class ScriptedAnswer:
    """What a model says. A script sets the first four fields, and the simulator the rest."""

    model: str
    usage: Usage | None = None
    """None leaves it to the simulator to count, cache and reason."""
    text: str = ""
    tool: tuple[str, Json] | None = None
    """A tool's name and arguments, in place of text."""
    thought: str = ""
    """Sent as signed thinking in Messages, a reasoning item in Responses, and `reasoning_content` in Chat."""
    truncated: bool = False
    compacts: bool = False
    """In Responses: the history comes back as one encrypted item, as OpenAI's does when Codex asks."""
    vendor: Vendor = "openai"
    cost: int = 0
    """Micro-dollars, for the vendors that state it."""


def signature(thought: str) -> str:
    return hashlib.sha256(f"simulated {thought}".encode()).hexdigest()


def render(protocol: str, answer: ScriptedAnswer, *, stream: bool) -> bytes:
    whole, events = _PROTOCOLS[protocol](answer, uuid.uuid4().hex, reported_usage(protocol, answer))
    if not stream:
        return json.dumps(whole).encode()
    return _stream(events) + (b"data: [DONE]\n\n" if protocol == "chat" else b"")


def render_unfinished(protocol: str, answer: ScriptedAnswer) -> bytes:
    """Return a stream up to its last piece of content, with no finish reason and no final usage."""
    _, events = _PROTOCOLS[protocol](answer, uuid.uuid4().hex, reported_usage(protocol, answer))
    return _stream(events[: {"chat": -2, "responses": -2, "messages": -3}[protocol]])


def render_failed(model: str, error: Json) -> bytes:
    """Return a Responses stream that begins, and then fails."""
    head: Json = _response_head(uuid.uuid4().hex, model) | {"output": []}
    cause = {"code": error["code"], "message": error["message"]}
    created = head | {"status": "in_progress"}
    failed = head | {"status": "failed", "error": cause, "usage": None}
    return _stream(
        [{"type": "response.created", "response": created}, {"type": "response.failed", "response": failed}]
    )


def _response_head(id: str, model: str) -> Json:
    return {"id": f"resp_{id}", "object": "response", "created_at": 0, "model": model}


def _stream(events: list[Json]) -> bytes:
    lines = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events]
    return "".join(lines).encode()


def reported_usage(protocol: str, answer: ScriptedAnswer) -> Json | None:
    if not (usage := answer.usage):
        return None
    output = usage.output + usage.reasoning
    shape: Json
    if protocol == "messages":
        shape = {
            "input_tokens": usage.input,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_1h,
                "ephemeral_1h_input_tokens": usage.cache_write_1h,
            },
            "output_tokens": output,
        }
    else:
        prompt_key, output_key = ("prompt", "completion") if protocol == "chat" else ("input", "output")
        writes = {"cache_write_tokens": usage.cache_write} if usage.cache_write else {}
        shape = {
            f"{prompt_key}_tokens": usage.prompt,
            f"{prompt_key}_tokens_details": {"cached_tokens": usage.cache_read} | writes,
            f"{output_key}_tokens": output,
            f"{output_key}_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.total,
        }
    dollars = answer.cost / 1e6
    match answer.vendor, protocol:
        case "xai", "chat":  # reasoning is beside the completion, not inside it
            shape["completion_tokens"] = usage.output
        case "gemini", "chat":  # reasoning shows only in the total
            shape["completion_tokens"] = usage.output
            del shape["completion_tokens_details"]
        case "openrouter", _:
            shape |= {"cost": dollars, "is_byok": False, "cost_details": {"upstream_inference_cost": None}}
        case "openrouter-byok", _:  # `cost` is only OpenRouter's fee
            shape |= {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": dollars}}
    return shape


def _chat(answer: ScriptedAnswer, id: str, usage: Json | None) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": answer.text or None}
    if answer.thought:
        message["reasoning_content"] = answer.thought
    if answer.tool:
        function = {"name": answer.tool[0], "arguments": json.dumps(answer.tool[1])}
        message["tool_calls"] = [{"index": 0, "id": f"call_{id}", "type": "function", "function": function}]
    head = {"id": f"chatcmpl-{id}", "object": "chat.completion.chunk", "created": 0, "model": answer.model}
    reason = "length" if answer.truncated else "tool_calls" if answer.tool else "stop"
    end = {"index": 0, "finish_reason": reason}
    return {**head, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}, [
        {**head, "choices": [{"index": 0, "delta": message}]},
        {**head, "choices": [{**end, "delta": {}}]},
        {**head, "choices": [], "usage": usage},
    ]


def _responses(answer: ScriptedAnswer, id: str, usage: Json | None) -> tuple[Json, list[Json]]:
    items: list[Json] = []
    events: list[Json] = []

    def add(empty: Json, item: Json, *deltas: Json) -> None:
        place = {"output_index": len(items)}
        events.append({"type": "response.output_item.added", **place, "item": empty})
        events.extend({**delta, **place, "content_index": 0, "item_id": item["id"]} for delta in deltas)
        events.append({"type": "response.output_item.done", **place, "item": item})
        items.append(item)

    empty: Json
    if answer.thought:
        empty = {"type": "reasoning", "id": f"rs_{id}", "summary": []}
        add(empty, {**empty, "encrypted_content": signature(empty["id"])})
    if answer.compacts:
        empty = {"type": "compaction", "id": f"cmp_{id}", "encrypted_content": signature(f"cmp_{id}")}
        add(empty, empty)
    elif answer.tool and answer.tool[0] == CODE_TOOL:
        empty = {"type": "custom_tool_call", "id": f"ctc_{id}", "call_id": f"call_{id}", "name": CODE_TOOL}
        add({**empty, "input": ""}, {**empty, **answer.tool[1]})
    elif answer.tool:
        name, text = answer.tool[0], json.dumps(answer.tool[1])
        empty = {"type": "function_call", "id": f"fc_{id}", "call_id": f"call_{id}", "name": name}
        delta = {"type": "response.function_call_arguments.delta", "delta": text}
        add({**empty, "arguments": ""}, {**empty, "arguments": text}, delta)
    else:
        empty = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": []}
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        delta = {"type": "response.output_text.delta", "delta": answer.text}
        add(empty, {**empty, "status": "completed", "content": content}, delta)
    head = _response_head(id, answer.model)
    whole = {**head, "status": "completed", "output": items, "usage": usage}
    if answer.truncated:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return whole, [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        *events,
        {"type": f"response.{whole['status']}", "response": whole},
    ]


def _messages(answer: ScriptedAnswer, id: str, usage: Json | None) -> tuple[Json, list[Json]]:
    blocks: list[Json] = []
    events: list[Json] = []

    def add(empty: Json, block: Json, *deltas: Json) -> None:
        place = {"index": len(blocks)}
        events.append({"type": "content_block_start", **place, "content_block": empty})
        events.extend({"type": "content_block_delta", **place, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", **place})
        blocks.append({**empty, **block})

    if answer.thought:
        thinking, signed = {"thinking": answer.thought}, {"signature": signature(answer.thought)}
        deltas = [{"type": "thinking_delta", **thinking}, {"type": "signature_delta", **signed}]
        add({"type": "thinking", "thinking": "", "signature": ""}, thinking | signed, *deltas)
    if answer.tool:
        empty = {"type": "tool_use", "id": f"toolu_{id}", "name": answer.tool[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer.tool[1])}
        add(empty, {"input": answer.tool[1]}, delta)
    else:
        add({"type": "text", "text": ""}, {"text": answer.text}, {"type": "text_delta", "text": answer.text})
    stop = {"stop_reason": "max_tokens" if answer.truncated else "tool_use" if answer.tool else "end_turn"}
    head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": answer.model}
    first = usage and {**usage, "output_tokens": min(usage["output_tokens"], 1)}
    last = usage and {key: value for key, value in usage.items() if key != "cache_creation"}
    return {**head, "content": blocks, **stop, "usage": usage}, [
        {"type": "message_start", "message": {**head, "content": [], "usage": first}},
        *events,
        {"type": "message_delta", "delta": stop, "usage": last},
        {"type": "message_stop"},
    ]


_PROTOCOLS = {"chat": _chat, "responses": _responses, "messages": _messages}
