"""Sweeps over two workers, with PostgreSQL behind the server."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

from benchgate.infra.prefect import server
from benchgate.lifecycle import standing
from benchgate.operations import specs
from benchgate.runs import approval, registry
from benchgate.simulator.tasks import TASKS
from benchgate.util import processes
from support import postgres
from support.bench import Bench
from support.served import serving

SWEEPS = 10 if os.environ.get("EVERY_STEP") else 4


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.end_headers()


def test_two_workers_run_queued_sweeps_each_exactly_once(tmp_path, provider, warm_harbor):
    hook = HTTPServer(("127.0.0.1", 0), Hook)
    hook.heard = []
    threading.Thread(target=hook.serve_forever, daemon=True).start()
    benches = [Bench(tmp_path / f"sweep-{n}", provider) for n in range(SWEEPS)]
    for n, bench in enumerate(benches):
        bench.harbor = warm_harbor
        bench.spec(TASKS[n : n + 1], notify="custom-webhook/team")
        standing.grant(
            specs.named(bench.path),
            bench.plan(),
            runs=5,
            total=10_000_000,
            until=date.max,
            approver="the test",
        )

    with postgres.running() as database:
        url = database.replace("postgresql:", "postgresql+asyncpg:")
        with serving(tmp_path / "home", PREFECT_SERVER_DATABASE_CONNECTION_URL=url) as served:
            env = (
                served.env
                | server.settings(f"{served.url}/api")
                | {"PREFECT_HOME": str(tmp_path / "client"), "PREFECT_WORKER_QUERY_SECONDS": "1"}
            )
            prefect = [sys.executable, "-m", "prefect"]
            block = (
                f"CustomWebhookNotificationBlock(name='t', url='http://127.0.0.1:{hook.server_port}', "
                f"json_data={{'text': '{{{{subject}}}} {{{{body}}}}'}})"
            )
            save = f"from prefect.blocks.notifications import *; {block}.save('team')"
            subprocess.run([sys.executable, "-c", save], env=env, check=True)
            subprocess.run(
                [*prefect, "work-pool", "create", "fleet", "--type", "process"], env=env, check=True
            )
            served.call(
                f"/deployments/{served.deployment('sweep')['id']}",
                {"work_pool_name": "fleet"},
                method="PATCH",
            )
            ids = [served.create("sweep", {"spec": str(bench.path)}) for bench in benches]
            start = [*prefect, "worker", "start", "--pool", "fleet", "--limit", "1", "--name"]
            workers = [
                processes.Child([*start, name], env=env, log=tmp_path / f"{name}.log", grace=10)
                for name in ("one", "two")
            ]
            try:
                for id in ids:
                    served.wait(id, "Completed")
            finally:
                for worker in workers:
                    worker.stop()
    hook.shutdown()

    approvals = [[len(approval.history(run)) for run in registry.under(bench.output)] for bench in benches]
    assert approvals == [[1]] * SWEEPS
    requests = Counter(seen.session for seen in provider.trial_requests)
    assert sorted(requests.values()) == sorted(3 if task.first_try else 2 for task in TASKS[:SWEEPS])
    assert all("Smoke passed" in worker.log.read_text() for worker in workers)
    assert hook.heard == []  # under a standing approval, a run with no news sends nothing
    assert not (tmp_path / "home/prefect/prefect.db").exists()
