"""Inspecting AWS, as moto plays it: what a plan shows, and each condition that stops one."""

import copy
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from benchgate.aws import describe
from benchgate.aws.terms import AwsTerms
from benchgate.errors import BadInput
from benchgate.harbor import ec2
from benchgate.infra import plans
from benchgate.router.binary import PINNED
from benchgate.runs import plan_view
from benchgate.simulator import tasks
from benchgate.util import secrets
from support.aws import ACCOUNT, CANONICAL, EVERYTHING, PROVIDER_KEY
from support.aws_bench import PUBLIC, actions, grant, host_spec, planned, sandbox_spec, servers
from support.aws_machines import SSH_PORT, script
from support.bench import ROOT, cli, router_config, texts
from support.configs import repository


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("aws")) as made:
        yield made


@pytest.fixture
def moto(running):
    running.reset()
    running.releases.publish("latest")
    running.releases.publish(f"tags/v{PINNED}")
    yield running
    assert running.mutations() == []


def refusal(bench, moto, *, granted=True):
    with pytest.raises(BadInput) as stopped:
        planned(bench, moto) if granted else plans.for_run(bench.path, dry_run=False)
    return str(stopped.value)


def test_a_plan_shows_what_will_be_made_and_what_it_costs(bench, moto):
    host_spec(bench, moto, **PUBLIC, hours=2, tags={"team": "evals"})
    plan = planned(bench, moto)
    assert AwsTerms.of(plan).host.price.hourly == 20_000 + 73_000 * 20 / 730 + 5_000
    assert plan.title.endswith("plus up to $0.0540 on AWS") and AwsTerms.of(plan).most == 54_000
    text = "\n".join(row.text for row in plan.rows)
    for expected in (
        f"arn:aws:iam::{ACCOUNT}:user/operator",
        f"t3.small in {moto.public}",
        f"{moto.ubuntu} (ubuntu/images",
        f"owned by {CANONICAL}",
        "20 GB gp3, encrypted",
        "TCP 18443 from 203.0.113.7/32",
        "TLS 1.3",
        "PROVIDER_KEY from aws-secret:provider",
        "team=evals",
        "$0.0270 an hour (from AWS's Price List API",
        f"{PINNED} from {moto.releases.url}",
        moto.releases.sha256,
        "It ends itself 2 hours after",
        "2 vCPUs are needed, with 0 of 32 in use",
    ):
        assert expected in text
    assert PROVIDER_KEY not in plan.model_dump_json() + plan_view.as_markdown(plan)
    assert cli("aws", "policy", bench.path).json == describe.documents(AwsTerms.of(plan))


def test_a_changed_identity_scope_or_cost_changes_the_digest_and_nothing_else_does(bench, moto):
    def digest(**settings):
        host_spec(bench, moto, **PUBLIC | settings)
        return planned(bench, moto).digest

    first = digest()
    moto.launch()
    assert digest() == first
    moto.user("other", EVERYTHING)
    changed = [
        digest(profile="other"),
        digest(source="203.0.113.8/32"),
        digest(hourly_usd=1),
        digest(keep=True),
    ]
    moto.image("ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-2", CANONICAL)
    moto.backend.amis[moto.ubuntu].creation_date -= timedelta(days=1)
    assert len({first, *changed, digest()}) == 6


def test_an_assumed_role_is_the_operator_and_its_plan_is_stable(bench, moto):
    host_spec(bench, moto)
    role = moto.role("deployer", plans.aws_policies(bench.path)["operator"])
    may_assume = {"Effect": "Allow", "Action": "sts:AssumeRole", "Resource": role}
    moto.user("operator", EVERYTHING | {"Statement": [may_assume]})
    host_spec(bench, moto, role_arn=role)
    first, second = (plans.for_run(bench.path, dry_run=False) for _ in range(2))
    assert AwsTerms.of(first).host.principal == f"arn:aws:sts::{ACCOUNT}:assumed-role/deployer"
    assert first.digest == second.digest


def test_an_aws_block_gives_the_authority(bench, moto, prefect):
    fields = [f"account={ACCOUNT}", "region=us-east-2", "profile=operator"]
    assert cli("block", "set", "aws", "lab", *fields).code == 0
    host_spec(bench, moto, block="lab", account=None, region=None, profile=None)
    moto.user("operator", cli("aws", "policy", bench.path, "--for", "operator").json)
    asked = cli("plan", bench.path, "--json").json["terms"]["aws"]["host"]["asked"]
    assert (asked["account"], asked["profile"], asked["block"]) == (ACCOUNT, "operator", None)


