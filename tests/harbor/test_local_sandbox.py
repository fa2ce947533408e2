"""What a task in `environment: local` can reach, in the real bubblewrap. Every server is the test's own."""

import asyncio
import importlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchgate.errors import BadInput
from benchgate.harbor import agents, launcher
from benchgate.harbor.terms import Agent
from support.bench import environment
from support.hooks import listening

pytestmark = pytest.mark.skipif(environment() != "local", reason="bubblewrap cannot start here")


@pytest.fixture
def in_sandbox(tmp_path, monkeypatch):
    """Runs commands in one sandbox, set up as for an agent whose model is at `url`."""
    from harbor.models.task.config import EnvironmentConfig
    from harbor.models.trial.paths import TrialPaths

    monkeypatch.syspath_prepend(Path(launcher.__file__).with_name("plugins"))
    local = importlib.import_module("benchgate_local").LocalEnvironment

    async def run(url, commands, *, calls_from_sandbox=True, **kwargs):
        agent = Agent(name="any", version="1", protocol="chat", in_sandbox=calls_from_sandbox)
        for name, value in agents.variables(agent, url, "token").items():
            monkeypatch.setenv(name, value)
        sandbox = local(tmp_path, "task", "session", TrialPaths(tmp_path), EnvironmentConfig(), **kwargs)
        await sandbox.start(force_build=False)
        try:
            return [(await sandbox.exec(command, timeout_sec=60)).stdout for command in commands]
        finally:
            await sandbox.stop(delete=True)

    return lambda *args, **kwargs: asyncio.run(run(*args, **kwargs))


def test_the_check_passes_while_the_hosts_mounts_go_away(tmp_path):
    """A container's mount goes when it stops. These are mounts of the test's own, in a namespace."""
    folders = [tmp_path / str(number) for number in range(300)]
    mounts = []
    for path in set(Path("/").iterdir()) - {Path("/run"), Path("/var")}:  # other tests' containers are there
        mounts += ["--dev-bind-try", path, path]
    for folder in folders:
        folder.mkdir()
        mounts += ["--tmpfs", folder]
    script = (
        "import os, sys; from benchgate.harbor.sandbox import check_local\n"
        "while os.path.exists(sys.argv[1]): print(check_local(), flush=True)"
    )
    argv = ["bwrap", *mounts, sys.executable, "-c", script, folders[0]]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as checks:
        first = checks.stdout.readline()
        for folder in reversed(folders):
            folder.rmdir()
            time.sleep(0.001)
        checks.communicate()
    assert (first, checks.returncode) == ("bubblewrap started a sandbox\n", 0)


def post(port, host="127.0.0.1"):
    request = r"POST / HTTP/1.0\r\ncontent-length: 2\r\n\r\n{}"
    return f"exec 3<>/dev/tcp/{host}/{port} && printf '{request}' >&3 && head -c 12 <&3"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_an_agent_in_the_sandbox_reaches_its_meter_and_no_other_port(in_sandbox, host):
    with listening() as meter, listening() as other:
        replies = in_sandbox(f"http://{host}:{meter.port}", [post(meter.port, host), post(other.port)])
    assert replies == ["HTTP/1.0 200", ""]
    assert (meter.heard, other.heard) == ([{}], [])


def test_an_agent_that_calls_from_harbor_leaves_the_sandbox_no_way_out(in_sandbox):
    devices = "tail -n +3 /proc/net/dev | cut -d: -f1"
    with listening() as meter:
        reply, listed = in_sandbox(meter.url, [post(meter.port), devices], calls_from_sandbox=False)
    assert (reply, meter.heard) == ("", [])
    assert "lo" in listed.split()
    assert not [name for name in listed.split() if name.startswith(("eth", "en", "wl", "docker"))]


def test_the_hosts_network_is_shared_only_on_request(in_sandbox):
    with listening() as other:
        assert in_sandbox("http://127.0.0.1:9", [post(other.port)], network="host") == ["HTTP/1.0 200"]


@pytest.mark.parametrize(
    "address", ["192.0.2.7", *(["2001:db8::7"] if Path("/proc/net/if_inet6").exists() else [])]
)
def test_a_meter_beyond_loopback_has_the_same_address_inside(in_sandbox, monkeypatch, address):
    """The way out is redirected to the test's own server, so nothing is sent to these addresses."""

    connect, asked = asyncio.open_connection, []
    with listening() as meter:
        monkeypatch.setattr(
            asyncio, "open_connection", lambda *to: asked.append(to) or connect("127.0.0.1", meter.port)
        )
        url = f"https://[{address}]" if ":" in address else f"https://{address}"
        assert in_sandbox(url, [post(443, address)]) == ["HTTP/1.0 200"]
    assert asked == [(address, 443)]


def test_a_meter_that_is_gone_closes_the_connection(in_sandbox):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        assert in_sandbox(f"http://127.0.0.1:{port}", [f"({post(port)}); echo done"]) == ["done\n"]


def test_only_the_end_of_a_huge_output_is_kept(in_sandbox):
    (printed,) = in_sandbox("http://127.0.0.1:9", ["head -c 40000000 /dev/zero; echo end"])
    assert (len(printed), printed[-4:]) == (32 << 20, "end\n")


@pytest.mark.parametrize(
    ("name", "line"),
    [("task.toml", "[environment]\nallow_internet = true"), ("tests/test.sh", "pip install pytest")],
)
def test_a_task_that_needs_the_internet_is_refused_unless_the_network_is_shared(bench, warmed, name, line):
    bench.spec()
    task = min(bench.folder.glob("tasks/*"))
    text = (task / name).read_text().replace("[environment]\n", "")
    (task / name).write_text(f"{text}\n{line}\n")
    with pytest.raises(BadInput, match=f"no internet, which these tasks need: {task.name}\\."):
        bench.plan()
    bench.spec(chosen=[], harbor={"config": {"environment": {"kwargs": {"network": "host"}}}})
    assert any("Prefect's API" in warning for warning in bench.plan().warnings)
