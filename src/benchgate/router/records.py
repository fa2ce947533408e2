"""The router's own account of each request, from its database or its usage export."""

import asyncio
import hashlib
import json
import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from benchgate.errors import BadInput
from benchgate.meter import wire
from benchgate.meter.pricing import Pass, Usage
from benchgate.router import probe
from benchgate.util import files, money, secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

_KEPT_NAMES = """
    request_id user_id provider_id model_id original_selector uncached_input_tokens cache_read_tokens
    cache_write_tokens output_tokens reasoning_tokens prompt_tokens completion_tokens usage_origin
    charge_status error streamed latency_ms created_at
"""
_KEPT = _KEPT_NAMES.split()
RECENT_RECORDS = 2_000
"""A record can be written before its call has ended, so this many are remembered."""
_JSON_LINES = (".jsonl", ".ndjson")
_REQUESTS = "select * from requests"
_WITH_SUBJECTS = """
    select requests.*, subject_json from requests
    left join eval_subjects on eval_id = 'request:' || request_id
"""
"""A policy's request has a subject, which holds the tokens of the decision model.

A copy of the database may lack that table, and a database user may not be allowed to read it.
"""


def fetch(source: str, *, ids: Collection[str] | None = None, since: str = "") -> list[Json]:
    """Return the records with these request ids; or, with none given, all from `since` on."""
    return [_record(row) for row in _rows(source, ids, since)]


class Follower:
    """Fetches records again and again. Of a JSON Lines file, it reads each line once."""

    def __init__(self, source: str) -> None:
        self._source, self._offset, self._last_line = source, 0, b""
        self._recent: dict[str, bytes] = {}

    def fetch(self, *, ids: Collection[str] | None = None, since: str = "") -> list[Json]:
        """Return the records with these ids; or, with none given, at least the new ones from `since` on."""
        if not self._source.endswith(_JSON_LINES) or self._source.partition(":")[0] in secrets.SCHEMES:
            return fetch(self._source, ids=ids, since=since)
        rows = []
        try:
            for row, line in self._new_rows():
                if _is_asked_for(row, ids, since):
                    rows.append(row)
                self._recent[str(row.get("request_id"))] = line
                if len(self._recent) > RECENT_RECORDS:
                    del self._recent[next(iter(self._recent))]
        except (OSError, ValueError) as error:
            raise BadInput(f"Cannot read the router's records at {self._source}: {error}.") from None
        missing = set(ids or ()) - {row["request_id"] for row in rows if ids}
        rows += [files.parse(self._recent[id]) for id in missing if id in self._recent]
        return [_record(row) for row in rows]

    def _new_rows(self) -> Iterator[tuple[Json, bytes]]:
        """Go on after the last record that was read. If it has moved, the file was exported anew."""
        with files.open_regular(self._source) as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                self._offset, self._last_line = 0, b""
        for row, line, end in _lines(Path(self._source), self._offset):
            yield row, line
            if line.endswith(b"\n"):
                self._offset, self._last_line = end, line


def subjects(source: str, ids: Collection[str]) -> dict[str, Json]:
    """Return the eval subject of each of these requests that a policy decided."""
    return {
        row["request_id"]: subject
        for row in _rows(source, ids, "")
        if (subject := _parsed(row.get("subject_json")))
    }


def _is_asked_for(row: Json, ids: Collection[str] | None, since: str) -> bool:
    if ids is None:
        return bool(row.get("created_at", since) >= since)
    return row.get("request_id") in ids


def _rows(source: str, ids: Collection[str] | None, since: str) -> list[Json]:
    name = source
    if source.partition(":")[0] in secrets.SCHEMES:
        source = secrets.resolve(source).removeprefix("sqlite://")
    try:
        if source.startswith(("postgres://", "postgresql://")):
            return asyncio.run(_from_postgres(source, ids, since))
        if source.endswith(_JSON_LINES):
            return [row for row, _, _ in _lines(Path(source)) if _is_asked_for(row, ids, since)]
        return _from_sqlite(Path(source), ids, since)
    except (OSError, ValueError, sqlite3.Error) as error:
        raise BadInput(f"Cannot read the router's records at {name}: {secrets.redact(str(error))}.") from None


