"""The program that runs on the router's host: `python3 host.py SETTINGS`, with the standard library alone.

BitRouter has no TLS of its own, so this holds the host's one port. The name that a client asks for in
its handshake picks a router, or the control service, which wants a token whose hash is in the settings.
Until it is first called, it writes its certificate to the console, which only AWS can show the operator.
"""

import asyncio
import base64
import hashlib
import hmac
import json
import os
import shutil
import sqlite3
import ssl
import subprocess
import sys
import tarfile
import threading
import time
import urllib.request
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HOME = Path("/var/lib/benchgate")
DOMAIN = "router.benchgate.invalid"
CONTROL = "control"
PAGE = 2000
_USER = "nobody"
_PATH = "/usr/local/bin:/usr/bin:/bin:/snap/bin"


def say(text: str) -> None:
    line = f"\nbenchgate-host: {' '.join(text.split())} .\n"
    print(line, flush=True)
    with suppress(OSError), os.fdopen(os.open("/dev/console", os.O_WRONLY | os.O_NOCTTY), "w") as console:
        console.write(line)


def output(*command: str, tries: int = 1) -> str:
    for attempt in range(tries):
        if attempt:
            time.sleep(5)
        done = subprocess.run(command, env={**os.environ, "PATH": _PATH}, capture_output=True, text=True)
        if not done.returncode:
            return done.stdout.strip()
    raise RuntimeError(f"`{' '.join(command[:3])}` failed: {done.stderr[-300:]}")


def install(archive: dict[str, str]) -> None:
    """Nothing is unpacked before its checksum has matched."""
    if (HOME / "bro").exists():
        return
    digest, path = hashlib.sha256(), HOME / "archive"
    with urllib.request.urlopen(archive["url"], timeout=60) as remote, path.open("wb") as file:
        while chunk := remote.read(1 << 20):
            digest.update(chunk)
            file.write(chunk)
    if digest.hexdigest() != archive["sha256"]:
        raise RuntimeError(f"the archive's checksum is {digest.hexdigest()}, not {archive['sha256']}")
    with tarfile.open(path) as tar, (HOME / "draft").open("wb") as file:
        named = {Path(member.name).name: member for member in tar if member.isfile()}
        member = named.get("bro") or named.get("bitrouter")
        if not (program := member and tar.extractfile(member)):
            raise RuntimeError("the archive holds no `bro`")
        shutil.copyfileobj(program, file)
    (HOME / "draft").chmod(0o755)
    if (version := output(str(HOME / "draft"), "--version").split()[-1]) != archive["version"]:
        raise RuntimeError(f"the archive holds BitRouter {version}, not {archive['version']}")
    (HOME / "draft").rename(HOME / "bro")
    path.unlink()


def read_secret(service: str, name: str, region: str, key: str | None) -> str:
    """With the instance role, which may take a moment to reach every part of AWS."""
    if not shutil.which("aws", path=_PATH):
        output("snap", "install", "aws-cli", "--classic", tries=6)
    question = ["get-secret-value", f"--secret-id={name}", "--query=SecretString"]
    if service == "ssm":
        question = ["get-parameter", f"--name={name}", "--with-decryption", "--query=Parameter.Value"]
    value = json.loads(output("aws", service, *question, f"--region={region}", "--output=json", tries=6))
    if key:
        try:
            value = json.loads(value)[key]
        except (ValueError, LookupError, TypeError):
            raise RuntimeError(f"the secret {name} has no key {key}") from None
    if not isinstance(value, str) or not value.strip():
        raise RuntimeError(f"the secret {name} holds no text")
    return value.strip()


