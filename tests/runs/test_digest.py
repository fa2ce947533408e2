"""A digest covers files by their content, so that it is the same in any checkout."""

import shutil
from types import SimpleNamespace

import pytest

from benchgate.benchmark import pool, resume
from benchgate.benchmark.input_guard import InputGuard, changed_tasks
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput, NotApproved
from benchgate.halt import StopSignal
from benchgate.infra import plans
from benchgate.runs.plan import Plan
from benchgate.simulator.tasks import TASKS
from benchgate.util import files
from support import played, quant
from support.bench import router_config
from support.matrices import Matrix, Models
from support.provider import until

pytestmark = pytest.mark.usefixtures("warmed")

INPUTS = {
    "hints.md": {"harbor": {"config": {"extra_instruction_paths": ["hints.md"]}}},
    "overlay.yaml": {"harbor": {"config": {"environment": {"extra_docker_compose": ["./overlay.yaml"]}}}},
    "prompt.j2": {"agent": {"name": "terminus-2", "kwargs": {"prompt_template_path": "./prompt.j2"}}},
    "metric.py": {
        "harbor": {"config": {"metrics": [{"type": "uv-script", "kwargs": {"script_path": "metric.py"}}]}}
    },
    "data/rows.csv": {
        "harbor": {
            "config": {
                "environment": {
                    "mounts": [{"type": "bind", "source": "./data", "target": "/data", "read_only": True}]
                }
            }
        }
    },
    "skills/review/SKILL.md": {"dataset": {"job_config": "job.yaml"}},
}


def with_input(bench, name):
    files.write_text(bench.folder / name, "first")
    job = {"datasets": [{"path": "tasks"}], "agents": [{"name": "terminus-2", "skills": ["./skills"]}]}
    bench.write("job.yaml", job)
    return bench.spec(**INPUTS[name])


def digest_elsewhere(spec, tmp_path_factory):
    """Plan a copy of the spec's folder, at another depth and under another name."""
    copy = shutil.copytree(spec.parent, tmp_path_factory.mktemp("ci") / "work" / "checkout")
    return plans.for_run(copy / spec.name, dry_run=False).digest


@pytest.mark.parametrize("name", INPUTS)
def test_a_file_that_a_job_reads_is_covered_by_its_content(bench, name):
    with_input(bench, name)
    before = bench.plan().digest
    (bench.folder / name).write_text("second")
    assert bench.plan().digest != before


@pytest.mark.parametrize("name", INPUTS)
def test_a_file_that_a_job_reads_is_not_covered_by_its_path(bench, name, tmp_path_factory):
    spec = with_input(bench, name)
    assert digest_elsewhere(spec, tmp_path_factory) == bench.plan().digest


def test_a_folder_that_a_task_links_to_is_covered(bench):
    bench.spec()
    shared = (bench.folder / "tasks/count-words/tests").rename(bench.folder / "shared")
    (bench.folder / "tasks/count-words/tests").symlink_to(shared)
    (shared / "loop").symlink_to(shared)
    before = bench.plan().digest
    (shared / "test.sh").write_text("exit 0")
    assert bench.plan().digest != before


def test_the_config_the_key_and_the_records_may_lie_in_any_checkout(bench, tmp_path_factory):
    bench.write("bitrouter.yaml", router_config(bench.provider.url))
    (bench.folder / "key.txt").write_text("a-key-in-a-file")
    (bench.folder / "usage.jsonl").touch()
    endpoint = {"url": bench.provider.url, "key": "file:key.txt", "records": "usage.jsonl"}
    spec = bench.spec(endpoint=endpoint, routing={"config": "bitrouter.yaml", "template": False})
    assert digest_elsewhere(spec, tmp_path_factory) == bench.plan().digest


def test_another_file_of_keys_is_another_plan(bench):
    digests = set()
    for name in ("mine.txt", "theirs.txt"):
        (bench.folder / name).write_text("a-key-in-a-file")
        bench.spec(endpoint={"url": bench.provider.url, "key": f"file:{name}"})
        digests.add(bench.plan().digest)
    assert len(digests) == 2


