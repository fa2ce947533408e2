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
from benchgate.util.files import Json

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
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_SHORTEST_KEY = 16
"""A shorter one, such as a local gateway's `none`, could be a word of the model's own."""


@dataclass
class _Served:
    account: JobAccount
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    handlers: set[asyncio.Task[Any]] = field(default_factory=set)


class Meter:
    """Runs in a thread of the flow's process, so that the way to spend dies with the run."""

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        self._served: dict[str, _Served] = {}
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
        """Honour the account's token inside this block. Leave it only after the harness has exited."""
        self._served[account.token] = served = _Served(account)
        try:
            yield
        finally:
            del self._served[account.token]
            self._call(_close(served))

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token = request.headers.get("x-api-key", "")
        if token not in self._served:
            token = request.headers.get("authorization", "").partition(" ")[2].strip()
        if not (served := self._served.get(token)):
            return _error(401, "this is not the token of a running job")
        task = asyncio.current_task()
        assert task
        served.handlers.add(task)
        try:
            return await self._admit(served, request)
        finally:
            served.handlers.discard(task)

    async def _admit(self, served: _Served, request: web.BaseRequest) -> web.StreamResponse:
        account = served.account
        if request.headers.get("upgrade"):
            return _error(426, "use plain HTTP")  # the one status after which Codex does not try again
        is_free = request.path in account.peer.free_paths
        if request.method != "POST" or not (is_free or request.path == wire.PATHS[account.protocol]):
            return _wrong_path(account, request.path)
        if (raw := await _body(request)) is None:
            return _error(413, f"the body is larger than {MAX_BODY_BYTES:,} bytes")
        try:
            body = files.parse(raw)
            refusal = _refusal(account, body)
        except (ValueError, KeyError, TypeError, RecursionError):
            return _error(400, "the body must be uncompressed JSON that names a model")
        if refusal:
            account.refuse(refusal[1])
            return _error(*refusal)
        if is_free:
            return await self._relay_free(account, request, raw)
        named = (request.headers[name] for name in wire.SESSION_HEADERS if name in request.headers)
        session = next((unquote(value)[:200] for value in named), None)
        trial_key = await _trial_key(account, account.settings.session or session)
        sent = Request(raw, wire.bounds(body, raw), body.get("stream") is True)
        tokens, cost = account.reach_of(body["model"]).worst(sent.bounds)
        call = account.new_call(
            tokens, cost, session, offered_tools=bool(wire.tools(body)), model=body["model"]
        )
        while account.ledger.depends_on_records(call):
            await asyncio.sleep(0.02)
        if (
            account.reserve(call)
            and await _synced(account, call)
            and (response := await self._relay(account, call, request, sent, trial_key)) is not None
        ):
            return response
        # The run is stopping. An answer now would be scored as a failed trial, so it waits for the end.
        if account.settings.hold_on_stop:
            await served.closed.wait()
        return _error(account.settings.stop_status, f"the run has stopped. {account.stop_signal.halt}")

    async def _relay_free(self, account: JobAccount, request: web.BaseRequest, raw: bytes) -> web.Response:
        """Pass on a request that costs nothing. An agent does without it, so a failure is no fault."""
        url = account.peer.url(account.upstream, request.rel_url.raw_path_qs)
        headers = _upstream_headers(account, request, account.key)
        try:
            async with self._client.post(
                url, data=raw, headers=headers, allow_redirects=False, proxy=account.peer.proxy
            ) as upstream:
                text = secrets.redact((await upstream.read()).decode(errors="replace"))
                return web.Response(status=upstream.status, text=text, content_type="application/json")
        except (aiohttp.ClientError, OSError):
            return _error(502, f"the {account.peer.label} does not answer")

    async def _relay(
        self, account: JobAccount, call: Call, request: web.BaseRequest, sent: Request, trial_key: str | None
    ) -> web.StreamResponse | None:
        """Send the call and settle it exactly once. None means that the answer is withheld."""
        key = trial_key or account.key
        headers = [*_upstream_headers(account, request, key), (REQUEST_ID, call.id)]
        started = time.monotonic()
        reply = wire.Reply(account.protocol, streamed=False)
        response: web.StreamResponse | None = None
        status, cut, settled = None, "client", False

        def elapsed() -> int:
            return round(1000 * (time.monotonic() - started))

        try:
            url = account.peer.url(account.upstream, request.rel_url.raw_path_qs)
            async with self._client.post(
                url, data=sent.raw, headers=headers, allow_redirects=False, proxy=account.peer.proxy
            ) as upstream:
                status = upstream.status
                passed = [
                    (k, secrets.redact(v, trial_key)) for k, v in _passed(upstream.headers, _HOP_BY_HOP)
                ]
                if status >= 300:
                    text = secrets.redact((await upstream.read()).decode(errors="replace"), trial_key)
                    settled = True
                    account.rejected(call, status, text, upstream.headers.get("retry-after"), elapsed())
                    if account.stop_signal.halt:
                        return None
                    passed = [(name, value) for name, value in passed if name.lower() != "content-length"]
                    return web.Response(status=status, headers=passed, body=text.encode())
                is_stream = upstream.content_type == "text/event-stream"
                reply = wire.Reply(account.protocol, streamed=is_stream, headers=upstream.headers)
                response = web.StreamResponse(status=status, headers=passed)
                with suppress(aiohttp.ClientConnectionResetError):  # raised by a write to a client that left
                    await response.prepare(request)
                    async for chunk in _without(key, upstream.content.iter_any()):
                        reply.feed(chunk)
                        if upstream.content.at_eof():
                            reply.end()
                        await response.write(chunk)
                    reply.end()
                    cut = ""
                return response
        except _NEVER_SENT as error:
            settled = True
            account.unreachable(call, str(getattr(error, "strerror", None) or "no connection"))
            return (
                None if account.stop_signal.halt else _error(502, f"the {account.peer.label} does not answer")
            )
        except (aiohttp.ClientError, OSError):
            cut = "router"
            if request.transport:
                request.transport.close()
            return response if response is not None else web.Response(status=502)
        finally:
            if not settled:
                account.answered(call, reply, status, cut or None, elapsed(), sent)