def forget_continuations(path: Path) -> None:
    """Let a new router use the database of the one before it.

    That one sealed its Responses sessions with a key that is gone, and a router with another key fails
    every such call after the provider has billed it.
    """
    if not path.exists():
        return
    with closing(sqlite3.connect(path, timeout=5)) as database, database:
        listing = "select name from sqlite_master where type = 'table' and name like '%continuation%'"
        for (table,) in database.execute(listing).fetchall():
            database.execute(f'delete from "{table}"')


def host(source: str) -> str | None:
    """Return the database server that holds the records. None for a file."""
    if source.partition(":")[0] in secrets.SCHEMES:
        source = secrets.resolve(source)
    if not source.startswith(("postgres://", "postgresql://")):
        return None
    parts = urlsplit(source)
    return parts.hostname or dict(parse_qsl(parts.query)).get("host") or os.environ.get("PGHOST")


def is_local(source: str) -> bool:
    """Say whether reading the records sends no password to another machine."""
    server = host(source)
    return not server or server.startswith("/") or probe.is_loopback_host(server)


def _from_sqlite(path: Path, ids: Collection[str] | None, since: str) -> list[Json]:
    with closing(sqlite3.connect(path.absolute().as_uri() + "?mode=ro", uri=True, timeout=5)) as database:
        database.row_factory = sqlite3.Row
        subjects = database.execute("select 1 from sqlite_master where name = 'eval_subjects'").fetchone()
        rows = _WITH_SUBJECTS if subjects else _REQUESTS
        if ids is None:
            return [dict(row) for row in database.execute(f"{rows} where requests.created_at >= ?", [since])]
        return [
            dict(row)
            for some in list(batched(ids, 500)) or [()]
            for row in database.execute(f"{rows} where request_id in ({','.join('?' * len(some))})", some)
        ]


async def _from_postgres(url: str, ids: Collection[str] | None, since: str) -> list[Json]:
    import asyncpg

    query, argument = (
        ("requests.created_at::text >= $1", since) if ids is None else ("request_id = any($1)", list(ids))
    )
    try:
        database = await asyncpg.connect(url, timeout=10)
        try:
            readable = "select has_table_privilege(to_regclass('eval_subjects'), 'select')"
            rows = _WITH_SUBJECTS if await database.fetchval(readable, timeout=30) else _REQUESTS
            return [dict(row) for row in await database.fetch(f"{rows} where {query}", argument, timeout=30)]
        finally:
            await database.close()
    except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise OSError(str(error)) from None


def _lines(path: Path, offset: int = 0) -> Iterator[tuple[Json, bytes, int]]:
    """Yield rows of a file that the router may still be writing, each with its line and where that ends."""
    for line, end in files.lines_from(path, offset):
        with suppress(ValueError):
            if isinstance(row := files.parse(line), dict):
                yield row, line, end


def _record(row: Json) -> Json:
    """Keep the fields that we use of a record. The router stores an unknown cost as 0. Here it is null."""
    record = {name: row.get(name) for name in _KEPT}
    computed = row.get("estimated_charge_micro_usd") if row.get("charge_status") == "computed" else None
    record["charge"] = row.get("final_charge_micro_usd", computed)
    record["created_at"] = record["created_at"] and str(record["created_at"])
    raw = _parsed(row.get("raw_usage_json") or row.get("raw_usage"))
    if "message_start" in raw:  # a Messages stream reports twice, and only the first has the cache's split
        last = {key: value for key, value in _parsed(raw.get("message_delta")).items() if value is not None}
        raw = _parsed(raw["message_start"]) | last
    record["raw_usage"] = raw
    record["billed_usd"] = wire.billed_usd(raw)
    for item in _parsed(row.get("subject_json")).get("evidence") or []:
        tokens = [str(dig(item, "attributes", f"{side}_tokens")) for side in ("input", "output")]
        if dig(item, "kind") == "routing.assessment" and all(map(str.isdecimal, tokens)):
            record["decision_tokens"] = {"input": int(tokens[0]), "output": int(tokens[1])}
            record["classifier"] = dig(item, "attributes", "model")
    return record


