"""A store in an S3 bucket, or in any server that honours S3's conditional writes."""

import functools
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectionError,
    HTTPClientError,
    IncompleteReadError,
)

from benchgate.infra.aws import cloud
from benchgate.infra.prefect import server
from benchgate.store import lease
from benchgate.store.base import Conflict, Stored, StoreError
from benchgate.store.location import Address
from benchgate.util import secrets

_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 2},
    connect_timeout=5,
    read_timeout=15,
    max_pool_connections=32,
    request_checksum_calculation="when_required",  # many other servers lack AWS's newer checksums
    response_checksum_validation="when_required",
)
_PASSING = ("ConditionalRequestConflict", "RequestTimeout", "SlowDown")


@functools.cache
def open_store(address: Address) -> "S3Store":
    with cloud.explained(StoreError):
        session = _session(address.block)
        return S3Store(address, session.client("s3", endpoint_url=address.endpoint, config=_CONFIG))


def _session(block: str | None) -> Any:
    if not block:
        return cloud.session(None, None, None)
    server.connect()()
    from benchgate.infra.prefect import blocks

    identity = blocks.load(blocks.AwsProfile, block)
    session = cloud.session(identity.region, identity.profile, identity.role_arn)
    if identity.account and identity.account != session.client("sts").get_caller_identity()["Account"]:
        raise StoreError(
            f"These AWS credentials are not for account {identity.account}, as `{block}` expects."
        )
    return session


class S3Store:
    def __init__(self, address: Address, client: Any) -> None:
        self.url = address.url
        self._bucket = address.bucket
        self._prefix = f"{address.prefix}/" if address.prefix else ""
        self._client = client
        self._is_checked = False
        self._has_answered = False
        self._away_since: float | None = None

    def read(self, key: str) -> Stored | None:
        def get() -> Stored | None:
            with cloud.ignoring("NoSuchKey"):
                reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)
                now = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
                age = (now - reply["LastModified"]).total_seconds()
                return Stored(reply["Body"].read(), reply["ETag"], age)
            return None

        return self._patiently(get)

    def write(self, key: str, data: bytes, *, replacing: str | None) -> str:
        if not self._is_checked:
            self._refuse_unsafe_server()
            self._is_checked = True
        if version := self._put(key, data, replacing):
            return version
        stored = self.read(key)
        if stored and stored.data == data:  # our first try arrived, and its answer did not
            return stored.version
        raise Conflict(f"Another process has written {self.url}/{key}.")

    def _put(self, key: str, data: bytes, replacing: str | None) -> str | None:
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}

        def put() -> str | None:
            with cloud.ignoring("PreconditionFailed", "NoSuchKey"):
                reply = self._client.put_object(
                    Bucket=self._bucket, Key=self._prefix + key, Body=data, **condition
                )
                return str(reply["ETag"])
            return None

        return self._patiently(put)

    def _refuse_unsafe_server(self) -> None:
        """Try the conditions on a key of our own. Some servers accept them, and write regardless."""
        key = f".probes/{uuid.uuid4().hex}"
        self._put(key, b"1", None)
        first = self.read(key)
        self._put(key, b"2", None)
        self._put(key, b"3", f'"{"0" * 32}"')
        kept = self.read(key)
        self._put(key, b"4", first and first.version)
        last = self.read(key)
        self.delete(key)
        if [stored and stored.data for stored in (first, kept, last)] != [b"1", b"1", b"4"]:
            raise StoreError(
                f"The server of {self.url} does not honour conditional writes, so it cannot keep one plan "
                "from being paid for twice. Use a server that does, or a folder."
            )
        self.refuse_if_public()

    def refuse_if_public(self) -> None:
        """Refuse a bucket that AWS calls public. Other servers cannot say, and a role may not ask."""
        with suppress(ClientError, BotoCoreError):
            status = self._client.get_bucket_policy_status(Bucket=self._bucket)
            if status.get("PolicyStatus", {}).get("IsPublic"):
                raise StoreError(f"The bucket of {self.url} is public, and runs are private. Use another.")

    def delete(self, key: str) -> None:
        self._patiently(lambda: self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key))

    def versions(self, folder: str, *, deep: bool = False) -> dict[str, str]:
        prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        question = {"Bucket": self._bucket, "Prefix": prefix} | ({} if deep else {"Delimiter": "/"})
        pages = self._client.get_paginator("list_objects_v2")
        listed: dict[str, str] = {}
        for page in self._patiently(lambda: list(pages.paginate(**question))):
            listed |= {item["Prefix"]: "" for item in page.get("CommonPrefixes", [])}
            listed |= {
                item["Key"]: item["ETag"] for item in page.get("Contents", []) if item["Key"][-1] != "/"
            }
        return {key.removeprefix(prefix): version for key, version in listed.items()}

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        held = lease.Lease(self, key, socket.gethostname(), patience=2 * lease.seconds())
        try:
            yield
        finally:
            with suppress(StoreError):  # it then runs out
                held.close(release=True)

    def _patiently[T](self, call: Callable[[], T]) -> T:
        """Ride out an outage of up to half a lease. A server that has never answered gets no such time."""
        began = time.monotonic()
        while True:
            try:
                result = call()
            except (BotoCoreError, ClientError) as error:
                self._away_since = self._away_since or time.monotonic()
                waited = time.monotonic() - min(began, self._away_since)
                has_time = self._has_answered and waited < lease.seconds() / 2
                if not (has_time and _may_pass(error)):
                    raise StoreError(secrets.redact(f"Cannot use {self.url}: {error}")) from None
                time.sleep(0.3)
            else:
                self._has_answered = True
                self._away_since = None
                return result


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return cloud.code(error) in _PASSING or (status >= 500 and status != 501)
    return isinstance(error, ConnectionError | HTTPClientError | IncompleteReadError)
