"""10,000 metered turns in flat memory.

A matrix of 1,000 questions x 10 repetitions runs at concurrency 4 in a process of its own, without Prefect,
against the simulated router, whose records it joins as it goes. Its resident memory is read after a tenth
of the turns and after the last. The report, which holds a row for each trial, is measured apart. The baseline
sends as many requests from a bare httpx loop, with no ledger, journal or grading.

Alone: PYTHONPATH=tests python benchmarks/turns.py
"""

import json
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from measure import ROOT, Row, scaled, timed

from benchgate.lifecycle import finish_run
from benchgate.matrix import collect
from benchgate.util import processes
from support.matrices import Matrix, Models

REPETITIONS, CONCURRENCY, FLAT_MB = 10, 4, 3


def resident_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6


def metered(folder: Path) -> dict[str, float]:
    matrix, done, seen = Matrix(folder, None), threading.Event(), []
    plan = matrix.plan()

    def watch() -> None:
        while not done.wait(0.05):
            finished = matrix.execution.progress.current.finished if matrix.execution else 0
            if plan.trials // 10 <= finished < plan.trials:
                seen[1:] = [(finished, resident_mb(), time.perf_counter())]  # the first and the latest

    threading.Thread(target=watch).start()
    try:
        assert not matrix.go(plan)
    finally:
        done.set()
    first, last = seen
    figures, failure = finish_run.record(matrix.run, collect.study(matrix.run), collect.study)
    assert not failure and figures["routes"][0]["traffic"]["join"]["with_record"] == plan.trials
    return {"early_mb": first[1], "late_mb": last[1], "rate": (last[0] - first[0]) / (last[2] - first[2])}


def bare(url: str, turns: int) -> float:
    body = {"model": "@strong", "messages": [{"role": "user", "content": "What is 1001 plus 7000?"}]}

    def work(_: int) -> None:
        for _ in range(turns // CONCURRENCY):
            client.post(f"{url}/v1/chat/completions", json=body).raise_for_status().json()

    with httpx.Client(trust_env=False) as client, ThreadPoolExecutor(CONCURRENCY) as pool:
        began = time.perf_counter()
        list(pool.map(work, range(CONCURRENCY)))
        return turns / (time.perf_counter() - began)


def rows(folder: Path) -> Iterator[Row]:
    questions = scaled(1_000)
    turns, env = questions * REPETITIONS, processes.child_env({"PYTHONPATH": str(ROOT / "tests")})
    (records := folder / "records.jsonl").touch()
    with Models(records) as models:
        Matrix(folder, models).spec(
            questions, repetitions=REPETITIONS, concurrency=CONCURRENCY, ceiling_usd=50
        )
        whole = timed([sys.executable, __file__, "metered", folder], env=env)
        plain = float(timed([sys.executable, __file__, "bare", models.url, str(turns)], env=env).output)
    found = json.loads(whole.output.splitlines()[-1])
    yield Row(
        f"Memory over {turns:,} metered turns",
        f"grows under {FLAT_MB} MB",
        f"{found['early_mb']:.1f} MB after {turns // 10:,}, {found['late_mb']:.1f} MB after the last; "
        f"{found['rate']:,.0f} turns/s; {whole.peak_mb:.0f} MB for the report",
        f"bare httpx: {plain:,.0f} requests/s",
        found["late_mb"] - found["early_mb"] < FLAT_MB,
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["metered", where]:
            print(json.dumps(metered(Path(where))))
        case ["bare", url, turns]:
            print(bare(url, int(turns)))
        case _:
            with tempfile.TemporaryDirectory() as scratch:
                print(*rows(Path(scratch)), sep="\n")
