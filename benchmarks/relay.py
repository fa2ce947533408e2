"""What the meter adds to one request, beside LiteLLM's proxy; and how it carries many streams at once."""

import asyncio
import json
import re
import socket
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import peers
import psutil
from measure import Row, scaled

from benchgate.meter import ledger
from benchgate.util import files, processes
from support import upstreams
from support.provider import until
from support.upstreams import LITELLM, LITELLM_KEY

STREAMS = 256
HEADERS = {"authorization": f"Bearer {LITELLM_KEY}", "content-type": "application/json"}


def _body(**more: object) -> bytes:
    """100 KB, as a conversation of 50 messages."""
    text = ('def f(x):\n    return {"a": x}  # a line or two of code, as agents send\n' * 30)[:1860]
    messages = [{"role": ("assistant", "user")[n % 2], "content": text} for n in range(50)]
    return json.dumps({"model": peers.MODEL, "messages": messages, **more}).encode()


def _started(stack: ExitStack, command: list[str | Path], log: Path, port: int | None, **env: str) -> str:
    """A server's URL, once it listens. With no `port`, the server prints its own."""
    child = processes.Child(command, env=env, log=log, grace=2)
    stack.callback(child.stop)

    def listening() -> int | None:
        assert child.poll() is None, child.output_tail()
        if port is None:
            return (said := re.search(r"port (\d+)\n", log.read_text())) and int(said[1])
        with socket.socket() as probe:
            return None if probe.connect_ex(("127.0.0.1", port)) else port

    return f"http://127.0.0.1:{until(listening, 600)}"


def _peer(stack: ExitStack, folder: Path, kind: str, *args: str | Path) -> str:
    port = processes.free_port()
    command = [sys.executable, peers.__file__, kind, str(port), *args]
    return _started(
        stack, command, folder / f"{kind}.log", None if kind == "meter" else port, TOKEN=LITELLM_KEY
    )


def _litellm(stack: ExitStack, folder: Path, upstream: str) -> str:
    model = {"model": f"openai/{peers.MODEL}", "api_base": f"{upstream}/v1", "api_key": "none"}
    config = {"model_list": [{"model_name": peers.MODEL, "litellm_params": model}]}
    return stack.enter_context(upstreams.litellm(files.cache() / "tools", folder, config))


async def _medians(urls: list[str], times: int) -> list[float]:
    """Milliseconds for each server. They take turns, ten requests at a time, after a warm-up."""
    body, samples = _body(), [list[float]() for _ in urls]
    async with aiohttp.ClientSession(headers=HEADERS) as client:
        for _ in range(5 + times):
            for url, own in zip(urls, samples, strict=True):
                await asyncio.sleep(0.05)  # LiteLLM goes on logging after it has answered
                for _ in range(10):
                    began = time.perf_counter()
                    async with client.post(url + peers.PATH, data=body) as reply:
                        said = await reply.read()
                    own.append(1000 * (time.perf_counter() - began))
                    assert reply.status == 200 and b"word " in said, said
    return [statistics.median(own[50:]) for own in samples]


def latency(folder: Path) -> Iterator[Row]:
    with ExitStack() as stack:
        upstream = _peer(stack, folder, "provider")
        urls = [_peer(stack, folder, kind, upstream, folder / kind) for kind in ("meter", "minimal")]
        urls.append(_litellm(stack, folder, upstream))
        direct, *relayed = asyncio.run(_medians([upstream, *urls], scaled(50)))
    ours, minimal, litellm = (median - direct for median in relayed)
    assert [call.kind for call in ledger.read(folder / "meter")] == ["computed"] * (50 + 10 * scaled(50))
    yield Row(
        "Latency that the meter adds to a 100 KB request, ledger synced",
        "at most 1/8 of LiteLLM's proxy",
        f"{ours:.1f} ms (1/{litellm / ours:.1f})",
        f"LiteLLM {LITELLM} adds {litellm:.1f} ms; a minimal relay that syncs a log, {minimal:.1f} ms",
        ours <= litellm / 8,
    )


async def _stream_all(url: str, watched: psutil.Process) -> tuple[int, float, int]:
    """How many streams came whole, the seconds until the last ended, and the peak memory of `watched`."""
    body, peak = _body(stream=True), 0
    async with aiohttp.ClientSession(headers=HEADERS, connector=aiohttp.TCPConnector(limit=0)) as client:

        async def whole() -> bool:
            async with client.post(url + peers.PATH, data=body) as reply:
                return (await reply.read()).count(b"data: ") == peers.STREAM.count(b"data: ")

        began = time.perf_counter()
        streams = asyncio.gather(*(whole() for _ in range(scaled(STREAMS))), return_exceptions=True)
        while not (await asyncio.wait([streams], timeout=0.05))[0]:
            peak = max(peak, watched.memory_info().rss)
        return streams.result().count(True), time.perf_counter() - began, peak


def streams(folder: Path) -> Iterator[Row]:
    with ExitStack() as stack:
        upstream = _peer(stack, folder, "provider")
        url = _peer(stack, folder, "meter", upstream, folder / "meter")
        meter = next(child for child in psutil.Process().children() if "meter" in child.cmdline())
        idle = meter.memory_info().rss
        _, direct, _ = asyncio.run(_stream_all(upstream, meter))
        arrived, ours, peak = asyncio.run(_stream_all(url, meter))
    settled = sum(call.kind == "computed" for call in ledger.read(folder / "meter"))
    lost, longer, more = scaled(STREAMS) - min(arrived, settled), ours / direct - 1, (peak - idle) / 1e6
    yield Row(
        f"{scaled(STREAMS)} concurrent streams through the meter",
        "none lost, under 10% longer, under 100 MB more",
        f"{lost} lost, {ours:.1f} s ({longer:+.1%}), {more:.0f} MB more",
        f"direct {direct:.1f} s",
        not lost and longer < 0.10 and more < 100,
    )
