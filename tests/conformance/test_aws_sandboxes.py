"""Harbor's real EC2 environment against moto, over real SSH to containers that play its instances."""

import signal
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from benchgate.aws import journal
from benchgate.aws.terms import DEADLINE_TAG, NAME_TAG, RUN_TAG, SANDBOX
from benchgate.benchmark import execute
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BenchgateError
from benchgate.halt import Halt
from benchgate.infra.aws import cleanup, deploy
from benchgate.runs.events import Canary
from benchgate.simulator.tasks import TASKS
from benchgate.util import processes
from support.aws_bench import (
    aws_command,
    driven,
    grant,
    lagging,
    lose_the_machine,
    new_run,
    opened,
    planned,
    sandbox_spec,
    servers,
)
from support.aws_driver import launch_sandbox
from support.aws_machines import SSH_PORT, Machines
from support.aws_sockets import forward, stop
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


def test_a_canary_comes_and_goes_before_the_scored_job(bench, warmed, moto, prefect):
    near, port, carried = processes.free_port(), processes.free_port(), []
    tunnel, _ = forward(("127.0.0.1", near), ("127.0.0.1", port), lambda: not carried.append(1))
    meter = {"port": port, "url": f"http://127.0.0.1:{near}"}
    options = {"instance_type": "t3.small", "root_volume_size_gb": None}
    sandbox_spec(bench, moto, hours=0.3, options=options, spec={"chosen": TASKS[2:3], "meter": meter})
    done = bench.finish(start(bench, moto))
    stop(tunnel)
    assert (done.code, done.json["state"]) == (0, "completed"), done.err
    assert carried
    [approved] = [
        entry.facts["deadline"] for entry in journal.entries(bench.last) if entry.kind == "sandboxes"
    ]
    for call, id in zip(launches(moto), moto.machines.containers, strict=True):
        assert {
            "InstanceInitiatedShutdownBehavior": "terminate",
            "MetadataOptions.HttpTokens": "required",
            "BlockDeviceMapping.1.Ebs.Encrypted": "true",
            "BlockDeviceMapping.1.Ebs.VolumeSize": "18",
            "CreditSpecification.CpuCredits": "standard",
        }.items() <= call.given.items()
        assert approved in call.values("TagSpecification.1.Tag.*.Value")
        folder = moto.machines.folder(id)
        assert f"({datetime.fromisoformat(approved).timestamp():.0f} - " in (folder / "user-data").read_text()
        assert 10 < int((folder / "shutdowns").read_text().removeprefix("-h +")) <= 18
    assert cli("report", bench.last.folder, "--json").json["routes"][0]["score"]["errors_zeroed"] == 1
    names = {key: name for name, key in moto.keys.items()}
    assert [(names[call.key], call.action) for call in moto.mutations()] == [
        ("operator", "AuthorizeSecurityGroupIngress"),
        *[("controller", "RunInstances"), ("controller", "TerminateInstances")] * 2,
        ("operator", "RevokeSecurityGroupIngress"),
    ]
    assert not any(call.values("IamInstanceProfile*") for call in launches(moto))
    [canary] = bench.last.events.of(Canary)
    assert len(canary.instances) == 1 and any(seen.is_smoke for seen in bench.provider.seen)
    [rule] = [entry for entry in journal.entries(bench.last) if entry.kind == "rule"]
    assert (rule.id[:4], rule.facts["source"], rule.facts["purpose"][:3]) == ("sgr-", SOURCE, "SSH")
    assert rule.at < rule.removed_at and moto.inventory() == moto.before


def test_no_trial_runs_on_an_instance_that_has_no_deadline(bench, warmed, moto):
    moto.machines.runs_user_data = False
    plan = planned(bench, moto)
    with opened(new_run(bench), plan) as session, pytest.raises(Halt, match="has not armed its deadline"):
        execute.run_smokes(session, HarborTerms.of(plan).cells[0])
    assert bench.provider.seen == [] and moto.inventory() == moto.before


def test_after_a_kill_the_watcher_ends_a_sandbox_that_no_listing_shows_yet(bench, moto, prefect):
    moto.listings.lag = 8
    process = start(bench, moto)
    until(lambda: launches(moto))
    moto.refuses = lambda call: call.key == moto.keys["controller"]
    process.kill()
    with bench.last.children_gone():
        assert moto.inventory() == moto.before


@pytest.fixture
def plan(bench, moto, monkeypatch):
    """With lagging listings, and instances that no container plays."""
    moto.on_launch = lambda instance, call: None
    lagging(moto, monkeypatch, 1)
    return planned(bench, moto)


def test_clean_up_waits_for_a_sandbox_that_was_launched_late_in_the_run(bench, moto, plan):
    with opened(run := new_run(bench), plan):
        launch_sandbox(moto.admin("ec2"), plan, run.id)
        time.sleep(cleanup.SETTLE_SECONDS)
        launch_sandbox(moto.admin("ec2"), plan, run.id)
    assert moto.inventory() == moto.before


