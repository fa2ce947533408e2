"""Jobs and tables as other people have them, each of which once gave a wrong verdict."""

import json

import pytest

from benchgate import api
from benchgate.benchmark import planning
from benchgate.errors import BadInput
from benchgate.operations.specs import load
from benchgate.report import render
from benchgate.results import harbor_jobs
from support import jobs
from support.bench import cli


@pytest.fixture
def cases(shared):
    return shared / "cases"


def pair_of(found, *keys):
    (pair,) = found["comparisons"]
    return tuple(pair[key] for key in keys)


def test_baseline_order(cases):
    result = cli("compare", cases / "baseline-order/job", "--require", "no-worse", "--json")
    assert result.code == 1
    assert pair_of(result.json, "baseline", "verdict", "difference", "wins", "losses", "p_value") == (
        "terminus-2 lab/big", "worse", -0.8, 0, 8, pytest.approx(0.0078, abs=1e-4)
    )  # fmt: skip


def test_reward_keys(cases):
    command = (
        "compare",
        cases / "reward-keys/good",
        cases / "reward-keys/bad",
        "--require",
        "better",
        "--json",
    )
    unchosen, chosen = cli(*command), cli(*command, "--reward", "solved")
    assert (unchosen.code, chosen.code) == (1, 1)
    assert "(solved, turns), and none was chosen. Choose one with --reward KEY." in unchosen.json["headline"]
    assert [route["score"]["by_task"] for route in unchosen.json["routes"]] == [None, None]
    assert [route["score"]["by_task"] for route in chosen.json["routes"]] == [1, 0]
    assert pair_of(chosen.json, "verdict") == ("worse",)


def test_same_model_arms(cases):
    found = api.compare(cases / "same-model-arms/job")
    assert [(r["name"], r["score"]["pass_at_k"], r["cost"]["usd"]) for r in found["routes"]] == [
        ("terminus-2 lab/big reasoning_effort=high", {"1": 1}, 6.4),
        ("terminus-2 lab/big reasoning_effort=low", {"1": 0}, 0.8),
    ]
    assert pair_of(found, "verdict", "saving") == ("worse", 0.875)
    assert "it cost 87.5% less here" in found["headline"]


def test_same_task_name(cases):
    found = api.compare(cases / "same-task-name/a", cases / "same-task-name/b")
    assert pair_of(found, "shared_tasks", "wins", "losses", "difference") == (6, 0, 3, -0.5)


def test_shards(cases):
    found = api.compare(cases / "shards/old", cases / "shards/new")
    assert [(route["name"], route["score"]["by_task"]) for route in found["routes"]] == [
        ("old", 1),
        ("new", 0.5),
    ]
    assert pair_of(found, "shared_tasks", "wins", "losses") == (6, 0, 3)


def test_one_cost_missing(cases):
    found = api.compare(cases / "one-cost-missing/dear", cases / "one-cost-missing/thrifty")
    page = render.as_markdown(found)
    assert "it cost at least 88.9% less here" in found["headline"]
    assert "at least \\$18.00" in page
    assert "dear has no cost for 1 trial" in page


def test_zero_token_crash(cases):
    folder = cases / "zero-token-crash"
    result = cli("compare", folder / "first", folder / "second", "--require", "better", "--json")
    assert result.code == 1
    assert result.json["routes"][0]["errors"] == {"NonZeroAgentExitCodeError (router or provider fault)": 8}
    assert pair_of(result.json, "known_tasks", "difference") == (2, 0)
    assert "it turns on 8 trials that a fault decided" in result.json["headline"]
    assert "-f NonZeroAgentExitCodeError -f CancelledError" in result.json["headline"]


@pytest.mark.xdist_group("plans")
def test_config_paths(cases):
    assert planning.plan(load(cases / "config-paths/spec.yaml"), dry_run=False).trials == 2


