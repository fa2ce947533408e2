"""The change to the router, applied and undone on a live BitRouter by the commands that ship/ gives."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
import yaml

from benchgate.benchmark import hand_over
from benchgate.errors import BadInput
from benchgate.operations import apply, sources
from benchgate.operations.specs import load
from benchgate.results.outcomes import RouteResults
from benchgate.router import binary, config, lenient, probe
from benchgate.util import processes
from support import configs, played
from support.bench import Bench, cli, router_config
from support.provider import until
from support.upstreams import NO_ROUTER, direct

pytestmark = pytest.mark.usefixtures("warmed")
CHEAP_FIRST = {"economy": "simulated:small", "strong": "simulated:large"}


@pytest.fixture
def bench(provider):
    """The router's sockets lie beside its config, so the path is short."""
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="my b") as folder:
        yield Bench(Path(folder), provider)


def users_config(provider, **sections):
    own = router_config(provider.url)
    own["server"] = {"listen": f"127.0.0.1:{processes.free_port()}", "skip_auth": True}
    own["providers"]["simulated"]["models"][1] |= {
        "capabilities": ["reasoning", "tools"],
        "reasoning_effort": {"levels": ["low", "high"]},
    }
    return own | sections


def shipped(bench, route, own=None, entry="@strong", **candidates):
    """Hand over a candidate. The user's file has a comment at its top."""
    candidates = {"models": ["simulated:small"]} | candidates
    own = own or users_config(bench.provider)
    bench.launched(own, intent="comparison", routes={"now": entry}, candidates=candidates, ceiling_usd=20)
    file = bench.folder / "bitrouter.yaml"
    file.write_text("# Our router.\n" + file.read_text())
    run = played.approve(bench, "run")
    handed = hand_over.write(run, [RouteResults(route)])
    assert handed.config, handed.sentence
    return run, file