class Router:
    def __init__(self, name: str, settings: dict[str, Any], secrets: dict[str, str]) -> None:
        self.folder, self.port, self.secrets = HOME / name, int(settings["port"]), secrets
        self.config, self.database = str(self.folder / "bitrouter.yaml"), self.folder / "bitrouter.db"
        self.decisions, self.log = self.folder / "decisions.log", HOME / f"{name}.log"
        for path, text in settings["files"].items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_text(text, encoding="utf-8")
        shutil.chown(self.folder, _USER)
        self.env = settings["env"] | secrets | {"HOME": str(self.folder), "PATH": _PATH}
        self.env["BITROUTER_POLICY_DECISION_JSONL"] = str(self.decisions)
        self.policies = settings["policies"]
        self.keys = {route: self._sign(route, policy) for route, policy in self.policies.items()}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [HOME / "bro", "serve", "-c", self.config], stdout=log, stderr=log, **self._confined()
            )
        while not self._is_up():
            if self.process.poll() is not None:
                raise RuntimeError(f"BitRouter did not start: {self.last_words(300)}")
            time.sleep(0.1)

    def _confined(self) -> dict[str, Any]:
        return {"env": self.env, "cwd": self.folder, "user": _USER, "group": 65534, "extra_groups": []}

    def _is_up(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://127.0.0.1:{self.port}/health", timeout=5):
            return (self.folder / "bitrouter.sock").exists()
        return False

    def _hidden(self, text: str) -> str:
        for value in self.secrets.values():
            text = text.replace(value, "[redacted]")
        return text

    def _run(self, *args: str) -> dict[str, Any]:
        done = subprocess.run([HOME / "bro", *args], capture_output=True, text=True, **self._confined())
        return {"code": done.returncode, "out": self._hidden(done.stdout), "err": self._hidden(done.stderr)}

    def _sign(self, user: str, policy: str) -> str:
        done = self._run(
            "key", "sign", f"--user={user}", f"--db=sqlite://{self.database}", "--policy", policy
        )
        if done["code"]:
            raise RuntimeError(f"BitRouter signed no key: {(done['out'] + done['err'])[-300:]}")
        return str(json.loads(done["out"])["secret"])

    def _rows(self, query: str, *values: int) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(f"file:{self.database}?mode=ro", uri=True, timeout=5)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(query, values)]

    def last_words(self, length: int) -> str:
        with self.log.open("rb") as log:  # with room before it for a secret that the cut would halve
            log.seek(max(self.log.stat().st_size - length - (64 << 10), 0))
            return self._hidden(log.read().decode(errors="replace"))[-length:]

    def answer(self, verb: str, question: dict[str, Any]) -> dict[str, Any]:
        if verb == "hello":
            row = self._rows("select coalesce(max(rowid), 0) as last from requests")[0]["last"]
            byte = self.decisions.stat().st_size if self.decisions.exists() else 0
            return {"keys": self.keys, "cursor": {"row": row, "byte": byte}}
        if verb == "records":
            return self._records(int(question["row"]), int(question["byte"]))
        if verb == "sign":
            route = str(question["route"])
            return {"key": self._sign(f"{route}.{os.urandom(8).hex()}", self.policies[route])}
        if verb == "log":
            return {"text": self.last_words(1 << 20)}
        command = {"route": ["route"], "policy": ["policy", "show"]}[verb]
        return self._run(*command, "-c", self.config, "--", str(question["name"]))

    def _records(self, row: int, byte: int) -> dict[str, Any]:
        rows = self._rows(
            "select rowid as place, * from requests where rowid > ? order by 1 limit ?", row, PAGE
        )
        lines = b""
        with suppress(FileNotFoundError), self.decisions.open("rb") as file:
            file.seek(byte)
            lines = b"".join(line for line in file if line.endswith(b"\n"))
        return {
            "rows": rows,
            "decisions": lines.decode(errors="replace"),
            "cursor": {"row": rows[-1]["place"] if rows else row, "byte": byte + len(lines)},
            "running": self.process.poll() is None,
        }


def control(routers: dict[str, Router], token_sha256: str, called: threading.Event) -> int:
    """Answer POST /ROUTER/VERB on loopback, and return the port."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            token = self.headers.get("authorization", "").removeprefix("Bearer ")
            if not hmac.compare_digest(hashlib.sha256(token.encode()).hexdigest(), token_sha256):
                self.send_error(401)
                return
            called.set()
            try:
                _, name, verb = self.path.split("/")
                question = json.loads(self.rfile.read(int(self.headers["content-length"])))
                body = json.dumps(routers[name].answer(verb, question), default=str).encode()
            except (KeyError, RuntimeError, TypeError, ValueError, sqlite3.Error):
                self.send_error(400)
                return
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """It is called every second."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def splice(one: Stream, other: Stream) -> None:
    """Carry bytes both ways until either side hangs up, so that a router sees its client leave."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)
                await writer.drain()

    await asyncio.gather(carry(one[0], other[1]), carry(other[0], one[1]))


def certificate() -> tuple[ssl.SSLContext, str]:
    """The private key is made here, and never leaves."""
    key, public = HOME / "tls.key", HOME / "tls.crt"
    if not public.exists():
        shape = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=benchgate"
        names = f"subjectAltName=DNS:*.{DOMAIN}"
        output("openssl", *shape.split(), "-addext", names, "-keyout", str(key), "-out", str(public))
        key.chmod(0o600)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(public, key)
    context.sni_callback = lambda connection, name, _: setattr(connection, "wanted", name)
    return context, base64.b64encode(ssl.PEM_cert_to_DER_cert(public.read_text())).decode()


async def serve(settings: dict[str, Any]) -> None:
    install(settings["archive"])
    secrets = {variable: read_secret(*place) for variable, place in settings["secrets"].items()}
    routers = {name: Router(name, own, secrets) for name, own in settings["routers"].items()}
    called = threading.Event()
    ports = {f"{name}.{DOMAIN}": router.port for name, router in routers.items()}
    ports[f"{CONTROL}.{DOMAIN}"] = control(routers, settings["token_sha256"], called)

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, KeyError), closing(writer):
            port = ports[getattr(writer.get_extra_info("ssl_object"), "wanted", "")]
            await splice((reader, writer), await asyncio.open_connection("127.0.0.1", port))

    context, encoded = certificate()
    server = await asyncio.start_server(
        accept, settings["listen"], settings["port"], ssl=context, backlog=1024
    )
    while not called.is_set():  # other output may break into a line, or push it out of the console
        say(f"certificate {encoded}")
        await asyncio.sleep(10)
    await server.serve_forever()


if __name__ == "__main__":
    try:
        asyncio.run(serve(json.loads(Path(sys.argv[1]).read_bytes())))
    except Exception as error:
        say(f"failed {error}")
        raise
