"""Keys in every place where people put them, and every way out of a real run."""

import gzip
import tarfile
from datetime import UTC, datetime

import pytest
import yaml

from benchgate.aws import bootstrap
from benchgate.benchmark import hand_over
from benchgate.results.outcomes import RouteResults
from benchgate.router.release import Archive
from benchgate.simulator.tasks import TASKS
from benchgate.spec.aws import Aws
from benchgate.util import files
from support import played
from support.bench import cli, router_config

pytestmark = pytest.mark.usefixtures("warmed")
MARK = "Zq8leak"
"""Every key here starts with it. No pattern of the audit knows it."""
COMMENTS = f"""\
# Authorization: "Bearer {MARK}-comment-1"
# api_key: ${{K:-{MARK}-comment-2}}
# the old one was {MARK}/comment/3
"""


@pytest.fixture
def leaky(bench, provider, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", f"{MARK}-variable")
    monkeypatch.setenv("PROVIDER_HOST", provider.url)
    own = router_config("${PROVIDER_HOST}")
    own["providers"]["simulated"]["headers"] = {"X-Team": f'${{UNSET_TEAM:-{MARK}: "header"}}'}
    transports = {
        "search": {"type": "http", "url": f"{provider.url}/mcp?apiKey=${{SEARCH_API_KEY}}"},
        "docs": {"type": "http", "url": f"{provider.url}/s/{MARK}-path/mcp"},
        "files": {"type": "stdio", "command": "true", "args": ["--api-key", f"{MARK}-flag", f"{MARK}-bare"]},
    }
    own["mcp_servers"] = {name: {"name": name, "transport": one} for name, one in transports.items()}
    bench.launched(own, chosen=TASKS[2:3], routes={"strong": "@strong"}, ceiling_usd=20)
    for path in (bench.path, bench.folder / "bitrouter.yaml"):
        path.write_text(COMMENTS + path.read_text())


def holding_a_key(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if MARK.encode() in path.read_bytes()]


def test_no_key_leaves_a_run(prefect, bench, provider, leaky, tmp_path):
    shown = [cli("plan", bench.path, form) for form in ("--json", "--markdown", "--details")]
    result = bench.run()
    assert result.code == 0, result.err
    assert hand_over.write(bench.last, [RouteResults("strong")]).config
    shown += [result, cli("report", bench.last.folder), cli("publish", bench.last.folder, "--json")]
    exported = cli("export", bench.last.folder, "--output", tmp_path / "run.tar.gz")
    assert exported.code == 0, exported.err
    with tarfile.open(tmp_path / "run.tar.gz") as tar:
        tar.extractall(tmp_path / "unpacked", filter="data")

    assert [one.out + one.err for one in shown if MARK in one.out + one.err] == []
    assert holding_a_key(bench.output, files.home(), tmp_path / "unpacked") == []
    assert "${SEARCH_API_KEY}" in (bench.last.ship / "bitrouter.yaml").read_text()
    assert {seen.headers["x-team"] for seen in provider.seen} == {f'{MARK}: "header"'}


@pytest.mark.parametrize("key", ["variable", "flag"])
def test_the_audit_knows_the_configs_keys(bench, leaky, key):
    run = played.approve(bench, "run")
    files.write_text(run.folder / "notes.txt", f"{MARK}-{key}")
    findings = cli("audit", run.folder, "--json").json["findings"]
    assert [finding["file"] for finding in findings if finding["level"] == "own"] == ["notes.txt"]


def test_user_data_holds_no_value(bench, leaky):
    authority = {
        "account": "123456789012",
        "region": "us-east-2",
        "profile": "p",
        "subnet": "subnet-0abc1234",
    }
    archive = Archive(version="1.0.0-alpha.35", url="https://example.com/bro.tar.xz", sha256="0" * 64)
    settings = bootstrap.settings(Aws(**authority), archive, {}, bench.plan().terms.routers)
    sent = gzip.decompress(bootstrap.user_data(settings, "token", datetime.now(UTC))).decode()
    assert MARK not in sent
    assert bench.provider.url not in settings["routers"]["routing-1"]["env"].values()


def test_a_winner_whose_config_is_withheld_is_watched_through_the_users_own_file(bench, leaky):
    run = played.approve(bench, "run")
    hand_over.write(run, [RouteResults("strong")])
    watch = yaml.safe_load((run.ship / "watch.yaml").read_text())
    assert watch["routing"]["config"] == str(bench.folder / "bitrouter.yaml")