@pytest.fixture
def shell(bro, bench):
    """Runs commands as the user would, with `bro` and `benchgate` on PATH. Stops the router at the end."""
    path = os.pathsep.join([str(Path(bro.command[0]).parent), str(Path(sys.executable).parent), os.defpath])
    kept = {name: os.environ[name] for name in ("PROVIDER_KEY", "BENCHGATE_HOME", "BENCHGATE_CACHE")}
    env = processes.QUIET | kept | {"PATH": path, "HOME": str(bench.folder)}

    def run(commands):
        done = subprocess.run(["sh", "-ec", commands], env=env, cwd=bench.folder, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()

    yield run
    subprocess.run(["bro", "stop", "-c", bench.folder / "bitrouter.yaml"], env=env, capture_output=True)


def served(bench, url, entry, topic):
    """Hold a conversation of three requests. Returns the model and the effort that served each."""
    until(lambda: probe.is_up(url))
    messages = [{"role": "user", "content": f"Tell me of {topic}."}]
    before = len(bench.provider.seen)
    for _ in range(3):
        reply = httpx.post(
            f"{url}/v1/chat/completions", json={"model": entry, "messages": messages}, timeout=60
        )
        assert reply.status_code == 200, reply.text
        messages += [reply.json()["choices"][0]["message"], {"role": "user", "content": "Go on."}]
    bodies = [seen.body for seen in bench.provider.seen[before:] if "messages" in seen.body]
    return [" ".join(filter(None, [body["model"], body.get("reasoning_effort")])) for body in bodies]


def with_a_router(bench):
    routers = {"coding": {"selection": {"kind": "model", "model": "simulated:large"}}}
    return users_config(bench.provider, routers=routers)


def with_a_policy(bench):
    own = users_config(bench.provider, policy={"path": "./locks/ours.yaml"})
    own["presets"]["strong"]["policy"] = "auto"
    bench.write("locks/ours.yaml", configs.lock({"strong": "simulated:large"}))
    bench.write("learned.yaml", configs.lock(CHEAP_FIRST))
    return own


def with_a_decision_model(bench):
    decides = {"model": "dm", "base_url": bench.provider.url, "api_key_env": "PROVIDER_KEY"}
    decides["pricing"] = {"input_usd_per_million": 0.05, "output_usd_per_million": 0.1}
    return users_config(bench.provider, decision_model=decides)


KINDS = {
    "alone": ("small-only", None, "@strong", {}, ["small"] * 3),
    "effort": ("small-low", None, "@strong", {"efforts": ["low"]}, ["small low"] * 3),
    "escalating": ("small-first-2", None, "@strong", {"escalate_after": [2]}, ["small", "small", "large"]),
    "by role": ("small-by-role", with_a_decision_model, "@strong", {}, ["large", "small", "small"]),
    "lock": ("lock-1", with_a_policy, "@strong", {"models": [], "locks": ["./learned.yaml"]}, ["small"] * 3),
    "router": ("small-only", with_a_router, "bitrouter/coding", {}, ["small"] * 3),
    "model by name": ("small-only", None, "simulated:large", {}, ["small"] * 3),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_candidate_is_applied_and_undone_on_a_live_router(bench, shell, kind):
    route, make, entry, candidates, models = KINDS[kind]
    run, file = shipped(bench, route, make and make(bench), entry, **candidates)
    before = {path: path.read_bytes() for path in bench.folder.glob("**/*.yaml") if "runs" not in path.parts}
    url = "http://" + yaml.safe_load(file.read_text())["server"]["listen"]
    applying, undoing, *_ = re.findall(r"(?s)```sh\n(.*?)```", (run.ship / "README.md").read_text())
    shell("bro start -c bitrouter.yaml")
    assert served(bench, url, entry, "the past") == ["large"] * 3

    shell(applying)
    asked = json.loads((run.ship / "change.json").read_text())["entry"]
    assert served(bench, url, asked, "the present") == models

    shell(undoing)
    assert served(bench, url, entry, "the future") == ["large"] * 3
    after = {path: path.read_bytes() for path in bench.folder.glob("**/*.yaml") if "runs" not in path.parts}
    assert after == before


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


LATER = "presets:\n  mine: {model: 'simulated:small'}  # added on Monday\n"


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_later_edit_survives_the_change_and_its_undoing(bench, when):
    run, file = shipped(bench, "small-first-3", escalate_after=[3])
    edited = file.read_text().replace("presets:\n", LATER)
    if when == "before":
        edit(file, "presets:\n", LATER)
    apply.apply(run.ship)
    if when == "after":
        edit(file, "presets:\n", LATER)
    assert LATER in file.read_text()
    assert config.load(file).main["presets"]["strong"]["policy"] == "strong-benchgate"

    apply.undo(run.ship)

    assert file.read_text() == edited
    assert not (bench.folder / "policy-lock.yaml").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("model: simulated:large", "model: small-first", "edited at presets.strong.model"),
        ("  strong:\n", "  sturdy:\n", "edited at presets.strong"),
        (
            "  strong:\n",
            "  strong:\n    params: {temperature: 2}\n",
            "would not route as it did.*temperature",
        ),
        ("- id: small\n", "- id: small\n      provider_model_id: tiny\n", "would not route as it did.*tiny"),
        ("  strong:\n", "  strong: &shared\n", "anchor or alias"),
    ],
)
def test_a_change_that_no_longer_fits_writes_nothing(bench, old, new, cause):
    run, file = shipped(bench, "small-low", efforts=["low"])
    edit(file, old, new)
    if "&shared" in new:
        edit(file, "  thrifty:\n", "  copy: *shared\n  thrifty:\n")
    before = file.read_bytes()
    with pytest.raises(BadInput, match=cause):
        apply.apply(run.ship)
    assert file.read_bytes() == before
    assert not (bench.folder / "policy-lock.yaml").exists()


