"""Blocks hold names, never values. Prefect keeps a block's key in the same database as the block."""

import html
from contextlib import suppress
from typing import Literal

import httpx
from prefect import get_client
from prefect.blocks.core import Block
from prefect.blocks.system import Secret
from pydantic import Field, ValidationError, field_validator

from benchgate.errors import BadInput, Unresolved, suggest
from benchgate.util import secrets
from benchgate.util.files import Json


class AwsProfile(Block):
    """Which AWS identity to use. Keys stay wherever the profile keeps them."""

    _block_type_name = "benchgate AWS profile"
    _block_type_slug = "benchgate-aws-profile"

    region: str = Field(description="For example us-east-2.")
    profile: str | None = Field(default=None, description="A profile in the worker's AWS configuration.")
    role_arn: str | None = Field(default=None, description="A role to assume.")
    account: str | None = Field(
        default=None, pattern=r"^\d{12}$", description="The account that is expected."
    )


class SecretReference(Block):
    """Where a secret is kept. Use it in a spec as block:NAME."""

    _block_type_name = "benchgate secret reference"
    _block_type_slug = "benchgate-secret-reference"

    source: Literal["env", "file", "prefect-secret", "aws-secret", "aws-ssm"]
    location: str = Field(
        description=(
            "The variable's name, the file's absolute path, the Secret block's name, or the name in AWS."
        )
    )
    aws: str | None = Field(default=None, description="For an AWS source: the name of an AWS profile block.")


class BitRouterEndpoint(Block):
    """A running BitRouter. Use it in a spec as endpoint: {block: NAME}."""

    _block_type_name = "benchgate BitRouter endpoint"
    _block_type_slug = "benchgate-bitrouter-endpoint"

    url: str = Field(description="For example http://127.0.0.1:4356.")
    key: str | None = Field(
        default=None, description="Where the inbound key is kept: env:NAME, file:PATH or block:NAME."
    )
    records: str | None = Field(
        default=None, description="The absolute path of its database, or a reference to its URL."
    )
    restricted_to: list[str] = Field(
        default=[], description="For a public endpoint: the sources that its firewall admits."
    )

    @field_validator("key")
    @classmethod
    def _a_reference(cls, value: str | None) -> str | None:
        return value and secrets.check_reference(value)

    @field_validator("url", "records")
    @classmethod
    def _no_password(cls, value: str | None) -> str | None:
        if secrets.is_literal((), value):
            raise ValueError("this holds a password; give a reference such as env:NAME")
        return value


class Webhook(Block):
    """An incoming webhook that takes {"text": ...}, as Slack's does. Use it in a spec as notify: NAME."""

    _block_type_name = "benchgate webhook"
    _block_type_slug = "benchgate-webhook"
    _block_schema_capabilities = ["notify"]

    url: str = Field(description="Where the webhook's URL is kept: env:NAME, file:PATH or an AWS reference.")

    @field_validator("url")
    @classmethod
    def _a_reference(cls, value: str) -> str:
        reference = secrets.check_reference(value)
        if reference.startswith(("block:", "file:")) and not reference.startswith("file:/"):
            raise ValueError("give env:NAME, file: with an absolute path, aws-secret:ID or aws-ssm:NAME")
        return reference

    def resolve_url(self) -> str:
        if not (url := secrets.resolve(self.url)).lower().startswith(("http://", "https://")):
            raise BadInput(f"`notify`: {self.url} does not hold an http or https URL.")
        return url

    def notify(self, body: str, subject: str) -> None:
        text = html.escape(f"{subject}\n{body}", quote=False)  # Slack reads <...> as a link or a mention
        httpx.post(self.resolve_url(), json={"text": text}, timeout=10).raise_for_status()


KINDS: dict[str, type[Block]] = {
    "endpoint": BitRouterEndpoint,
    "secret": SecretReference,
    "aws": AwsProfile,
    "notify": Webhook,
}


def load[B: Block](kind: type[B], name: str) -> B:
    try:
        block = kind.load(name)
    except ValueError as error:
        problem = "does not exist" if "Unable to find" in str(error) else "is not valid"
        raise BadInput(
            f"The {kind.get_block_type_name()} block `{name}` {problem}. See `benchgate block list`."
        ) from None
    assert isinstance(block, kind)
    return block


def secret_value(name: str) -> str:
    return str(load(Secret, name).get())


def fields_of(block: Block) -> Json:
    return {name: getattr(block, name) for name in type(block).model_fields}


def save(kind: type[Block], name: str, changes: dict[str, str]) -> None:
    for key in changes:
        if key not in kind.model_fields:
            raise BadInput(
                f"This block's fields are {', '.join(kind.model_fields)}.{suggest(key, kind.model_fields)}"
            )
    fields: Json = {}
    with suppress(BadInput):
        fields = fields_of(load(kind, name))
    fields |= {
        key: value.split(",") if value and key == "restricted_to" else value for key, value in changes.items()
    }
    try:
        kind(**{key: value for key, value in fields.items() if value}).save(name, overwrite=True)
    except ValidationError as error:  # its own text would repeat the value, which may be a key
        raise Unresolved(
            [f"{item['loc'][0]}: {item['msg']}" for item in error.errors()], "The block was not saved:"
        ) from None


def listed() -> list[Json]:
    kinds = {kind.get_block_type_slug(): name for name, kind in KINDS.items()}
    with get_client(sync_client=True) as client:
        documents = client.read_block_documents(include_secrets=False)
    return [
        {"kind": kinds[document.block_type.slug], "name": document.name, "fields": document.data}
        for document in documents
        if document.block_type and document.block_type.slug in kinds
    ]
