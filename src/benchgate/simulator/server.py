"""Serve the simulated provider over HTTP, and stand in for the router where there is none."""

import json
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from benchgate.meter.pricing import Target
from benchgate.meter.wire import COUNT_TOKENS, PATHS
from benchgate.simulator import decision_model, errors, prompts, replies
from benchgate.simulator.errors import Failure
from benchgate.simulator.provider import Provider, Request, Script
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.trees import dig

_PAGE = b"<!DOCTYPE html><html><body><h1>Please sign in to use this network</h1></body></html>"
_LATE_ERRORS = ("invalid_prompt", "content_policy_violation", "context_length_exceeded")


class Simulator(Provider, ThreadingHTTPServer):
    """A provider; or, given `chains`, a stand-in for the router too, which falls back and keeps `records`."""

    request_queue_size = 512

    def __init__(
        self,
        host: str = "127.0.0.1",
        *,
        chains: Mapping[str, Sequence[Target]] | None = None,
        records: Path | None = None,
        script: Script | None = None,
    ) -> None:
        Provider.__init__(self, script)
        ThreadingHTTPServer.__init__(self, (host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.chains, self.records = chains or {}, records
        self.classifier = "simulated-1"
        """The version that its decision model gives."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), name="simulator", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.recover()
        self.shutdown()
        self.server_close()

    def respond(self, handler: "Handler", protocol: str, body: Json) -> None:
        headers = handler.headers
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        request = Request(headers.get("x-bitrouter-request-id") or uuid.uuid4().hex, protocol, body, key)
        reply: ScriptedAnswer | Failure | None
        if chain := self.chains.get(body["model"]):
            reply, mishap = self._routed(chain, request)
        else:
            reply, mishap = self._served(Target(model=body["model"]), request)
            if isinstance(reply, ScriptedAnswer) and not self.chains:
                reply = replace(reply, model=self.snapshot_name(reply.model))
        handler.deliver(request, reply, mishap)

    def _routed(
        self, chain: Sequence[Target], request: Request
    ) -> tuple[ScriptedAnswer | Failure, str | None]:
        """Try each hop once, as BitRouter does."""
        for target in chain:
            reply, mishap = self._served(target, request)
            if isinstance(reply, ScriptedAnswer):
                if mishap != "cut" or request.body.get("stream"):
                    return replace(reply, model=target.catalog_id or reply.model), mishap
                reply = None
            failure, moves_on = errors.through_router(reply or Failure(503, {}))
            if not moves_on:
                break
        return failure, None

    def _served(self, target: Target, request: Request) -> tuple[ScriptedAnswer | Failure | None, str | None]:
        reply, mishap = self.call(target.model, request)
        if self.records and isinstance(reply, ScriptedAnswer) and reply.usage and mishap in (None, "silence"):
            row = {
                "request_id": request.id,
                "original_selector": request.body["model"],
                "provider_id": target.provider or "simulated",
                "model_id": target.wire_name or target.model,
                "usage_origin": "provider_reported",
                "prompt_tokens": reply.usage.prompt,
                "cache_read_tokens": reply.usage.cache_read,
                "cache_write_tokens": reply.usage.cache_write,
                "completion_tokens": reply.usage.output + reply.usage.reasoning,
                "reasoning_tokens": reply.usage.reasoning,
                "raw_usage_json": json.dumps(replies.reported_usage(request.protocol, reply)),
                "created_at": files.now(),
            }
            with self.records.open("a") as file:
                file.write(json.dumps(row) + "\n")
        return reply, mishap


def _fails_in_stream(request: Request, failure: Failure) -> bool:
    """OpenAI reports a flagged prompt and a full context only after a Responses stream has begun."""
    is_late = dig(failure.body, "error", "code") in _LATE_ERRORS
    return is_late and request.protocol == "responses" and bool(request.body.get("stream"))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Simulator

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the terminal for the run's own progress."""

    def send(
        self, status: int, body: bytes, content_type: str = "application/json", missing: int = 0
    ) -> None:
        """Send a reply. `missing` bytes more are promised than are sent."""
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body) + missing))
        if status == 429:
            self.send_header("retry-after", "1")
        self.end_headers()
        self.wfile.write(body)

    def deliver(self, request: Request, reply: ScriptedAnswer | Failure | None, mishap: str | None) -> None:
        if mishap == "html":
            self.send(200, _PAGE, "text/html")
        elif reply is None:
            self.close_connection = True
        elif isinstance(reply, Failure) and _fails_in_stream(request, reply):
            body = replies.render_failed(request.body["model"], reply.body["error"])
            self.send(200, body, "text/event-stream")
        elif isinstance(reply, Failure):
            self.send(reply.status, json.dumps(reply.body).encode())
        else:
            stream = bool(request.body.get("stream"))
            if stream and mishap in ("cut", "no_finish"):
                body = replies.render_unfinished(request.protocol, reply)
            else:
                told = replace(reply, usage=None) if mishap in ("cut", "no_finish", "no_usage") else reply
                body = replies.render(request.protocol, told, stream=stream)
            content_type = "text/event-stream" if stream else "application/json"
            if mishap == "cut":
                self.close_connection = True
                self.send(200, body if stream else body[: len(body) // 2], content_type, missing=len(body))
            else:
                self.send(200, body, content_type)

    def do_GET(self) -> None:
        self.send(200 if self.path == "/health" else 404, b"{}")

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        protocol = next((name for name, path in PATHS.items() if path == self.path.partition("?")[0]), None)
        if protocol:
            self.server.respond(self, protocol, json.loads(raw))
        elif self.path.partition("?")[0] == COUNT_TOKENS:
            counted = {"input_tokens": prompts.length(prompts.blocks(json.loads(raw)))}
            self.send(200, json.dumps(counted).encode())
        elif self.path == decision_model.PATH:
            decided = decision_model.answer(json.loads(raw), self.server.classifier)
            self.send(200, json.dumps(decided).encode())
        else:
            self.send(404, b"{}")
