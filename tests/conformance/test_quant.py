"""The quant arena against the real things: vectorbt, Docker, Prefect, BitRouter and Chromium."""

import json
import shutil
import signal
from contextlib import suppress

import psutil
import pytest
from pytest import approx

from benchgate.errors import BadInput
from benchgate.infra import plans
from benchgate.meter import ledger
from benchgate.quant import baselines, data, sandbox, simulated, synthetic
from benchgate.quant.contract import Rejected
from benchgate.quant.notebook import Notebook
from benchgate.quant.settings import Sandbox
from benchgate.runs import registry
from benchgate.util import processes
from support.bench import ROOT, cli, router_config
from support.provider import until
from support.quant import LOSER, WINNER, Campaign, Models, played, small_market, what_works_inside

pytestmark = pytest.mark.xdist_group("quant")
IMAGE = "benchgate-python:1"


def test_the_backtester_agrees_with_vectorbt(isolated, tmp_path):
    python = isolated / "vectorbt" / "bin" / "python"
    assert python.exists(), "run `make conformance`, which installs vectorbt"
    data.write(market := synthetic.in_sample(), tmp_path)
    command = [python, "-I", ROOT / "tests/support/vectorbt_peer.py", tmp_path]
    theirs = json.loads(processes.output(command, "vectorbt", env={"NUMBA_DISABLE_JIT": "1"}, timeout=900))
    ours = {name: result.figures() for name, result in baselines.run(market, 15).items()}
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert ours[name]["sharpe"] == approx(theirs[name]["sharpe"], abs=0.001)
        assert ours[name] == approx(theirs[name], rel=0.01)


def test_docker_isolates_and_limits_a_strategy_too(tmp_path, monkeypatch):
    box = sandbox.find(Sandbox(kind="docker", image=IMAGE, cpu_seconds=3, memory_mb=64))
    assert what_works_inside(box, tmp_path, monkeypatch) == ["library"]
    market = small_market()
    assert played(WINNER, market, box, 0).equity[-1] == approx(market.close[-1, 2] / market.open[1, 2])
    for source, words in {
        "while True: pass": "time limit of 3 s",
        "kept = []\nwhile True: kept.append(str(len(kept)) * 20)": "memory limit of 64 MB",
        "while True: print('x' * 999)": "output limit",
    }.items():
        with pytest.raises(Rejected, match=words):
            played(source, market, box)
    assert processes.output(["docker", "ps", "-aq", "--filter", "name=benchgate-quant-"], "docker") == ""
    with pytest.raises(BadInput, match="docker pull benchgate-absent:1"):
        sandbox.find(Sandbox(kind="docker", image="benchgate-absent:1"))


def test_the_example_runs_with_no_key_and_its_winner_meets_the_holdout_once(prefect, tmp_path, browser):
    spec = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "quant.yaml"
    done = cli("run", spec, "--approve", plans.for_run(spec).digest, "--json")
    assert done.code == 0, done.err
    verdicts = [one["verdict"] for one in done.json["quant"]["candidates"]]
    assert verdicts == ["accepted", "rejected-leak", "rejected-no-edge", "rejected-leak"]

    run = registry.find(done.json["run_dir"])
    first, again, forced = (
        cli("quant", "certify", run.id, "c1", "--json", *more) for more in ([], [], ["--force"])
    )
    assert (first.code, again.code, forced.code) == (1, 4, 1)
    assert (first.json["first_day"], first.json["certified"]) == ("2024-07-01", False)
    assert "seen the holdout" in again.json["refused"] and forced.json["figures"] == first.json["figures"]
    looks = cli("quant", "notebook", run.id, "--json").json["certifications"]
    assert [len(look["forced"]) for look in looks] == [0, 1]
    assert "not certified (forced)" in cli("quant", "notebook", run.id).out
    assert cli("audit", run.folder).code == 0

    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((run.report / "report.html").as_uri())
    assert "synthetic market" in page.locator("h1").inner_text()
    assert page.get_by_role("img", name="Equity of").locator("polyline").count() == 3 + 3
    assert page.get_by_role("img", name="Excess Sharpe").locator("circle").count() == 3 * 8
    assert page.get_by_role("heading", name="Accepted candidates per dollar").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_campaign_killed_twice_repeats_only_the_call_under_way(prefect, bench, tmp_path):
    """Through the real BitRouter: killed once during an author's call, and once while a strategy runs."""
    slow = f"import time\ntime.sleep(1)\n{WINNER}"
    with Models(tmp_path / "records.jsonl") as models:
        bench.write("bitrouter.yaml", router_config(models.url, ["chat_completions"]))
        launched = {
            "endpoint": {"launch": "local"},
            "routing": {"config": "bitrouter.yaml", "template": False},
        }
        Campaign(bench.folder, models).spec(LOSER, WINNER, slow, simulated.CRASHES, prices=None, **launched)
        models.hold = lambda prompt: "This is try 2" in prompt
        process = bench.start("run", bench.path, "--approve", plans.for_run(bench.path).digest)
        until(lambda: process.poll() is not None or any(map(models.hold, models.prompts)))
        process.kill()
        assert (result := bench.finish(process)).code == -signal.SIGKILL, result.err
        models.release.set()

        offer = cli("resume", bench.last.folder, "--json")
        assert (offer.code, offer.json["remaining"]) == (3, {"plain": 3})
        process = bench.start("resume", bench.last.folder, "--approve", offer.json["digest"])
        until(lambda: process.poll() is not None or Notebook.of(bench.last).source_file("c3").exists())

        def sandboxed():
            with suppress(psutil.Error):
                children = psutil.Process(process.pid).children(recursive=True)
                return [child for child in children if "on_bar" in " ".join(child.cmdline())]

        left = until(sandboxed)
        process.kill()
        until(lambda: not any(map(alive, left)))

        done = bench.resume()
        assert done.code == 0, done.err
        found = Notebook.of(bench.last).candidates
        assert [(one.tried, one.verdict, one.fault) for one in found] == [
            (1, "rejected-no-edge", None),
            (2, "accepted", None),
            (3, "accepted", None),
            (4, "rejected-error", None),
        ]
        paid = [call for call in ledger.read(bench.last.ledger) if call.phase == "run"]
        assert len(paid) == len(models.prompts) == 1 + len(set(models.prompts)) == 1 + 4 + 3
        answered = [call.id for call in paid if not call.error]
        assert answered == [name for one in found for name in one.calls]
        assert cli("resume", bench.last.folder).code == 0 and len(models.prompts) == 8
