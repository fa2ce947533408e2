"""The shared flows with the specs of other workloads."""

import shutil
import subprocess
import sys
from datetime import date

from benchgate.infra import plans
from benchgate.lifecycle import standing
from benchgate.operations import specs
from benchgate.runs import registry
from support.bench import ROOT


def ending(flow, spec):
    module, _, name = flow.partition(".")
    program = (
        f"from benchgate.flows.{module} import {name} as flow; state = flow({str(spec)!r}, return_state=True)"
    )
    return subprocess.run(
        [sys.executable, "-c", f"{program}; print(state.name, state.message)"],
        capture_output=True,
        text=True,
        timeout=400,
    ).stdout


def test_a_sweep_carries_a_matrix_and_top50s_flow_refuses_it_before_asking(prefect, tmp_path):
    spec = shutil.copytree(ROOT / "examples", tmp_path / "examples") / "matrix.yaml"
    plan = plans.for_run(spec)
    assert "This is a matrix run, and the flow is Top50's" in ending("top50.run", spec)
    assert not registry.under(plan.output)

    standing.grant(
        specs.named(spec), plan, runs=1, total=plan.budget.ceiling, until=date.max, approver="someone"
    )
    assert ending("harbor.sweep", spec).startswith("Completed")
    assert [run.state()["state"] for run in registry.under(plan.output)] == ["completed"]