def test_the_bundled_tasks_may_lie_in_any_cache(bench, monkeypatch, tmp_path):
    bench.spec(dataset={"bundled": "demo"})
    before = bench.plan().digest
    monkeypatch.setenv("BENCHGATE_CACHE", str(tmp_path / "another cache"))
    assert bench.plan().digest == before


def test_a_matrix_has_one_digest_in_any_checkout(tmp_path, tmp_path_factory):
    with Models(tmp_path / "records.jsonl") as models:
        (tmp_path / "records.jsonl").touch()
        matrix = Matrix(tmp_path, models).spec(benchmarks="sums.csv")
        assert digest_elsewhere(matrix.path, tmp_path_factory) == matrix.plan().digest


def test_a_campaign_has_one_digest_in_any_checkout(tmp_path, tmp_path_factory):
    with quant.Models(tmp_path / "records.jsonl") as models:
        arena = quant.Campaign(tmp_path / "arena", models).spec()
        assert digest_elsewhere(arena.path, tmp_path_factory) == arena.plan().digest


def test_a_stored_plan_keeps_its_digest(bench):
    with_input(bench, "hints.md")
    plan = bench.plan()
    assert Plan.model_validate(plan.as_json()).digest == plan.digest


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"extra_instruction_paths": ["gone.md"]}, r"extra_instruction_paths\[0\]`: there is no .*gone.md"),
        ({"user_agent": {"skills": ["acme/skills"]}}, "would fetch the skill acme/skills afresh"),
    ],
)
def test_an_input_that_cannot_be_covered_is_refused(bench, config, cause):
    bench.spec(harbor={"config": config})
    with pytest.raises(BadInput, match=cause):
        bench.plan()


def test_a_run_does_not_resume_with_other_instructions(bench):
    with_input(bench, "hints.md")
    run = played.approve(bench, "stopped")
    (bench.folder / "hints.md").write_text("second")
    with pytest.raises(NotApproved, match="extra_instruction_paths"):
        resume.plan(run, bench.plan())


@pytest.mark.usefixtures("prefect")
def test_a_task_that_changes_stops_the_run(bench):
    bench.spec()
    bench.provider.hold_after(0)
    process = bench.start_run()
    until(lambda: bench.provider.trial_requests)
    verifier = bench.folder / "tasks/count-words/tests/test.sh"
    approved = verifier.read_text()
    verifier.write_text("echo 1 > /logs/verifier/reward.txt")

    stopped = bench.finish(process)

    assert stopped.code == 4
    assert "changed after the plan was approved: count-words" in stopped.json["reason"]
    assert stopped.json["routes"][0]["trials"]["finished"] == 0
    verifier.write_text(approved)
    bench.provider.release.set()
    assert bench.resume().json["state"] == "completed"


@pytest.mark.parametrize(
    ("edit", "decided"), [("tasks/task-01/instruction.md", 1), ("hints.md", 3), ("tasks/README.md", 0)]
)
def test_a_trial_that_may_have_read_a_change_is_no_evidence(bench, edit, decided):
    (bench.folder / "hints.md").write_text("first")
    bench.spec(played.TASKS[:3], **INPUTS["hints.md"])
    run = played.approve(bench, "edited")
    guard = InputGuard(
        SimpleNamespace(run=run, stop_signal=StopSignal()), HarborTerms.of(bench.plan()).cells[0]
    )
    guard.check()
    (bench.folder / edit).write_text("second")
    played.run_jobs(run, lambda route, task: 1)
    guard.finish()
    arm = pool.routes(run, bench.plan())[0]
    assert sum(bool(outcome.fault) for outcome in arm.outcomes) == decided


def test_a_task_that_is_added_is_a_change(bench):
    bench.spec()
    cell = HarborTerms.of(bench.plan()).cells[0]
    bench.spec(TASKS[:1])
    assert changed_tasks(cell) == [TASKS[0].name]
