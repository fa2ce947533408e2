"""Whole commands: their start, `plan` and `run` beside bare Harbor, and the test suite."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import yaml
from measure import BENCHGATE, ROOT, Row, Timing, in_turns, scaled, timed

from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor import agents, jobconfig, launcher
from benchgate.infra.prefect import server
from benchgate.runs.plan import Plan
from benchgate.simulator.tasks import TASKS
from benchgate.util import files, processes
from support.bench import Bench
from support.provider import Provider

_PLAN_BY_API = "import sys; from benchgate import api; print(api.plan(sys.argv[1])['digest'])"


def _bare_harbor(bench: Bench, plan: Plan, job: Path, *flags: str) -> Timing:
    """Harbor's own command, on the plan's own job config, straight to the provider."""
    terms = HarborTerms.of(plan)
    (cell,), (route,) = terms.cells, terms.routers.routes
    config = job.with_suffix(".json")
    config.write_text(json.dumps(jobconfig.for_job(cell.config, route.entry, job)))
    env = launcher.environment(terms.harbor) | agents.variables(cell.agent, bench.provider.url, "none")
    command = [BENCHGATE.with_name("harbor"), "run", "--config", config, "--yes", *flags]
    return timed(command, env=processes.child_env(env), cwd=bench.folder)


def start(folder: Path) -> Iterator[Row]:
    with Provider(folder / "records.jsonl") as provider:
        spec = Bench(folder, provider).spec(ceiling_usd="lots")
    env = os.environ | {"PREFECT_HOME": str(folder / "prefect")}
    usage, error, prefect = in_turns(
        partial(timed, [BENCHGATE, "--help"]),
        partial(timed, [BENCHGATE, "plan", spec], code=2),
        partial(timed, [sys.executable, "-c", "from prefect import flow"], env=env),
        times=5,
    )
    baseline = f"importing Prefect {prefect.seconds:.2f} s"
    for what, ours, most in (("`--help`", usage, 0.25), ("A spec error", error, 1)):
        share = ours.seconds / prefect.seconds
        yield Row(what, f"at most {most}x", f"{ours.seconds:.2f} s ({share:.2f}x)", baseline, share <= most)


def plan(folder: Path) -> Iterator[Row]:
    with Provider(records := folder / "records.jsonl") as provider:
        records.touch()
        (bench := Bench(folder, provider)).spec(TASKS)
        made = bench.plan()
        ours, bare = in_turns(
            partial(timed, [BENCHGATE, "plan", bench.path]),
            partial(_bare_harbor, bench, made, folder / "bare", "--dry-run"),
            times=3,
        )
    assert made.digest[:12] in ours.output
    ratio = ours.seconds / bare.seconds
    yield Row(
        "`plan`",
        "at most 1.2x",
        f"{ours.seconds:.1f} s ({ratio:.2f}x)",
        f"`harbor run --dry-run` {bare.seconds:.1f} s",
        ratio <= 1.2,
    )


def _race(folder: Path, models: int) -> Path:
    """Write the example's race, with three candidates for each of so many cheaper models."""
    config = yaml.safe_load((ROOT / "examples/bitrouter.yaml").read_text())
    listed = config["providers"]["simulated"]["models"]
    names = [f"small-{number}" for number in range(models)]
    listed += [listed[-1] | {"id": name} for name in names]
    spec = yaml.safe_load((ROOT / "examples/candidates.yaml").read_text())
    spec["candidates"] = {"models": [f"simulated:{name}" for name in names], "escalate_after": [1, 3]}
    files.write_text(folder / "bitrouter.yaml", yaml.safe_dump(config))
    files.write_text(folder / "race.yaml", yaml.safe_dump(spec))
    return folder / "race.yaml"


def race(folder: Path) -> Iterator[Row]:
    few = _race(folder / "few", 1)
    many = _race(folder / "many", 4)
    three, twelve, by_api = in_turns(
        partial(timed, [BENCHGATE, "plan", few, "--json"]),
        partial(timed, [BENCHGATE, "plan", many, "--json"]),
        partial(timed, [sys.executable, "-c", _PLAN_BY_API, many]),
        times=3,
    )
    assert "on 13 routes" in json.loads(twelve.output)["title"]
    assert by_api.output.strip() == json.loads(twelve.output)["digest"]
    ratio = max(twelve.seconds, by_api.seconds) / three.seconds
    yield Row(
        "`plan` of 12 candidates",
        "at most 2x",
        f"command {twelve.seconds:.1f} s, API {by_api.seconds:.1f} s ({ratio:.2f}x)",
        f"of 3 candidates {three.seconds:.1f} s",
        ratio <= 2,
    )


def job(folder: Path) -> Iterator[Row]:
    (records := folder / "records.jsonl").touch()
    port = processes.free_port()
    with Provider(records) as provider, server.started("127.0.0.1", port, {}) as wait:
        (bench := Bench(folder, provider)).spec(TASKS, attempts=scaled(50), ceiling_usd=200)
        made = bench.plan()
        wait()
        env = os.environ | server.settings(f"http://127.0.0.1:{port}/api")
        jobs = (folder / f"bare-{number}" for number in itertools.count())
        run = [BENCHGATE, "run", bench.path, "--approve", made.digest, "--again", "--json"]
        bare, ours = in_turns(
            lambda: _bare_harbor(bench, made, next(jobs)), partial(timed, run, env=env), times=3
        )
    rewards = [
        [json.loads(path.read_text())["verifier_result"]["rewards"]["reward"] for path in paths]
        for paths in (folder.glob("bare-0/*/result.json"), bench.last.jobs.glob("*/*/result.json"))
    ]
    assert len(rewards[0]) == made.trials and sorted(rewards[0]) == sorted(rewards[1])
    ratio = ours.seconds / bare.seconds
    yield Row(
        f"A {made.trials}-trial job through `benchgate run`, smoke included",
        "at most 1.10x",
        f"{ours.seconds:.1f} s ({ratio:.2f}x)",
        f"`harbor run` {bare.seconds:.1f} s",
        ratio <= 1.10,
    )


def test(folder: Path) -> Iterator[Row]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "ARGS"))}
    suite = timed(["make", "test"], env=env, cwd=ROOT)  # without our own ARGS, which make would pass on
    passed = re.findall(r"\d+ passed", suite.output)[-1]
    yield Row("`make test`", "under 5 minutes", f"{suite.seconds:.0f} s, {passed}", "", suite.seconds < 300)
