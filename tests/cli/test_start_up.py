"""What a command does not have to import."""

import subprocess
import sys


def test_plan_imports_neither_the_report_nor_prefect():
    program = "import sys, benchgate.cli.plan, benchgate.benchmark.workload; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"benchgate.report.render", "prefect"} & set(done.stdout.split())