def test_the_default_template_is_that_of_the_latest_stable_release(bench, moto, tmp_path, monkeypatch):
    for version in ("1.1.0", "1.2.0"):
        config = router_config(f"https://provider.invalid/{version}")
        repository(tmp_path / "official", {"templates/auto-router/bitrouter.yaml": config}, f"v{version}")
    monkeypatch.setenv("BENCHGATE_TEMPLATE_REPO", str(tmp_path / "official"))
    for path in ("latest", "tags/v1.1.0"):
        moto.releases.publish(path, "1.1.0")
    host_spec(bench, moto, spec={"routing": None})
    plan = planned(bench, moto)
    assert AwsTerms.of(plan).host.archive.version == plan.terms.routers.version == "1.1.0"
    assert plan.terms.routers.routes[0].reach.chains[0][0].url.endswith("/1.1.0/v1")


def test_another_workload_gets_the_same_host(bench, moto):
    harbor = yaml.safe_load(host_spec(bench, moto).read_text())
    expected = AwsTerms.of(planned(bench, moto)).host
    own = {
        "workload": "matrix",
        "benchmarks": str(ROOT / "examples/sums.csv"),
        "cells": {"a": {"route": "strong"}},
    }
    bench.write(
        "spec.yaml", own | {key: harbor[key] for key in ("endpoint", "routing", "routes", "ceiling_usd")}
    )
    plan = planned(bench, moto)
    assert (plan.workload, AwsTerms.of(plan).host) == ("matrix", expected)


def behind_endpoints(moto, *services):
    """The settings of a host in a subnet that has these endpoints and no other way out."""
    ec2 = moto.admin("ec2")
    tables = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [moto.vpc]}])["RouteTables"]
    for service in services:
        gateway = {"VpcEndpointType": "Gateway", "RouteTableIds": [table["RouteTableId"] for table in tables]}
        kind = gateway if service == "s3" else {"VpcEndpointType": "Interface", "SubnetIds": [moto.isolated]}
        ec2.create_vpc_endpoint(VpcId=moto.vpc, ServiceName=f"com.amazonaws.us-east-2.{service}", **kind)
    mirror = {"version": PINNED, "url": "https://mirror.invalid/a", "sha256": "a" * 64}
    return {"subnet": moto.isolated, "release": mirror}


def test_a_host_with_each_endpoint_that_it_needs_and_a_ready_image_needs_no_route_out(bench, moto):
    host_spec(
        bench, moto, **behind_endpoints(moto, "s3", "secretsmanager", "ssm", "ssmmessages"), image=moto.ubuntu
    )
    assert AwsTerms.of(planned(bench, moto)).host.egress == "VPC endpoints only"


def test_an_administrator_passes_the_permission_check(bench, moto):
    moto.user("boss", EVERYTHING)
    host_spec(bench, moto, profile="boss")
    assert planned(bench, moto)
    asked = [call for call in moto.calls if call.action == "SimulatePrincipalPolicy"]
    assert {len(call.values("ActionNames.*")) for call in asked} == {1}


def test_a_pinned_image_is_found_when_it_is_deprecated(bench, moto):
    moto.listings.deprecated.add(moto.ubuntu)
    host_spec(bench, moto, image=moto.ubuntu)
    assert f"The image {moto.ubuntu} has been deprecated since 2024-01-02." in planned(bench, moto).warnings
    host_spec(bench, moto)
    assert "has no image of Ubuntu" in refusal(bench, moto)


@pytest.mark.parametrize(("make", "launcher"), [(host_spec, "operator"), (sandbox_spec, "controller")])
def test_whoever_launches_may_use_the_accounts_own_disk_key(bench, moto, make, launcher):
    moto.disk_key = f"arn:aws:kms:us-east-2:{ACCOUNT}:key/1234"
    make(bench, moto)
    assert moto.disk_key not in "".join(planned(bench, moto).warnings)
    policy = grant(bench, moto)[launcher]
    moto.user(launcher, policy | {"Statement": [s for s in policy["Statement"] if s["Sid"] != "UseDiskKey"]})
    warnings = "".join(plans.for_run(bench.path, dry_run=False).warnings)
    assert (
        f"{moto.disk_key}, for which arn:aws:iam::{ACCOUNT}:user/{launcher} lacks kms:CreateGrant" in warnings
    )


def test_credentials_that_end_before_the_deadline_stop_the_plan(bench, moto, monkeypatch):
    role = moto.role("ci", EVERYTHING)
    keys = moto.admin("sts").assume_role(RoleArn=role, RoleSessionName="job")["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", (datetime.now(UTC) + timedelta(hours=1)).isoformat())
    host_spec(bench, moto, profile="environment")
    assert "The credentials of `endpoint.aws` expire at" in refusal(bench, moto)
    sandbox_spec(bench, moto, options={"aws_profile": None})
    assert "Harbor's credentials expire at" in refusal(bench, moto)
    host_spec(bench, moto, profile="environment", hours=0.5)
    assert planned(bench, moto)


