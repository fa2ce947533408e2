"""What the step-by-step views add to a large report: `compare`, where every trial has a trajectory.

Each trajectory has 40 steps with 4,000 characters of output. The baseline is that of the `compare` benchmark.
"""

import json
import random
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import BENCHGATE, Row, in_turns, scaled, timed
from reading import PARSE, write_job

STEPS, OUTPUT = 40, 4_000


def trajectory() -> str:
    code = Path(sysconfig.get_path("stdlib"), "_pydecimal.py").read_text()
    steps = [
        {
            "step_id": n + 1,
            "source": "agent",
            "message": "Analysis: the file is long.\nPlan: read the next part of it.",
            "tool_calls": [
                {"tool_call_id": str(n), "function_name": "bash", "arguments": {"cmd": "less x.py"}}
            ],
            "observation": {"results": [{"content": code[n * OUTPUT : (n + 1) * OUTPUT]}]},
            "metrics": {"prompt_tokens": 1000 * (n + 1), "completion_tokens": 80},
        }
        for n in range(STEPS)
    ]
    return json.dumps({"steps": steps}, indent=2)


def rows(folder: Path) -> Iterator[Row]:
    draw, size = random.Random(1), scaled(10_000)
    (original := folder / "trajectory.json").write_text(trajectory())
    large, tiny = ([write_job(folder / f"{side}-{n}", n, draw) for side in "ab"] for n in (size, 1))
    for trial in (trial for job in large for trial in job.glob("*/")):
        (trial / "agent").mkdir()
        (trial / "agent/trajectory.json").hardlink_to(original)
    ours, start, parse = in_turns(
        *(
            partial(
                timed,
                [BENCHGATE, "compare", *jobs, "--json", "--excerpts", "--output", folder / f"report-{n}"],
            )
            for n, jobs in enumerate((large, tiny))
        ),
        partial(timed, [sys.executable, "-c", PARSE, *large]),
        times=3,
    )
    assert 'id="view-0"' in Path(json.loads(ours.output)["excerpts"]).read_text()
    ratio = ours.seconds / (parse.seconds + start.seconds)
    yield Row(
        f"`compare` of two {size:,}-trial jobs with trajectories, HTML included",
        "at most 2x, under 400 MB",
        f"{ours.seconds:.2f} s ({ratio:.2f}x), {ours.peak_mb:.0f} MB",
        f"parsing {parse.seconds:.2f} s, plus start-up {start.seconds:.2f} s",
        ratio <= 2 and ours.peak_mb < 400,
    )