def test_an_undo_that_would_break_a_later_edit_is_refused(bench):
    run, file = shipped(bench, "small-low", efforts=["low"])
    apply.apply(run.ship)
    edit(file, "presets:\n", "presets:\n  mine: {model: 'simulated:small', policy: strong-benchgate}\n")
    with pytest.raises(BadInput, match=r"presets\.mine\.policy. names the policy"):
        apply.undo(run.ship)


def test_applying_twice_is_undone_once(bench):
    run, file = shipped(bench, "small-only")
    original = file.read_bytes()
    assert cli("apply", run.folder, "--json").json["written"] == [str(file)]
    assert "already has the change" in cli("apply", run.ship).out
    assert cli("apply", run.folder, "--undo").code == 0
    assert file.read_bytes() == original


def test_a_change_can_be_undone_after_it_was_withdrawn(bench):
    run, file = shipped(bench, "small-only")
    original = file.read_bytes()
    apply.apply(run.ship)
    hand_over.withdraw(run)
    assert cli("apply", run.ship, "--undo").code == 0
    assert file.read_bytes() == original


def test_a_change_is_made_in_another_checkout_and_undone_on_another_machine(bench, monkeypatch, tmp_path):
    run, file = shipped(bench, "small-first-3", escalate_after=[3])
    theirs = Path(shutil.copy(file, tmp_path / "router.yaml"))
    apply.apply(run.ship, theirs)
    assert config.load(theirs).lock
    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path / "another home"))
    apply.undo(run.ship, theirs)
    assert theirs.read_text() == file.read_text()


def test_an_undo_gives_a_variable_back(bench, monkeypatch):
    monkeypatch.setenv("STRONG", "simulated:large")
    own = users_config(bench.provider)
    own["presets"]["strong"]["model"] = "${STRONG}"
    run, file = shipped(bench, "small-only", own)
    apply.apply(run.ship)
    edit(file, "presets:\n", LATER)
    apply.undo(run.ship)
    assert yaml.safe_load(file.read_text())["presets"]["strong"]["model"] == "${STRONG}"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_a_file_keeps_its_encoding_its_mode_and_its_links(bench, encoding, newline):
    run, file = shipped(bench, "small-only")
    text = file.read_text()
    real = file.rename(bench.folder / "real.yaml")
    real.write_text(text, encoding=encoding, newline=newline)
    real.chmod(0o640)
    file.symlink_to(real)
    apply.apply(run.ship)
    wanted = text.replace("model: simulated:large", "model: 'simulated:small'").replace("\n", newline)
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (wanted.encode(encoding), 0o640)
    assert file.is_symlink()


def test_a_config_that_is_json_stays_json(bench):
    run, file = shipped(bench, "small-low", efforts=["low"])
    file.write_text(json.dumps(yaml.safe_load(file.read_text()), indent="\t"))
    apply.apply(run.ship)
    assert json.loads(file.read_text())["presets"]["strong"]["policy"] == "strong-benchgate"


def test_a_winner_in_another_file_of_the_users_is_applied_less_its_deployment(bench):
    own = users_config(bench.provider)
    other = users_config(bench.provider, database={"url": "sqlite://./trial.db"})
    other["presets"]["strong"]["model"] = "simulated:small"
    bench.write("other.yaml", other)
    routes = {
        "now": "@strong",
        "other": {"model": "@strong", "routing": {"config": "other.yaml", "template": False}},
    }
    bench.launched(own, intent="comparison", routes=routes)
    run = played.approve(bench, "run")
    hand_over.write(run, [RouteResults("other")])
    apply.apply(run.ship)
    own["presets"]["strong"]["model"] = "simulated:small"
    assert yaml.safe_load((bench.folder / "bitrouter.yaml").read_text()) == own


