"""The router's own account of each request, from its database or its usage export."""

import asyncio
import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from itertools import batched
from pathlib import Path

from benchgate import secrets
from benchgate.errors import BadInput
from benchgate.files import Json
from benchgate.meter.pricing import Usage

_KEPT = """
    request_id user_id provider_id model_id original_selector uncached_input_tokens cache_read_tokens
    cache_write_tokens output_tokens reasoning_tokens prompt_tokens completion_tokens usage_origin
    charge_status error streamed latency_ms created_at
"""


def fetch(source: str, *, ids: Collection[str] | None = None, since: str = "") -> list[Json]:
    """The records with these request ids; or, with none given, all from `since` on."""
    name = source
    if source.partition(":")[0] in secrets.SCHEMES:
        source = secrets.resolve(source).removeprefix("sqlite://")
    try:
        if source.startswith(("postgres://", "postgresql://")):
            rows = asyncio.run(_from_postgres(source, ids, since))
        elif source.endswith((".jsonl", ".ndjson")):
            rows = [
                row
                for row in _lines(Path(source))
                if (
                    row.get("request_id") in ids if ids is not None else row.get("created_at", since) >= since
                )
            ]
        else:
            rows = _from_sqlite(Path(source), ids, since)
    except (OSError, ValueError, sqlite3.Error) as error:
        raise BadInput(f"Cannot read the router's records at {name}: {secrets.redact(str(error))}.") from None
    return [_record(row) for row in rows]


def _from_sqlite(path: Path, ids: Collection[str] | None, since: str) -> list[Json]:
    with closing(sqlite3.connect(path.absolute().as_uri() + "?mode=ro", uri=True, timeout=5)) as database:
        database.row_factory = sqlite3.Row
        if ids is None:
            return [
                dict(row) for row in database.execute("select * from requests where created_at >= ?", [since])
            ]
        return [
            dict(row)
            for some in list(batched(ids, 500)) or [()]
            for row in database.execute(
                f"select * from requests where request_id in ({','.join('?' * len(some))})", some
            )
        ]


async def _from_postgres(url: str, ids: Collection[str] | None, since: str) -> list[Json]:
    import asyncpg

    query, argument = (
        ("created_at::text >= $1", since) if ids is None else ("request_id = any($1)", list(ids))
    )
    try:
        database = await asyncpg.connect(url, timeout=10)
        try:
            return [
                dict(row)
                for row in await database.fetch(f"select * from requests where {query}", argument, timeout=30)
            ]
        finally:
            await database.close()
    except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise OSError(str(error)) from None


def _lines(path: Path) -> Iterator[Json]:
    """Rows of a file that the router may still be writing."""
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                if isinstance(row := json.loads(line), dict):
                    yield row


def _record(row: Json) -> Json:
    """The router stores an unknown cost as 0. Here it is null."""
    record = {name: row.get(name) for name in _KEPT.split()}
    computed = row.get("estimated_charge_micro_usd") if row.get("charge_status") == "computed" else None
    record["charge"] = row.get("final_charge_micro_usd", computed)
    record["created_at"] = record["created_at"] and str(record["created_at"])
    with suppress(ValueError, TypeError, AttributeError):
        record["billed_usd"] = float(json.loads(row.get("raw_usage_json") or "{}").get("cost"))
    return record


def usage(record: Json) -> Usage | None:
    """The provider's own count, or None where the router guessed or has none."""
    if record["usage_origin"] != "provider_reported":
        return None
    read, written, reasoning = (
        record[f"{name}_tokens"] or 0 for name in ("cache_read", "cache_write", "reasoning")
    )
    uncached, output = record["uncached_input_tokens"], record["output_tokens"]
    return Usage(
        (record["prompt_tokens"] or 0) - read - written if uncached is None else uncached,
        read,
        written,
        (record["completion_tokens"] or 0) - reasoning if output is None else output,
        reasoning,
    )


def decisions(log: Path, ids: Collection[str]) -> list[Json]:
    """The policy's decision for each of our requests. The log names a request only by a hash of its id."""
    prefix = b"bitrouter.ingress-request-id.v1\0"
    by_hash = {"sha256:" + hashlib.sha256(prefix + id.encode()).hexdigest(): id for id in ids}
    return [
        {
            "request_id": id,
            **{
                name: row.get(name) for name in ("selected_tier", "selected_model", "reason", "policy_digest")
            },
        }
        for row in (_lines(log) if log.is_file() else ())
        if (id := by_hash.get(row.get("ingress_request_id_sha256", "")))
    ]