def test_one_key_of_a_key_value_secret_is_read(moto):
    moto.admin("secretsmanager").create_secret(
        Name="pairs", SecretString='{"a": "sk-first", "b": "sk-second"}'
    )
    place = "?region=us-east-2&profile=admin&key="
    assert secrets.resolve(f"aws-secret:pairs{place}b") == "sk-second"
    for name in ("pairs", "provider"):
        with pytest.raises(BadInput, match=rf"^The secret {name} has no key c that holds text\.$"):
            secrets.resolve(f"aws-secret:{name}{place}c")


HOST_STOPS = {
    "another account": (lambda m: {"account": "999999999999"}, "but 999999999999 is expected"),
    "no such profile": (lambda m: {"profile": "nobody"}, "profile (nobody) could not be found"),
    "no such subnet": (lambda m: {"subnet": "subnet-0123"}, "no subnet subnet-0123 in us-east-2"),
    "no way out": (lambda m: {"subnet": m.isolated}, "has no route out"),
    "an S3 endpoint alone": (
        lambda m: behind_endpoints(m, "s3"),
        "for secretsmanager; a VPC endpoint for ssm; a VPC endpoint for ssmmessages; an `image`",
    ),
    "public without a gateway": (lambda m: PUBLIC | {"subnet": m.private}, "routes to an internet gateway"),
    "a wide source": (lambda m: PUBLIC | {"source": "0.0.0.0/0"}, "wider than /24"),
    "no such type": (lambda m: {"instance_type": "t3.vast"}, "no instance type t3.vast"),
    "an old type": (lambda m: {"instance_type": "t2.small"}, "Choose a Nitro type"),
    "no price": (lambda m: {"instance_type": "t3.large"}, "no price for t3.large"),
    "a stranger's image": (lambda m: {"image": m.image("theirs", "111111111111")}, "belongs to account 1111"),
    "an image of another owner": (lambda m: {"image_owner": "111111111111"}, "and not to 111111111111"),
    "another architecture": (lambda m: {"image": m.ubuntu, "instance_type": "t4g.small"}, "is for x86_64"),
    "a small disk": (lambda m: {"disk_gb": 8}, "GB that the image needs"),
    "no such secret": (lambda m: {"credentials": {"PROVIDER_KEY": "aws-secret:no"}}, "no secret no in"),
    "no such parameter": (lambda m: {"credentials": {"PROVIDER_KEY": "aws-ssm:/a/b"}}, "no secret /a/b in"),
    "a key on this machine": (lambda m: {"credentials": {}}, "`endpoint.credentials.PROVIDER_KEY` must say"),
    "no such instance profile": (lambda m: {"instance_profile": "none"}, "no profile none"),
    "an unrelated instance": (lambda m: {"subnet": None, "reuse": m.launch()}, "benchgate did not launch"),
    "an instance that is gone": (lambda m: {"subnet": None, "reuse": "i-0123"}, "no instance i-0123"),
    "no such release": (lambda m: {"release": "9.9.9"}, "answers 404"),
    "another checksum": (lambda m: {"release": {"version": PINNED, "sha256": "a" * 64}}, "is published with"),
    "no checksum": (lambda m: m.releases.publish(f"tags/v{PINNED}", size=1) or {}, "publishes no checksum"),
    "an old stable release": (lambda m: m.releases.publish("latest", "0.28.0") or {}, f"`release: {PINNED}`"),
}


@pytest.mark.parametrize("case", HOST_STOPS)
def test_a_host_is_refused(bench, moto, case):
    settings, said = HOST_STOPS[case]
    host_spec(bench, moto, **settings(moto))
    assert said in refusal(bench, moto)
    if case == "another account":
        assert [call.action for call in moto.calls] == ["GetCallerIdentity"]


def test_the_quota_counts_what_already_runs(bench, moto):
    host_spec(bench, moto)
    moto.launch(InstanceType="m5.xlarge")
    moto.vcpus = 5
    assert "2 vCPUs are needed, with 4 of 5 in use" in refusal(bench, moto)
    moto.vcpus = 6
    assert planned(bench, moto)


