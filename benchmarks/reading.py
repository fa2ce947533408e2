"""The commands that read many files: `compare` on large jobs, and `audit` on trajectories."""

import hashlib
import json
import random
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import BENCHGATE, Row, in_turns, scaled, timed

ATTEMPTS = 5
KEY = "planted/key+0123456789-of-this-run"
PARSE = """
import json, pathlib, sys
for job in sys.argv[1:]:
    for path in pathlib.Path(job).glob("*/result.json"):
        json.loads(path.read_bytes())
"""


def write_job(job: Path, trials: int, draw: random.Random) -> Path:
    """Copies of a result that Harbor wrote, each with its own task, reward and cost."""
    result = json.loads(Path(__file__).with_name("result.json").read_text())
    for n in range(trials):
        task = f"task-{n // ATTEMPTS}"
        result |= {"task_name": task, "trial_name": f"{task}__{uuid.UUID(int=draw.getrandbits(128)).hex[:7]}"}
        result["task_checksum"] = hashlib.sha256(task.encode()).hexdigest()
        result["verifier_result"]["rewards"]["reward"] = float(draw.random() < 0.7)
        result["agent_result"]["cost_usd"] = draw.lognormvariate(0, 1)
        (folder := job / result["trial_name"]).mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(result, indent=4))
    (job / "result.json").write_text(json.dumps({"n_total_trials": trials}))
    return job


def compare(folder: Path) -> Iterator[Row]:
    draw, sizes = random.Random(1), (scaled(10_000), scaled(1_000))
    large, small = ([write_job(folder / f"{side}-{n}", n, draw) for side in "ab"] for n in sizes)
    tiny = [write_job(folder / f"{side}-start", 1, draw) for side in "ab"]
    ours, tenth, start, parse = in_turns(
        *(
            partial(timed, [BENCHGATE, "compare", *jobs, "--json", "--output", folder / f"report-{n}"])
            for n, jobs in enumerate((large, small, tiny))
        ),
        partial(timed, [sys.executable, "-c", PARSE, *large]),
        times=3,
    )
    report = json.loads(ours.output)
    assert [route["trials"]["finished"] for route in report["routes"]] == [sizes[0]] * 2
    assert report["comparisons"][0]["saving_interval"] and Path(report["report"]).is_file()
    ratio, growth = ours.seconds / (parse.seconds + start.seconds), ours.seconds / tenth.seconds
    yield Row(
        f"`compare` of two {sizes[0]:,}-trial jobs, HTML included",
        f"at most 2x, under 400 MB; at most 12x the time of {sizes[1]:,}",
        f"{ours.seconds:.2f} s ({ratio:.2f}x), {ours.peak_mb:.0f} MB; {growth:.1f}x",
        f"parsing {parse.seconds:.2f} s, plus start-up {start.seconds:.2f} s",
        ratio <= 2 and ours.peak_mb < 400 and growth <= 12,
    )


def _steps() -> list[str]:
    """An agent's steps, whose terminal output is real code: this Python's own library."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    text = "".join(module.read_text(errors="replace") for module in modules)
    return [
        json.dumps(
            {
                "step_id": n,
                "source": "agent",
                "message": "Analysis: the file is long.\nPlan: read the next part of it.",
                "tool_calls": [{"function_name": "bash_command", "arguments": {"keystrokes": "less x.py\n"}}],
                "observation": {"results": [{"content": text[start : start + 4000]}]},
                "metrics": {"prompt_tokens": 1000 * n, "completion_tokens": 80},
            },
            indent=2,
        )
        for n, start in enumerate(range(0, len(text), 4000))
    ]


def audit(folder: Path) -> Iterator[Row]:
    draw, steps, job = random.Random(1), _steps(), folder / "job"
    total, sizes = scaled(10**9), list[int]()
    while sum(sizes) < total:  # the first is a tenth of it all, to show that memory does not follow size
        count = draw.randint(20, 200) if sizes else total // 10 // len(steps[0])
        (trial := job / f"task-{len(sizes)}__0" / "agent").mkdir(parents=True)
        text = '{"steps": [' + ",\n".join(draw.choices(steps, k=count)) + "]}"
        sizes.append((trial / "trajectory.json").write_text(text))
    (trial / "trajectory.json").write_text(text + KEY)
    (key := folder / "key").write_text(KEY)

    ours = timed([BENCHGATE, "audit", job, "--secret", f"file:{key}", "--json"], code=4)
    found = json.loads(ours.output)
    assert found["files"] == len(sizes) and [f["level"] for f in found["findings"]].count("own") == 1

    sample = [f"task-{n}__0/agent/trajectory.json" for n in range(1, 1 + scaled(4))]
    theirs = timed([BENCHGATE.with_name("detect-secrets"), "scan", "--no-verify", *sample], cwd=job)
    rate, sampled = sum(sizes) / 1e6 / ours.seconds, sum(sizes[1 : 1 + len(sample)]) / 1e6
    yield Row(
        f"`audit` of {sum(sizes) / 1e9:.2g} GB of trajectories",
        "at least 50 MB/s, under 300 MB",
        f"{rate:.0f} MB/s, {ours.peak_mb:.0f} MB",
        f"`detect-secrets scan` of {sampled:.1f} MB: {sampled / theirs.seconds:.2f} MB/s",
        rate >= 50 and ours.peak_mb < 300,
    )
