"""Scripted peers that speak the wire protocols of a CLI bridge and of a search service."""

import hashlib
import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Asked:
    path: str
    query: dict
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


@dataclass
class Reply:
    body: object = None
    """JSON, or bytes as they are."""
    status: int = 200
    headers: dict | None = None
    cut_at: int | None = None
    """Hang up after this many bytes."""


def stream(chunks, first_id=None):
    """Server-sent events, numbered from `first_id` if that is given."""
    ids = [f"id: {first_id + n}\n" if first_id else "" for n in range(len(chunks))]
    events = [f"{id}data: {json.dumps(chunk)}\n\n" for id, chunk in zip(ids, chunks, strict=True)]
    return ("".join(events) + "data: [DONE]\n\n").encode()


class Peer(ThreadingHTTPServer):
    """Answers with `script(asked)` where that gives a `Reply`, and otherwise as the peer would."""

    request_queue_size = 256
    bearer = None

    def __init__(self, script=lambda asked: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.script, self.seen = f"http://127.0.0.1:{self.server_port}", script, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def to(self, path):
        return [asked for asked in self.seen if asked.path == path]

    def reply(self, asked):
        return Reply({}, 404)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        peer, url = self.server, urlsplit(self.path)
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        asked = Asked(
            url.path, dict(parse_qsl(url.query)), {k.lower(): v for k, v in self.headers.items()}, raw
        )
        peer.seen.append(asked)
        if peer.bearer and asked.headers.get("authorization") != f"Bearer {peer.bearer}":
            reply = Reply({"error": "wrong bearer"}, 401)
        else:
            reply = peer.script(asked) or peer.reply(asked)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        kind = "text/event-stream" if body.startswith((b"data:", b"id:")) else "application/json"
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {
                "content-type": kind,
                "content-length": len(body),
                **(reply.headers or {}),
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body[: reply.cut_at])

    do_GET = do_POST


class Bridge(Peer):
    """`answer(body)` gives a turn's text. It is called once for each run, however often that is joined."""

    bearer = "planted-bridge-bearer-0123456789"

    def __init__(self, answer=lambda body: "FINAL ANSWER: Paris"):
        super().__init__()
        self.answer, self.runs = answer, {}
        self.usage = {"prompt_tokens": 100, "completion_tokens": 20, "cost_known": True, "cost": 0.002}
        self.usage["cost_provenance"] = "provider-receipt"
        self.edit = lambda chunks: chunks

    def reply(self, asked):
        if asked.path == "/":
            offered = {
                "profileMaterialization": "cli-bridge.profile-materialization.v2",
                "usageCostProvenance": "cli-bridge.usage-cost.v1",
            }
            return Reply({"capabilities": offered})
        if asked.path != "/v1/chat/completions":
            return Reply({"admission": {"active": 0, "maxActive": 4}})
        run_id, had = asked.body["run_id"], int(asked.headers.get("last-event-id", 0))
        if run_id not in self.runs:
            self.runs[run_id] = self.edit(self._chunks(asked.body))
        headers = {
            "x-run-id": run_id,
            "x-run-request-digest": "sha256:" + hashlib.sha256(asked.raw).hexdigest(),
        }
        return Reply(stream(self.runs[run_id][had:], had + 1), headers=headers)

    def _chunks(self, body):
        profile, text = body["agent_profile"], self.answer(body)
        canonical = json.dumps(profile, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        canonical = canonical.replace(":0.0,", ":0,").replace(":0.0}", ":0}")  # as JavaScript writes it
        effort = profile["model"].get("reasoningEffort")
        receipt = {
            "schema": "cli-bridge.profile-materialization.v2",
            "effectiveProfileDigest": "sha256:" + hashlib.sha256(canonical.encode()).hexdigest(),
            "harness": profile["harness"],
            "provider": profile["model"]["provider"],
            "model": body["model"],
            "reasoningEffort": {"requested": effort, "applied": effort},
            "workspacePlanDigest": "sha256:" + "0" * 64,
            "files": [],
            "unsupported": [],
        }
        return [
            *({"choices": [{"delta": {"content": part}}]} for part in (text[:5], text[5:])),
            {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": self.usage},
            {"choices": [], "profile_materialization": receipt},
        ]


class SearchService(Peer):
    bearer = "planted-search-key-0123456789"

    def reply(self, asked):
        if asked.path == "/search":
            hits = [
                {"title": f"Title {n}", "url": f"https://pages.invalid/{n}", "snippet": f"Snippet {n}"}
                for n in range(1, 9)
            ]
            return Reply({"data": hits})
        page = json.dumps({"content": f"Page at {asked.body['params']['arguments']['url']} " + "x" * 3000})
        return Reply({"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": page}]}})
