"""One identity in one region, with AWS's errors put into words."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import boto3
import botocore.session
from botocore.config import Config
from botocore.credentials import AssumeRoleCredentialFetcher, DeferredRefreshableCredentials
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.loaders import create_loader
from botocore.parsers import ResponseParserError

from benchgate.errors import BadInput, BenchgateError
from benchgate.spec.aws import ENVIRONMENT, Authority
from benchgate.util import secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

_CONFIG = Config(retries={"mode": "standard", "max_attempts": 8}, connect_timeout=10, read_timeout=30)
_MODELS = create_loader()
"""Shared by all sessions, since EC2's service model takes most of a second to read."""
_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")


def session(region: str | None, profile: str | None, role_arn: str | None) -> Any:
    """Open an AWS session. An assumed role renews itself, since a run may outlast its first hour."""
    own = botocore.session.Session(profile=None if profile == ENVIRONMENT else profile)
    own.register_component("data_loader", _MODELS)
    own.set_config_variable("region", region)
    if not role_arn:
        return boto3.Session(botocore_session=own)
    if not (source := own.get_credentials()):
        raise NoCredentialsError
    fetcher = AssumeRoleCredentialFetcher(
        own.create_client, source, role_arn, {"RoleSessionName": "benchgate"}
    )
    assumed = botocore.session.Session()
    assumed.register_component("data_loader", _MODELS)
    assumed._credentials = DeferredRefreshableCredentials(fetcher.fetch_credentials, "assume-role")
    return boto3.Session(botocore_session=assumed, region_name=region)


def code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Suppress AWS's errors that have one of these codes."""
    try:
        yield
    except ClientError as error:
        if code(error) not in codes:
            raise


@contextmanager
def explained(kind: type[BenchgateError] = BenchgateError) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        message = str(dig(error.response, "Error", "Message") or "").partition(" Encoded authorization")[0]
        advice = " `benchgate aws policy SPEC` prints what is needed." if code(error) in _DENIED else ""
        text = f"AWS refused {error.operation_name} ({code(error)}): {message.rstrip('. ')}.{advice}"
        raise kind(secrets.redact(text)) from None
    except (BotoCoreError, ResponseParserError) as error:
        raise kind(secrets.redact(f"AWS cannot be used: {error}")) from None


def tags_of(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags") or []}


def group_of(instance: Json) -> str | None:
    """Return the first security group of an instance's first interface."""
    return cast(str | None, dig(instance, "NetworkInterfaces", 0, "Groups", 0, "GroupId"))


class Cloud:
    """Nothing is asked or changed before the account is known to be the expected one."""

    def __init__(self, spec: Authority) -> None:
        self.asked, self.region = spec, str(spec.region)
        self.session = session(spec.region, spec.profile, spec.role_arn)
        self._clients: dict[str, Any] = {}
        caller = self.client("sts").get_caller_identity()
        if caller["Account"] != spec.account:
            raise BadInput(
                f"{caller['Arn']} is in account {caller['Account']}, but {spec.account} is expected. "
                "Nothing was changed. Correct the profile, the role or `account`."
            )
        arn = str(caller["Arn"])
        self.principal = arn.rpartition("/")[0] if ":assumed-role/" in arn else arn
        """Without a session's name, which changes from one plan to the next."""

    def client(self, service: str, region: str | None = None) -> Any:
        if (key := f"{service} {region or self.region}") not in self._clients:
            self._clients[key] = self.session.client(service, region, config=_CONFIG)
        return self._clients[key]

    @property
    def ec2(self) -> Any:
        return self.client("ec2")

    def listed(self, operation: str, path: str, filters: dict[str, list[str]], **more: object) -> list[Json]:
        """List all pages. A filter gives an empty list where an unknown id would be an error."""
        given = [{"Name": name, "Values": values} for name, values in filters.items()]
        return list(self.ec2.get_paginator(operation).paginate(Filters=given, **more).search(path))

    def instances(self, filters: dict[str, list[str]]) -> list[Json]:
        return self.listed("describe_instances", "Reservations[].Instances[]", filters)

    def instance(self, id: str) -> Json | None:
        return next(iter(self.instances({"instance-id": [id]})), None)

    def rules(self, group: str) -> list[Json]:
        result = self.listed("describe_security_group_rules", "SecurityGroupRules", {"group-id": [group]})
        return [rule for rule in result if not rule["IsEgress"]]
