"""Paid sandboxes get a lifetime, and a way to the meter that strangers cannot read."""

import math
import socket
from pathlib import Path

import harbor.environments
import pytest
from harbor.environments.factory import EnvironmentFactory
from harbor.models.environment_type import EnvironmentType

from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput, BenchgateError
from benchgate.harbor import ec2, lifetimes, remote
from benchgate.meter.relay import Meter
from benchgate.operations import init
from benchgate.operations.specs import load
from benchgate.util import processes
from support.bench import ROOT, texts

TASK = {"agent": {"timeout_sec": 900}}
"""With Harbor's defaults for the build, the setup and the verifier, a trial of 41 minutes."""
PAGE = (ROOT / "docs/reference/sandboxes.md").read_text()


def chosen(environment, task=TASK, **options):
    return lifetimes.choose(environment, {"environment": {"kwargs": options}}, {"t": task})


@pytest.mark.parametrize(
    ("task", "config", "seconds"),
    [
        (TASK, {}, 600 + 360 + 900 + 600),
        (TASK, {"timeout_multiplier": 2, "agent_timeout_multiplier": 3}, 2 * 1560 + 2700),
        (TASK, {"agents": [{"override_timeout_sec": 5000, "max_timeout_sec": 2000}]}, 1560 + 2000),
        (TASK | {"steps": [{"name": "a"}, {"agent": {"timeout_sec": 10}}]}, {}, 960 + 1500 + 610),
        (TASK | {"verifier": {"environment_mode": "separate", "timeout_sec": 40}}, {}, 1860 + 40 + 600),
        ({}, {}, math.inf),
    ],
)
def test_a_trial_is_the_sum_of_its_timeouts(task, config, seconds):
    assert lifetimes.trial_seconds(task, config) == seconds


@pytest.mark.parametrize("name", sorted(set(EnvironmentFactory.registered_names()) - {"ec2"}))
def test_each_paid_environment_of_harbor_gets_a_lifetime_or_a_warning(name):
    lifetime, timer = chosen(name), lifetimes.TIMERS.get(name)
    if not lifetimes.is_remote(name, {}):
        assert lifetime == lifetimes.Lifetime({})
        return
    assert name in PAGE
    if not timer:
        assert "billed until someone removes it" in lifetime.warning
        return
    assert lifetime.text
    assert not timer.option or f"{name} `{timer.option}`" in PAGE


@pytest.mark.parametrize(
    "name", [name for name, timer in lifetimes.TIMERS.items() if timer.option and name != "ec2"]
)
def test_harbor_has_each_option_with_the_default_that_we_assume(name):
    timer = lifetimes.TIMERS[name]
    try:
        parse = EnvironmentFactory.get_environment_class(EnvironmentType(name)).parse_options
    except ImportError:  # it cannot be imported without its provider's SDK, so its source must do
        sources = Path(harbor.environments.__path__[0]).glob(f"{name}*")
        texts = [path.read_text() for top in sources for path in (top, *top.glob("*.py")) if path.is_file()]
        assert f"    {timer.option}: int" in "".join(texts)
        return
    for option, value in chosen(name).options.items():
        assert getattr(parse({option: value}), option) == value
    if (default := getattr(parse({}), timer.option)) is not None:
        assert lifetimes._given_seconds(timer, default) == timer.default


def test_a_lifetime_is_the_longest_trial_and_a_margin_in_each_options_own_form():
    assert chosen("modal").options == {"sandbox_timeout_secs": 56 * 60}
    assert chosen("daytona").options == {"ttl_minutes": 56}
    assert chosen("blaxel").options == {"ttl": "56m"}
    assert chosen("islo", {"agent": {"timeout_sec": 7200}}).options == {"delete_after_seconds": 161 * 60}
    assert chosen("cua-cloud").options == {}


@pytest.mark.parametrize(
    ("environment", "options"),
    [
        ("modal", {"sandbox_timeout_secs": 2400}),
        ("blaxel", {"ttl": "40m"}),
        ("e2b", {"sandbox_timeout_secs": 2400, "renew_interval_sec": 0}),
    ],
)
def test_a_lifetime_shorter_than_a_trial_is_refused(environment, options):
    with pytest.raises(BadInput, match="ends after 40 minutes, but a trial of t may take 41 minutes"):
        chosen(environment, **options)


def test_a_fixed_lifetime_refuses_a_longer_task():
    with pytest.raises(BadInput, match="Use another `environment`"):
        chosen("novita", {"agent": {"timeout_sec": 3600}})


def test_a_lifetime_of_the_users_stays_and_one_that_is_off_gets_a_warning():
    assert chosen("modal", sandbox_timeout_secs=2460).options == {}
    assert chosen("daytona", ttl_minutes=5).warning is None
    assert "billed until someone removes it" in chosen("daytona", ttl_minutes=0).warning


def test_a_task_with_no_timeout_gets_a_long_lifetime_and_a_warning():
    lifetime = chosen("sail", {})
    assert lifetime.options == {"max_lifetime_seconds": 12 * 3600}
    assert "t has no agent timeout" in lifetime.warning


