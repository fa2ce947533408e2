"""Runs of one spec, opened as a flow opens them, whose trials and spend the test writes."""

import shutil
import subprocess
import sys
from contextlib import closing

from benchgate.benchmark import rotation
from benchgate.meter.ledger import Call
from benchgate.operations import specs
from benchgate.runs import approval, registry
from benchgate.runs.folder import Run
from benchgate.session.execution import Execution
from benchgate.util import files
from support import played


def opened(bench, name, path=None, **state):
    """`path` is how the spec was named on the command line."""
    spec = specs.named(path or bench.path)
    run = Run(spec.output / name)
    run.update(**registry.first_state(spec, f"flow-{name}") | state)
    shutil.copy(spec.path, run.spec)
    return run


def approved(bench, name, path=None):
    run = opened(bench, name, path, state="running")
    granted = approval.claim(run, bench.plan(), flow_run=f"flow-{name}", approver="the test")
    rotation.begin(granted)
    return granted


def night(bench, name, reward=lambda route, task: 1, path=None):
    run = approved(bench, name, path).run
    played.to_the_end(run, reward)
    return run


def spend(granted, dollars):
    with closing(Execution(granted)) as execution:
        execution.open_ledger().reserve(Call("strong", "smoke", "@strong", round(dollars * 1_000_000)))


def as_stored_by_0_3(run):
    """Take out of a run's folder what that release did not write."""
    later = {"name", "reference", "is_sweep", "ledger_lines", "number"}
    for path in (run.folder / "state.json", *run.approvals.glob("*.json")):
        files.write_json(
            path, {key: value for key, value in files.read_json(path).items() if key not in later}
        )
    shutil.rmtree(run.folder.parent / ".specs", ignore_errors=True)


def sweep(spec):
    """Run the real flow as a worker does: in a process of its own, with nobody attending."""
    code = "import sys; from benchgate.flows.harbor import sweep; sweep(sys.argv[1], return_state=True)"
    subprocess.run([sys.executable, "-c", code, spec], check=True, capture_output=True, timeout=300)
