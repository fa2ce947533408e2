"""Scripted models on this machine. They know the bundled tasks; their commands really run.

A model with `small` in its name gets one task wrong and is overloaded on two others, so that a route
has something to fall back from. Any other model gets a different task wrong.
"""

import json
import re
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from benchgate import files
from benchgate.demo.replies import Answer, render
from benchgate.demo.tasks import TASKS
from benchgate.files import Json
from benchgate.meter.pricing import Target, Usage
from benchgate.meter.wire import PATHS

_MISTAKES = {
    ("small", "sort-numbers"): r"printf '%s\n' 10 9 100 2 | sort > /app/answer.txt",
    ("large", "to-hex"): "printf '%X' 48879 > /app/answer.txt",
}
_OVERLOADED = {("small", "gzip-text"), ("small", "link-latest")}
_SHELL_TOOLS = {"exec_command": "cmd", "Bash": "command"}
_TOOL_RESULT = re.compile(r'"(function_call_output|tool_result)"|"role": "tool"')


def answer(model: str, body: Json) -> Answer | None:
    """What `model` says to a request. None means that it is overloaded."""
    text = json.dumps(body)
    task = next((task for task in TASKS if task.instruction in text), None)
    case = ("small" if "small" in model else "large", task.name if task else "")
    if case in _OVERLOADED:
        return None
    asked = re.search(r"Run this command: `([^`]+)`", text)
    command = _MISTAKES.get(case) or (task.solution if task else asked[1] if asked else "true")
    conversation = json.dumps(body.get("messages") or body.get("input"))
    later = '"role": "assistant"' in conversation or bool(_TOOL_RESULT.search(conversation))
    prompt = len(text) // 4
    usage = Usage(
        input=prompt - later * prompt // 2, cache_read=later * prompt // 2, output=40 + len(command) // 4
    )
    if tool := next(
        (name for name in _SHELL_TOOLS if f'"name": "{name}"' in json.dumps(body.get("tools"))), None
    ):
        done = _TOOL_RESULT.search(conversation)
        return (
            Answer(model, usage, "Done.")
            if done
            else Answer(model, usage, tool=(tool, {_SHELL_TOOLS[tool]: command}))
        )
    commands = [] if later else [{"keystrokes": command + "\n", "duration": 0.5}]
    turn = {"analysis": "Simulated.", "plan": "Run one command.", "commands": commands, "task_complete": True}
    return Answer(model, usage, json.dumps(turn))


class Simulator(ThreadingHTTPServer):
    """A provider; or, given `chains`, a stand-in for the router too, which falls back and keeps `records`."""

    request_queue_size = 512

    def __init__(
        self,
        host: str = "127.0.0.1",
        *,
        chains: Mapping[str, Sequence[Target]] | None = None,
        records: Path | None = None,
        script: Callable[[str, Json], Answer | None] | None = None,
    ) -> None:
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.chains, self.records = chains or {}, records
        self.answer = script or answer

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), name="simulator", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def respond(self, handler: "Handler", protocol: str, body: Json) -> None:
        for target in self.chains.get(body["model"]) or [Target(model=body["model"])]:
            if said := self.answer(target.model, body):
                self.record(
                    handler.headers.get("x-bitrouter-request-id") or uuid.uuid4().hex,
                    body["model"],
                    target,
                    said.usage,
                )
                stream = bool(body.get("stream"))
                handler.send(
                    200,
                    render(protocol, said, stream=stream),
                    "text/event-stream" if stream else "application/json",
                )
                return
        handler.send(503, b'{"error": {"message": "The simulated model is overloaded."}}')

    def record(self, request_id: str, entry: str, target: Target, usage: Usage) -> None:
        row = {
            "request_id": request_id,
            "original_selector": entry,
            "provider_id": target.provider or "simulated",
            "model_id": target.model,
            "usage_origin": "provider_reported",
            "prompt_tokens": usage.prompt,
            "cache_read_tokens": usage.cache_read,
            "completion_tokens": usage.output,
            "created_at": files.now(),
        }
        if self.records:
            with self.records.open("a") as file:
                file.write(json.dumps(row) + "\n")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Simulator

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the terminal for the run's own progress."""

    def send(self, status: int, body: bytes, content_type: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self.send(200 if self.path == "/health" else 404, b"{}")

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        protocol = next((name for name, path in PATHS.items() if path == self.path.partition("?")[0]), None)
        if protocol:
            self.server.respond(self, protocol, json.loads(raw))
        else:
            self.send(404, b"{}")
