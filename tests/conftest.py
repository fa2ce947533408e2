import os
from pathlib import Path

import pytest
from hypothesis import settings

from benchgate import files, processes
from benchgate.infra import server
from support.bench import ROOT, Bench
from support.provider import Provider

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's runs or Prefect server, or reaches past loopback."""
    tools, cache = files.cache() / "tools", tmp_path_factory.mktemp("cache")
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update(processes.QUIET | server.QUIET_CLIENT)
    os.environ["BENCHGATE_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["BENCHGATE_CACHE"] = str(cache)
    os.environ["BENCHGATE_TEMPLATE_REPO"] = str(cache / "no-such-repository")
    os.environ["PROVIDER_KEY"] = "sk-planted-provider-key-0123456789"
    return tools


@pytest.fixture(scope="session")
def prefect(isolated):
    """One real server for the session. The command line finds it through PREFECT_API_URL."""
    port = processes.free_port()
    with server.started("127.0.0.1", port, {}) as wait:
        wait()
        os.environ.update(server.settings(f"http://127.0.0.1:{port}/api"))
        yield os.environ["PREFECT_API_URL"]


@pytest.fixture
def provider(tmp_path):
    (records := tmp_path / "router-records.jsonl").touch()
    with Provider(records) as running:
        yield running


@pytest.fixture
def bench(tmp_path, provider):
    """Its folder has a space and an accent in its name, as users' folders do."""
    (folder := tmp_path / "my bénch").mkdir()
    made = Bench(folder, provider)
    yield made
    made.close()


@pytest.fixture
def shared():
    """Real files made by other people, where they are at hand."""
    folder = Path(ROOT.parent, "shared", "data")
    if not folder.is_dir():
        pytest.skip("the outside data in ../shared/data is not here")
    return folder
