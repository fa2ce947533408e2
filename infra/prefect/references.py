"""Replace the blocks that a spec names by what they hold, so that their content is part of the digest.

Prefect and boto3 are imported only for a spec that needs them.
"""

import json
from urllib.parse import parse_qsl, urlencode

from pydantic import BaseModel, ValidationError

from benchgate.errors import BadInput
from benchgate.infra.prefect import server
from benchgate.router.spec import Endpoint
from benchgate.spec.aws import Authority
from benchgate.util import secrets
from benchgate.util.files import Json


def _held_by(kind: str, name: str) -> Json:
    server.connect()()
    from benchgate.infra.prefect import blocks

    return blocks.fields_of(blocks.load(blocks.KINDS[kind], name))


def _merged[M: BaseModel](kind: type[M], section: M, held: Json, refusal: str) -> M:
    """Settings beside `block:` in the spec win over the block's."""
    try:
        return kind.model_validate(held | section.model_dump(exclude={"block"}, exclude_defaults=True))
    except ValidationError as error:
        raise BadInput(f"{refusal}: {error.errors()[0]['msg']}.") from None


def expand_endpoint(endpoint: Endpoint) -> Endpoint:
    """Replace an endpoint's blocks by what they hold."""
    if name := endpoint.block:
        held = _held_by("endpoint", name)
        endpoint = _merged(Endpoint, endpoint, held, f"The endpoint block `{name}` is not valid")
    return endpoint.model_copy(
        update={
            "key": endpoint.key and _expand(endpoint.key),
            "records": endpoint.records and _expand(endpoint.records),
            "credentials": {name: _expand(reference) for name, reference in endpoint.credentials.items()},
        }
    )


def expand_authority[A: Authority](spec: A) -> A:
    if not (name := spec.block):
        return spec
    return _merged(type(spec), spec, _held_by("aws", name), f"The AWS block `{name}` is not enough")


def _expand(reference: str) -> str:
    scheme, _, name = reference.partition(":")
    if scheme != "block" or name.startswith("secret/"):
        return reference
    server.connect()()
    from benchgate.infra.prefect import blocks

    block = blocks.load(blocks.SecretReference, name)
    if block.source == "prefect-secret":
        return f"block:secret/{block.location}"
    profile = _held_by("aws", block.aws) if block.aws else {}
    identity = {field: value for field, value in profile.items() if value is not None}
    location, _, query = block.location.partition("?")
    query = "&".join(filter(None, [query, urlencode(identity)]))
    return f"{block.source}:{location}" + (f"?{query}" if query else "")


def run_location(name: str) -> str | None:
    """Return where the run is that Prefect shows under this name or id."""
    if not server.is_shared():
        return None
    server.connect()()
    from benchgate.infra.prefect import lookup

    run = lookup.find(name)
    return run.location if run else None


def from_block(name: str) -> str:
    """Read `block:NAME`, which is a Prefect Secret as `secret/NAME`, or else a block that refers to one."""
    if not name.startswith("secret/"):
        return secrets.resolve(_expand(f"block:{name}"))
    server.connect()()
    from benchgate.infra.prefect import blocks

    return blocks.secret_value(name.removeprefix("secret/"))


def from_secrets_manager(location: str) -> str:
    return _from_aws("secretsmanager", location)


def from_parameter_store(location: str) -> str:
    return _from_aws("ssm", location)


def _from_aws(service: str, location: str) -> str:
    """Read a secret from AWS.

    `location` is a name or an ARN, then perhaps ?key=, region=, profile=, role_arn= and account=.
    """
    from botocore.exceptions import BotoCoreError, ClientError

    from benchgate.infra.aws import cloud

    name, _, query = location.partition("?")
    identity = dict(parse_qsl(query))
    region = identity.get("region") or (name.split(":")[3] if name.startswith("arn:") else None)
    if not region:
        raise BadInput(f"No region is given for {name}. Use its ARN, or add ?region=REGION.")
    try:
        session = cloud.session(region, identity.get("profile"), identity.get("role_arn"))
        if (expected := identity.get("account")) and (
            actual := session.client("sts").get_caller_identity()["Account"]
        ) != expected:
            raise BadInput(
                f"These AWS credentials are for account {actual}, but the block expects {expected}."
            )
        if service == "ssm":
            text = session.client("ssm").get_parameter(Name=name, WithDecryption=True)["Parameter"]["Value"]
        else:
            secret = session.client(service).get_secret_value(SecretId=name)
            text = secret.get("SecretString") or secret["SecretBinary"].decode()
    except (BotoCoreError, ClientError) as error:
        raise BadInput(f"Cannot read {name} from AWS: {error}") from None
    return _one_key(text, identity["key"], name) if "key" in identity else str(text)


def _one_key(text: str, key: str, name: str) -> str:
    """Return a value of a key/value secret, which Secrets Manager keeps as a JSON object."""
    try:
        value = json.loads(text)[key]
    except (ValueError, LookupError, TypeError):
        value = None
    if not isinstance(value, str):
        raise BadInput(f"The secret {name} has no key {key} that holds text.")
    return value
