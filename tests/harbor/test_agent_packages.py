"""An agent is fetched once for all sandboxes. The package index here is a folder served on loopback."""

import io
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchgate.errors import BadInput, BenchgateError
from benchgate.harbor import agent_mount, agent_packages
from benchgate.harbor.agent_mount import AgentNotSupplied
from benchgate.harbor.terms import Agent
from benchgate.runs.folder import Run
from support.agents import AGENTS
from support.bench import environment, texts

BUNDLED = {"0.1.9": "2.0.5", "0.1.10": "2.0.7", "0.2.1": "2.1.1", "0.2.2": "2.1.1", "0.2.3": "2.1.4"}
"""Each release of the SDK, with the Claude Code that it holds."""


def publish(folder, release, bundled):
    name = f"claude_agent_sdk-{release}"
    text = f'__cli_version__ = "{bundled}"\n'.encode()
    with tarfile.open(folder / f"{name}.tar.gz", "w:gz") as source:
        member = tarfile.TarInfo(f"{name}/src/claude_agent_sdk/_cli_version.py")
        member.size = len(text)
        source.addfile(member, io.BytesIO(text))
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("claude_agent_sdk/_bundled/claude", bundled)
        wheel.writestr(
            f"{name}.dist-info/METADATA",
            f"Metadata-Version: 2.1\nName: claude-agent-sdk\nVersion: {release}\n",
        )
        wheel.writestr(
            f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{name}.dist-info/RECORD", "")


@pytest.fixture
def index(tmp_path, monkeypatch):
    (folder := tmp_path / "index/claude-agent-sdk").mkdir(parents=True)
    for release, bundled in BUNDLED.items():
        publish(folder, release, bundled)
    handler = partial(SimpleHTTPRequestHandler, directory=folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("UV_NO_CACHE", "1")
        monkeypatch.setenv("BENCHGATE_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


def claude_code(version, supply=None):
    return Agent(name="claude-code", version=version, protocol="messages", in_sandbox=True, supply=supply)


@pytest.mark.parametrize("version", ["2.0.5", "2.0.7", "2.1.1", "2.1.4"])
def test_claude_code_comes_from_the_release_of_the_sdk_that_holds_it(index, version):
    folder = agent_packages.fetch(claude_code(version))
    assert (folder / "packages/claude_agent_sdk/_bundled/claude").read_text() == version


def test_a_later_run_needs_no_index(index, monkeypatch):
    first = agent_packages.fetch(claude_code("2.1.1"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:9")
    assert agent_packages.fetch(claude_code("2.1.1")) == first


def test_a_version_that_no_package_holds_is_refused_with_its_neighbours(index):
    with pytest.raises(BadInput, match=r"nearest hold 2\.1\.1 and 2\.1\.4"):
        agent_packages.fetch(claude_code("2.1.2"))


def test_harbor_installs_such_a_version_where_the_tasks_have_the_internet(index, tmp_path):
    (run := Run(tmp_path / "run")).folder.mkdir()
    assert not agent_mount.prepare(run, claude_code("2.1.2", "preferred"), "docker").variables
    assert "Harbor installs claude-code 2.1.2" in run.events.texts(AgentNotSupplied)[0]


def test_such_a_version_ends_a_run_whose_tasks_have_no_internet(index, tmp_path):
    with pytest.raises(BenchgateError, match="no other way"):
        agent_mount.prepare(Run(tmp_path / "run"), claude_code("2.1.2", "required"), "docker")


def test_the_plan_names_the_package_and_fetches_nothing(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:9")
    bench.spec(agent=AGENTS["codex"] | {"version": "0.1.0"}, environment=environment())
    assert "codex 0.1.0, once, from the package openai-codex-cli-bin" in texts(bench.plan())["Installs"]


@pytest.mark.parametrize(
    "changes",
    [{"agent": AGENTS["codex"] | {"install": "each-trial"}}, {"intent": "official", "rules": "harbor-index"}],
)
def test_an_official_run_and_a_spec_that_says_so_keep_harbors_own_install(bench, changes):
    bench.spec(**{"agent": AGENTS["codex"]} | changes)
    assert bench.plan().terms.cells[0].agent.supply is None
