"""Read, and never edit, the three protocols: Chat Completions, Responses and Messages."""

import json
import re
import time
from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

import re2

from benchgate.meter.pricing import Bounds, Pass, Usage
from benchgate.util.files import Json
from benchgate.util.trees import dig

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
COUNT_TOKENS = "/v1/messages/count_tokens"
SESSION_HEADERS = ("x-session-id", "session-id", "x-claude-code-session-id")

_STORED_INPUT = (
    "previous_response_id",
    "conversation",
    "prompt",
    "container",
    "mcp_servers",
)
_STEERING = ("models", "provider", "fallbacks", "route")
"""A provider behind the router may obey these, and serve a model that nobody approved."""
_STANDARD_PRICE: dict[str, tuple[str, ...]] = {
    "service_tier": ("auto", "default", "standard_only"),
    "speed": ("standard",),
    "inference_geo": ("global",),
    "plugins": (),
    "web_search_options": (),
    "search_parameters": (),
}
"""Fields that change the price, each with the values that leave it alone."""
_PAID_TOOLS = re.compile(
    r"(openrouter:)?(web_search|x_search|file_search|google_search|code_interpreter|code_execution"
    r"|image_generation|advisor)\w*"
)
_HOUR_CACHE = re2.compile(rb'"ttl"\s*:\s*"1h"')
_TEXT = re.compile(
    rb'"(?:content|text|thinking|reasoning|reasoning_content|delta|arguments|partial_json)"\s*:\s*'
    rb'"((?:[^"\\]++|\\.)*+)'
)
_CLIENT_TOOLS = re.compile(r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory)_\d+")
_LINKED_INPUT = re2.compile(rb'"(?:file_id|file_url|item_reference)"|"(?:url|image_url)"\s*:\s*"https?:')
"""RE2 reads a long prompt several times faster."""
_TOOL_CALL = re.compile(
    rb'"tool_calls"\s*:\s*\[\s*\{|"type"\s*:\s*"(?:function_call|custom_tool_call|tool_use)"'
)
_WORTH_PARSING = re.compile(rb'"usage"\s*:\s*\{|"error"\s*:\s*[{"]|"type"\s*:\s*"error"')
_MOST_KEPT = 32 << 20


