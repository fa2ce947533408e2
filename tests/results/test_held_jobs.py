"""Harbor jobs as people hold them: with gaps in their records, copied, regraded, or set up differently."""

import json
import shutil

import pytest

from benchgate import api
from benchgate.errors import BadInput
from benchgate.report import render
from support import jobs
from support.bench import cli

AGENT = {"name": "agent", "model_name": "lab/m"}


def route_of(source, **options):
    (route,) = api.report(source, **options)["routes"]
    return route


def pair_of(*sources, **options):
    (pair,) = api.compare(*sources, **options)["comparisons"]
    return pair


def job_with(folder, reward=1, config=None, **agent):
    for task in "abc":
        jobs.trial(folder, task, reward, config={"agent": AGENT | agent, **(config or {})})
    return folder


def used(tokens, cost=None):
    return {"n_input_tokens": tokens, "cost_usd": cost}


TIMEOUT = "AgentTimeoutError"
CRASH = "NonZeroAgentExitCodeError"


@pytest.mark.parametrize(
    ("trials", "faults"),
    [
        ([(1, 0, None), (0, 0, None), (0, 0, TIMEOUT)], 0),
        ([(1, 900, None), (1, None, None), (0, None, CRASH)], 0),
        ([(1, 900, None), (1, 0, TIMEOUT), (0, 0, TIMEOUT)], 0),
        ([(1, 900, None), (1, 0, TIMEOUT), (0, 0, None)], 1),
        ([(1, 900, None), (0, 0, None), (0, 0, TIMEOUT)], 2),
        ([(0, 0, CRASH), (0, 0, CRASH)], 2),
        ([(1, 0, None), (0, 0, "RateLimitError")], 1),
    ],
    ids=["never counts", "null", "lost at a timeout", "only at a timeout", "counts", "all crashed", "429"],
)
def test_no_tokens_shows_a_fault_only_where_no_such_trial_passed(tmp_path, trials, faults):
    for number, (reward, tokens, error) in enumerate(trials):
        jobs.trial(tmp_path, f"task-{number}", reward, error=error, agent_result=used(tokens))
    assert route_of(tmp_path)["faults"]["decided_trials"] == faults


def test_a_pass_with_no_tokens_in_one_shard_speaks_for_the_others(tmp_path):
    jobs.trial(tmp_path / "one", "a", 1, agent_result=used(0))
    jobs.trial(tmp_path / "two", "b", 1, agent_result=used(900))
    jobs.trial(tmp_path / "two", "c", 0, agent_result=used(0))
    assert route_of(tmp_path)["faults"]["decided_trials"] == 0


@pytest.mark.parametrize(
    ("reward", "result", "usd"),
    [
        (0, {"agent_result": used(900, 0)}, None),
        (1, {"agent_result": used(0, 0)}, None),
        (0, {"agent_result": used(0, 0)}, 2),
        (1, {"agent_result": None, "step_results": [{"agent_result": used(9, n)} for n in (0, 1)]}, None),
        (1, {"agent_result": used(9, 1) | {"model_usage": {"a": used(4, 1), "b": used(5)}}}, None),
        (1, {"agent_result": used(9, 1) | {"model_usage": {"a": used(4), "b": used(5)}}}, 3),
    ],
    ids=["tokens", "a pass", "never began", "a step", "a model", "only the total"],
)
def test_only_a_trial_that_never_began_is_free(tmp_path, reward, result, usd):
    jobs.trial(tmp_path, "priced", 1, agent_result=used(900, 2))
    jobs.trial(tmp_path, "other", reward, **result)
    assert route_of(tmp_path)["cost"]["usd"] == usd


def test_one_shards_retries_make_the_routes_cost_a_lower_bound(tmp_path):
    jobs.job(tmp_path / "one", {"a": 1}, cost=1)
    jobs.job(tmp_path / "two", {"b": 1}, cost=1, stats={"n_retries": 2})
    route = route_of(tmp_path)
    assert (route["cost"]["usd"], route["cost"]["low_usd"], route["faults"]["retries"]) == (None, 2, 2)


