"""The rules that the outside data checks, on small files whose answers can be worked out by hand."""

import json

import pytest

from benchgate import api
from benchgate.harbor import jobconfig
from benchgate.operations import sources
from benchgate.router import config, reach
from benchgate.trajectories import losses
from support import jobs, top50
from support.bench import cli
from support.configs import lock


def evidence(folder, passes, requests, price):
    """BitRouter's evidence of ten tasks.

    A prompt token costs `price`, and an output token five times that.
    """
    folder.mkdir()
    outcomes = [
        {"task_id": f"org/task-{n}", "reward": float(n in passes), "failed_reason": None} for n in range(10)
    ]
    usage = [
        {
            "request_id": str(n),
            "model_id": "m",
            "prompt_tokens": 1000,
            "completion_tokens": out,
            "final_charge_micro_usd": price * (1000 + 5 * out),
        }
        for n, out in enumerate([100, 300] * (requests // 2))
    ]
    for name, rows in (("benchmark-outcomes", outcomes), ("cloud-usage", usage)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


@pytest.fixture
def folders(tmp_path):
    return evidence(tmp_path / "control", range(8), 40, 4), evidence(tmp_path / "route", range(4, 9), 30, 2)


def test_evidence_folders_give_upper_bounds_a_paired_difference_and_the_parts_of_the_saving(folders):
    figures = api.compare(*folders)
    assert [(r["cost"]["usd"], r["cost"]["kind"]) for r in figures["routes"]] == [
        (0.32, "upper-bound"),
        (0.12, "upper-bound"),
    ]
    (pair,) = figures["comparisons"]
    assert (pair["wins"], pair["losses"], pair["p_value"], pair["cost_verdict"]) == (1, 4, 0.375, "unknown")
    assert pair["saving_parts"] == pytest.approx(
        {"tokens": 0.25, "price": 0.375, "cache": 0, "decision_model": 0}, abs=1e-6
    )


def test_evidence_explains_its_losses_and_no_tasks_cost(folders):
    route = losses.explain(sources.side_by_side(list(map(str, folders))))["routes"][1]
    assert (len(route["lost_tasks"]), route["dearest"], route["tasks_of_unknown_cost"]) == (4, [], 10)


def test_a_second_route_widens_the_interval_and_adjusts_p(folders, tmp_path):
    alone = api.compare(*folders)["comparisons"][0]
    among = api.compare(*folders, evidence(tmp_path / "same", range(8), 40, 4))["comparisons"][0]
    assert among["p_value"] == 0.75 and among["interval"][0] < alone["interval"][0]


def test_tables_give_pass_at_k_and_are_not_paired_across_checksums(tmp_path):
    for version in "ab":
        rows = [f"task-{task},{version},{int(attempt < task)}" for task in range(3) for attempt in range(2)]
        (tmp_path / f"{version}.csv").write_text("\n".join(["task_name,task_checksum,reward", *rows]))
    figures = api.compare(tmp_path / "a.csv", tmp_path / "b.csv")
    score = figures["routes"][0]["score"]
    assert (score["pass_at_k"], score["standard_error"]) == (
        {"1": 0.5, "2": pytest.approx(2 / 3)},
        pytest.approx(0.5 / 3**0.5),
    )
    assert figures["comparisons"][0]["verdict"] == "not-comparable"


def test_an_errored_trial_keeps_its_reward_unless_errors_are_zeroed(tmp_path):
    jobs.trial(tmp_path / "job", "late", 1, error="AgentTimeoutError")
    (route,) = api.report(tmp_path / "job")["routes"]
    assert (route["trials"]["errored"], route["score"]["reward_kept"], route["score"]["errors_zeroed"]) == (
        1,
        1,
        0,
    )


def test_a_job_with_no_trajectory_says_so_and_passes_the_audit(tmp_path):
    job = jobs.job(tmp_path / "job", {"sort": 0})
    (trial,) = cli("explain", job, "sort", "--json").json["views"][0]["trials"]
    assert trial["unknown"] == ["agent/trajectory.json is not there."]
    assert cli("audit", job).code == 0


def test_a_job_config_that_breaks_three_rules_fails_the_checklist(tmp_path):
    dataset = {"name": "terminal-bench", "version": "2.0", "n_tasks": 5}
    (path := tmp_path / "job.json").write_text(json.dumps({"timeout_multiplier": 2, "datasets": [dataset]}))
    result = cli("checklist", path, "--json")
    failing = {item["name"] for item in result.json["items"] if item["result"] == "fail"}
    assert (result.code, failing) == (4, {"attempts", "timeouts", "task count"})
    assert "closed" in result.json["warnings"][0]


def test_a_whole_top50_result_that_its_runner_did_not_certify_is_not_rankable(tmp_path):
    (path := tmp_path / "submission.json").write_text(json.dumps(top50.submission(bugs=(), rankable=False)))
    figures = api.report(path)
    assert (figures["completed"], figures["claimed_bugs"], figures["rankable"]) == (50, 0, False)


def test_a_subscription_is_reached_by_a_login_and_a_catalog_provider_by_its_usual_key(tmp_path):
    main = {
        "providers": {"openai-codex": {}, "bitrouter": {}},
        "presets": {"auto": {"model": "openai-codex:large", "policy": "auto"}},
    }
    (tmp_path / "bitrouter.yaml").write_text(json.dumps(main))
    tiers = {"strong": "openai-codex:large", "economy": "bitrouter:lab/small"}
    (tmp_path / "policy-lock.yaml").write_text(json.dumps(lock(tiers)))
    targets = reach.of_config(config.load(tmp_path / "bitrouter.yaml"), "bitrouter/auto").targets
    assert {target.name: target.credential for target in targets} == {
        "openai-codex:large": "login:openai-codex",
        "bitrouter:lab/small": "ambient:BITROUTER_API_KEY",
    }


def test_an_old_job_config_is_read_in_todays_form(tmp_path):
    old = {"orchestrator": {"type": "local", "n_concurrent_trials": 16, "retry": {"max_retries": 3}}}
    (path := tmp_path / "job.json").write_text(
        json.dumps(old | {"datasets": [{"name": "bench", "version": "2.0"}]})
    )
    read, _ = jobconfig.read(path, None)
    assert (read["n_concurrent_trials"], read["retry"]["max_retries"]) == (16, 3)
