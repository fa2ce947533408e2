"""The host's life cycle: moto for AWS, and a container in which the bootstrap starts the real BitRouter."""

import json
import os
import re
import signal
import ssl
from datetime import datetime, timedelta

import httpx
import pytest

from benchgate.aws import host, journal
from benchgate.aws.terms import RUN_TAG, AwsTerms
from benchgate.errors import BadInput, BenchgateError, NotApproved
from benchgate.infra import plans
from benchgate.infra.aws import deploy, hosting, leftovers, planning, resources
from benchgate.infra.aws.cloud import Cloud
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.router import evidence, variants
from benchgate.router.binary import PINNED
from benchgate.router.config import Config
from benchgate.runs.events import RouterNotice
from benchgate.util import files
from support.aws import EVERYTHING, PROVIDER_KEY
from support.aws_bench import (
    PUBLIC,
    actions,
    aws_command,
    driven,
    grant,
    host_spec,
    lagging,
    lose_the_machine,
    new_run,
    opened,
    planned,
    servers,
)
from support.aws_machines import HOST_PORT, Machines, forwarders
from support.bench import cli, router_config, texts
from support.provider import until

pytestmark = pytest.mark.xdist_group("machines")  # two at once would want the same address

CHAT = {"model": "@strong", "messages": [{"role": "user", "content": "hi"}]}
VPN = {"access": "vpn", "source": "10.8.0.0/24"}


@pytest.fixture(scope="module")
def running(tmp_path_factory, bro):
    with servers(tmp_path_factory.mktemp("aws"), bro.command[0]) as made:
        yield made


@pytest.fixture
def moto(running, provider):
    running.reset()
    running.machines = Machines(running, [running.releases.server_port, provider.server_port])
    running.before = running.inventory()
    yield running
    running.machines.close()


def chat(session):
    with session.serving(account := session.account("strong", "run", "chat"), "127.0.0.1") as port:
        token = account.token
        url = f"http://127.0.0.1:{port}/v1/chat/completions"
        return httpx.post(
            url, json=CHAT, headers={"authorization": f"Bearer {token}"}, timeout=60
        ).status_code


def host_of(run):
    return [entry for entry in journal.entries(run) if entry.kind == "instance"][-1].id


