"""What a bucket adds to a run, beside the same run in a folder."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import BENCHGATE, Row, Timing, in_turns, scaled, timed

from benchgate.infra.prefect import server
from benchgate.simulator.tasks import TASKS
from benchgate.util import processes
from support import buckets
from support.bench import Bench
from support.machines import Team
from support.provider import Provider


def rows(folder: Path) -> Iterator[Row]:
    records = folder / "records.jsonl"
    records.touch()
    port = processes.free_port()
    with (
        Provider(records) as provider,
        buckets.running() as s3,
        server.started("127.0.0.1", port, server.UNATTENDED) as wait,
    ):
        wait()
        os.environ |= buckets.settings(s3.url) | server.settings(f"http://127.0.0.1:{port}/api")
        team = Team(Bench(folder, provider), s3)

        def run(output: str) -> Timing:
            spec = team.bench.spec(TASKS, attempts=scaled(5), ceiling_usd=20, output=output)
            return timed([BENCHGATE, "run", spec, "--approve", team.digest(), "--again", "--json"])

        bucket, local = in_turns(partial(run, team.url), partial(run, "runs"), times=3)
        trials = json.loads(bucket.output)["routes"][0]["trials"]["finished"]
        ratio = bucket.seconds / local.seconds
        yield Row(
            f"A {trials}-trial job with its `output` in SeaweedFS",
            "at most 1.05x",
            f"{bucket.seconds:.1f} s ({ratio:.2f}x)",
            f"in a folder {local.seconds:.1f} s",
            ratio <= 1.05,
        )

        with buckets.Link(s3) as link:
            for command in ("status", "history"):
                assert team.cli(command, team.url, env=buckets.settings(link.url)).code == 0
        of_trials = [path for path in link.downloads() if "/jobs/" in path]
        yield Row(
            "`status` and `history` of those runs, from an empty disk",
            "no file of a trial",
            f"{len(of_trials)} of {len(link.downloads())} downloads",
            f"{len(s3.keys(team.url)):,} objects",
            not of_trials,
        )
