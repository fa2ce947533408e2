"""The matrix through the command line, with the real BitRouter, a real small model and real Harbor."""

import json
import os
import re
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import suppress

import httpx
import pytest

from benchgate.matrix import records
from benchgate.meter.pricing import Usage
from benchgate.router import evidence, variants
from benchgate.router.config import Config
from benchgate.simulator import tasks
from benchgate.simulator.provider import Provider
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.util import processes
from support.bench import ROOT, cli, environment, router_config
from support.matrices import Matrix, Models, write_sums
from support.peers import SearchService
from support.provider import until

LAUNCHED = {
    "workload": "matrix",
    "endpoint": {"launch": "local"},
    "routing": {"config": "bitrouter.yaml", "template": False},
    "ceiling_usd": 1,
}


def test_the_example_runs_with_no_key(prefect, bench):
    for name in ("sums.csv", "bitrouter.yaml"):
        shutil.copy(ROOT / "examples" / name, bench.folder)
    bench.path.write_text((ROOT / "examples" / "matrix.yaml").read_text().replace("../runs", "runs"))
    digest = cli("plan", bench.path, "--json").json["digest"]
    result = cli("run", bench.path, "--approve", digest, "--json")
    assert result.code == 0, result.err
    assert [row["n"] for row in result.json["matrix"]] == [60] * 3
    assert "Matrix (simulated)" in (bench.last.report / "report.html").read_text()


def test_three_routes_on_200_questions_are_killed_halfway_and_repeat_no_answered_call(prefect, bench):
    routes = {"strong": "@strong", "thrifty": "@thrifty", "cheap": "simulated:small"}
    release, held = threading.Event(), []
    with Models() as provider:
        provider.override = lambda body: (
            held.append(body) or (release.wait(600) and None) if len(provider.bodies) > 300 else None
        )
        bench.write("bitrouter.yaml", router_config(provider.url))
        # The seeds tell their calls apart.
        seeded = {name: {"profile": {"seed": n}} for n, name in enumerate(routes)}
        questions = str(write_sums(bench.folder / "sums.csv", 200))
        bench.write("spec.yaml", LAUNCHED | {"benchmarks": questions, "routes": routes, "cells": seeded})
        digest = cli("plan", bench.path, "--json").json["digest"]
        process = bench.start("run", bench.path, "--approve", digest, "--json")
        until(lambda: len(held) == 4 or process.poll() is not None, 600)
        process.kill()
        process.wait()
        before = records.path(bench.last).read_bytes()
        assert 250 < before.count(b"\n") <= 300
        provider.override = lambda body: None
        release.set()
        result = bench.resume()

    assert result.code == 0, result.err
    assert records.path(bench.last).read_bytes().startswith(before)
    sent = Counter((body["model"], body["seed"], str(body["messages"])) for body in provider.asked)
    repeated = {(seed, messages) for (_, seed, messages), times in sent.items() if times > 1}
    assert repeated == {(body["seed"], str(body["messages"])) for body in held}
    assert len({(body["seed"], str(body["messages"])) for body in provider.asked}) == 600
    calls = [call for call in bench.calls if call.phase == "run"]
    assert (len(calls), len({call.session for call in calls})) == (604, 600)
    assert not any(trial.fault == "ours" for trial in records.trials(bench.last))
    kept = evidence.kept(bench.last, "records")
    priced = [call for call in calls if call.kind == "computed"]
    assert len(priced) > 550 and all(call.cost == kept[call.id]["charge"] for call in priced)
    report = cli("report", bench.last.folder, "--json").json
    assert [route["trials"]["finished"] for route in report["routes"]] == [200] * 3
    assert report["routes"][1]["traffic"]["fallbacks"] > 0 and report["routes"][2]["errors"]


@pytest.fixture
def llama(isolated, tmp_path):
    folder, port = isolated / "local-model", processes.free_port()
    assert (folder / "model.gguf").exists(), "run `make conformance`, which installs llama.cpp and a model"
    options = f"--alias smol --host 127.0.0.1 --port {port} -c 2048 -np 1 -t 1 --metrics --offline"
    with (tmp_path / "llama.log").open("w") as log:
        server = subprocess.Popen(
            [os.path.realpath(folder / "llama-server"), "-m", folder / "model.gguf", *options.split()],
            stdout=log,
            stderr=log,
        )

    def is_up():
        assert server.poll() is None, (tmp_path / "llama.log").read_text()
        with suppress(httpx.TransportError):
            return client.get("/health").is_success
        return False

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            until(is_up, pause=0.5)
            yield client
    finally:
        server.kill()
        server.wait()