def job_of(folder, agents, *, ran=None, listed=True):
    """Two tasks for each agent that ran. The last agent's folders sort first."""
    folder.mkdir()
    for agent in reversed(agents if ran is None else ran):
        for task in ("a", "b"):
            jobs.trial(folder, task, 1, config={"agent": agent})
    (folder / "config.json").write_text(json.dumps({"agents": agents} if listed else {"job_name": "job"}))
    (folder / "result.json").write_text(json.dumps({"n_total_trials": 2 * len(agents)}))
    return folder


def names(found):
    return [route["name"] for route in found["routes"]]


BIG, SMALL = ({"name": "agent", "model_name": name} for name in ("lab/big", "lab/small"))


def test_the_baseline_is_the_configs_first_agent_or_the_one_named(tmp_path):
    job = job_of(tmp_path / "job", [SMALL, BIG])
    assert names(api.compare(job)) == ["agent lab/small", "agent lab/big"]
    assert names(api.compare(job, baseline="lab/big")) == ["agent lab/big", "agent lab/small"]
    with pytest.raises(BadInput, match="`agent` must name one of: agent lab/small, agent lab/big"):
        api.report(job, baseline="agent")


def test_a_baseline_with_no_finished_trial_is_not_replaced(tmp_path):
    found = api.compare(job_of(tmp_path / "job", [BIG, SMALL], ran=[SMALL]))
    assert pair_of(found, "baseline", "verdict") == ("agent lab/big", "not-comparable")


def test_a_routes_name_shows_no_missing_model_no_key_and_no_address(tmp_path):
    agents = [{"name": "agent", "kwargs": {"api_key": f"sk-{n}", "api_base": f"http://{n}"}} for n in "xy"]
    assert names(api.compare(job_of(tmp_path / "job", agents))) == ["agent (1)", "agent (2)"]


def test_a_job_that_does_not_list_its_agents_says_that_the_baseline_is_a_guess(tmp_path):
    found = api.compare(job_of(tmp_path / "job", [SMALL, BIG], listed=False))
    assert "Choose the baseline with --baseline" in " ".join(found["limits"])


@pytest.mark.parametrize("part", ["t0__0", "t0__0/result.json", "result.json", "config.json"])
def test_a_part_of_a_job_points_to_the_job(tmp_path, part):
    job = job_of(tmp_path / "job", [BIG])
    with pytest.raises(BadInput, match=f"Name the job itself: {job}$"):
        api.report(job / part)


def test_jobs_of_different_models_are_not_shards(tmp_path):
    job_of(tmp_path / "big", [BIG])
    job_of(tmp_path / "small", [SMALL])
    with pytest.raises(BadInput, match="Name one of the folders in it"):
        api.report(tmp_path)


def test_a_missing_shard_makes_its_route_incomplete(tmp_path):
    for route, shards in (("old", 2), ("new", 1)):
        for shard in range(shards):
            jobs.job(tmp_path / route / str(shard), {f"task-{shard}-{n}": 1 for n in range(80)})
    found = api.compare(tmp_path / "old", tmp_path / "new")
    assert [route["complete"] for route in found["routes"]] == [True, False]
    assert pair_of(found, "verdict") == ("inconclusive",)


def test_one_key_of_any_name_is_the_reward_unless_the_routes_name_different_ones(tmp_path):
    solved, turns = (jobs.job(tmp_path / key, [{key: 1}] * 80) for key in ("solved", "turns"))
    assert pair_of(api.compare(solved, solved), "verdict") == ("no-worse",)
    assert pair_of(api.compare(solved, turns), "verdict") == ("inconclusive",)
    assert pair_of(api.compare(solved, turns, reward="solved"), "verdict") == ("inconclusive",)
    with pytest.raises(BadInput, match="there is no `solvd`, only solved"):
        api.report(solved, reward="solvd")


def test_a_report_with_no_reward_chosen_is_written_and_shows_no_score(tmp_path):
    job = jobs.job(tmp_path / "job", [{"solved": 0, "turns": 40}], cost=1)
    api.compare(job, job, output=tmp_path / "out")
    assert "none: no reward is chosen" in (tmp_path / "out/report.html").read_text()


