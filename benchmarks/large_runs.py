"""The commands that read a run's folder, on a run of 450 trials and 20,000 calls, and on ten times that."""

import json
import os
import random
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from measure import BENCHGATE, Row, Timing, in_turns, scaled, timed
from steps import trajectory

from benchgate.lifecycle import finish_run
from benchgate.meter.ledger import Call, Ledger
from benchgate.meter.pricing import Usage
from benchgate.operations import sources
from benchgate.results import observations
from benchgate.router import evidence, records
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.simulator import tasks
from benchgate.util import files
from support.bench import Bench
from support.provider import RATES, Provider

TASKS, ATTEMPTS, CALLS = 45, 5, 44
MODELS = {"strong": "large", "thrifty": "small"}
PARSE = """
import json, pathlib, sys
run = pathlib.Path(sys.argv[1])
for path in (*run.glob("jobs/*/*/result.json"), *run.glob("jobs/*/*/agent/trajectory.json")):
    json.loads(path.read_bytes())
for path in (run / "ledger.jsonl", run / "router/records.jsonl"):
    for line in path.open("rb"):
        json.loads(line)
"""
PARSE_NIGHTS = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*/report/*.json"):
    json.loads(path.read_bytes())
"""


def _record(call: Call, model: str, usage: Usage) -> str:
    counts = {
        "prompt_tokens": usage.prompt,
        "cache_read_tokens": usage.cache_read,
        "completion_tokens": usage.output,
    }
    served = {"provider_id": "sim", "model_id": model, "usage_origin": "provider_reported"}
    return json.dumps({"request_id": call.id, "created_at": call.at, **served, **counts}) + "\n"


def finished_run(folder: Path, count: int, attempts: int = ATTEMPTS, calls: int = CALLS) -> Run:
    """Write a two-route run as Harbor, the meter and the router would leave it, and report it."""
    folder.mkdir()
    draw, result = random.Random(1), json.loads(Path(__file__).with_name("result.json").read_text())
    (steps := folder / "trajectory.json").write_text(trajectory())
    (source := folder / "records.jsonl").touch()
    with Provider(source) as provider:
        routes = {name: f"@{name}" for name in MODELS}
        (bench := Bench(folder, provider)).spec(
            chosen := tasks.numbered(count),
            intent="comparison",
            routes=routes,
            attempts=attempts,
            ceiling_usd=10**5,
        )
        plan, run = bench.plan(), Run(bench.output / folder.name)
    run.update(state="running", spec=str(bench.path), created_at=files.now())
    approval.claim(run, plan, flow_run="one", approver="the benchmark")
    with closing(Ledger(run.ledger, plan.budget)) as ledger, source.open("w") as recorded:
        for job, model in MODELS.items():
            for number, task in enumerate(chosen * attempts):
                (trial := run.jobs / job / f"{task.name}__{number:07}").joinpath("agent").mkdir(parents=True)
                result |= {"task_name": task.name, "trial_name": trial.name}
                result["task_checksum"] = files.digest(task.name)
                result["verifier_result"]["rewards"]["reward"] = float(draw.random() < 0.7)
                (trial / "result.json").write_text(json.dumps(result, indent=4))
                (trial / "agent/trajectory.json").hardlink_to(steps)
                for turn in range(calls):
                    usage = Usage(
                        input=draw.randint(300, 700), cache_read=500 * turn, output=draw.randint(50, 400)
                    )
                    ledger.reserve(
                        call := Call(job, "run", f"@{job}", 200_000, session=f"{trial.name}__agent")
                    )
                    ledger.settle(
                        call,
                        kind="computed",
                        cost=RATES[model].cost(usage),
                        usage=usage,
                        served=model,
                        provider="sim",
                        status=200,
                        latency_ms=900,
                    )
                    recorded.write(_record(call, model, usage))
    evidence.keep(run, plan.terms.routers)
    assert finish_run.record(run, sources.of_run(run), sources.of_run)[0]["comparisons"][0]["saving"] > 0.5
    return run


def _ratio(what: str, limit: float, ours: float, theirs: float, baseline: str) -> Row:
    return Row(
        what,
        f"at most {limit:g}x",
        f"{ours:.2f} s ({ours / theirs:.2f}x)",
        f"{baseline} {theirs:.2f} s",
        ours <= limit * theirs,
    )


def rows(folder: Path) -> Iterator[Row]:
    tiny, usual, large = (
        finished_run(folder / "tiny", 1, 1, 1),
        finished_run(folder / "usual", scaled(TASKS)),
        finished_run(folder / "large", scaled(10 * TASKS)),
    )
    for number in range(30):
        Run(
            Path(shutil.copytree(usual.folder, folder / "many" / f"run-{number}", copy_function=os.link))
        ).register()
    small, big, many = in_turns(
        *(partial(timed, [BENCHGATE, "status", *name]) for name in ([tiny.folder], [large.folder], [])),
        times=5,
    )
    assert many.output.count("completed") == 30
    yield _ratio("`status` of a large run", 1.5, big.seconds, small.seconds, "of a tiny run")
    yield _ratio("`status` of 30 usual runs", 1.5, many.seconds, small.seconds, "of a tiny run")
    for name, run in (("usual", usual), ("large", large)):
        ours, start, parse = in_turns(
            *(partial(timed, [BENCHGATE, "report", one.folder]) for one in (run, tiny)),
            partial(timed, [sys.executable, "-c", PARSE, run.folder]),
            times=3,
        )
        ratio = (ours.seconds - start.seconds) / parse.seconds
        yield Row(
            f"`report` of a {name} run",
            "at most 2x plus start-up, under 300 MB",
            f"{ours.seconds:.1f} s ({ratio:.1f}x), {ours.peak_mb:.0f} MB",
            f"parsing {parse.seconds:.2f} s, start-up {start.seconds:.2f} s",
            ratio <= 2 and ours.peak_mb < 300,
        )
    big, small = in_turns(
        *(partial(timed, [BENCHGATE, "explain", run.folder, "square-1"]) for run in (large, usual)), times=3
    )
    yield _ratio("`explain` of one task of a large run", 2, big.seconds, small.seconds, "of a usual run")


def _year_of(night: Run) -> None:
    """Put 364 more nights beside this one, each with its own luck and a fault in a hundred trials."""
    draw = random.Random(2)
    report = (night.report / "report.json").read_text()
    routes = observations.of_run(night, sources.of_run)
    for number in range(364):
        copy = Run(night.folder.with_name(f"night-{number:03}"))
        copy.update(**night.recorded() | {"created_at": files.now(), "flow_run": copy.id})
        files.write_text(copy.report / "report.json", report.replace('"night"', f'"{copy.id}"'))
        for route in routes:
            route["faults"] = draw.binomialvariate(route["trials"], 0.01)
            for task in route["tasks"].values():
                task["scores"] = [float(draw.random() < 0.7)]
                task["costs"] = [draw.lognormvariate(0, 0.4)]
        files.write_lines(copy.report / observations.FILE, [{"routes": routes}])


def history(folder: Path) -> Iterator[Row]:
    def year(night: Run) -> Timing:
        timing = timed([BENCHGATE, "history", night.folder.parent, "--json", "--output", folder])
        assert len(json.loads(timing.output)["history"]) == 2 * 365
        return timing

    usual = finished_run(folder / "night", scaled(89), attempts=1)
    alone = Path(shutil.copytree(usual.folder, folder / "alone/night"))
    _year_of(usual)
    ours, one = in_turns(partial(year, usual), partial(timed, [BENCHGATE, "report", alone]), times=3)
    yield _ratio("`history` of 365 nights, with its page", 2, ours.seconds, one.seconds, "`report` of one")

    (folder / "large").mkdir()
    large = finished_run(folder / "large/night", scaled(1000), attempts=1, calls=1)
    _year_of(large)
    ours, parse = in_turns(
        partial(year, large),
        partial(timed, [sys.executable, "-c", PARSE_NIGHTS, large.folder.parent]),
        times=3,
    )
    yield Row(
        "`history` of 1,000 tasks over 365 nights",
        "under 300 MB",
        f"{ours.peak_mb:.0f} MB, {ours.seconds:.1f} s",
        f"parsing its files {parse.seconds:.1f} s",
        ours.peak_mb < 300,
    )


def poll(folder: Path) -> Iterator[Row]:
    seconds = []
    for lines in (scaled(20_000), scaled(200_000)):
        line = partial(_record, model="large", usage=Usage(input=500, output=100))
        (path := folder / f"{lines}.jsonl").write_text(line(Call("job", "run", "entry", 1)) * lines)
        follower, times = records.Follower(str(path)), []
        follower.fetch(ids=["none"])
        for _ in range(200):
            with path.open("a") as file:
                file.write(line(call := Call("job", "run", "entry", 1)))
            began = time.perf_counter()
            assert follower.fetch(ids=[call.id])
            times.append(1000 * (time.perf_counter() - began))
        seconds.append(sorted(times)[100])
    yield Row(
        "One poll of 200,000 records in JSON Lines",
        "at most 1.5x",
        f"{seconds[1]:.2f} ms",
        f"of 20,000, {seconds[0]:.2f} ms",
        seconds[1] <= 1.5 * seconds[0],
    )
