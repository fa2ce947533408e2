"""Serving, and blocks."""

import os

import boto3
import httpx
import pytest
from moto.server import ThreadedMotoServer

from benchgate.errors import BadInput
from benchgate.infra.prefect import references
from benchgate.util import secrets
from support.bench import cli


def test_serving_beyond_loopback_needs_authentication():
    result = cli("serve", "--public-url", "https://tunnel.example")
    assert result.code == 2 and "PREFECT_SERVER_API_AUTH_STRING" in result.err


def test_only_the_servers_own_pages_may_call_it_from_a_browser(prefect):
    def allowed(origin):
        asking = {"origin": origin, "access-control-request-method": "POST"}
        return httpx.options(f"{prefect}/flow_runs/filter", headers=asking, timeout=60).is_success

    own = prefect.removesuffix("/api")
    assert allowed(own)
    assert allowed(own.replace("127.0.0.1", "localhost"))
    assert not allowed("https://another-site.test")


def test_a_blocks_content_is_in_the_digest_and_a_rotated_value_is_not(bench, warmed, prefect):
    from prefect.blocks.system import Secret

    from benchgate.infra import plans
    from benchgate.infra.prefect import blocks

    def digest():
        return plans.for_run(bench.path, dry_run=False).digest

    bench.spec(endpoint={"block": "office"})
    with pytest.raises(BadInput, match="block `office` does not exist"):
        digest()
    Secret(value="first-value").save("held", overwrite=True)
    blocks.save(blocks.SecretReference, "key", {"source": "prefect-secret", "location": "held"})
    blocks.save(blocks.BitRouterEndpoint, "office", {"url": bench.provider.url, "key": "block:key"})
    first = digest()
    Secret(value="second-value").save("held", overwrite=True)
    assert digest() == first and secrets.resolve("block:secret/held") == "second-value"
    blocks.save(blocks.SecretReference, "key", {"source": "env", "location": "PROVIDER_KEY"})
    assert digest() != first
    with pytest.raises(BadInput) as refusal:
        blocks.save(blocks.BitRouterEndpoint, "office", {"key": "sk-the-key-itself"})
    assert "sk-the-key" not in str(refusal.value)
    assert {"kind": "endpoint", "name": "office"}.items() <= next(
        item for item in blocks.listed() if item["name"] == "office"
    ).items()


def test_secrets_are_read_from_aws_as_moto_plays_it(monkeypatch):
    (moto := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{moto.get_host_and_port()[1]}",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in (settings | {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}).items():
        monkeypatch.setenv(name, value)
    try:
        arn = boto3.client("secretsmanager", "us-east-2").create_secret(
            Name="k", SecretString="from-manager"
        )["ARN"]
        boto3.client("ssm", "us-east-2").put_parameter(Name="/k", Value="from-ssm", Type="SecureString")
        assert references.secrets.resolve(f"aws-secret:{arn}") == "from-manager"
        assert (
            secrets.resolve("aws-ssm:/k?region=us-east-2&role_arn=arn:aws:iam::123456789012:role/reader")
            == "from-ssm"
        )
        for reference, said in (
            ("aws-ssm:/k", "No region"),
            ("aws-ssm:/k?region=us-east-2&account=999999999999", "expects 9999"),
        ):
            with pytest.raises(BadInput, match=said):
                secrets.resolve(reference)
    finally:
        moto.stop()
