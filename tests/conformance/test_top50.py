"""The whole Top50 flow: the command line, Prefect, the meter, and a real container of our small checkout."""

import json
import signal
import subprocess
import tarfile
import uuid

import pytest

from benchgate.harbor import sandbox
from benchgate.infra import plans
from benchgate.lifecycle.resume_plan import ResumeOptions
from benchgate.meter import ledger
from benchgate.operations.specs import load
from benchgate.runs import registry
from benchgate.top50 import engine, planning
from benchgate.util import files
from support import top50
from support.bench import COMMAND, cli, router_config
from support.provider import until
from support.top50 import CALL, ID, KEY, ONE_CALL, TOKEN


def docker(*words):
    return subprocess.run(["docker", *map(str, words)], capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module")
def image():
    name = f"benchgate-top50-test:{uuid.uuid4().hex[:8]}"
    subprocess.run(["docker", "build", "-q", "-t", name, top50.CHECKOUT], check=True, capture_output=True)
    yield name
    docker("rmi", name)


@pytest.fixture(scope="module")
def pages(image, tmp_path_factory):
    return top50.registry_pages(image, tmp_path_factory.mktemp("registry"))


@pytest.fixture
def model():
    with top50.Model() as running:
        yield running


@pytest.fixture
def site(tmp_path, monkeypatch, prefect, pages, model):
    with top50.Upstream() as upstream:
        upstream.pages |= pages
        for name, value in upstream.env.items():
            monkeypatch.setenv(name, value)
        made = top50.Site(tmp_path, upstream, model.url)
        yield made
        docker("rmi", f"{made.published}:v0.6.0")


def containers(run):
    return docker("ps", "--all", "--quiet", f"--filter=label=benchgate.run={run.id}")


def preflight(site, *args, **changes):
    digest = planning.plan(load(site.spec(**changes))).digest
    done = cli("run", site.path, "--approve", digest, "--json", *args)
    assert done.json["run_dir"], done.err
    return done, registry.find(done.json["run_dir"])


def second_digest(run):
    return plans.for_resume(run, ResumeOptions()).digest


def episodes(run):
    return cli("resume", run.folder, "--approve", second_digest(run), "--json")


def approved(*command):
    offer = cli(*command, "--json")
    assert offer.code == 3, offer.err
    return cli(*command, "--json", "--approve", offer.json["digest"])


def test_an_official_run_passes_three_gates_and_ends_queued(site, model):
    (own_env := site.checkout / "submission.env").write_text("API_KEY=the-users-own\n")
    (earlier := site.checkout / "out/large-1/submission.json").parent.mkdir(parents=True)
    earlier.write_text("earlier")
    failures = [500, 429]
    script = {"episode 7": "BUG", "episode 41": "BUG", "episode 9": "CAPPED"}
    model.reply = lambda prompt: (
        failures.pop() if prompt == "episode 20" and failures else script.get(prompt, "no")
    )

    site.spec(intent="official")
    assert cli("run", site.path, stdin="no\n").code == 3
    assert not model.seen and not sandbox.has_image(f"{site.published}:v0.6.0")

    first, run = preflight(site, intent="official")
    assert (first.code, first.json["state"], first.json["claimed_bugs"]) == (0, "ready", None), first.err
    assert first.json["ceiling_usd"] == 508 * ONE_CALL / 1e6 and run.resume_command in first.err
    assert model.prompts == ["preflight"]

    assert cli("resume", run.folder, "--approve", first.json["digest"]).code == 3
    assert model.prompts == ["preflight"]
    second = approved("resume", run.folder)
    result, path = second.json, site.checkout / "out/large-2/submission.json"
    assert (second.code, result["state"], result["submission"]) == (0, "completed", str(path)), second.err
    assert (result["completed"], result["claimed_bugs"], result["verified_bugs"]) == (50, 2, None)
    assert result["rankable"] and result["validator"]["valid"] and result["image"] == "pulled"
    assert result["cap_hits"] == {
        "model_generations": 1,
        "shell_actions": 0,
        "pred_calls": 0,
        "solve_calls": 0,
    }
    assert result["spend_usd"] == 52 * CALL / 1e6 and result["served"] == {"large-2026-03-05": 52}
    assert {headers["authorization"] for _, headers in model.seen} == {f"Bearer {KEY}"}
    assert len({record.stem for record in run.approvals.iterdir()}) == 2
    assert not site.upstream.uploads and not containers(run)

    env_file = run.folder / ".private/submission.env"
    assert env_file.stat().st_mode & 0o077 == 0
    keys = [line.partition("=")[0] for line in env_file.read_text().splitlines()]
    assert keys == ["MODEL_NAME", "API_BASE", "API_KEY", "MSWEA_COST_TRACKING"]
    subprocess.run(["git", "init", "-q", site.folder], check=True)
    assert subprocess.run(["git", "-C", site.folder, "check-ignore", "-q", env_file]).returncode == 0
    assert (own_env.read_text(), earlier.read_text()) == ("API_KEY=the-users-own\n", "earlier")

    assert cli("checklist", run.folder).code == 0
    sent = approved("publish", run.folder)
    assert (sent.code, sent.json["state"], sent.json["submission_id"]) == (0, "queued", ID), sent.err
    assert site.upstream.uploads == [(TOKEN, json.loads(path.read_text()))]
    assert "queued as" in (run.report / "report.md").read_text()
    assert cli("top50", "upload", path).code == 4 and len(site.upstream.uploads) == 1

    entry = {"submission_id": ID[:8], "bugs_found": 1, "rankable": True}
    files.write_text(site.checkout / "site/results/large.json", json.dumps(entry))
    assert cli("report", run.folder, "--json").json["verified_bugs"] == 1

    bundle = site.folder / "bundle.tar.gz"
    assert cli("export", run.folder, "--output", bundle).code == 0
    with tarfile.open(bundle) as tar:
        shared = "".join(tar.extractfile(member).read().decode() for member in tar)
    printed = "".join(done.out + done.err for done in (first, second, sent))
    assert "answer-key" not in shared + printed
    kept = "".join(path.read_text() for path in run.folder.rglob("*") if path.is_file())
    assert not [secret for secret in (KEY, TOKEN, "bgm_") if secret in kept + printed]


def test_a_failed_preflight_ends_the_run(site, model):
    model.reply = lambda prompt: 404
    done, run = preflight(site)
    assert (done.code, done.json["state"], done.json["claimed_bugs"]) == (4, "stopped", None)
    assert "FAIL  model call" in done.err and "status 404" in done.err
    assert "bgm_" not in done.err + (run.folder / "logs/preflight.log").read_text()
    model.reply = lambda prompt: "fine now"
    again = cli("resume", run.folder)
    assert again.code == 2 and "did not pass" in again.err
    assert model.prompts == ["preflight"] and not list((site.checkout / "out").iterdir())


def test_an_outdated_checkout_stops_an_official_run_at_either_gate(site, model):
    _, run = preflight(site, intent="official")
    digest, next_digest = second_digest(run), planning.plan(load(site.path)).digest
    site.upstream.pages["/VERSION"] = b"v0.7.0\n"
    for command in (
        ["resume", run.folder, "--approve", digest],
        ["run", site.path, "--approve", next_digest],
    ):
        done = cli(*command)
        assert done.code == 4 and "at v0.6.0 where the latest is v0.7.0" in done.err
    assert model.prompts == ["preflight"]


def test_an_error_in_the_middle_keeps_the_checkpoint_and_is_not_zero_bugs(site, model):
    model.reply = lambda prompt: 500 if prompt == "episode 4" else "nothing"
    _, run = preflight(site)
    done = episodes(run)
    result = done.json
    assert (done.code, result["state"], result["completed"]) == (1, "failed", 3)
    assert (result["claimed_bugs"], result["rankable"], result["routes"]) == (None, False, [])
    assert result["run_error"] == "episode 4 infrastructure error: status 500"
    assert len(json.loads((site.checkout / "out/large-1/submission.json").read_text())["episodes"]) == 4
    assert "To continue" not in done.err and "0 bugs" not in (run.report / "report.html").read_text()
    assert cli("resume", run.folder).code == 2 and run.recorded()["state"] == "failed"
    assert cli("publish", run.folder).code == 4 and not site.upstream.uploads


def test_the_ceiling_holds_and_its_refusal_is_not_retried(site, model):
    _, run = preflight(site, ceiling_usd=0.15)
    done = episodes(run)
    assert (done.code, done.json["state"], done.json["claimed_bugs"]) == (4, "stopped", None)
    assert "ceiling of $0.15" in done.err and "To continue" not in done.err
    # Each call reserves its 8,192 tokens of output, about $0.084, which no longer fits after seven calls.
    assert len(model.seen) == 7 and done.json["completed"] == 5
    assert done.json["spend_usd"] == 7 * CALL / 1e6
    assert (run.folder / "logs/run.log").read_text().splitlines()[-2:] == ["episode 5: 200", "episode 6: 401"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_progress_is_shown_and_a_killed_run_leaves_its_checkpoint_and_no_container(site, model, number):
    model.reply = lambda prompt: (prompt == "episode 3" and model.release.wait(240) and "late") or "BUG"
    _, run = preflight(site)
    command = [*COMMAND, "resume", run.folder, "--approve", second_digest(run)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Episodes: 2/50" in line for line in process.stderr)
            live = cli("report", run.folder, "--json").json
            assert "still running" in live["headline"] and live["run_error"] is None
        finally:
            process.send_signal(number)
        process.communicate(timeout=240)
    assert process.returncode == (130 if number == signal.SIGINT else -9)
    assert "cannot continue" in cli("resume", run.folder).err
    until(lambda: not containers(run))
    report = files.read_json(run.report / "report.json")
    assert (report["completed"], report["claimed_bugs"], report["validator"]["valid"]) == (2, None, False)
    assert [call.open for call in ledger.read(run.ledger)] == [False] * 4 + [True]


def test_a_failed_pull_ends_an_official_run_and_a_private_one_builds_and_is_never_uploaded(site, model):
    del site.upstream.pages["/v2/runner/manifests/v0.6.0"]
    done, _ = preflight(site, intent="official")
    assert done.code == 1 and "Cannot pull" in done.err and not model.seen

    try:
        _, run = preflight(site)
        result = episodes(run).json
    finally:
        docker("rmi", "benchgate-top50-local:v0.6.0")
    assert (result["state"], result["image"], result["claimed_bugs"]) == ("completed", "built", 0)
    assert result["headline"].startswith("Local image")
    copy = site.file(json.loads((site.checkout / "out/large-1/submission.json").read_text()), "copy.json")
    for command in (["publish", run.folder], ["top50", "upload", copy, "--checkout", site.checkout]):
        refused = cli(*command, cwd=site.folder)
        assert refused.code == 4 and "only the published image" in refused.err
    assert not site.upstream.uploads


def test_direct_metering_discloses_that_spend_is_unknown(site, image):
    with top50.Model(engine.detect("docker", None).listen) as reachable:
        site.model_url = reachable.url
        _, run = preflight(site, metering="direct", image=image)
        done = episodes(run)
    assert (done.code, done.json["completed"], done.json["spend_usd"]) == (0, 50, None)
    assert {headers["authorization"] for _, headers in reachable.seen} == {f"Bearer {KEY}"}
    assert "no spend is seen" in " ".join(done.json["limits"])
    assert cli("audit", run.folder).code == 0


def test_a_real_bitrouter_serves_the_run_and_its_records_settle_the_ledger(site, provider, image):
    files.write_text(site.folder / "bitrouter.yaml", json.dumps(router_config(provider.url)))
    routing = {"config": "bitrouter.yaml", "template": False}
    first, run = preflight(site, model="@strong", endpoint="local", routing=routing, prices=None, image=image)
    assert first.code == 0, first.err
    done = episodes(run)
    assert (done.code, done.json["completed"]) == (0, 50), done.err
    assert done.json["served"] == {"simulated:large": 52}
    assert done.json["spend_usd"] == provider.tally / 1e6


def test_a_block_names_the_router(site, model):
    fields = [f"url={model.url}", "key=env:GATEWAY_KEY"]
    assert cli("block", "set", "endpoint", "top50-office", *fields).code == 0
    done = cli(
        "plan", site.spec(endpoint={"block": "top50-office"}, routing={"declared": ["large"]}), "--json"
    )
    routers = done.json["terms"]["routers"]
    assert (routers["url"], routers["key"]) == (model.url, "env:GATEWAY_KEY") and not model.seen


def test_a_file_in_hand_is_sent_once_and_a_timeout_is_not_retried(site):
    command = ["top50", "upload", site.file(top50.submission()), "--checkout", site.checkout]
    command += ["--output", site.output, "--timeout", "1"]
    answer, site.upstream.intake = site.upstream.intake, None
    lost = approved(*command)
    assert (lost.code, lost.json["state"]) == (1, "unknown") and "not retried" in lost.err
    assert cli(*command).code == 4 and len(site.upstream.uploads) == 1

    site.upstream.intake = answer
    sent = approved(*command, "--again")
    assert (sent.code, sent.json["state"], len(site.upstream.uploads)) == (0, "queued", 2)
    report = cli("report", sent.json["run_dir"], "--json").json
    assert (report["upload"], report["claimed_bugs"], report["verified_bugs"]) == ("queued", 2, None)
