"""Specs for AWS, with an operator who holds exactly the policy that benchgate prints for them."""

import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager

import pytest
from typer.testing import CliRunner

from benchgate.benchmark.execute import HarborSession
from benchgate.benchmark.terms import HarborTerms
from benchgate.cli import aws as commands
from benchgate.errors import BenchgateError
from benchgate.infra import plans
from benchgate.infra.aws import cleanup, hosting, planning
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.session.execution import Execution
from benchgate.util import files
from support.aws import ACCOUNT, REGION, Moto
from support.aws_machines import HOST_PORT, SSH_PORT, Releases, forwarders
from support.bench import ROOT, Result

OPERATOR = {"account": ACCOUNT, "region": REGION, "profile": "operator"}
PUBLIC = {"access": "public", "source": "203.0.113.7/32"}


@contextmanager
def servers(folder, bro=None):
    with pytest.MonkeyPatch.context() as patch:
        (folder / "releases").mkdir()
        moto, releases = Moto(patch, folder), Releases(folder / "releases", bro)
        patch.setenv("BENCHGATE_RELEASES_URL", releases.url)
        patch.setenv("BENCHGATE_ADDRESS_URL", f"{releases.url}/address")
        patch.setenv("PATH", forwarders(folder / "bin", "session-manager-plugin"))
        patch.setattr(cleanup, "SETTLE_SECONDS", 0)
        patch.setattr(cleanup, "PAUSE_SECONDS", 0.05)
        patch.setattr(hosting, "POLL_SECONDS", 0.4)
        moto.releases = releases
        try:
            yield moto
        finally:
            moto.close()
            releases.shutdown()
            (folder / "releases" / next(folder.glob("releases/*.xz")).name).unlink()


def _given(settings):
    return {key: value for key, value in settings.items() if value is not None}


def host_spec(bench, moto, *, credentials=None, spec=None, **settings):
    """A setting of None removes the key."""
    subnet = moto.public if settings.get("access") == "public" else moto.private
    own = _given(OPERATOR | {"subnet": subnet, "port": HOST_PORT} | settings)
    credentials = {"PROVIDER_KEY": "aws-secret:provider"} if credentials is None else credentials
    return bench.launched(endpoint={"aws": own, "credentials": credentials}, **spec or {})


def sandbox_spec(bench, moto, *, options=None, spec=None, **settings):
    """Returns the sandboxes' security group."""
    key = bench.folder / "id_sandbox"
    if not key.exists():
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        moto.admin("ec2").import_key_pair(
            KeyName="harbor", PublicKeyMaterial=key.with_suffix(".pub").read_bytes()
        )
        moto.sandbox_group = moto.group("sandboxes")
    kwargs = {
        "region": REGION,
        "ami_id": moto.ubuntu,
        "subnet_id": moto.public,
        "security_group_ids": [moto.sandbox_group],
        "key_name": "harbor",
        "ssh_key_path": str(key),
        "ssh_port": SSH_PORT,
        "aws_profile": "controller",
        "root_volume_size_gb": 30,
    }
    harbor = {
        "ec2": _given(OPERATOR | settings),
        "config": {"environment": {"kwargs": _given(kwargs | (options or {}))}},
    }
    bench.spec(**{"environment": "ec2", "image": "any:1", "harbor": harbor} | (spec or {}))
    return moto.sandbox_group


def grant(bench, moto):
    documents = plans.aws_policies(bench.path)
    for name in ("operator", "controller"):
        if name in documents:
            moto.user(name, documents[name])
    return documents


def planned(bench, moto):
    grant(bench, moto)
    return plans.for_run(bench.path, dry_run=False)


def new_run(bench):
    run = Run(bench.output / f"test-{uuid.uuid4().hex[:8]}")
    run.update(state="running", spec=str(bench.path), created_at="")
    files.write_text(run.spec, bench.path.read_text())
    run.register()
    return run


@contextmanager
def opened(run, plan):
    """The session of an approved plan, as a flow would open and close it."""
    granted = approval.claim(run, plan, flow_run=uuid.uuid4().hex, approver="the test")
    with run.owned(), closing(Execution(granted, planning.cloud_of(plan))) as execution:
        yield HarborSession(execution, HarborTerms.of(plan))


def driven(bench, run, plan):
    """Another process opens the session, makes a call and closes it, so that a test can kill it."""
    files.write_json(run.plan, plan.as_json())
    command = [sys.executable, "-m", "support.aws_driver", run.folder, str(cleanup.SETTLE_SECONDS)]
    bench.processes.append(process := subprocess.Popen(command, cwd=ROOT / "tests"))
    return process


def lose_the_machine(bench, moto, run, plan, step):
    """Kill a run after its `step`th change in AWS, with its watcher cut off too, and delete its folder."""

    def cut_off(call):
        if call.mutates and len(moto.mutations()) == step:
            moto.refuses = lambda call: True
            victim.kill()
        return False

    moto.calls.clear()
    moto.after = cut_off
    victim = driven(bench, run, plan)
    assert victim.wait(240) == -signal.SIGKILL
    with run.children_gone():
        shutil.rmtree(run.folder)
    moto.after = moto.refuses = lambda call: False


def aws_command(*args):
    """`benchgate aws ... --json` in this process, where the waits for AWS's listings are the test's own."""
    done = CliRunner().invoke(commands.app, [*map(str, args), "--json"])
    if not isinstance(done.exception, BenchgateError | None):
        raise done.exception
    return Result(1 if done.exception else 0, done.stdout, str(done.exception))


def lagging(moto, patch, seconds):
    """EC2's listings show a new thing only after so long, and clean-up allows for half as much again."""
    moto.listings.lag = seconds
    patch.setattr(cleanup, "SETTLE_SECONDS", 1.5 * seconds)


def actions(document):
    return {action for statement in document["Statement"] for action in statement["Action"]}
