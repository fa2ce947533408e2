import os

import pytest
from hypothesis import settings

from benchgate.infra.prefect import server
from benchgate.util import files, processes
from support.bench import ROOT, Bench, warm_harbor_command
from support.provider import Provider

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
SHARED = ROOT.parent / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Outside the conformance suite, one worker takes all that needs a Prefect server, so only one starts.

    The tests that read outside data are left out where there is none.
    """
    for item in items:
        if "prefect" in item.fixturenames and "conformance" not in item.path.parts:
            item.add_marker(pytest.mark.xdist_group("prefect"))
    if not SHARED.is_dir():
        config.hook.pytest_deselected(items=[item for item in items if "shared" in item.fixturenames])
        items[:] = [item for item in items if "shared" not in item.fixturenames]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FAIL_ON_SKIP"):
        report.outcome, report.longrepr = "failed", f"In CI, no test may skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's runs or Prefect server, or reaches past loopback."""
    tools, cache = files.cache() / "tools", tmp_path_factory.mktemp("cache")
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update(processes.QUIET | server.QUIET_CLIENT)
    os.environ["PREFECT_PROFILES_PATH"] = str(cache / "no-profiles.toml")
    os.environ["BITROUTER_HOME"] = str(cache / "empty")
    os.environ["BENCHGATE_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["BENCHGATE_CACHE"] = str(cache)
    os.environ["BENCHGATE_TRUST_COMMANDS"] = "1"  # the tests write their specs themselves
    if "PYTEST_XDIST_WORKER" in os.environ:  # Harbor is asked each question once, not once for each worker
        (answers := tmp_path_factory.getbasetemp().parent / "answers").mkdir(exist_ok=True)
        (cache / "harbor").symlink_to(answers)
    os.environ["BENCHGATE_TEMPLATE_REPO"] = str(cache / "no-such-repository")
    os.environ["BENCHGATE_TOP50_UPSTREAM"] = "http://127.0.0.1:9/VERSION"
    os.environ["PRB_SUBMIT_URL"] = "http://127.0.0.1:9/submit"
    os.environ["PROVIDER_KEY"] = "sk-planted-provider-key-0123456789"
    return tools


@pytest.fixture(scope="session")
def prefect(isolated):
    """One real server for the session. The command line finds it through PREFECT_API_URL."""
    port = processes.free_port()
    with server.started("127.0.0.1", port, server.UNATTENDED) as wait:
        wait()
        os.environ.update(server.settings(f"http://127.0.0.1:{port}/api"))
        yield os.environ["PREFECT_API_URL"]


@pytest.fixture(scope="session")
def warm_harbor(isolated):
    return warm_harbor_command()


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
def warmed(bench, warm_harbor):
    """Makes `bench` use the warm Harbor, which saves some ten seconds of each launch."""
    bench.harbor = warm_harbor


@pytest.fixture
def shared():
    """Real files made by other people."""
    return SHARED
