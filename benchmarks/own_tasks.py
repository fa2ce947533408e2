"""Mining beside the work that it cannot avoid, and beside homefield if that is on PATH.

`python benchmarks/own_tasks.py REPOSITORY` times a repository of your own, in its proposed environments.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

from measure import BENCHGATE, ROOT, Row, Timing, in_turns, scaled, timed

from benchgate.mining import candidates, history
from benchgate.mining.checks import REPEATS
from benchgate.mining.git import open_repository

IMAGE = "benchgate-bench-mining:1"
_BARE_RUNS = f"""
cp /task/environment/* /tmp && sh /tmp/start.sh /tmp/start.patch
cp -r /task/tests /tests && . /tests/verify.sh
for patch in /task/solution/solution.patch /dev/null; do
  lay_out $patch
  for seed in $(seq {REPEATS}); do
    TIMEFORMAT=%R; {{ time PYTHONHASHSEED=$seed bash /tests/run.sh > /dev/null 2>&1; }} 2>&1
  done
done
true
"""


def import_history(path: Path, commits: Iterator[tuple[str, dict[str, bytes]]], merge_every: int = 0) -> None:
    """Make a repository with git fast-import. Some commits come in through a merge."""
    subprocess.run(["git", "init", "-q", "-b", "main", path], check=True)
    stream = []
    for number, (message, contents) in enumerate(commits, 1):
        is_merge = merge_every and number % merge_every == 0
        is_merged = merge_every and (number + 1) % merge_every == 0
        stream.append(f"commit refs/heads/{'side' if is_merged else 'main'}\nmark :{number}\n".encode())
        stream.append(f"committer A <a@localhost> {1_740_000_000 + number} +0000\n".encode())
        stream.append(f"data {len(message)}\n{message}\n".encode())
        if is_merged:
            stream.append(f"from :{number - 1}\n".encode())
            merged = contents
        if is_merge:
            stream.append(f"merge :{number - 1}\n".encode())
            contents = merged
        for name, data in contents.items():
            stream.append(f"M 644 inline {name}\ndata {len(data)}\n".encode() + data + b"\n")
    subprocess.run(
        ["git", "-C", path, "fast-import", "--quiet", "--force"], input=b"".join(stream), check=True
    )


def reading(folder: Path) -> Iterator[Row]:
    commits = scaled(50_000)
    chance = random.Random(1)

    def touched(number: int) -> dict[str, bytes]:
        module = f"part{chance.randrange(40)}/{{}}module{chance.randrange(50)}.py"
        names = [f"src/{module.format('')}", f"tests/{module.format('test_')}", f"docs/page{number % 90}.md"]
        return dict.fromkeys(chance.sample(names, chance.randint(1, 3)), f"VALUE = {number}\n".encode())

    import_history(folder / "long", ((f"Change {n}", touched(n)) for n in range(commits)), merge_every=5)

    def read_candidates() -> Timing:
        began = time.perf_counter()
        with open_repository(folder / "long") as repository:
            found = sum(not candidates.screen(change) for change in history.read_changes(repository, commits))
        return Timing(time.perf_counter() - began, 0, f"{found:,}")

    ours, git = in_turns(
        read_candidates, lambda: timed(["git", "-C", folder / "long", "log", "--name-only"]), times=5
    )
    yield Row(
        f"Read {commits:,} commits for candidates",
        "under 2x `git log --name-only`",
        f"{ours.seconds:.1f} s for {ours.output} candidates, {ours.seconds / git.seconds:.2f}x",
        f"{git.seconds:.1f} s",
        ours.seconds < 2 * git.seconds,
    )


def _shop(changes: int) -> Iterator[tuple[str, dict[str, bytes]]]:
    """A project with 20 MB of data, each of whose changes mends a function that has 40 tests."""
    source = "def price{0}(n):\n    return sum(range(n)) {1} {0}\n"
    test = (
        "import pytest\nfrom shop.price{0} import price{0}\n\n@pytest.mark.parametrize('n', range(40))\n"
        "def test_price{0}(n):\n    assert price{0}(n) == n * (n - 1) // 2 + {0}\n"
    )
    numbers = range(1, changes + 1)
    start = {f"shop/price{n}.py": source.format(n, "-").encode() for n in numbers}
    yield "Start", start | {"shop/__init__.py": b"", "data.bin": random.Random(1).randbytes(20 << 20)}
    for n in numbers:
        mended = {f"shop/price{n}.py": source.format(n, "+"), f"tests/test_price{n}.py": test.format(n)}
        yield (
            f"Price {n} subtracts its surcharge, which should be added",
            {k: v.encode() for k, v in mended.items()},
        )


def _bare_seconds(task: Path) -> float:
    """Time a task's test command alone, as often as mining runs it, in a container that is already up."""
    image = tomllib.loads((task / "task.toml").read_text())["metadata"]["mined_image"]
    command = [
        "docker",
        "run",
        "--rm",
        "--network=none",
        f"--volume={task}:/task:ro",
        image,
        "bash",
        "-c",
        _BARE_RUNS,
    ]
    return sum(map(float, subprocess.check_output(command, text=True).split()))


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def compare(repository: Path, folder: Path, options: list[str]) -> Iterator[Row]:
    def mine(name: str, *more: str) -> Timing:
        return timed([BENCHGATE, "tasks", repository, "--output", folder / name, "--json", *options, *more])

    cold = mine("cold")
    one_core = mine("one-core", "--jobs", "1")
    all_cores = mine("all-cores")
    found = json.loads(one_core.output)
    valid = [Path(task["path"]) for task in (*found["tasks"], *found["flagged"])]
    records = [json.loads(path.read_text()) for path in folder.glob("one-core/.benchgate/changes/*.json")]
    bare = sum(map(_bare_seconds, valid)) + sum(
        record["test_seconds"] for record in records if not record["task"]
    )
    for label, timing in {"one core": one_core, f"{os.cpu_count()} cores": all_cores}.items():
        yield Row(
            f"Mine {len(valid)} valid tasks on {label}, with the images built",
            "at most 1.5x the bare test runs",
            f"{timing.seconds:.0f} s, {timing.seconds / bare:.2f}x",
            f"{bare:.0f} s, one after another",
            timing.seconds <= 1.5 * bare,
        )
    task_bytes = _size(folder / "one-core") / len(valid)
    archive = subprocess.check_output(["git", "-C", repository, "archive", "HEAD"])
    yield Row(
        "Disk for each task",
        "grows with the change",
        f"{task_bytes / 1e3:,.0f} kB",
        f"{len(archive) / 1e3:,.0f} kB for a copy of the repository",
        task_bytes < len(archive) / 4,
    )
    if shutil.which("homefield"):
        rate = 60 * len(valid) / all_cores.seconds
        peer = _homefield_rate(repository, folder, found["changes"])
        yield Row(
            "Valid tasks a minute",
            "twice homefield's",
            f"{rate:.1f}, or {60 * len(valid) / cold.seconds:.1f} with the builds",
            f"{peer:.1f}, with no sandbox and its dependencies installed",
            rate >= 2 * peer,
        )


def _homefield_rate(repository: Path, folder: Path, changes: int) -> float:
    """It checks a change as often as we do, by default."""
    clone = folder / "homefield"
    subprocess.run(["git", "clone", "-q", repository, clone], check=True)
    with open_repository(clone) as opened:
        since = min(change.date for change in history.read_changes(opened, changes))
    command = ["homefield", "mine", "--limit=1000", f"--since={since.isoformat()}"]
    command += ["--test-cmd", "PYTHONPATH=src python -m pytest -q {files}"]
    timing = timed(command, cwd=clone)
    return 60 * int(re.search(r"Mined (\d+)", timing.output)[1]) / timing.seconds


def rows(folder: Path) -> Iterator[Row]:
    """Needs the images of `make conformance`."""
    from mining import sandboxes

    yield from reading(folder)
    import_history(folder / "bench-mining", _shop(scaled(20)))
    sandboxes.build_python_image(IMAGE)
    try:
        yield from compare(folder / "bench-mining", folder, ["--image", IMAGE])
    finally:
        sandboxes.remove_images("benchgate-tasks-bench-mining", IMAGE)


if __name__ == "__main__":
    sys.path.append(str(ROOT / "tests"))
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        chosen = (
            compare(Path(sys.argv[1]), Path(scratch), sys.argv[2:]) if sys.argv[1:] else rows(Path(scratch))
        )
        for row in chosen:
            print(f"{row.what}: {row.measured}. Baseline: {row.baseline}. Target: {row.target}.", flush=True)