@pytest.mark.xdist_group("plans")
@pytest.mark.parametrize(("reward", "warned"), [(None, True), ("solvd", True), ("solved", False)])
def test_the_plan_warns_of_a_verifier_that_does_not_write_the_reward(bench, reward, warned):
    bench.spec(reward=reward)
    for script in bench.folder.glob("tasks/*/tests/test.sh"):
        script.write_text("""echo '{"solved": 1, "turns": 3}' > /logs/verifier/reward.json\n""")
    assert any("does not seem to write a reward" in warning for warning in bench.plan().warnings) == warned


@pytest.mark.parametrize(
    ("error", "message", "reward", "tokens", "fault"),
    [
        ("BadRequestError", "Your credit balance is too low", None, 900, "route"),
        ("BadRequestError", "invalid tool call", None, 900, None),
        ("UnknownApiError", "prompt is too long", None, 900, None),
        ("NonZeroAgentExitCodeError", "x " * 2000 + "unexpected status 500 Internal", 0, 900, "route"),
        ("NonZeroAgentExitCodeError", "exit 1", 0, 900, None),
        ("NonZeroAgentExitCodeError", "exit 1", 0, 0, "ours"),
        ("NonZeroAgentExitCodeError", "exit 1", 0, None, "ours"),
        ("AgentTimeoutError", "", 0, None, None),
        ("AgentTimeoutError", "", 0, 0, "ours"),
        ("RuntimeError", "the container is gone", None, 900, "ours"),
        ("RateLimitError", "", 1, 900, None),
        (None, "", 0, 0, "ours"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_trials_own_result_shows_whether_a_fault_decided_it(
    tmp_path, error, message, reward, tokens, fault
):
    failure = error and {"exception_type": error, "exception_message": message}
    jobs.trial(tmp_path, "task", reward, exception_info=failure, agent_result={"n_input_tokens": tokens})
    jobs.trial(tmp_path, "another", 1, agent_result={"n_input_tokens": 900})
    assert harbor_jobs.read(tmp_path)[0].outcomes[0].fault == fault


def table(path, costs):
    path.write_text("task,reward,cost_usd\n" + "".join(f't{n},1,"{cost}"\n' for n, cost in enumerate(costs)))
    return path


def test_a_blank_reward_in_a_table_is_unknown(tmp_path):
    (blanks := tmp_path / "blanks.csv").write_text(
        "task,reward\nt0,1\n" + "".join(f"t{n},\n" for n in range(1, 12))
    )
    found = api.compare(blanks, table(tmp_path / "whole.csv", [1] * 12), margin_points=1)
    assert pair_of(found, "verdict", "unknown_trials") == ("inconclusive", 11)


def test_a_table_that_lacks_tasks_is_incomplete(tmp_path):
    found = api.compare(table(tmp_path / "all.csv", [2] * 120), table(tmp_path / "some.csv", [1] * 89))
    assert pair_of(found, "verdict", "cost_verdict") == ("inconclusive", "unclear")
    assert found["routes"][1]["trials"]["unfinished"] == 31


@pytest.mark.parametrize(
    ("dear", "thrifty", "verdict"),
    [
        ([2] * 40, [1] * 40, "cheaper"),
        (["", *[2] * 39], [1] * 40, "cheaper"),
        ([2] * 40, ["", *[1] * 39], "unclear"),
    ],
)
def test_a_missing_cost_may_be_anything(tmp_path, dear, thrifty, verdict):
    found = api.compare(table(tmp_path / "dear.csv", dear), table(tmp_path / "thrifty.csv", thrifty))
    assert pair_of(found, "cost_verdict") == (verdict,)


def test_a_tables_costs_are_read_as_spreadsheets_write_them(tmp_path):
    costs = ["0,029534", "2.5E-02", "$1,000.50", "3 USD"]
    assert api.report(table(tmp_path / "t.csv", costs))["routes"][0]["cost"]["usd"] == 1003.554534


@pytest.mark.parametrize("cost", ["-1", "free", "1e999"])
def test_a_cost_that_is_no_amount_is_refused_with_its_line(tmp_path, cost):
    with pytest.raises(BadInput, match=f"line 2: the cost `{cost}`"):
        api.report(table(tmp_path / "t.csv", [cost]))