def test_a_whole_run_needs_the_printed_policy_alone_and_leaves_nothing(bench, warmed, moto, prefect):
    pairs = json.dumps({"OPENAI_API_KEY": PROVIDER_KEY})
    moto.admin("secretsmanager").create_secret(Name="pairs", SecretString=pairs)
    credentials = {"PROVIDER_KEY": "aws-secret:pairs?key=OPENAI_API_KEY"}
    host_spec(bench, moto, tags={"team": "evals"}, credentials=credentials)
    moto.user("operator", policy := cli("aws", "policy", bench.path, "--for", "operator").json)
    digest = cli("plan", bench.path, "--json").json["digest"]
    assert moto.mutations() == []
    done = cli("run", bench.path, "--approve", digest, "--json")
    assert (done.code, done.json["state"]) == (0, "completed"), done.err
    assert moto.inventory() == moto.before and not moto.sessions and not journal.unremoved(bench.last)

    used = {action for key, action in moto.exercised if key == moto.keys["operator"]}
    by_the_plug_in, when_needed = (
        "ssmmessages:OpenDataChannel",
        {"ec2:DeleteVolume", "ec2:DescribeVpcEndpoints"},
    )
    for_destroy = {"iam:ListRoles", "iam:ListInstanceProfiles", "ssm:DescribeParameters"}
    by_ec2 = {action for action in actions(policy) if action.startswith("kms:")}
    assert actions(policy) - used == {by_the_plug_in, *when_needed, *for_destroy, *by_ec2}
    assert {seen.headers["authorization"] for seen in bench.provider.seen} == {f"Bearer {PROVIDER_KEY}"}
    records = evidence.kept(bench.last, "records")
    assert set(records) == {call.id for call in bench.calls} == {seen.id for seen in bench.provider.seen}
    assert sum(record["charge"] for record in records.values()) == bench.provider.tally

    [launch] = [call.given for call in moto.calls if call.action == "RunInstances"]
    assert launch["MetadataOptions.HttpTokens"] == "required" and launch["ClientToken"]
    assert launch["BlockDeviceMapping.1.Ebs.Encrypted"] == "true"
    assert launch["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert launch["NetworkInterface.1.AssociatePublicIpAddress"] == "false"
    for call in moto.mutations():
        if call.action.startswith(("Create", "Run", "PutParameter")):
            assert all(word in str(call.given) for word in (RUN_TAG, bench.last.id, "evals")), call.action
    assert "AuthorizeSecurityGroupIngress" not in [call.action for call in moto.calls]

    [kept] = [json.loads(call.given["Value"]) for call in moto.calls if call.action == "PutParameter"]
    written = [path.read_bytes() for path in bench.last.folder.rglob("*") if path.is_file()]
    written.append((moto.machines.folder(host_of(bench.last)) / "user-data").read_bytes())
    secret = re.compile(f"{PROVIDER_KEY}|{kept['token']}|brvk_(?!id_)".encode())
    assert not any(map(secret.search, written))
    assert cli("audit", bench.last.folder).code == 0


def test_the_bootstrap_serves_tls_with_a_key_alone_and_arms_its_deadline(bench, moto):
    pairs = json.dumps({"another": "sk-not-this-one", "ours": "sk-from-a-parameter"})
    moto.admin("ssm").put_parameter(Name="/keys/provider", Value=pairs, Type="SecureString")
    credentials = {"PROVIDER_KEY": "aws-ssm:/keys/provider?key=ours"}
    host_spec(bench, moto, **PUBLIC | {"source": "auto"}, hours=2, credentials=credentials)
    plan, run = planned(bench, moto), new_run(bench)
    with opened(run, plan) as session:
        id, key = host_of(run), session.upstreams["strong"].key
        address = moto.backend.get_instance(id).public_ip
        certificate, _ = resources.read_access(Cloud(AwsTerms.of(plan).host.asked), id)
        assert [rule[1:] for rule in moto.rules()] == [(HOST_PORT, "203.0.113.7/32")]

        def post(name, path, key="none", body=CHAT, trusted=certificate):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(cadata=trusted) if trusted else context.load_default_certs()
            headers = {"authorization": f"Bearer {key}"} if key else {}
            with httpx.Client(verify=context, trust_env=False, timeout=60, headers=headers) as client:
                named = {"sni_hostname": f"{name}.{host.DOMAIN}"}
                return client.post(
                    f"https://{address}:{HOST_PORT}{path}", json=body, extensions=named
                ).status_code

        completions = ("routing-1", "/v1/chat/completions")
        assert (post(*completions, key=None), post(*completions, key="wrong")) == (401, 401)
        assert post(*completions, key, CHAT | {"model": "@thrifty"}) == 403
        assert post("control", "/routing-1/hello", key) == 401
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            post(*completions, key, trusted=None)
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http://{address}:{HOST_PORT}/health", trust_env=False)
        assert bench.provider.seen == []
        assert (post(*completions, key), chat(session)) == (200, 200)
        assert bench.provider.seen[0].headers["authorization"] == "Bearer sk-from-a-parameter"
        assert moto.machines.exec(id, "ps", "-C", "bro", "-o", "user=").split() == ["nobody"]

        shutdowns = moto.machines.folder(id) / "shutdowns"
        assert shutdowns.read_text() in ("-h +120\n", "-h +119\n", "-h +118\n")
        files.write_text(shutdowns.with_name("later"), "#!/bin/sh\necho 9999999999\n")
        late = "install /shared/later /usr/local/bin/date; /var/lib/cloud/scripts/per-boot/benchgate"
        moto.machines.exec(id, "sh", "-c", late)
        assert shutdowns.read_text().splitlines()[1:] == ["-h now"]
    assert list(evidence.kept(run, "records")) == [bench.provider.seen[1].id]
    assert moto.inventory() == moto.before | {"/keys/provider"}


def test_an_archive_with_another_checksum_is_never_run(bench, moto):
    url = f"{moto.releases.url}/address"
    host_spec(bench, moto, release={"version": PINNED, "url": url, "sha256": "a" * 64}, keep=True)
    said = r"could not start: the archive's checksum is \w+, not a{64}$"
    with pytest.raises(BenchgateError, match=said), opened(new_run(bench), planned(bench, moto)):
        pass
    assert moto.inventory() == moto.before


def test_a_kept_host_loses_its_rule_and_serves_a_later_run_that_never_removes_it(bench, moto, monkeypatch):
    monkeypatch.setenv("PATH", forwarders(bench.folder / "bin", "ssh"))
    through = {"access": "bastion", "bastion": "me@bastion", "source": moto.group("bastion")}
    host_spec(bench, moto, **through, instance_profile="router", keep=True)
    moto.role("router", grant(bench, moto)["instance"])
    before, first = moto.inventory(), new_run(bench)
    with opened(first, planned(bench, moto)) as session:
        assert chat(session) == 200 and [rule[2] for rule in moto.rules()] == [through["source"]]
    id, kept = host_of(first), moto.inventory()
    assert moto.rules() == [] and id in kept and planning.left_behind(first) is None
    assert not [call for call in moto.mutations() if call.service == "iam"]
    assert f"{id} stays, at $0.0220 an hour" in first.events.last(RouterNotice).text
    shown = cli("aws", "status", first.folder, "--json").json
    assert (shown["hourly_usd"], shown["resources"][0]["ids"][0]) == (0.022, id)

    reusing = through | {"subnet": None, "reuse": id}
    host_spec(bench, moto, **reusing, spec={"routes": {"thrifty": "@thrifty"}})
    with pytest.raises(BadInput, match="has another release, routing config, set of routes"):
        planned(bench, moto)
    host_spec(bench, moto, **reusing)
    assert not actions(grant(bench, moto)["operator"]) & {
        "ec2:RunInstances",
        "ec2:TerminateInstances",
        "iam:PassRole",
    }
    with opened(second := new_run(bench), planned(bench, moto)) as session:
        assert chat(session) == 200
    assert list(evidence.kept(second, "records")) == [bench.provider.seen[1].id]
    assert (
        leftovers.destroy_run(second, with_records=True) == leftovers.Outcome() and moto.inventory() == kept
    )

    moto.user("operator", files.read_json(first.folder / "aws/policies.json")["operator"])
    assert id in cli("aws", "destroy", first.folder, "--json").json["removed"]
    assert moto.inventory() == before
    assert cli("aws", "status", first.folder).out.startswith("Nothing is left in AWS of run")


def chosen(steps):
    """Number the changes after which to strike: all of them in `make faults`, and otherwise four."""
    if os.environ.get("EVERY_STEP"):
        return range(1, len(steps) + 1)
    telling = (steps.index(action) + 1 for action in ("AuthorizeSecurityGroupIngress", "RunInstances"))
    return sorted({1, *telling, len(steps)})


@pytest.mark.parametrize("fault", ["failure", "kill"])
def test_a_fault_after_any_mutating_call_leaves_no_rule_and_nothing_after_destroy(
    bench, moto, monkeypatch, fault
):
    moto.machines.shared = True
    monkeypatch.setattr(hosting, "token_urlsafe", lambda _: "one token for the one container")
    host_spec(bench, moto, **VPN)
    plan = planned(bench, moto)
    with opened(new_run(bench), plan):
        pass
    steps = [call.action for call in moto.mutations()]
    assert len(steps) == 16, steps

    ingress = steps.index("AuthorizeSecurityGroupIngress") + 1
    for step in chosen(steps):
        run, victim = new_run(bench), []
        moto.calls.clear()

        def inject(call, step=step, victim=victim):
            if hit := call.mutates and len(moto.mutations()) == step:
                [process.kill() for process in victim]
            return hit

        moto.after = inject
        if fault == "kill":
            victim.append(driven(bench, run, plan))
            assert victim[0].wait(240) == -signal.SIGKILL
            with run.children_gone():
                assert moto.rules() == [], steps[step - 1]
        else:
            try:
                with opened(run, plan):
                    assert step > ingress
            except BenchgateError as error:
                assert f"AWS refused {steps[step - 1]} (Injected)" in str(error)
            assert moto.inventory() == moto.before, steps[step - 1]
        assert leftovers.destroy_run(run, with_records=True).left == []
        assert moto.inventory() == moto.before and not journal.unremoved(run), steps[step - 1]


def test_after_the_loss_of_the_machine_at_any_step_the_spec_is_enough_to_remove_all(bench, moto, monkeypatch):
    moto.machines.shared = True
    monkeypatch.setattr(hosting, "token_urlsafe", lambda _: "one token for the one container")
    host_spec(bench, moto, **VPN)
    plan = planned(bench, moto)
    lagging(moto, monkeypatch, 1)
    with opened(new_run(bench), plan):
        pass
    steps = [call.action for call in moto.mutations()]
    assert len(steps) == 16, steps

    for step in chosen(steps):
        action = steps[step - 1]
        lose_the_machine(bench, moto, new_run(bench), plan, step)
        assert moto.inventory() != moto.before or step == len(steps), action
        done = aws_command("destroy", bench.path)
        assert (done.code, done.json["resources"]) == (0, []), action
        assert moto.inventory() == moto.before, action


def test_after_a_kill_the_records_are_fetched_before_the_host_goes(bench, moto, monkeypatch):
    host_spec(bench, moto, **VPN)
    plan, run = planned(bench, moto), new_run(bench)
    bench.provider.script = lambda seen: victim.kill() or (victim.wait() and None)
    victim = driven(bench, run, plan)
    assert victim.wait(240) == -signal.SIGKILL
    with run.children_gone():
        assert moto.rules() == []
    resumed = plans.for_resume(run, ResumeOptions())
    assert host_of(run) in texts(resumed)["Removes first"] and resumed.terms.aws

    moto.refuses = lambda call: call.action == "GetParameter"
    with pytest.raises(BenchgateError, match=r"only records of 1 call.*--without-records"):
        leftovers.destroy_run(run, with_records=True)
    assert host_of(run) in moto.inventory() and moto.rules() == []
    moto.refuses = lambda call: False
    first = host_of(run)
    with opened(run, resumed):
        assert first not in moto.inventory() and host_of(run) in moto.inventory()
    assert list(evidence.kept(run, "records")) == [bench.provider.seen[0].id]
    assert moto.inventory() == moto.before


def test_a_clean_up_that_fails_is_reported_with_its_cost_and_spares_what_is_not_ours(bench, moto):
    host_spec(bench, moto, **VPN)
    plan, run = planned(bench, moto), new_run(bench)
    lookalike = moto.launch(
        TagSpecifications=[{"ResourceType": "instance", "Tags": [{"Key": RUN_TAG, "Value": run.id}]}]
    )
    before = moto.inventory()
    moto.refuses = lambda call: call.action == "TerminateInstances"
    with opened(run, plan) as session:
        moto.machines.exec(host_of(run), "sh", "-c", "kill $(ps -C bro -o pid=)")
        assert "BitRouter exited on its host" in str(until(lambda: session.stop_signal.halt))
    assert moto.rules() == [] and host_of(run) in str(planning.left_behind(run))
    assert f"instance {host_of(run)}, at $0.0220 an hour (AWS refused" in run.events.last(RouterNotice).text
    assert cli("aws", "destroy", run.folder).code == 1
    moto.refuses = lambda call: False
    assert cli("aws", "destroy", run.folder).code == 0
    assert moto.inventory() == before and lookalike in before


def test_a_run_stops_ahead_of_a_deadline_and_a_wide_rule_goes_on_time(bench, moto, monkeypatch):
    wide = {"source": "203.0.0.0/16", "allow_wide": {"reason": "a shared egress pool", "minutes": 30}}
    host_spec(bench, moto, **PUBLIC | wide, hours=1)
    plan, ahead = planned(bench, moto), [0]

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(minutes=ahead[0])

    monkeypatch.setattr(deploy, "datetime", Later)
    assert "Deviation: 203.0.0.0/16 is admitted for 30 minutes." in plan.warnings
    with opened(run := new_run(bench), plan) as session:
        [rule] = journal.unremoved(run, "rule")
        assert rule.id.startswith("sgr-") and "a shared egress pool" in rule.facts["purpose"]
        assert not session.stop_signal.halt
        ahead[0] = 27
        assert (
            "The wide rule for 203.0.0.0/16 ends" in str(until(lambda: session.stop_signal.halt))
            and moto.rules()
        )
        ahead[0] = 57
        until(lambda: not moto.rules())
        assert "The router's host ends itself" in str(session.stop_signal._halts[1])
    assert moto.inventory() == moto.before


def test_nothing_is_made_by_another_principal_or_over_a_name_that_is_taken(bench, moto):
    host_spec(bench, moto)
    plan, run = planned(bench, moto), new_run(bench)
    moto.role(f"benchgate-role-{run.id}-1", EVERYTHING)
    before = moto.inventory()
    with pytest.raises(BenchgateError, match="is not this run's"), opened(run, plan):
        pass
    plan.terms.aws["host"]["principal"] += "-of-yesterday"
    with pytest.raises(NotApproved, match="was approved for"), opened(new_run(bench), plan):
        pass
    assert moto.inventory() == before


def test_each_trial_of_a_guarded_route_escalates_alike_at_an_address_that_the_host_reads(
    bench, moto, provider
):
    moto.admin("ssm").put_parameter(Name="/address", Value=provider.url, Type="SecureString")
    host_spec(
        bench, moto, **PUBLIC, credentials={"PROVIDER_KEY": "aws-secret:provider", "BASE": "aws-ssm:/address"}
    )
    own = Config(main=router_config("${BASE}"))
    variants.escalating(own, "@strong", "simulated:small", "simulated:large", 2).write(bench.folder)
    with opened(new_run(bench), planned(bench, moto)) as session:
        account = session.account("strong", "run", "chat")
        with session.serving(account, "127.0.0.1") as port:
            for trial in ("first", "second", "third"):
                headers = {"authorization": f"Bearer {account.token}", "x-session-id": trial}
                messages = list(CHAT["messages"])
                for turn in range(3):
                    body = CHAT | {"messages": messages}
                    url = f"http://127.0.0.1:{port}/v1/chat/completions"
                    httpx.post(url, json=body, headers=headers, timeout=60).raise_for_status()
                    reply = {"role": "assistant", "content": f"{trial} {turn}"}
                    messages += [reply, {"role": "user", "content": "Go on."}]
    assert [seen.model for seen in provider.seen] == ["small", "small", "large"] * 3