@pytest.mark.parametrize("action", ["ec2:TerminateInstances", "iam:PassRole", "iam:SimulatePrincipalPolicy"])
def test_a_missing_permission_stops_the_plan_even_if_only_clean_up_needs_it(bench, moto, action):
    host_spec(bench, moto)
    policy = copy.deepcopy(grant(bench, moto)["operator"])
    for statement in policy["Statement"]:
        statement["Action"] = [own for own in statement["Action"] if own != action] or ["ec2:DescribeImages"]
    moto.user("operator", policy)
    said = refusal(bench, moto, granted=False)
    assert action in said and "benchgate aws policy" in said


def test_a_host_gets_nothing_secret_and_needs_the_session_plug_in(bench, moto, monkeypatch):
    config = router_config(bench.provider.url)
    config["providers"]["simulated"]["api_key"] = "sk-written-in-the-file"
    host_spec(bench, moto, spec={"config": config})
    assert "would travel in user data" in (said := refusal(bench, moto)) and "sk-written" not in said

    config = router_config(bench.provider.url)
    config["providers"]["simulated"]["models"] += [{"id": os.urandom(32).hex()} for _ in range(400)]
    host_spec(bench, moto, spec={"config": config})
    assert "EC2 takes 16,384" in refusal(bench, moto)

    host_spec(bench, moto)
    script(bench.folder / "bin/session-manager-plugin", "#!/bin/sh\necho 1.2.400.0\n")
    monkeypatch.setenv("PATH", str(bench.folder / "bin"), prepend=os.pathsep)
    assert "needs AWS's session-manager-plugin" in refusal(bench, moto)


SANDBOX_STOPS = {
    "another account": (lambda m: {"account": "999999999999"}, "but 999999999999 is expected"),
    "an unknown field": (lambda m: {"options": {"subnet": m.public}}, "Did you mean `subnet_id`?"),
    "a field of another type": (lambda m: {"options": {"use_public_ip": "no"}}, "expected boolean"),
    "a missing field": (lambda m: {"options": {"key_name": None}}, "kwargs.key_name` is missing"),
    "another region": (lambda m: {"options": {"region": "eu-west-1"}}, "`harbor.ec2` is for us-east-2"),
    "no key pair": (lambda m: {"options": {"key_name": "lost"}}, "no key pair lost"),
    "no group": (lambda m: {"options": {"security_group_ids": ["sg-0123"]}}, "no security group sg-0123"),
    "public without a gateway": (lambda m: {"options": {"subnet_id": m.private}}, "to an internet gateway"),
    "private without NAT": (lambda m: {"options": {"use_public_ip": False}}, "cannot install Docker"),
    "an S3 endpoint alone": (
        lambda m: {"options": {"use_public_ip": False, "subnet_id": behind_endpoints(m, "s3")["subnet"]}},
        "cannot install Docker",
    ),
    "a reference to a public address": (
        lambda m: {"source": "sg-0123"},
        "does not cover traffic to a public",
    ),
    "more than a /32": (lambda m: {"source": "203.0.113.0/31"}, "wider than /32"),
    "an unconfirmed role": (
        lambda m: {"options": {"iam_instance_profile": "x"}},
        "`harbor.ec2.sandbox_role`",
    ),
    "an attached instance": (lambda m: {"options": {"launch_mode": "attach"}}, "launches and deletes"),
    "no quota": (lambda m: setattr(m, "vcpus", 3) or {}, "4 vCPUs are needed"),
}


@pytest.mark.parametrize("case", SANDBOX_STOPS)
def test_sandboxes_are_refused(bench, moto, case):
    settings, said = SANDBOX_STOPS[case]
    sandbox_spec(bench, moto, **settings(moto))
    assert said in refusal(bench, moto)


def test_a_sweep_is_priced_for_its_largest_disk_and_warned_of_hours_that_no_trial_fits(bench, moto):
    tasks.write(big := bench.folder / "big" / "one", tasks.TASKS[0], image="any:1")
    settings = big / "task.toml"
    settings.write_text(settings.read_text().replace("[environment]", "[environment]\nstorage_mb = 40960"))
    sweep = {"dataset": ["./tasks", "./big"]}
    sandbox_spec(bench, moto, hours=0.25, options={"root_volume_size_gb": None}, spec=sweep)
    plan = planned(bench, moto)
    assert AwsTerms.of(plan).sandboxes.disk_gb == 48
    assert "but `harbor.ec2.hours` is 0.25" in "".join(plan.warnings)