def test_a_winner_on_the_users_own_router_gets_its_agents_settings_and_a_watch(bench, monkeypatch):
    monkeypatch.setenv("OFFICE_KEY", "a-key-of-the-office")
    endpoint = {"url": bench.provider.url, "key": "env:OFFICE_KEY"}
    bench.spec(intent="comparison", routes={"strong": "@strong", "thrifty": "@thrifty"}, endpoint=endpoint)
    run = played.approve(bench, "run")

    assert hand_over.write(run, [RouteResults("thrifty")]).config is None

    agent = yaml.safe_load((run.ship / "terminus-2/job.yaml").read_text())["agents"][0]
    assert (agent["model_name"], agent["model_api_key_name"]) == ("@thrifty", "OFFICE_KEY")
    assert agent["env"] == {"OPENAI_BASE_URL": f"{bench.provider.url}/v1"}
    assert load(run.ship / "watch.yaml").routing.declared == ["sim:large", "sim:small"]


@pytest.mark.parametrize("removed", ["ship", "ship/bitrouter.yaml"])
def test_no_config_is_named_once_it_is_gone(bench, removed):
    run, _ = shipped(bench, "small-only")
    assert sources.of_run(run).handed_over["small-only"].config
    (run.folder / removed).rename(bench.folder / "gone")
    assert not any(handed.config for handed in sources.of_run(run).handed_over.values())


def test_a_candidate_that_beats_a_direct_baseline_is_applied_and_watched_with_its_agent(bench, provider):
    (bench.folder / "AGENTS.md").write_text("Mind the zebra.")
    own = router_config("${BENCHGATE_SIMULATED_URL}")
    agent = {"name": "terminus-2", "kwargs": {"temperature": 0.3}}
    today = {
        "model": "large",
        "endpoint": {"provider": "simulated"},
        "agent": agent,
        "instructions": "AGENTS.md",
    }
    candidates = {"models": ["simulated:small"]}
    bench.launched(own, intent="comparison", routes={"today": today}, candidates=candidates, ceiling_usd=20)
    run = played.approve(bench, "run")
    hand_over.write(run, [RouteResults("small-only")])

    apply.apply(run.ship)

    assert (
        config.load(bench.folder / "bitrouter.yaml").main["presets"]["candidate"]["model"]
        == "simulated:small"
    )
    assert (run.ship / "terminus-2/instructions.md").read_text() == "Mind the zebra."
    bench.path = run.ship / "watch.yaml"
    watched = bench.plan().terms.cells[0].as_run_by("small-only").config
    assert watched["agents"][0]["kwargs"]["temperature"] == 0.3
    assert watched["extra_instructions"] == ["Mind the zebra."]


def test_a_direct_winner_is_watched_at_its_provider(bench, provider):
    routes = {name: direct(provider, "openai", name) for name in ("gpt-5.6-sol", "gpt-5.4-mini")}
    bench.spec(intent="comparison", routes=routes, ceiling_usd=90, **NO_ROUTER)
    run = played.approve(bench, "run")
    assert hand_over.write(run, [RouteResults("gpt-5.4-mini")]).config is None
    bench.path = run.ship / "watch.yaml"
    (route,) = bench.plan().terms.routers.routes
    assert (route.entry, route.api.url) == ("gpt-5.4-mini", provider.url)


@pytest.mark.alpha33
def test_a_winner_on_alpha_33_is_applied_in_that_releases_lock_and_says_what_it_drops(bench, provider):
    candidates = {"models": ["simulated:small"], "escalate_after": [2]}
    endpoint = {"launch": "local", "release": binary.LENIENT}
    bench.launched(intent="comparison", candidates=candidates, endpoint=endpoint, ceiling_usd=20)
    run = played.approve(bench, "run")
    hand_over.write(run, [RouteResults("small-first-2")])
    apply.apply(run.ship)
    assert config.load(bench.folder / "bitrouter.yaml").lock["lockfileVersion"] == lenient.LOCK_VERSION
    assert lenient.DROPS in (run.ship / "README.md").read_text()


def test_the_digest_is_the_same_wherever_bitrouter_is_installed(bench, bro, tmp_path, monkeypatch):
    bench.launched()
    before = bench.plan().digest
    (tmp_path / "bro").symlink_to(bro.command[0])
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    plan = bench.plan()
    assert (plan.terms.routers.binary.source, plan.digest) == ("on PATH", before)
