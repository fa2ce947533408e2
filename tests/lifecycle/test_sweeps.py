"""Standing approvals, blocks and history."""

import os
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, date, datetime, timedelta
from multiprocessing import get_context

import boto3
import httpx
import pytest
from moto.server import ThreadedMotoServer

from benchgate.aws.terms import AwsTerms
from benchgate.errors import BadInput
from benchgate.infra.prefect import references
from benchgate.lifecycle import standing
from benchgate.runs.folder import Run
from benchgate.runs.plan import Budget, Plan
from benchgate.util import files, secrets
from support.bench import cli


def plan(output, **terms):
    return Plan(
        workload="harbor",
        budget=Budget(ceiling=2_000_000),
        terms=terms,
        title="t",
        output=output,
        trials=1,
        reachable=[],
        rows=[],
    )


@pytest.mark.parametrize(("runs", "dollars", "granted"), [(3, 100, 3), (100, 9, 4)])
def test_racing_runs_never_overdraw_a_standing_approval(tmp_path, runs, dollars, granted):
    standing.grant(plan(tmp_path), runs=runs, total=dollars * 1_000_000, until=date.max, approver="someone")
    with ProcessPoolExecutor(4, mp_context=get_context("spawn")) as pool:
        answers = list(
            pool.map(standing.debit, [Run(tmp_path / str(n)) for n in range(40)], [plan(tmp_path)] * 40)
        )
    assert answers.count("someone (standing approval)") == granted


def test_a_standing_total_covers_what_aws_may_bill_too(tmp_path, monkeypatch):
    monkeypatch.setattr(AwsTerms, "most", 3_000_000)
    hosted = plan(tmp_path)
    standing.grant(hosted, runs=9, total=11_000_000, until=date.max, approver="someone")
    assert [bool(standing.debit(Run(tmp_path / str(n)), hosted)) for n in range(3)] == [True, True, False]


def test_drift_an_upload_the_end_date_and_revoking_all_return_to_the_gate(tmp_path):
    run, approved, upload = (
        Run(tmp_path / "run"),
        plan(tmp_path, a=1),
        plan(tmp_path).model_copy(update={"action": "publish"}),
    )
    for offered in (approved, upload):
        standing.grant(offered, runs=9, total=10**8, until=datetime.now(UTC).date(), approver="someone")
    assert (
        standing.debit(run, approved)
        and not standing.debit(run, plan(tmp_path, a=2))
        and not standing.debit(run, upload)
    )
    path = tmp_path / ".standing" / f"{approved.digest}.json"
    record = files.read_json(path)
    files.write_json(path, record | {"until": str(datetime.now(UTC).date() - timedelta(days=1))})
    assert not standing.debit(run, approved)
    files.write_json(path, record)
    listed = cli("standing", "--revoke", approved.digest[:12], "--json").json["standing"]
    assert [item["runs_left"] for item in listed if item["revoked"]] == [8] and not standing.debit(
        run, approved
    )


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
