"""Our end of the TLS connection to a router's host, which trusts that host's certificate and no other."""

import asyncio
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

import httpx

from benchgate.aws import host
from benchgate.errors import BenchgateError
from benchgate.router import binary, launch, records
from benchgate.runs.folder import Run
from benchgate.util import files, jsonl, secrets
from benchgate.util.files import Json

RECONNECT_SECONDS = 30.0


class Unreachable(BenchgateError):
    pass


class Link:
    def __init__(self, address: tuple[str, int], certificate: str, token: str) -> None:
        self.address, self._tls = address, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(cadata=certificate)
        self._client = httpx.Client(
            base_url=f"https://{address[0]}:{address[1]}",
            headers={"authorization": f"Bearer {secrets.remember(token)}"},
            verify=self._tls,
            trust_env=False,
            timeout=httpx.Timeout(20, connect=5),
        )

    def close(self) -> None:
        self._client.close()

    def call(self, routing: str, verb: str, question: Json | None = None) -> Json:
        name = {"sni_hostname": f"{host.CONTROL}.{host.DOMAIN}"}
        try:
            answer = self._client.post(f"/{routing}/{verb}", json=question or {}, extensions=name)
            return dict(answer.raise_for_status().json())
        except httpx.HTTPError as error:
            message = str(error).partition("\n")[0] or type(error).__name__
            raise Unreachable(f"The router's host does not answer at {self.address[0]}: {message}") from None

    def sign(self, routing: str, route: str) -> str:
        """Have the host make a key of a new user for a route."""
        return str(self.call(routing, "sign", {"route": route})["key"])

    def ask(self, routing: str, verb: str, name: str) -> Json:
        """Put a question of `probe.chains` to the host's router. The host's own executable answers."""
        done = self.call(routing, verb, {"name": name})
        return binary.answer(subprocess.CompletedProcess([], done["code"], done["out"], done["err"]))

    @contextmanager
    def bridge(self, routing: str, listen: str, on_loss: Callable[[str], None]) -> Iterator[str]:
        """Open a URL on this machine that leads to one router, which still wants its key."""
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(
            asyncio.start_server(partial(self._carry, routing, on_loss), listen, 0, backlog=1024)
        )
        thread = threading.Thread(target=loop.run_forever, name="bridge", daemon=True)
        thread.start()

        async def hang_up() -> None:
            server.close()
            for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        try:
            yield f"http://{listen}:{server.sockets[0].getsockname()[1]}"
        finally:
            asyncio.run_coroutine_threadsafe(hang_up(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _carry(
        self,
        routing: str,
        on_loss: Callable[[str], None],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        """Carry one connection to the host.

        Nothing has left before the handshake ends, so trying it again cannot pay twice.
        """
        deadline, name = time.monotonic() + RECONNECT_SECONDS, f"{routing}.{host.DOMAIN}"
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            while True:
                try:
                    async with asyncio.timeout(10):
                        far = await asyncio.open_connection(
                            *self.address, ssl=self._tls, server_hostname=name
                        )
                    break
                except OSError as error:
                    if time.monotonic() > deadline:
                        on_loss(f"The router's host cannot be reached: {str(error) or 'no answer'}.")
                        await reader.read()  # an error now would be scored as a failed trial
                        return
                    await asyncio.sleep(0.5)
            await host.splice((reader, writer), far)


class Mirror:
    """Copies one router's new records and decisions into the run's folder, where the join reads them."""

    def __init__(self, run: Run, routing: str, cursor: Json) -> None:
        self._routing, self._cursor = routing, cursor
        self._records = run.router / routing / launch.MIRROR
        self._decisions = launch.decision_log(run, routing)
        self._log = run.log(routing)
        self._records.parent.mkdir(parents=True, exist_ok=True)
        for path in (self._records, self._decisions):  # a kill may have torn the last line
            whole = path.read_text().rpartition("\n") if path.exists() else ("", "", "")
            files.write_text(path, whole[0] + whole[1])
        self.ids = {record["request_id"] for record in records.fetch(str(self._records))}
        self._decided = set(self._decisions.read_text().splitlines())

    def update(self, link: Link) -> bool:
        """Copy what is new, and say whether the router is still running."""
        while True:
            page = link.call(self._routing, "records", self._cursor)
            rows = [row for row in page["rows"] if row["request_id"] not in self.ids]
            if rows:
                jsonl.append(self._records, *rows)
            with self._decisions.open("a") as file:
                file.writelines(f"{s}\n" for s in page["decisions"].splitlines() if s not in self._decided)
            self.ids |= {row["request_id"] for row in rows}
            self._cursor = page["cursor"]
            if len(page["rows"]) < host.PAGE:
                return bool(page["running"])

    def finish(self, link: Link) -> None:
        """Copy the last records, and the router's log."""
        self.update(link)
        self._log.parent.mkdir(exist_ok=True)
        with self._log.open("a") as file:
            file.write(secrets.redact(link.call(self._routing, "log")["text"]))
