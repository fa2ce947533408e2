"""The servers that the relay benchmarks start, each in its own process: `python peers.py KIND PORT ...`."""

import asyncio
import os
import sys
import threading
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from benchgate.halt import StopSignal
from benchgate.meter.account import JobAccount
from benchgate.meter.ledger import Ledger
from benchgate.meter.pricing import Rates, Reach, Target, Usage
from benchgate.meter.relay import Meter
from benchgate.runs.plan import Budget
from benchgate.simulator.replies import ScriptedAnswer, render

MODEL, PATH = "large", "/v1/chat/completions"
ANSWER = ScriptedAnswer(MODEL, Usage(input=25_000, output=100), "word ")
WHOLE = render("chat", ANSWER, stream=False)
WORD, _, ENDING = render("chat", ANSWER, stream=True).partition(b"\n\n")
WORDS, PAUSE_SECONDS = 200, 0.05
STREAM = (WORD + b"\n\n") * WORDS + ENDING


def _serve(handler: web.RequestHandler, port: int, *cleanup_ctx: object) -> None:
    app = web.Application()
    app.router.add_post(PATH, handler)
    app.cleanup_ctx.extend(cleanup_ctx)
    web.run_app(app, host="127.0.0.1", port=port, backlog=1024, access_log=None)


def provider(port: int) -> None:
    """Answers at once, or streams by the clock, as a provider on a machine of its own would."""

    async def answer(request: web.Request) -> web.StreamResponse:
        if not (await request.read()).endswith(b'"stream": true}'):
            return web.Response(body=WHOLE, content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        began = time.monotonic()
        for n in range(1, 1 + WORDS):
            await asyncio.sleep(began + n * PAUSE_SECONDS - time.monotonic())
            await response.write(WORD + b"\n\n")
        await response.write(ENDING)
        return response

    _serve(answer, port)


def minimal(port: int, upstream: str, log: str) -> None:
    """The least that a relay can do and still have each call on disk before it leaves."""
    file, clients = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), list[aiohttp.ClientSession]()

    async def connect(_: web.Application):
        async with aiohttp.ClientSession() as client:
            clients.append(client)
            yield

    async def relay(request: web.Request) -> web.Response:
        body = await request.read()
        os.write(file, b"a call\n")
        os.fsync(file)
        async with clients[0].post(upstream + PATH, data=body) as reply:
            return web.Response(body=await reply.read(), content_type="application/json")

    _serve(relay, port, connect)


def meter(_: int, upstream: str, log: str) -> None:
    """The real one, which chooses its own port and prints it."""
    target = Target(model=MODEL, rates=(Rates(input=3, output=15),), max_output_tokens=1000)
    ledger, reach = Ledger(Path(log), Budget(ceiling=10**12)), Reach(chains=((target,),))
    account = JobAccount(
        "job", "run", MODEL, "chat", reach, upstream, None, ledger, StopSignal(), token=os.environ["TOKEN"]
    )
    with (relay := Meter()).serving(account):
        print(f"port {relay.port}", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    {"provider": provider, "minimal": minimal, "meter": meter}[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