def test_the_sandbox_rule_admits_the_controller_as_its_own_transport_shows_it(bench, moto, monkeypatch):
    def rule(**settings):
        group = sandbox_spec(bench, moto, **settings)
        plan = planned(bench, moto)
        found = AwsTerms.of(plan).sandboxes.rule
        assert (found.group, found.port) == (group, SSH_PORT)
        assert "your SSH session from 198.51.100.9" in texts(plan)["SSH"]
        return found.source

    monkeypatch.setenv("SSH_CONNECTION", "198.51.100.9 50000 127.0.0.1 22")
    private = {"use_public_ip": False, "subnet_id": moto.private}
    own = moto.group("controller")
    interface = {"DeviceIndex": 0, "SubnetId": moto.public, "Groups": [own], "AssociatePublicIpAddress": True}
    controller = moto.launch(SubnetId=None, NetworkInterfaces=[interface])
    assert rule() == "203.0.113.7/32"
    assert rule(controller=controller) == f"{moto.backend.get_instance(controller).public_ip}/32"
    assert rule(controller=controller, options=private) == own
    assert rule(options=private) == "127.0.0.1/32"
    assert rule(options=private | {"subnet_id": moto.isolated, "bootstrap_docker": False}) == "127.0.0.1/32"

    script(bench.folder / "bin/ssh", '#!/bin/sh\nexec /usr/bin/ssh -F /dev/null -J relay.invalid "$@"\n')
    monkeypatch.setenv("PATH", str(bench.folder / "bin"), prepend=os.pathsep)
    assert "has a ProxyJump" in refusal(bench, moto)


def test_harbor_has_its_own_identity_and_passes_a_role_only_when_one_is_confirmed(bench, moto):
    sandbox_spec(bench, moto)
    documents = describe.documents(AwsTerms.of(planned(bench, moto)))
    assert set(documents) == {"operator", "controller"}
    assert "iam:PassRole" not in actions(documents["controller"]) | actions(documents["operator"])
    assert "ec2:RunInstances" not in actions(documents["operator"])
    moto.user("controller", EVERYTHING | {"Statement": documents["controller"]["Statement"][:1]})
    assert "user/controller lacks ec2:CreateTags, ec2:RunInstances" in refusal(bench, moto, granted=False)

    role = moto.role("benchmark", EVERYTHING)
    sandbox_spec(bench, moto, sandbox_role=role, options={"iam_instance_profile": "benchmark"})
    passing = describe.documents(AwsTerms.of(planned(bench, moto)))["controller"]["Statement"][-1]
    assert (passing["Action"], passing["Resource"]) == (["iam:PassRole"], [role])


def test_harbor_gets_our_keys_only_when_they_are_the_identity_that_the_plan_shows(bench, moto, monkeypatch):
    key, secret = moto.user("ambient", EVERYTHING)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    for profile, principal in (("controller", "controller"), (None, "ambient")):
        sandbox_spec(bench, moto, options={"aws_profile": profile})
        given = ec2.environment(plan := planned(bench, moto))
        assert AwsTerms.of(plan).sandboxes.controller_principal.endswith(f"user/{principal}")
        assert (secret in given.values(), given["AWS_EC2_METADATA_DISABLED"]) == (not profile, "true")


def test_a_plan_warns_of_what_else_the_sandboxes_group_opens(bench, moto):
    group = sandbox_spec(bench, moto, options={"aws_profile": "admin"}, profile="admin")
    other = moto.launch(SecurityGroupIds=[group])
    anyone = {"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}]}
    moto.admin("ec2").authorize_security_group_ingress(GroupId=group, IpPermissions=[anyone])
    warnings = "\n".join(planned(bench, moto).warnings)
    for expected in (f"also opens {other}", "already admits SSH from anywhere", "controller is the operator"):
        assert expected in warnings


def test_sandboxes_plan_without_authority_but_not_without_harbors_extra(bench, moto, monkeypatch):
    sandbox_spec(
        bench, moto, spec={"harbor": {"config": {"environment": {"kwargs": {"region": "us-east-2"}}}}}
    )
    plan = plans.for_run(bench.path, dry_run=False)
    assert "Without `harbor.ec2`" in plan.warnings[0] and "aws" not in plan.terms and moto.calls == []
    sandbox_spec(bench, moto)
    monkeypatch.setitem(sys.modules, "boto3", None)
    assert "lacks its EC2 extra" in refusal(bench, moto)


def test_a_plan_without_aws_never_imports_boto3(bench):
    code = (
        "import sys, pathlib, benchgate.cli, benchgate.flows.harbor; from benchgate.infra import plans;"
        "plans.for_run(pathlib.Path(sys.argv[1]), dry_run=False);"
        "print([name for name in sys.modules if name.startswith(('boto', 'benchgate.infra.aws'))])"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, bench.spec()], text=True)
    # Planning loads the rest when it is needed.
    assert loaded == "['benchgate.infra.aws', 'benchgate.infra.aws.planning']\n"
