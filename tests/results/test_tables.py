"""Tables of results, as people and their tools write them."""

import json

import pytest

from benchgate import api
from benchgate.errors import BadInput
from support import jobs
from support.bench import cli


@pytest.fixture
def table(tmp_path):
    def write(*lines, name="t.csv"):
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


def scores(path, **options):
    return {route["name"]: route["score"]["by_task"] for route in api.report(path, **options)["routes"]}


def with_costs(table, *costs):
    return table("task,reward,cost_usd", *(f't{n},1,"{cost}"' for n, cost in enumerate(costs)))


@pytest.mark.parametrize(
    ("costs", "usd"),
    [(["1,250", "0.5"], 1250.5), (["1,250", "0,5"], 1.75), (["1.250", "2"], 3.25), (["1.250,50 $"], 1250.5)],
)
def test_a_columns_other_numbers_say_what_a_comma_means(table, costs, usd):
    assert api.report(with_costs(table, *costs))["routes"][0]["cost"]["usd"] == usd


@pytest.mark.parametrize("costs", [["1,250"], ["$1,250", "3"], ["1.250", "0,5"], ["1,250", "0,5", "0.5"]])
def test_a_cost_with_two_readings_is_refused_with_both(table, costs):
    with pytest.raises(BadInput, match=r"line 2: the cost `.*250` may be 1\.25 or 1250"):
        api.report(with_costs(table, *costs))


def test_a_table_whose_every_cost_is_zero_has_no_cost(table):
    assert api.report(with_costs(table, 0, 0))["routes"][0]["cost"]["usd"] is None


def test_a_task_may_start_with_a_hash(table):
    path = table("task,reward", "# exported today, by hand", "#101,1", "#102,", "#fix-login,0", "#end")
    assert api.report(path)["routes"][0]["tasks"] == 3


def test_a_task_with_and_without_its_organisation_is_one(table):
    assert api.report(table("task,reward", "sort,1", "lab/sort,0"))["routes"][0]["tasks"] == 1


def test_only_a_column_that_is_read_must_be_there_once(table):
    assert scores(table("task,reward,note,note", "a,1,,", "a,0,,", "b,1,,", "b,0,,")) == {"t": 0.5}
    with pytest.raises(BadInput, match="the column `reward` is there twice"):
        api.report(table("task,reward,Reward", "a,1,0"))


def test_a_wide_table_names_the_columns_that_are_no_route(table):
    limits = api.report(table("task,x,y,z", "a,,1,1", "b,,0,1"))["limits"]
    assert limits == ["y, z: Each column of outcomes is a route. These were passed over: `x`."]


def test_a_row_that_may_be_commented_out_is_refused(table):
    with pytest.raises(BadInput, match="line 3 may be a comment or a trial"):
        api.report(table("task,reward", "a,1", "# b,1"))


def test_routes_are_named_by_all_the_columns_that_tell_them_apart(table):
    path = table("agent,model,task,reward", "x,big,a,1", "y,big,a,0.5", "x,small,a,0")
    assert scores(path) == {"big x": 1, "big y": 0.5, "small x": 0}


def test_a_model_that_differs_only_between_tasks_is_no_route(table):
    assert scores(table("task,model,reward", "a,big,1", "b,small,0")) == {"t": 0.5}


def test_a_route_column_decides_alone(table):
    path = table("route,task,model,reward", "auto,a,big,1", "auto,a,small,0", "strong,a,big,1")
    assert scores(path) == {"auto": 0.5, "strong": 1}


def test_a_route_that_lacks_tasks_of_another_in_its_table_is_incomplete(table):
    found = api.compare(table("route,task,reward", "x,a,1", "x,b,0", "y,a,1"))
    assert [route["complete"] for route in found["routes"]] == [True, False]


@pytest.fixture
def efforts(table):
    rows = (
        f"t{n},{effort},{int(effort == 'high')},{n}{len(effort)}"
        for n in range(4)
        for effort in ("high", "low")
    )
    return table("task,Effort Level,reward,tokens", *rows)


def test_an_unknown_column_that_repeats_every_task_is_refused_by_name(efforts):
    with pytest.raises(BadInput, match=r"`Effort Level` \(high, low\).*--column 'route=Effort Level'"):
        api.report(efforts)


@pytest.mark.parametrize(("role", "expected"), [("route", {"high": 1, "low": 0}), ("attempt", {"t": 0.5})])
def test_each_remedy_for_such_a_column_works(efforts, role, expected):
    routes = cli("report", efforts, "--column", f"{role}=Effort Level", "--json").json["routes"]
    assert {route["name"]: route["score"]["by_task"] for route in routes} == expected


