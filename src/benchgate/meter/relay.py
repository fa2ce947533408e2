"""The meter's HTTP side. It passes bytes through, and never routes, retries, queues or edits a body."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import aiohttp
from aiohttp import web

from benchgate.errors import BenchgateError
from benchgate.meter import wire
from benchgate.meter.account import JobAccount, Request
from benchgate.meter.ledger import Call
from benchgate.util import files, secrets

MAX_BODY_BYTES = 16 << 20
"""BitRouter's own limit."""
REQUEST_ID = "x-bitrouter-request-id"

_HOP_BY_HOP = {
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "proxy-authorization",
}
_NOT_FORWARDED = _HOP_BY_HOP | {
    "host",
    "authorization",
    "x-api-key",
    "content-length",
    "accept-encoding",
    "expect",
}
_SHORTEST_KEY = 16
"""A shorter one, such as a local gateway's `none`, could be a word of the model's own."""


@dataclass
class _Line:
    account: JobAccount
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    handlers: set[asyncio.Task[Any]] = field(default_factory=set)


class Meter:
    """Runs in a thread of the flow's process, so that the way to spend dies with the run."""

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        self._lines: dict[str, _Line] = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="meter", daemon=True)
        self._thread.start()
        try:
            self.port: int = self._call(self._start(host, port))
        except OSError as error:
            self.close()
            place = f"{host}, port {port}" if port else host
            raise BenchgateError(f"The meter cannot listen on {place}: {error.strerror}.") from None

    def _call[T](self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, host: str, port: int) -> int:
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=15),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("user-agent", "accept"),
        )
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, auto_decompress=False)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port, backlog=1024).start()
        return int(self._runner.addresses[0][1])

    def close(self) -> None:
        self._call(self._runner.cleanup())
        self._call(self._client.close())
        self._call(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def serving(self, account: JobAccount) -> Iterator[None]:
        """Honour the tab's token inside this block. Leave it only after the harness has exited."""
        self._lines[account.token] = line = _Line(account)
        try:
            yield
        finally:
            del self._lines[account.token]
            self._call(_close(line))

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token = request.headers.get("x-api-key", "")
        if token not in self._lines:
            token = request.headers.get("authorization", "").partition(" ")[2].strip()
        if not (line := self._lines.get(token)):
            return _error(401, "this is not the token of a running job")
        task = asyncio.current_task()
        assert task
        line.handlers.add(task)
        try:
            return await self._admit(line, request)
        finally:
            line.handlers.discard(task)

    async def _admit(self, line: _Line, request: web.BaseRequest) -> web.StreamResponse:
        account = line.account
        if request.headers.get("upgrade"):
            return _error(426, "use plain HTTP")  # the one status after which Codex does not try again
        if request.method != "POST" or request.path != wire.PATHS[account.protocol]:
            allowed = wire.PATHS[account.protocol]
            reason = f"the agent called {request.path}, but the plan allows only POST {allowed}"
            if request.path.endswith(tuple(wire.PATHS.values())):
                account.refuse(reason)
            return _error(404, reason)
        if (raw := await _body(request)) is None:
            return _error(413, f"the body is larger than {MAX_BODY_BYTES:,} bytes")
        try:
            body = files.parse(raw)
            model = body["model"]
        except (ValueError, KeyError, TypeError, RecursionError):
            return _error(400, "the body must be uncompressed JSON that names a model")
        if model != account.entry or wire.steering(body):
            reason = (
                f"the agent asked for `{model}`, but the plan "
                f"allows only `{account.entry}`, with no other steering"
            )
            account.refuse(reason)
            return _error(403, reason)
        if surcharge := wire.surcharge(body):
            reason = f"the agent's request has {surcharge}, which changes the price. Switch it off"
            account.refuse(reason)
            return _error(400, reason)
        named = (request.headers[name] for name in wire.SESSION_HEADERS if name in request.headers)
        session = next((unquote(value)[:200] for value in named), None)
        sent = Request(raw, wire.bounds(body, raw), body.get("stream") is True)
        call = account.call_for(sent, session, offered_tools=bool(body.get("tools")))
        while account.ledger.depends_on_records(call):
            await asyncio.sleep(0.02)
        if (
            account.reserve(call)
            and (response := await self._relay(account, call, request, sent)) is not None
        ):
            return response
        # The run is stopping. An answer now would be scored as a failed trial, so it waits for the end.
        if account.hold:
            await line.closed.wait()
        return _error(account.refusal, f"the run has stopped. {account.stop_signal.halt}")

    async def _relay(
        self, account: JobAccount, call: Call, request: web.BaseRequest, sent: Request
    ) -> web.StreamResponse | None:
        """Send the call and settle it exactly once. None means that the answer is withheld."""
        try:
            if account.ledger.totals.in_flight_calls == 1:  # it holds up no other, and a thread takes longer
                account.ledger.sync()
            else:
                await asyncio.to_thread(account.ledger.sync)
        except OSError as error:
            account.unsent(call, "the ledger could not be synced", "ours")
            account.disk_failed(error)
            return None
        except asyncio.CancelledError:
            account.unsent(call, "the client left before the call did", "ours")
            raise
        headers = [
            (k, v) for k, v in _passed(request.headers, _NOT_FORWARDED) if "x-bitrouter-" not in k.lower()
        ]
        headers += [(REQUEST_ID, call.id), ("accept-encoding", "identity")]
        if account.key:
            is_anthropic = account.provider and account.protocol == "messages"
            headers.append(
                ("x-api-key", account.key) if is_anthropic else ("authorization", f"Bearer {account.key}")
            )
        started = time.monotonic()
        reply = wire.Reply(account.protocol, streamed=False)
        response: web.StreamResponse | None = None
        status, cut, settled = None, "client", False

        def elapsed() -> int:
            return round(1000 * (time.monotonic() - started))

        try:
            url = account.upstream + request.rel_url.raw_path_qs
            async with self._client.post(
                url, data=sent.raw, headers=headers, allow_redirects=False
            ) as upstream:
                status = upstream.status
                passed = [(k, secrets.redact(v)) for k, v in _passed(upstream.headers, _HOP_BY_HOP)]
                if status >= 300:
                    text = (await upstream.read()).decode(errors="replace")
                    settled = True
                    account.rejected(call, status, text, upstream.headers.get("retry-after"), elapsed())
                    if account.stop_signal.halt:
                        return None
                    passed = [(name, value) for name, value in passed if name.lower() != "content-length"]
                    return web.Response(status=status, headers=passed, body=secrets.redact(text).encode())
                reply = wire.Reply(account.protocol, streamed=upstream.content_type == "text/event-stream")
                response = web.StreamResponse(status=status, headers=passed)
                with suppress(aiohttp.ClientConnectionResetError):  # raised by a write to a client that left
                    await response.prepare(request)
                    async for chunk in _without(account.key, upstream.content.iter_any()):
                        reply.feed(chunk)
                        if upstream.content.at_eof():
                            reply.end()
                        await response.write(chunk)
                    reply.end()
                    cut = ""
                return response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            settled = True
            account.unreachable(call, str(getattr(error, "strerror", None) or "no connection"))
            return None if account.stop_signal.halt else _error(502, f"the {account.peer} does not answer")
        except (aiohttp.ClientError, OSError):
            cut = "router"
            if request.transport:
                request.transport.close()
            return response if response is not None else web.Response(status=502)
        finally:
            if not settled:
                account.answered(call, reply, status, cut or None, elapsed(), sent)


async def _without(key: str | None, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A stream's error event may quote the key. Bytes that could be its start wait for the next chunk."""
    secret, held = (key or "").encode(), b""
    async for chunk in chunks:
        if len(secret) >= _SHORTEST_KEY:
            chunk = (held + chunk).replace(secret, b"*" * len(secret))
            start = chunk.find(secret[:1], -len(secret))
            while start >= 0 and not secret.startswith(chunk[start:]):
                start = chunk.find(secret[:1], start + 1)
            chunk, held = (chunk[:start], chunk[start:]) if start >= 0 else (chunk, b"")
        if chunk:
            yield chunk
    if held:
        yield held


async def _close(line: _Line) -> None:
    """Answer the calls that were held, then cut those still under way."""
    line.closed.set()
    if line.handlers:
        _, running = await asyncio.wait(line.handlers, timeout=1)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _body(request: web.BaseRequest) -> bytes | None:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        return None
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    async for chunk in request.content.iter_any():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)


def _passed(headers: Mapping[str, str], dropped: set[str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def _error(status: int, message: str) -> web.Response:
    """A shape that clients of all three protocols understand."""
    error = {"type": "benchgate_refusal", "message": f"benchgate: {message}"}
    return web.json_response({"type": "error", "error": error}, status=status)