def bounds(body: Json, raw: bytes) -> Bounds:
    """Bound a request's size.

    A token is at least one byte, so the body bounds the prompt, unless it points at more.
    """
    hosted = any(not _CLIENT_TOOLS.fullmatch(str(dig(tool, "type") or "custom")) for tool in tools(body))
    open_ended = hosted or any(body.get(name) for name in _STORED_INPUT) or _LINKED_INPUT.search(raw)
    caps = [_count(body.get(name)) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")]
    cache: Literal["5m", "1h"] | None = None
    if b'"cache_control"' in raw:
        cache = "1h" if _HOUR_CACHE.search(raw) else "5m"
    edits = str(dig(body, "context_management", "edits"))
    return Bounds(
        prompt=None if open_ended else len(raw),
        output=max(caps) or None,
        choices=_count(body.get("n")) or 1,
        cache=cache,
        passes=2 if "compact_" in edits else 1,
    )


def tools(body: Json) -> list[object]:
    """List the tools that a request offers. For the models that it knows, Codex puts them in its input."""
    items = body["input"] if isinstance(body.get("input"), list) else []
    holders = [body, *(item for item in items if dig(item, "type") == "additional_tools")]
    return [tool for holder in holders if isinstance(holder.get("tools"), list) for tool in holder["tools"]]


def steering(body: Json) -> str | None:
    """Name a field that could send the request to another model."""
    return next((name for name in _STEERING if body.get(name)), None)


def surcharge(body: Json) -> str | None:
    """Name a field or a hosted tool that makes the request cost something other than its tokens' price."""
    for name, standard in _STANDARD_PRICE.items():
        if body.get(name) not in (None, [], *standard):
            return f"`{name}`"
    kinds = (str(dig(tool, "type")) for tool in tools(body))
    return next((f"the hosted tool `{kind}`" for kind in kinds if _PAID_TOOLS.fullmatch(kind)), None)


def _count(value: object) -> int:
    return value if isinstance(value, int) and not isinstance(value, bool) and value > 0 else 0


def usage_of(protocol: str, raw: Json) -> Usage | None:
    """Return the buckets, or None unless both sides were counted: no real call has an empty prompt."""
    if passes := passes_of(raw):
        return sum((one.usage for one in passes), Usage())
    prompt_key, output_key = ("prompt", "completion") if protocol == "chat" else ("input", "output")
    prompt, output = raw.get(f"{prompt_key}_tokens"), raw.get(f"{output_key}_tokens")
    if not all(isinstance(tokens, int) and tokens >= 0 for tokens in (prompt, output)):
        return None
    prompt, output = _count(prompt), _count(output)
    details = raw.get(f"{prompt_key}_tokens_details")
    cached = ("cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens")
    read = _count(dig(details, "cached_tokens")) or max(_count(raw.get(name)) for name in cached)
    written = _count(dig(details, "cache_write_tokens") or raw.get("cache_creation_input_tokens"))
    uncached = prompt if protocol == "messages" else max(prompt - read - written, 0)
    reasoning = _count(dig(raw, f"{output_key}_tokens_details", "reasoning_tokens"))
    # xAI and Gemini count reasoning beside the output, and not inside it. The total shows which.
    beside = _count(raw.get("total_tokens")) - uncached - read - written - output
    if beside > 0:
        reasoning = beside
    elif reasoning <= output:
        output -= reasoning
    usage = Usage(uncached, read, written, output, reasoning, min(hour_writes(raw), written))
    return usage if usage.prompt else None


def passes_of(raw: Json) -> list[Pass]:
    """Read Anthropic's `iterations`. The bill is their sum, and the counts beside them are the last one's."""
    iterations = raw.get("iterations")
    if not isinstance(iterations, list) or len(iterations) < 2:
        return []
    passes = []
    for iteration in iterations:
        if isinstance(iteration, dict) and (usage := usage_of("messages", iteration | {"iterations": None})):
            model = iteration.get("model")
            passes.append(Pass(usage, model if isinstance(model, str) else None))
    return passes


def hour_writes(raw: Json) -> int:
    return _count(dig(raw, "cache_creation", "ephemeral_1h_input_tokens"))


def protocol_of(raw: Json) -> str:
    """Return which protocol a provider's usage is in."""
    return "chat" if "prompt_tokens" in raw else "responses" if "input_tokens_details" in raw else "messages"


def billed_usd(raw: Json) -> float | None:
    """Read what the provider billed.

    With the user's own provider key, OpenRouter's `cost` is only its fee.
    """
    parts = [raw.get("cost", raw.get("cost_usd"))]
    if raw.get("is_byok"):
        parts.append(dig(raw, "cost_details", "upstream_inference_cost"))
    if all(isinstance(part, int | float) and 0 <= part < 1e9 for part in parts):
        return float(sum(Decimal(str(part)) for part in parts))
    return None


class Reply:
    """Learns the served model and the usage from a reply's bytes as they pass."""

    def __init__(self, protocol: str, *, streamed: bool, headers: Mapping[str, str] | None = None) -> None:
        self._protocol = protocol
        self._streamed = streamed
        self.headers = headers or {}
        self._rest = bytearray()
        self._events: list[bytes] = []
        self._usage: Json = {}
        self._final = False
        self.model: str | None = None
        self.called_tool = False
        self.error: str | None = None
        self.heard_at = time.monotonic()

    def feed(self, chunk: bytes) -> None:
        self.heard_at = time.monotonic()
        if len(self._rest) < _MOST_KEPT:
            self._rest += chunk
        if self._streamed and b"\n" in chunk:
            *lines, self._rest = self._rest.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self._events.append(event := bytes(line[5:]))
                    self._read(event)

    def end(self) -> None:
        """Finish reading. The reply arrived whole."""
        self._read(bytes(self._rest).removeprefix(b"data:"))
        self._rest.clear()

    @property
    def usage(self) -> Usage | None:
        return usage_of(self._protocol, self._usage) if self._final else None

    @property
    def passes(self) -> list[Pass]:
        return passes_of(self._usage)

    @property
    def billed_usd(self) -> float | None:
        return billed_usd(self._usage)

    @property
    def text_bytes(self) -> int:
        """How much text, reasoning and tool input a stream has carried."""
        events = [*self._events, bytes(self._rest)]
        return sum(len(text) for event in events for text in _TEXT.findall(event))

    def _read(self, data: bytes) -> None:
        if data.strip() == b"[DONE]":
            self._final = bool(self._usage)
            return
        self.called_tool = self.called_tool or bool(_TOOL_CALL.search(data))
        if self.model and not _WORTH_PARSING.search(data):
            return
        try:
            event = json.loads(data)
        except (ValueError, RecursionError):
            return
        if isinstance(event, dict):
            self._learn(event)

    def _learn(self, event: Json) -> None:
        inner = next(
            (event[key] for key in ("response", "message") if isinstance(event.get(key), dict)), event
        )
        if isinstance(inner.get("model"), str):
            self.model = inner["model"]
        if problem := inner.get("error") or (event.get("type") == "error" and event):
            code = dig(problem, "code")
            self.error = str(dig(problem, "message") or problem)[:300] + (f" ({code})" if code else "")
        if isinstance(inner.get("usage"), dict):
            self._usage |= {key: value for key, value in inner["usage"].items() if value is not None}
            running_count = event.get("type") == "message_start" or (
                self._streamed and event.get("choices") and not dig(event, "choices", 0, "finish_reason")
            )
            self._final = not running_count