def test_a_column_of_attempts_needs_no_naming(table):
    assert scores(table("task,seed,reward", "a,1,1", "a,2,0", "b,1,1", "b,2,0")) == {"t": 0.5}


def test_a_row_that_was_pasted_twice_counts_once(table):
    path = table("task,trial_name,reward", "a,a__7A5ZLoA,1", "a,a__R2qYWGE,0", "a,a__7A5ZLoA,1")
    assert scores(path) == {"t": 0.5}


def test_a_wide_table_has_each_routes_cost_and_passes_over_other_numbers(table):
    path = table("task,old,new,old_cost,new_cost,seconds", "a,1,pass,0.5,0.25,1", "b,0.5,FAIL,0.5,0.25,0.2")
    routes = api.report(path)["routes"]
    assert [(r["name"], r["score"]["by_task"], r["cost"]["usd"]) for r in routes] == [
        ("old", 0.75, 1),
        ("new", 0.5, 0.5),
    ]


def test_a_stray_word_does_not_cost_a_wide_table_its_baseline(table):
    with pytest.raises(BadInput, match="line 4: the reward `maybe`"):
        api.report(table("task,x,y,z", "a,1,1,1", "b,0,1,1", "c,maybe,1,0"))


def test_columns_of_attempts_are_one_route(table):
    assert scores(table("task,run_1,run_2", "a,1,0", "b,1,0")) == {"t": 0.5}


def test_a_table_with_unknown_columns_lists_them(table):
    with pytest.raises(BadInput, match=r"seems to be a table with the columns `Problem`, `Grade`\. Name"):
        api.report(table("My results", "Problem;Grade", "a;1", "b;0"))


def test_named_columns_are_read(table):
    path = table("My results", "Problem;Grade", "a;1", "b;0")
    assert scores(path, columns={"task": "problem", "reward": "Grade"}) == {"t": 0.5}


@pytest.mark.parametrize(
    ("column", "problem"),
    [("reward=rewrd", "Did you mean `reward`"), ("rewrd=x", "Did you mean `reward`"), ("x", "as ROLE=NAME")],
)
def test_a_mistyped_column_is_refused(table, column, problem):
    result = cli("report", table("task,reward", "a,1"), "--column", column, "--json")
    assert result.code == 2
    assert problem in result.err


def test_two_columns_that_may_be_the_reward_are_not_chosen_between(table):
    with pytest.raises(BadInput, match="it is not clear which is the reward"):
        api.report(table("task,score,passed", "a,0.9,0"))


ROWS = [{"doc": {"id": n}, "metrics": {"acc": n % 2}, "messages": [{"role": "user"}]} for n in range(4)]


@pytest.mark.parametrize(
    "text",
    ["\n".join(map(json.dumps, ROWS)), json.dumps(ROWS, indent=2), json.dumps({"name": "x", "rows": ROWS})],
    ids=["lines", "array", "wrapped"],
)
def test_rows_of_json_are_a_table(table, text):
    assert scores(table(text, name="t.json"), columns={"task": "doc.id", "reward": "metrics.acc"}) == {
        "t": 0.5
    }


def test_a_torn_line_of_json_is_refused_by_its_number(table):
    with pytest.raises(BadInput, match="line 2 is not a JSON object"):
        api.report(table('{"task": "a", "reward": 1}', '{"task": "b", "rew', name="t.jsonl"))


def test_a_reports_own_table_gives_the_same_routes_and_faults(tmp_path):
    strong = jobs.job(tmp_path / "strong", [1, 1, 0], cost=2)
    cheap = jobs.job(tmp_path / "cheap", [1, 0], cost=1)
    jobs.trial(cheap, "task-2", 0, cost=1, error="EnvironmentStartTimeoutError")
    first = api.compare(strong, cheap, output=tmp_path / "out")
    again = api.compare(tmp_path / "out/trials.csv")
    for before, after in zip(first["routes"], again["routes"], strict=True):
        assert [after[key] for key in ("name", "score", "faults")] == [
            before[key] for key in ("name", "score", "faults")
        ]


def test_the_page_of_a_large_table_lists_its_widest_disagreements(table, tmp_path):
    path = table("task,x,y", *(f"t{n:04},1,1" for n in range(2100)), "zebra,1,0")
    api.compare(path, output=tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "These are 2,000 of 2,101 tasks" in page
    assert "<td>zebra</td>" in page
