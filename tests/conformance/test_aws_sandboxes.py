"""Harbor's real EC2 environment against moto, over real SSH to containers that play its instances."""

import signal
from contextlib import suppress

import pytest

from benchgate.aws import journal
from benchgate.aws.terms import NAME_TAG, RUN_TAG, SANDBOX
from benchgate.demo.tasks import TASKS
from benchgate.errors import BenchgateError
from benchgate.infra.aws import deploy
from benchgate.tasks import aws
from support.aws_bench import driven, grant, new_run, opened, planned, sandbox_spec, servers
from support.aws_machines import SSH_PORT, Machines
from support.bench import cli
from support.provider import until

pytestmark = pytest.mark.xdist_group("machines")  # two at once would want the same address

SOURCE = "203.0.113.7/32"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("aws")) as made:
        yield made


@pytest.fixture
def moto(running, bench):
    running.reset()
    sandbox_spec(bench, running, spec={"chosen": TASKS[2:3]})
    running.machines = Machines(running, [])
    running.machines.public_key = (bench.folder / "id_sandbox.pub").read_text().strip()
    running.before = running.inventory()
    yield running
    running.machines.close()


def start(bench, moto):
    grant(bench, moto)
    return bench.start(
        "run", bench.path, "--approve", cli("plan", bench.path, "--json").json["digest"], "--json"
    )


def launches(moto):
    return [call for call in moto.calls if call.action == "RunInstances"]


def test_a_canary_comes_and_goes_before_the_scored_job(bench, moto, prefect):
    done = bench.finish(start(bench, moto))
    assert (done.code, done.json["state"]) == (0, "completed"), done.err
    assert cli("report", bench.last.folder, "--json").json["routes"][0]["score"]["errors_zeroed"] == 1
    names = {key: name for name, key in moto.keys.items()}
    assert [(names[call.key], call.action) for call in moto.mutations()] == [
        ("operator", "AuthorizeSecurityGroupIngress"),
        *[("controller", "RunInstances"), ("controller", "TerminateInstances")] * 2,
        ("operator", "RevokeSecurityGroupIngress"),
    ]
    assert not any(call.values("IamInstanceProfile*") for call in launches(moto))
    [canary] = [notice for notice in bench.last.notices() if notice["kind"] == "canary"]
    assert len(canary["instances"]) == 1 and any(seen.is_smoke for seen in bench.provider.seen)
    [rule] = [entry for entry in journal.entries(bench.last) if entry.kind == "rule"]
    assert (rule.id[:4], rule.facts["source"], rule.facts["purpose"][:3]) == ("sgr-", SOURCE, "SSH")
    assert rule.at < rule.removed_at and moto.inventory() == moto.before


def test_a_sandbox_that_a_kill_orphans_is_found_by_its_tags(bench, moto, prefect):
    process = start(bench, moto)
    until(lambda: launches(moto))
    moto.refuses = lambda call: call.key == moto.keys["controller"]
    process.kill()
    with bench.last.children_gone():
        assert moto.rules() == []
    shown = cli("aws", "status", bench.last.id, "--json").json
    [left] = shown["resources"]
    assert (left["kind"], shown["hourly_usd"]) == ("sandboxes", 0.108)
    assert set(left["ids"]) == moto.inventory() - moto.before
    assert cli("aws", "destroy", bench.last.id).code == 0 and moto.inventory() == moto.before


def test_a_canary_fails_if_it_cannot_be_found_or_leaves_its_instance_or_volume(bench, moto, monkeypatch):
    monkeypatch.setattr(deploy, "CANARY_SECONDS", 0)
    with opened(run := new_run(bench), planned(bench, moto)) as session:
        assert "no instance carries this run's tags" in aws.canary(session.approval, "ec2")
        tags = [{"Key": RUN_TAG, "Value": run.id}, {"Key": NAME_TAG, "Value": SANDBOX}]
        id = moto.launch(TagSpecifications=[{"ResourceType": "instance", "Tags": tags}])
        assert f"did not remove {id}" in aws.canary(session.approval, "ec2")
        moto.admin("ec2").terminate_instances(InstanceIds=[id])
        disk = moto.admin("ec2").create_volume(
            AvailabilityZone="us-east-2a",
            Size=8,
            TagSpecifications=[{"ResourceType": "volume", "Tags": tags}],
        )
        assert f"did not remove {disk['VolumeId']}" in aws.canary(session.approval, "ec2")
    assert moto.inventory() == moto.before


@pytest.mark.parametrize("action", ["AuthorizeSecurityGroupIngress", "RevokeSecurityGroupIngress"])
def test_a_failure_or_kill_at_the_sandbox_rule_leaves_no_rule(bench, moto, action):
    plan = planned(bench, moto)
    moto.after = lambda call: call.action == action
    with suppress(BenchgateError), opened(new_run(bench), plan):
        pass
    assert action in [call.action for call in moto.calls] and moto.rules() == []

    moto.after = lambda call: call.action == action and victim.kill()
    victim = driven(bench, run := new_run(bench), plan)
    assert victim.wait(240) == -signal.SIGKILL
    with run.children_gone():
        assert moto.rules() == []


def test_an_equal_rule_is_never_adopted(bench, moto):
    plan = planned(bench, moto)
    with opened(first := new_run(bench), plan):
        with (
            pytest.raises(BenchgateError, match=f"Run {first.id} holds the same"),
            opened(new_run(bench), plan),
        ):
            pass
        assert moto.rules() == [(moto.sandbox_group, SSH_PORT, SOURCE)]
    own = {"IpProtocol": "tcp", "FromPort": SSH_PORT, "ToPort": SSH_PORT, "IpRanges": [{"CidrIp": SOURCE}]}
    moto.admin("ec2").authorize_security_group_ingress(GroupId=moto.sandbox_group, IpPermissions=[own])
    with opened(new_run(bench), plan):
        pass
    assert moto.rules() == [(moto.sandbox_group, SSH_PORT, SOURCE)]
