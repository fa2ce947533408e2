"""Count a prompt's tokens, and say which of them a provider's cache holds."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from benchgate.meter.pricing import Usage
from benchgate.simulator.models import Model
from benchgate.util.files import Json

BYTES_PER_TOKEN = 3
STEP_TOKENS = 128
"""An automatic cache matches a prefix in steps of this many tokens."""
LOOKBACK_BLOCKS = 20
"""How far before a `cache_control` mark Anthropic looks for an earlier entry."""
MOST_MARKS = 4
LIFETIMES = {"5m": 300, "1h": 3600}


@dataclass(frozen=True)
class Block:
    text: str
    mark: str | None = None
    """The lifetime that its `cache_control` asks for."""


def tokens(text: str) -> int:
    return -(-len(text) // BYTES_PER_TOKEN)


def blocks(body: Json) -> list[Block]:
    """Return the prompt in the order that a model reads it: tools, instructions, and then the messages."""
    result = [
        *_parts("tool", body.get("tools")),
        *_parts("system", body.get("system") or body.get("instructions")),
    ]
    history = body.get("messages") or body.get("input") or []
    for item in [{"role": "user", "content": history}] if isinstance(history, str) else history:
        result += _parts(item.get("role", ""), item.get("content"))
        if rest := {key: value for key, value in item.items() if key not in ("role", "content")}:
            result += _parts("", [rest])
    if result and body.get("cache_control"):
        result[-1] = Block(result[-1].text, body["cache_control"].get("ttl", "5m"))
    return result


def _parts(role: str, content: Any) -> Iterator[Block]:
    parts: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    for part in parts:
        unmarked = dict(part)
        mark = unmarked.pop("cache_control", None)
        yield Block(role + json.dumps(unmarked, sort_keys=True), mark.get("ttl", "5m") if mark else None)


def length(prompt: list[Block]) -> int:
    return max(tokens("".join(block.text for block in prompt)), 1)


class Cache:
    """One provider's prompt cache. All calls to a model with the same key share it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._entries: dict[bytes, tuple[float, int]] = {}
        """For each prefix: when it was last used, and how many seconds it lives after that."""

    def automatic(self, account: str, model: Model, prompt: list[Block]) -> Usage:
        """Cache a prompt as OpenAI does: read the longest prefix seen before, and store the rest."""
        text, step = "".join(block.text for block in prompt), STEP_TOKENS * BYTES_PER_TOKEN
        steps = [text[end - step : end] for end in range(step, len(text) + 1, step)]
        prefixes = [p for p in _prefixes(account, model, steps) if p[1] >= model.cache_minimum]
        with self._lock:
            read = max((size for key, size in prefixes if self._use(key)), default=0)
            self._entries |= {key: (self._clock(), LIFETIMES["5m"]) for key, _ in prefixes}
        written = prefixes[-1][1] - read if prefixes and model.price.cache_write is not None else 0
        return Usage(input=length(prompt) - read - written, cache_read=read, cache_write=written)

    def marked(self, account: str, model: Model, prompt: list[Block]) -> Usage:
        """Cache a prompt as Anthropic does it: nothing past the last mark."""
        prefixes = list(_prefixes(account, model, [block.text for block in prompt]))
        marks = [
            (n, block.mark)
            for n, block in enumerate(prompt)
            if block.mark and prefixes[n][1] >= model.cache_minimum
        ]
        within_reach = [p for n, _ in marks for p in prefixes[max(n - LOOKBACK_BLOCKS, 0) : n + 1]]
        with self._lock:
            read = max((size for key, size in within_reach if self._use(key)), default=0)
            for n, mark in marks:
                if not self._use(prefixes[n][0]):
                    self._entries[prefixes[n][0]] = (self._clock(), LIFETIMES[mark])
        if model.price.cache_write is None:  # a provider that charges nothing extra reports no writes
            return Usage(input=length(prompt) - read, cache_read=read)
        cached = max([read, *(prefixes[n][1] for n, _ in marks)])
        for_an_hour = max([read, *(prefixes[n][1] for n, mark in marks if mark == "1h")])
        return Usage(length(prompt) - cached, read, cached - read, cache_write_1h=for_an_hour - read)

    def _use(self, key: bytes) -> bool:
        """Say whether the entry is alive. Using it starts its lifetime again."""
        used, lifetime = self._entries.get(key, (0, 0))
        if alive := bool(lifetime) and self._clock() - used < lifetime:
            self._entries[key] = (self._clock(), lifetime)
        return alive


def _prefixes(account: str, model: Model, pieces: list[str]) -> Iterator[tuple[bytes, int]]:
    """Yield a key and a length in tokens for each prefix that ends with a piece."""
    digest, size = hashlib.sha256(f"{account} {model.name} ".encode()), 0
    for piece in pieces:
        digest.update(piece.encode())
        size += len(piece)
        yield digest.digest(), size // BYTES_PER_TOKEN