def test_status_and_destroy_ask_by_tag_whatever_the_journal_says(bench, moto, plan):
    with opened(run := new_run(bench), plan):
        pass
    assert not journal.unremoved(run)
    id = launch_sandbox(moto.admin("ec2"), plan, run.id)
    time.sleep(moto.listings.lag)
    shown = aws_command("status", run.id).json
    [left] = shown["resources"]
    assert (left["kind"], shown["hourly_usd"]) == ("sandboxes", 0.108)
    assert set(left["ids"]) == moto.inventory() - moto.before
    assert id in aws_command("destroy", run.id).json["removed"] and moto.inventory() == moto.before


def test_nothing_is_said_to_be_gone_unless_aws_has_answered(bench, moto, plan):
    launch_sandbox(moto.admin("ec2"), plan, "from-another-machine")
    [left] = aws_command("status", bench.path).json["resources"]
    assert (left["run_id"], left["hourly_usd"]) == ("from-another-machine", 0.108)
    moto.refuses = lambda call: call.action == "DescribeInstances"
    for command in ("status", "destroy"):
        done = aws_command(command, bench.path)
        assert (done.code, done.json["hourly_usd"]) == (1, None)
    said = cli("aws", "status", env={"BENCHGATE_HOME": str(bench.folder / "new home")}).out
    assert said.startswith("AWS was not asked")


def test_after_the_loss_of_the_machine_at_any_step_the_spec_is_enough_to_remove_all(bench, moto, plan):
    for step in range(1, 5):
        lose_the_machine(bench, moto, new_run(bench), plan, step)
        assert moto.inventory() != moto.before or step == 4
        done = aws_command("destroy", bench.path)
        assert (done.code, done.json["resources"], moto.inventory()) == (0, [], moto.before), step


def test_a_rule_whose_call_was_slow_is_still_removed_while_listings_lag(bench, moto, plan, monkeypatch):
    lagging(moto, monkeypatch, 3)
    moto.refuses = lambda call: call.action == "AuthorizeSecurityGroupIngress" and time.sleep(4.5)
    assert driven(bench, new_run(bench), plan).wait(240) == 0
    assert moto.mutations()[-1].action == "RevokeSecurityGroupIngress"


def test_a_spec_removes_nothing_of_a_run_that_may_still_be_going(bench, moto, plan, monkeypatch):
    with opened(run := new_run(bench), plan):
        launch_sandbox(moto.admin("ec2"), plan, run.id)
        during, done = moto.inventory(), aws_command("destroy", bench.path)
        assert (done.code, moto.inventory()) == (1, during)
        assert "in use by another process" in done.json["resources"][0]["error"]

    lose_the_machine(bench, moto, lost := new_run(bench), plan, 2)
    monkeypatch.setenv("BENCHGATE_HOME", str(bench.folder / "new home"))
    with pytest.raises(BenchgateError, match=f"destroy SPEC --run {lost.id}"), opened(new_run(bench), plan):
        pass
    other = launch_sandbox(moto.admin("ec2"), plan, "a-colleagues")
    during, done = moto.inventory(), aws_command("destroy", bench.path)
    assert (done.code, moto.inventory()) == (1, during)
    assert f"add `--run {lost.id}`" in done.json["resources"][0]["error"]
    assert aws_command("destroy", bench.path, "--run", lost.id).code == 0
    assert moto.rules() == [] and other in moto.inventory()

    past = {"Key": DEADLINE_TAG, "Value": (datetime.now(UTC) - timedelta(minutes=1)).isoformat()}
    moto.admin("ec2").create_tags(Resources=list(moto.inventory() - moto.before), Tags=[past])
    assert aws_command("destroy", bench.path).code == 0 and moto.inventory() == moto.before


def test_a_canary_fails_if_it_cannot_be_found_or_leaves_its_instance_or_volume(bench, moto, monkeypatch):
    monkeypatch.setattr(deploy, "CANARY_SECONDS", 0)
    with opened(run := new_run(bench), planned(bench, moto)) as session:
        assert "no instance carries this run's tags" in deploy.canary(session.approval)
        tags = [{"Key": RUN_TAG, "Value": run.id}, {"Key": NAME_TAG, "Value": SANDBOX}]
        id = moto.launch(TagSpecifications=[{"ResourceType": "instance", "Tags": tags}])
        assert f"did not remove {id}" in deploy.canary(session.approval)
        moto.admin("ec2").terminate_instances(InstanceIds=[id])
        disk = moto.admin("ec2").create_volume(
            AvailabilityZone="us-east-2a",
            Size=8,
            TagSpecifications=[{"ResourceType": "volume", "Tags": tags}],
        )
        assert f"did not remove {disk['VolumeId']}" in deploy.canary(session.approval)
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
