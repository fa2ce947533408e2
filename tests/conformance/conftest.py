"""These tests need the real programs. One that is missing fails them; nothing here skips."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from benchgate.router import binary
from benchgate.util import files
from support import buckets
from support.bench import Bench, use_installed_compose
from support.configs import running


def pytest_collection_modifyitems(items):
    """Files of many short tests go last, so that the workers finish together."""
    items.sort(key=lambda item: item.path.name in ("test_aws_plan.py", "test_reach.py"))


@pytest.fixture(scope="session", autouse=True)
def bro(isolated):
    (files.cache() / "tools").symlink_to(isolated)
    use_installed_compose()
    found = binary.find()
    assert found and found.version == binary.PINNED, "run `make conformance`, which installs BitRouter"
    return found


@pytest.fixture
def browser():
    assert shutil.which("chromium"), "run `make conformance`, which installs Chromium"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@pytest.fixture
def own_router(bro, provider, warm_harbor, monkeypatch):
    """Starts a BitRouter as its user would. Gives a bench in its folder, whose path must be short."""
    with ExitStack() as stack:
        bench = Bench(Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))), provider)
        bench.harbor = warm_harbor

        def start(config, policy_lock=None):
            if policy_lock:
                bench.write("policy-lock.yaml", policy_lock)
            database = f"sqlite://{bench.folder}/bitrouter.db"
            url, key = stack.enter_context(running(bro, bench.folder, config, database))
            monkeypatch.setenv("BITROUTER_API_KEY", key)
            return bench, {"url": url, "key": "env:BITROUTER_API_KEY", "records": "./bitrouter.db"}

        yield start


@pytest.fixture(scope="session")
def s3(bro):
    with buckets.running() as server:
        yield server


@pytest.fixture
def link(s3, monkeypatch):
    """This process, and each command that it starts, reaches the S3 server through this link."""
    with buckets.Link(s3) as made:
        for name, value in buckets.settings(made.url).items():
            monkeypatch.setenv(name, value)
        yield made