def _wrong_path(account: JobAccount, path: str) -> web.Response:
    reason = f"the agent called {path}, but the plan allows only POST {wire.PATHS[account.protocol]}"
    if other := next((name for name, known in wire.PATHS.items() if path.endswith(known)), None):
        account.refuse(f"{reason}. Say `protocol: {other}` if it needs that")
    return _error(404, reason)


def _refusal(account: JobAccount, body: Json) -> tuple[int, str] | None:
    """Return the status and the reason for a body that the plan does not allow."""
    is_planned = body["model"] == account.entry or account.reach.helper(str(body["model"]))
    if not is_planned or wire.steering(body):
        helpers = " and its helpers" if account.reach.helpers else ""
        allowed = f"the plan allows only `{account.entry}`{helpers}, with no other steering"
        return 403, f"the agent asked for `{body['model']}`, but {allowed}"
    if surcharge := wire.surcharge(body):
        return 400, f"the agent's request has {surcharge}, which changes the price. Switch it off"
    return None


async def _trial_key(account: JobAccount, session: str | None) -> str | None:
    """Return the trial's own key, if it is to have one. If none can be made, the run stops."""
    if account.trial_keys and session:
        try:
            return await asyncio.to_thread(account.trial_keys.of, session)
        except BenchgateError as error:
            account.stop_signal.request("router", f"The router gave no key for a trial: {error}")
    return None


async def _synced(account: JobAccount, call: Call) -> bool:
    is_alone = account.ledger.totals.in_flight_calls == 1  # it holds up no other, and a thread takes longer
    try:
        synced = account.sync() if is_alone else await asyncio.to_thread(account.sync)
    except asyncio.CancelledError:
        account.unsent(call, "the client left before the call did")
        raise
    if not synced:
        account.unsent(call)
    return synced


def _upstream_headers(
    account: JobAccount, request: web.BaseRequest, key: str | None
) -> list[tuple[str, str]]:
    headers = [(k, v) for k, v in _passed(request.headers, _NOT_FORWARDED) if "x-bitrouter-" not in k.lower()]
    headers.append(("accept-encoding", "identity"))
    if key and account.peer.messages_key_header and account.protocol == "messages":
        headers.append((account.peer.messages_key_header, key))
    elif key:
        headers.append(("authorization", f"Bearer {key}"))
    return headers


async def _without(key: str | None, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Hide the key in a stream.

    A stream's error event may quote the key. Bytes that could be its start wait for the next chunk.
    """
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


async def _close(served: _Served) -> None:
    """Answer the calls that were held, then cut those still under way."""
    served.closed.set()
    if served.handlers:
        _, running = await asyncio.wait(served.handlers, timeout=1)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _body(request: web.BaseRequest) -> bytes | None:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        return None
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks = []
    async for chunk in request.content.iter_any():
        chunks.append(chunk)
        if request.content.total_bytes > MAX_BODY_BYTES:
            return None
    return b"".join(chunks)


def _passed(headers: Mapping[str, str], dropped: set[str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def _error(status: int, message: str) -> web.Response:
    """Make an error in a shape that clients of all three protocols understand."""
    error = {"type": "benchgate_refusal", "message": f"benchgate: {message}"}
    return web.json_response({"type": "error", "error": error}, status=status)