def unequal(tmp_path, baseline, route):
    return pair_of(job_with(tmp_path / "a", **baseline), job_with(tmp_path / "b", **route))[
        "unequal_settings"
    ]


@pytest.mark.parametrize(
    ("baseline", "route", "named"),
    [
        ({"kwargs": {"max_turns": 5}}, {"kwargs": {"max_turns": 200}}, "agent.max_turns: 5 against 200"),
        ({}, {"kwargs": {"llm": {"temperature": 0}}}, "agent.llm.temperature: unset against 0"),
        ({"env": {"MAX_THINKING": "0"}}, {}, "agent.env.MAX_THINKING: 0 against unset"),
        ({}, {"base_url": "https://me:pw@Gate.example/v1?k=1"}, "gateway: none named against gate.example"),
        (
            {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:4000"}},
            {"kwargs": {"api_base": "http://127.0.0.1:4356/v1"}},
            "gateway: 127.0.0.1:4000 against 127.0.0.1:4356",
        ),
        (
            {},
            {"config": {"extra_instructions": ["Be brief."]}},
            "extra instructions: none against extra_instructions[0]=Be brief.",
        ),
        (
            {},
            {"config": {"verifier": {"override_timeout_sec": 9}}},
            "verifier: none against override_timeout_sec=9",
        ),
    ],
)
def test_a_setting_that_differs_is_named(tmp_path, baseline, route, named):
    assert unequal(tmp_path, baseline, route | {"model_name": "lab/other"}) == [named]


@pytest.mark.parametrize(
    ("baseline", "route"),
    [
        ({"kwargs": {"max_turns": 5}}, {"kwargs": {"max_turns": "5.0"}}),
        ({"kwargs": {"run_id": "a"}}, {"kwargs": {"run_id": "b"}}),
        ({"env": {"OPENAI_BASE_URL": "${URL}"}}, {"base_url": "http://gate.example"}),
        ({"env": {"MODEL": "lab/m"}}, {"env": {"MODEL": "lab/n"}, "model_name": "lab/n"}),
        ({}, {"skills": [], "resume_trajectory": False, "base_url": None}),
    ],
    ids=["spelling", "label", "unknown address", "the model", "defaults"],
)
def test_what_is_not_known_to_differ_is_not_named(tmp_path, baseline, route):
    assert unequal(tmp_path, baseline, route) == []


def test_a_setting_that_may_be_a_key_is_named_and_not_shown(tmp_path):
    key = "planted0key0value0123456789"
    hidden = {
        "env": {"AUTH": "hunter2"},
        "kwargs": {"api_key": key, "licence": key, "extra_headers": {"X": "pw1"}},
    }
    found = api.compare(job_with(tmp_path / "a"), job_with(tmp_path / "b", **hidden))
    assert found["comparisons"][0]["unequal_names"] == [
        "agent.env.AUTH",
        "agent.extra_headers.X",
        "agent.licence",
    ]
    assert [value for value in (key, "hunter2", "pw1") if value in json.dumps(found)] == []


def test_a_table_says_nothing_of_options_so_none_is_called_unset(tmp_path):
    (table := tmp_path / "t.csv").write_text("task,reward\na,1\nb,1\nc,1\n")
    assert pair_of(job_with(tmp_path / "job", kwargs={"max_turns": 5}), table)["unequal_settings"] == []


@pytest.mark.parametrize(
    "agent",
    [
        lambda n: {"kwargs": {"seed": n}},
        lambda n: {"env": {"MY_RUN_ID": f"r{n}"}},
        lambda n: {"kwargs": {"workspace": f"2026-03-0{n + 1}__02-00-00"}},
    ],
)
def test_jobs_that_differ_in_a_label_are_repeats(tmp_path, agent):
    for n in range(2):
        job_with(tmp_path / str(n), **agent(n))
    assert route_of(tmp_path)["trials"]["finished"] == 6


@pytest.mark.parametrize("part", ["kwargs", "env"])
def test_jobs_that_differ_in_an_option_are_pooled_only_when_asked(tmp_path, part):
    for effort in (1, 9):
        job_with(tmp_path / str(effort), **{part: {"effort": effort}})
    refused = cli("report", tmp_path, "--json")
    pooled = cli("report", tmp_path, "--json", "--one-route")
    assert refused.code == 2
    assert "effort`. Name one of the folders" in refused.err
    assert "effort: 1 against 9" in " ".join(pooled.json["limits"])


def test_trials_moved_in_from_another_job_are_another_route(tmp_path):
    job_with(tmp_path, 1, kwargs={"effort": "high"})
    job_with(tmp_path, 0, kwargs={"effort": "low"})
    (tmp_path / "config.json").write_text(json.dumps({"agents": [AGENT | {"kwargs": {"effort": "high"}}]}))
    assert [route["score"]["by_task"] for route in api.report(tmp_path)["routes"]] == [1, 0]


def test_entries_that_differ_only_in_their_address_are_two_routes(tmp_path):
    entries = [AGENT | {"base_url": f"http://{host}.example"} for host in ("one", "two")]
    for entry in entries:
        job_with(tmp_path, **entry)
    (tmp_path / "config.json").write_text(json.dumps({"agents": entries}))
    assert pair_of(tmp_path)["unequal_settings"] == ["gateway: one.example against two.example"]


def test_a_copy_of_a_job_adds_no_trial(tmp_path):
    jobs.trial(tmp_path / "monday", "a", 1, cost=2, id="1")
    (tmp_path / "monday/result.json").write_text('{"n_total_trials": 1}')
    shutil.copytree(tmp_path / "monday", tmp_path / "monday.bak")
    route = route_of(tmp_path)
    assert (route["trials"]["finished"], route["complete"], route["cost"]["usd"]) == (1, True, 2)


def regrade(folder, reward, trial_id, source, day=1):
    config = {"agent": AGENT, "source_trial": source and {"action": "regrade", "trial_id": source}}
    jobs.trial(folder, "a", reward, id=trial_id, config=config, finished_at=f"2026-03-0{day}T00:00:00Z")


@pytest.mark.parametrize(
    "grades",
    [
        [(0.3, "c", "b"), (0.2, "b", "a"), (0.1, "a", None)],
        [(0.3, "c", "a", 3), (0.2, "b", "a", 2), (0.1, "a", None)],
        [(0.3, "c", "gone", 3), (0.2, "b", "gone", 2)],
    ],
    ids=["of a regrade", "twice", "without the source"],
)
def test_only_the_last_grade_of_a_rollout_counts(tmp_path, grades):
    for number, grade in enumerate(grades):
        regrade(tmp_path / str(number), *grade)
    route = route_of(tmp_path)
    assert (route["trials"]["finished"], route["score"]["by_task"]) == (1, 0.3)


def test_a_regrade_has_the_baseline_of_the_job_beside_it(tmp_path):
    entries = [AGENT | {"model_name": name} for name in ("lab/z", "lab/a")]
    source = {"action": "regrade", "path": "/elsewhere/first"}
    configs = {
        "first": {"agents": entries},
        "again": {"agents": [{"name": "oracle"}], "source_jobs": [source]},
    }
    for name, config in configs.items():
        for entry in entries:
            job_with(tmp_path / name, **entry)
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    assert pair_of(tmp_path / "again")["baseline"] == "agent lab/z"


def test_a_regraded_timeout_is_no_fault_although_its_agent_did_not_run_again(tmp_path):
    jobs.trial(
        tmp_path, "a", 0, error=TIMEOUT, agent_execution=None, config={"source_trial": {"trial_id": "1"}}
    )
    assert route_of(tmp_path)["faults"]["decided_trials"] == 0


@pytest.mark.parametrize(
    ("named", "tasks"),
    [
        ({"sort": "ab12cd34", "sort-copy": "ab12cd34", "count": "ef56ab78"}, 2),
        ({"sort": "ab12cd34", "lab/sort": "ab12cd34"}, 1),
        ({"one/sort": "ab12cd34", "two/sort": "ab12cd34"}, 1),
        ({"one/sort": None, "two/sort": None}, 2),
        ({"sort": "ab12cd34", "lab/sort": "ef56ab78"}, 2),
    ],
)
def test_a_task_under_two_names_counts_once(tmp_path, named, tasks):
    for name, checksum in named.items():
        jobs.trial(tmp_path, name, 1, task_checksum=checksum)
    assert route_of(tmp_path)["tasks"] == tasks


def test_a_renamed_task_pairs_by_its_checksum(tmp_path):
    for name in ("sort", "sorting"):
        jobs.trial(tmp_path / name, name, 1, task_checksum="ab12cd34")
    found = api.compare(tmp_path / "sort", tmp_path / "sorting")
    assert found["comparisons"][0]["shared_tasks"] == 1
    assert "A task that is there under several names counts once: sorting is sort." in found["limits"]


@pytest.fixture
def edited(tmp_path):
    """Two jobs of tasks with the same names, from different commits."""
    for side, reward in (("a", 1), ("b", 0)):
        for n in range(12):
            task = {"git_commit_id": side * 40, "path": f"t{n}"}
            jobs.trial(tmp_path / side, f"t{n}", reward, task_checksum=f"{side}{n}", task_id=task)
    return tmp_path / "a", tmp_path / "b"


def test_tasks_of_other_commits_are_not_paired_and_the_way_on_is_named(edited):
    pair = pair_of(*edited)
    assert pair["verdict"] == "not-comparable"
    assert "--pair-by-name" in pair["sentence"]


def test_tasks_paired_by_name_are_marked(edited):
    (pair,) = cli("compare", *edited, "--pair-by-name", "--json").json["comparisons"]
    assert (pair["verdict"], len(pair["paired_despite_checksums"]["by_name"])) == ("worse", 12)
    assert "tasks (paired by name)" in pair["sentence"]


def test_a_branch_is_no_revision(tmp_path):
    for side in "ab":
        jobs.trial(
            tmp_path / side, "t", 1, task_checksum=side, task_id={"git_commit_id": "main", "path": "t"}
        )
    assert pair_of(tmp_path / "a", tmp_path / "b")["verdict"] == "not-comparable"


@pytest.mark.parametrize("config", [True, False], ids=["with a config", "alone"])
def test_a_shard_that_cannot_be_read_leaves_its_route_incomplete(tmp_path, config):
    jobs.job(tmp_path / "one", [1])
    (tmp_path / "two").mkdir()
    (tmp_path / "two/result.json").write_text("")
    if config:
        (tmp_path / "two/config.json").write_text('{"job_name": "two"}')
    route = route_of(tmp_path)
    assert route["complete"] is False
    assert route["damaged"][0].startswith("two: result.json cannot be read")


def test_a_summary_above_the_jobs_does_not_make_them_trials(tmp_path):
    jobs.job(tmp_path / "run", [1, 0])
    (tmp_path / "result.json").write_text('{"n_total_trials": 2}')
    assert route_of(tmp_path)["score"]["by_task"] == 0.5


def test_a_trial_with_a_result_of_its_verifier_is_no_job(tmp_path):
    trial = jobs.trial(tmp_path / "job", "a", 1)
    (trial / "verifier").mkdir()
    (trial / "verifier/result.json").write_text("{}")
    with pytest.raises(BadInput, match="is a part of a Harbor job"):
        api.report(trial)


def test_pass_hat_k_is_the_share_of_tasks_at_which_all_attempts_pass(tmp_path):
    for passes in (3, 2, 0):
        for attempt in range(3):
            jobs.trial(tmp_path, f"task-{passes}", int(attempt < passes))
    found = api.report(tmp_path)
    assert found["routes"][0]["score"]["pass_hat_k"] == pytest.approx({"1": 5 / 9, "2": 4 / 9, "3": 1 / 3})
    assert "pass@3 66.7%, pass^3 33.3%" in render.as_markdown(found)
