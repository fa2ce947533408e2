"""A run folder that an earlier release wrote, less its logs and trajectories, still gives its figures."""

import json
import shutil

from benchgate import api
from benchgate.benchmark.terms import HarborTerms
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.util import trees
from support.bench import ROOT

STORED = ROOT / "tests/stored"


def test_a_run_of_format_1_gives_every_figure_that_it_gave_then(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "run")
    then, now = json.loads((STORED / "format-1.json").read_text()), api.report(folder)
    changed = [place for place, value in trees.leaves(then) if trees.dig(now, *place) != value]
    assert changed == [("headline",), ("comparisons", 0, "sentence")]
    assert now["headline"] == then["headline"].replace(
        "which is cheaper is unclear", "it cost 87.4% less here, but a cost verdict needs 40 tasks"
    )
    assert api.status(folder)["state"] == "completed"


def test_its_terms_are_read_and_written_unchanged():
    run = Run(STORED / "format-1")
    plan = approval.latest_plan(run)
    assert HarborTerms.of(plan).model_dump(mode="json") == approval.history(run)[-1]["plan"]["terms"]


def test_a_run_whose_baseline_ran_out_of_credit_no_longer_has_a_winner(tmp_path):
    """The release that made it said "thrifty scores better than strong", and marked no fault."""
    found = api.report(shutil.copytree(STORED / "format-1-empty-account", tmp_path / "run"))
    (pair,) = found["comparisons"]
    assert (pair["difference"], pair["unknown_trials"], pair["verdict"]) == (0, 7, "inconclusive")
    assert found["routes"][0]["errors"] == {"BadRequestError (router or provider fault)": 7}
    assert found["headline"].endswith("--rerun-faults`.")
