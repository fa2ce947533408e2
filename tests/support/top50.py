"""A small Top50 checkout of our own, and loopback stand-ins for upstream, its registry and its intake."""

import hashlib
import json
import shutil
import subprocess
import tarfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from benchgate.meter.pricing import Usage
from benchgate.simulator.replies import ScriptedAnswer, render
from benchgate.simulator.server import Simulator

CHECKOUT = Path(__file__).with_name("top50_checkout")
KEY, TOKEN = "gateway-key-0123456789", "access-token-0123456789"
ID = "3f9a1c2e-0000-4000-8000-000000000000"
PRICE = {"input": 2, "output": 10, "context_tokens": 20_000}
ONE_CALL = 20_000 * 2 + 8192 * 10
"""Micro-dollars for a full context and the benchmark's max_tokens."""
CALL = 100 * 2 + 1000 * 10
"""What `Model` charges for each answer."""
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def submission(bugs=(7, 18), episodes=50, **changes):
    rows = [
        {
            "rule": f"answer-key-rule-{n}",
            "status": "bug_found" if n in bugs else "completed",
            "messages": ["answer-key-transcript"],
            "usage": {"input": 10, "output": 1, "cache_read": None, "cache_write": 0},
            "ledger": {"status": {"pred_calls": {"used": 24 * (n <= 3), "limit": 24}}},
        }
        for n in range(1, episodes + 1)
    ]
    whole = {"model": "openai/large", "status": "completed", "rankable": True, "library_commit": "c0ffee"}
    return whole | {"triage": {"usage": None}, "episodes": rows} | changes


class Upstream(ThreadingHTTPServer):
    """`pages` answers each GET, and `intake` each POST. An answer of None keeps the client waiting."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.pages = {"/VERSION": b"v0.6.0\n", "/v2/": b"{}"}
        self.intake = (201, json.dumps({"submission_id": ID, "status": "accepted"}))
        self.uploads, self.closing = [], threading.Event()
        self.env = {
            "BENCHGATE_TOP50_UPSTREAM": f"http://{self.address}/VERSION",
            "PRB_SUBMIT_URL": f"http://{self.address}/submit",
            "PRB_ACCESS_TOKEN": TOKEN,
            "GATEWAY_KEY": KEY,
        }
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("content-type", MANIFEST if "/manifests/" in self.path else "text/plain")
        self.send_header("content-length", str(len(body)))
        self.send_header("docker-content-digest", _digest(body))
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):
                self.wfile.write(body)

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self.answer(404 if page is None else 200, page or b"")

    do_HEAD = do_GET

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.uploads.append((self.headers["cf-access-token"], body))
        if self.server.intake:
            self.answer(self.server.intake[0], self.server.intake[1].encode())
        else:
            self.server.closing.wait(60)


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def registry_pages(image, scratch):
    """A local image, as a registry serves it under the name runner:v0.6.0."""
    subprocess.run(["docker", "save", "--output", scratch / "image.tar", image], check=True)
    pages = {}
    with tarfile.open(scratch / "image.tar") as tar:

        def blob(name, kind):
            data = tar.extractfile(name).read()
            pages[f"/v2/runner/blobs/{(digest := _digest(data))}"] = data
            return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest}

        (saved,) = json.load(tar.extractfile("manifest.json"))
        config = blob(saved["Config"], "container.image.v1+json")
        layers = [blob(name, "image.rootfs.diff.tar") for name in saved["Layers"]]
    (scratch / "image.tar").unlink()
    manifest = json.dumps(
        {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}
    ).encode()
    return pages | {f"/v2/runner/manifests/{name}": manifest for name in ("v0.6.0", _digest(manifest))}


class Model(Simulator):
    """`script(prompt)` gives the reply's text, or a status to fail with. It may block."""

    def __init__(self, host="127.0.0.1"):
        super().__init__(host)
        self.seen, self.release = [], threading.Event()
        self.reply = lambda prompt: "nothing"

    def __exit__(self, *args):
        self.release.set()
        super().__exit__(*args)

    def respond(self, handler, protocol, body):
        prompt = body["messages"][-1]["content"]
        self.seen.append((prompt, {name.lower(): value for name, value in handler.headers.items()}))
        handler.close_connection = True
        if isinstance(said := self.reply(prompt), int):
            handler.send(said, b'{"error": {"message": "scripted failure"}}')
        else:  # under the name of a snapshot, as providers answer
            answer = ScriptedAnswer(f"{body['model']}-2026-03-05", Usage(input=100, output=1000), said)
            handler.send(200, render(protocol, answer, stream=False))

    @property
    def prompts(self):
        return [prompt for prompt, _ in self.seen]


class Site:
    """A user's folder, with the checkout and a spec in it."""

    def __init__(self, folder, upstream, model_url):
        self.folder, self.upstream, self.model_url = folder, upstream, model_url
        self.checkout = shutil.copytree(
            CHECKOUT, folder / "the chéckout", ignore=shutil.ignore_patterns("__pycache__")
        )
        self.path, self.output = folder / "spec.yaml", folder / "runs"
        self.published = f"{upstream.address}/runner"
        (self.checkout / "PUBLISHED").write_text(self.published)

    def spec(self, **changes):
        """A value of None removes a key."""
        spec = {
            "workload": "top50",
            "checkout": f"./{self.checkout.name}",
            "model": "large",
            "endpoint": {"api_base": f"{self.model_url}/v1", "key": "env:GATEWAY_KEY"},
            "intent": "private",
            "prices": {"large": PRICE},
        } | changes
        self.path.write_text(yaml.safe_dump({key: value for key, value in spec.items() if value is not None}))
        return self.path

    def file(self, data, name="submission.json"):
        (path := self.folder / name).write_text(json.dumps(data, indent=2))
        return path