def _parsed(value: object) -> Json:
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return value if isinstance(value, dict) else {}


class Reading(NamedTuple):
    """What a record says of a request's cost. A large run holds one for each call, so it is small."""

    model: str
    provider: str | None
    usage: Usage | None
    """The provider's own count. None where the router guessed or has none."""
    billed_usd: float | None
    """What the provider itself says that the request cost."""
    charge: int | None
    """The router's own sum."""
    misread: bool
    """Whether the router made that sum from other counts than the provider's."""
    decision: Usage | None
    classifier: str | None
    passes: Sequence[Pass]

    @property
    def sound_charge(self) -> int | None:
        return None if self.misread else self.charge


def reading(record: Json, booked: Usage | None = None) -> Reading:
    """Read a record. Where its usage equals the `booked` one, it shares that object, to save memory."""
    buckets, decided = _buckets(record), record.get("decision_tokens")
    usage = _usage(record, buckets)
    return Reading(
        record["model_id"],
        record["provider_id"],
        booked if usage == booked else usage,
        _billed_usd(record),
        record["charge"],
        usage is not buckets and usage != buckets,
        Usage(**decided) if decided else None,
        record.get("classifier"),
        wire.passes_of(record.get("raw_usage") or {}) or (),
    )


def _usage(record: Json, buckets: Usage | None) -> Usage | None:
    if record["usage_origin"] not in ("provider_reported", "authoritative_receipt"):
        return None
    if not (raw := record.get("raw_usage")):
        return buckets
    own = wire.usage_of(wire.protocol_of(raw), raw) if record["usage_origin"] == "provider_reported" else None
    if own and (not buckets or own.total > buckets.total or own.cache_read > buckets.cache_read):
        return own
    if buckets and (hour_writes := min(wire.hour_writes(raw), buckets.cache_write)):
        return replace(buckets, cache_write_1h=hour_writes)
    return buckets


def _buckets(record: Json) -> Usage | None:
    """Return the router's reading of the usage, if it adds up."""
    prompt, completion = record["prompt_tokens"] or 0, record["completion_tokens"] or 0
    read, written = record["cache_read_tokens"] or 0, record["cache_write_tokens"] or 0
    reasoning = record["reasoning_tokens"] or 0
    result = Usage(prompt - read - written, read, written, completion - reasoning, reasoning)
    input_agrees = record["uncached_input_tokens"] in (None, result.input)
    agree = input_agrees and record["output_tokens"] in (None, result.output)
    is_free = bool(record["error"]) or record["charge_status"] == "not_charged"
    return result if agree and min(result.input, result.output) >= 0 and (prompt or is_free) else None


def _billed_usd(record: Json) -> float | None:
    if record["usage_origin"] == "authoritative_receipt":
        return 0 if record["charge_status"] == "not_charged" else money.usd(record["charge"])
    return record.get("billed_usd")


def decisions(log: Path, ids: Collection[str]) -> list[Json]:
    """Return the policy's decision for each of our requests.

    The log names a request only by a hash of its id.
    """
    prefix = b"bitrouter.ingress-request-id.v1\0"
    by_hash = {"sha256:" + hashlib.sha256(prefix + id.encode()).hexdigest(): id for id in ids}
    kept = ("selected_tier", "selected_model", "reason", "policy_digest")
    return [
        {"request_id": id} | {name: row.get(name) for name in kept}
        for row, _, _ in (_lines(log) if log.is_file() else ())
        if (id := by_hash.get(row.get("ingress_request_id_sha256", "")))
    ]