def test_the_plan_shows_the_lifetime_and_binds_it(bench):
    bench.spec(environment="daytona", image="any:1")
    plan = bench.plan()
    minutes = HarborTerms.of(plan).cells[0].config["environment"]["kwargs"]["ttl_minutes"]
    assert (
        f"ends within {minutes} minutes (`ttl_minutes`, from the tasks' timeouts)" in texts(plan)["Sandbox"]
    )


@pytest.mark.parametrize(
    ("storage", "gigabytes"), [({}, 18), ({"storage_mb": 20480}, 28), ({"storage": "2.5G"}, 11)]
)
def test_an_ec2_disk_holds_the_system_and_the_task(storage, gigabytes):
    config = remote.bounded("ec2", {"environment": {}}, {"t": TASK | {"environment": storage}}).config
    assert config["environment"]["kwargs"] == {"lifetime_minutes": 56, "root_volume_size_gb": gigabytes}
    assert config["environment"]["import_path"] == ec2.PLUGIN


def test_an_ec2_disk_that_a_task_outgrows_is_refused():
    config = {"environment": {"kwargs": {"root_volume_size_gb": 8}}}
    with pytest.raises(BadInput, match="t needs 10 GB, which a disk of 8 GB"):
        remote.bounded("ec2", config, {"t": TASK | {"environment": {"storage_mb": 10240}}})


def test_a_verifier_with_its_own_instance_is_counted():
    task = TASK | {"verifier": {"environment_mode": "separate"}}
    assert remote.bounded("ec2", {"environment": {}}, {"t": task}).per_trial == 2


@pytest.fixture
def names(monkeypatch):
    """Names are looked up in this table alone."""
    known, real = {"open.example": "93.184.216.34", "inside.example": "10.0.0.7"}, socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, port, *args, **more: real(known.get(host, host), port, flags=socket.AI_NUMERICHOST),
    )


def remote_codex(bench, meter):
    bench.spec(environment="modal", image="any:1", agent={"name": "codex", "version": "1.0.0"}, meter=meter)
    return bench.plan()


@pytest.mark.parametrize(
    ("meter", "said"),
    [
        ({"listen": "93.184.216.34"}, "`meter.listen`: 93.184.216.34 is public and has no TLS"),
        ({"listen": "0.0.0.0", "host": "open.example"}, "open.example is public and has no TLS"),
        ({"listen": "0.0.0.0", "host": "unknown.example"}, "may be public"),
        (
            {"port": 8787, "url": "http://open.example:8787"},
            "`meter.url`: http://open.example:8787 is public",
        ),
        ({"url": "https://open.example"}, "needs the `port`"),
        ({"port": 8787, "url": "https://open.example/meter"}, "with no path"),
        ({"port": 8787}, "give `listen`"),
    ],
)
def test_a_meter_that_strangers_could_read_or_that_cannot_work_is_refused(bench, names, meter, said):
    with pytest.raises(BadInput, match=said):
        remote_codex(bench, meter)


@pytest.mark.parametrize(
    ("meter", "address"),
    [
        ({"listen": "0.0.0.0", "host": "inside.example"}, {}),
        ({"listen": "100.64.0.7", "port": 8787}, {"host": "100.64.0.7"}),
        (
            {"port": 8787, "url": "https://open.example/v1"},
            {"listen": "127.0.0.1", "host": "open.example", "url": "https://open.example"},
        ),
    ],
)
def test_a_private_address_or_a_tls_tunnel_is_a_term(bench, names, meter, address):
    assert remote_codex(bench, meter).terms.cells[0].address.model_dump() == meter | address


def test_a_meter_takes_its_port_and_names_one_that_is_in_use():
    meter = Meter("127.0.0.1", port := processes.free_port())
    try:
        assert meter.port == port
        with pytest.raises(BenchgateError, match=f"cannot listen on 127.0.0.1, port {port}"):
            Meter("127.0.0.1", port)
    finally:
        meter.close()


def test_init_offers_a_router_on_aws(tmp_path):
    answers = {
        "Endpoint": "aws",
        "AWS account": "012345678901",
        "AWS region": "us-east-2",
        "Subnet": "subnet-0abc",
        "Where the host": "sk-pasted-by-mistake",
        "Name where": "OPENAI_API_KEY=aws-secret:evals/keys?key=openai",
        "Dataset": "org/name@1",
        "What do you run today": "codex",
        "Intent": "private",
        "Ceiling": "5",
    }

    def ask(question, default):
        return next((answer for start, answer in answers.items() if question.startswith(start)), default)

    draft = init.interview(ask, tmp_path, None)
    (tmp_path / "spec.yaml").write_text(draft.text)
    endpoint = load(tmp_path / "spec.yaml").endpoint
    assert (draft.missing, endpoint.aws.account, endpoint.aws.profile) == ([], "012345678901", "default")
    assert endpoint.credentials == {"OPENAI_API_KEY": "aws-secret:evals/keys?key=openai"}