def test_a_real_models_tokens_are_counted_as_its_server_counts_them(llama, tmp_path):
    config = router_config(str(llama.base_url), ["chat_completions"])
    provider = config["providers"]["simulated"]
    provider["models"] = [provider["models"][1] | {"id": "smol"}]
    config = {"inherit_defaults": False, "registry": {"enabled": False}, "providers": {"local": provider}}
    (tmp_path / "bitrouter.yaml").write_text(json.dumps(config))
    capitals = {"Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid", "Egypt": "Cairo"}
    (tmp_path / "capitals.csv").write_text(
        "question,answer\n" + "".join(f"What is the capital of {k}?,{city}\n" for k, city in capitals.items())
    )
    spec = LAUNCHED | {
        "benchmarks": "capitals.csv",
        "routes": {"smol": "local:smol"},
        "cells": {"whole": {}, "streamed": {"profile": {"stream": True}}},
        "profile": {"instructions": "Be brief.", "temperature": 0, "max_tokens": 24},
        "concurrency": 1,
    }
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    matrix = Matrix(tmp_path, None)
    assert not matrix.go()

    usages = [call.usage for call in matrix.calls]
    counters = dict(re.findall(r"(?m)^llamacpp:(\w+) (\S+)", llama.get("/metrics").text))
    assert len(usages) == 2 + 8 and all(call.provider == "local" for call in matrix.calls)
    assert sum(usage.input for usage in usages) == float(counters["prompt_tokens_total"])
    assert sum(usage.output for usage in usages) == float(counters["tokens_predicted_total"])
    for shot in matrix.shots:
        prompt = llama.post("/apply-template", json={"messages": shot.messages[:2]}).json()["prompt"]
        assert shot.usage.prompt == len(llama.post("/tokenize", json={"content": prompt}).json()["tokens"])
        assert list(capitals.values())[int(shot.task) - 1] in shot.messages[-1]["content"]
    print(
        "tokens:",
        [sum(getattr(usage, name) for usage in usages) for name in ("input", "cache_read", "output")],
    )


@pytest.mark.parametrize("where", sorted({environment(), "docker"}))
def test_a_sandbox_cell_is_a_harbor_job_that_never_holds_the_gold(tmp_path, warm_harbor, where):
    def terminus(model, body):
        asked = re.search(r"What is (\d+) plus (\d+)", json.dumps(body))
        command = f"echo FINAL ANSWER: $(({asked[1]} + {asked[2]}))" if asked else "echo Paris"
        told = {"role": "system", "content": f"Run this command: `{command} > /app/answer.txt`"}
        return Provider().answer(model, {"messages": [told, *body["messages"]]})

    with Models(tmp_path / "records.jsonl") as provider:
        provider.records.touch()
        provider.answer = terminus
        sandbox = {"environment": where} | ({"image": tasks.IMAGE} if where == "docker" else {})
        sandbox |= {"command": warm_harbor} if warm_harbor else {}
        profile = {"harness": "terminus-2", "temperature": 0.25, "max_turns": 3}
        cell = {"backend": "sandbox", "sandbox": sandbox, "profile": profile}
        matrix = Matrix(tmp_path, provider).spec(1, cells={"agent": cell})
        assert not matrix.go()

    (shot,) = matrix.shots
    calls = [call for call in matrix.calls if call.session == shot.id]
    assert (shot.reward, shot.messages[-1]["content"]) == (1, "FINAL ANSWER: 8001")
    assert len(calls) >= 2 and matrix.report["routes"][0]["cost"]["usd"] == shot.cost / 1e6 > 0
    assert {body["temperature"] for body in provider.bodies} == {0.25}
    given = [path for path in matrix.run.folder.glob("sandbox/*/task/**/*") if path.is_file()]
    assert given and not any("8001" in path.read_text() for path in given)
    assert not list(matrix.run.folder.rglob("recording.cast"))  # its recorder would come from a registry


def test_each_repetition_of_a_tool_loop_escalates_at_the_same_request(tmp_path, monkeypatch):
    def searching_twice(body):
        if sum(message["role"] == "tool" for message in body["messages"]) == 2:
            return None
        query = {"query": f"take {len(provider.bodies)}"}
        return ScriptedAnswer(body["model"], Usage(input=100, output=10), tool=("web_search", query))

    with Models() as provider, SearchService() as service:
        monkeypatch.setenv("SEARCH_KEY", service.bearer)
        provider.override = searching_twice
        own = Config(main=router_config(provider.url))
        variants.escalating(own, "@strong", "simulated:small", "simulated:large", 2).write(tmp_path)
        search = {"url": service.url, "key": "env:SEARCH_KEY", "price_usd": 0.005}
        cells = {"it": {"search": "exa"}}
        settings = LAUNCHED | {"prices": None, "repetitions": 3, "concurrency": 1}
        assert not Matrix(tmp_path, provider).spec(1, cells=cells, search=search, **settings).go()
    assert [body["model"] for body in provider.asked] == ["small", "small", "large"] * 3
