"""Planning, with the real Harbor answering."""

import json

import pytest

from benchgate.benchmark import planning
from benchgate.benchmark.terms import HarborTerms
from benchgate.errors import BadInput
from benchgate.harbor import datasets, jobconfig, sandbox
from benchgate.harbor.spec import Agent as AskedAgent
from benchgate.harbor.terms import Agent
from benchgate.operations.specs import load
from benchgate.runs import plan_view
from benchgate.simulator import tasks
from support.bench import cli, environment, texts
from support.configs import git_daemon, repository

pytestmark = pytest.mark.usefixtures("warmed")


def refusal(bench, **changes):
    bench.spec(**changes)
    with pytest.raises(BadInput) as error:
        bench.plan()
    return str(error.value)


def test_the_digest_covers_the_terms_and_nothing_else(bench, monkeypatch):
    endpoint = {"url": bench.provider.url, "key": "env:KEY"}
    monkeypatch.setenv("KEY", "first-value")
    digests = []
    for changes in (
        {},
        {"ceiling_usd": 3},
        {"attempts": 2},
        {"concurrency": 1},
        {"routes": {"strong": "@thrifty"}},
        {"tasks": ["count-*"]},
    ):
        bench.spec(endpoint=endpoint, **changes)
        digests.append(bench.plan().digest)
    assert len(set(digests)) == len(digests)
    monkeypatch.setenv("KEY", "rotated-value")
    bench.spec(endpoint=endpoint, output="elsewhere")
    assert bench.plan().digest == digests[0]
    (bench.folder / "tasks/count-words/tests/extra.txt").write_text("new")
    assert bench.plan().digest != digests[0] and not bench.provider.seen


def test_the_plan_leads_with_money_and_says_what_it_cannot_do(bench):
    bench.spec(
        intent="comparison",
        routes={"a|<b>": "@strong", "b": "@thrifty"},
        endpoint={"url": bench.provider.url},
    )
    plan = bench.plan()
    rows = texts(plan)
    assert plan.rows[0].key == "ceiling" and (plan.trials, plan.reachable) == (4, ["large", "small"])
    assert (
        "a guess of" in rows["Estimate"]
        and "No savings claim" in rows["Evidence"]
        and "unverified" in rows["Endpoint"]
    )
    assert "from Harbor's default" in rows["Sandbox"] and "about 690 tasks" in rows["Power"]
    assert any("measure-more" in warning for warning in plan.warnings)
    assert "a\\|&lt;b&gt;" in plan_view.as_markdown(plan) and HarborTerms.of(plan).jobs[0].name == "a-b"


def test_everything_unresolved_comes_in_one_message(bench):
    said = refusal(
        bench,
        dataset={"path": "nowhere"},
        agent="terminus2",
        endpoint={"url": bench.provider.url, "key": "env:UNSET"},
    )
    assert (
        "nowhere is not a folder" in said
        and "Did you mean `terminus-2`" in said
        and "UNSET is not set" in said
    )


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ceiling_usd": 0.1}, "below the headroom of $0.2840"),
        ({"prices": None}, "cannot cover models that have no price: sim:large, sim:small"),
        ({"harbor": {"command": "no-such-harbor"}}, "does not mean that Harbor is not installed"),
        ({"harbor": {"config": {"agents": []}}}, "`harbor.config.agents` cannot be set"),
        ({"agent": "cursor-cli"}, "cannot use a custom endpoint"),
        ({"agent": {"name": "codex", "version": "1", "protocol": "chat"}}, "It speaks responses"),
        ({"agent": "mini-swe-agent"}, "Pin one"),
        ({"agent": {"name": "terminus-2", "kwargs": {"api_base": "http://127.0.0.1:1"}}}, "past the meter"),
        (
            {"agent": {"name": "claude-code", "version": "1"}, "routes": {"a": "claude-opus"}},
            "personal subscription",
        ),
        ({"agent": {"name": "codex", "version": "1"}, "environment": "daytona"}, "cannot reach this machine"),
        ({"environment": "local", "image": "some:image"}, "has no images"),
        ({"tasks": ["count-wrds"]}, "Did you mean `count-words`"),
        ({"routing": None}, "must match the router's release, which is unverified"),
    ],
)
def test_a_plan_that_cannot_keep_its_promises_is_refused(bench, changes, said):
    assert said in refusal(bench, **changes)


def test_unpriced_models_can_be_bounded_by_limits_and_assumed_limits_are_shown(bench):
    bench.spec(prices=None, limits={"requests": 50, "tokens": 5_000_000})
    assert "no price; assumed limits of 200,000 context and 64,000 output" in texts(bench.plan())["Models"]


def test_a_task_that_harbor_would_drop_in_silence_is_named(bench):
    bench.spec()
    (bench.folder / "tasks/count-words/tests/test.sh").unlink()
    with pytest.raises(BadInput, match="Harbor finds 1 trials"):
        planning.plan(load(bench.path))
    (bench.folder / "tasks/count-words/task.toml").write_text("[broken")
    with pytest.raises(BadInput, match="leave out the task count-words"):
        bench.plan()


def test_a_tasks_host_variables_are_named_and_a_router_key_stays_out_of_the_sandbox(bench, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "judge-secret")
    bench.spec()
    settings = bench.folder / "tasks/count-words/task.toml"
    settings.write_text(settings.read_text() + '\n[verifier.env]\nK = "${JUDGE_KEY}"\n')
    assert "JUDGE_KEY" in texts(bench.plan())["Not covered"]
    text = settings.read_text().replace("verifier.env", "environment.env")
    bench.spec(endpoint={"url": bench.provider.url, "key": "env:JUDGE_KEY"})
    settings.write_text(text)
    with pytest.raises(BadInput, match="into the agent's sandbox"):
        bench.plan()


def test_a_benchmarks_job_config_wins_unless_the_deviation_is_named(bench):
    agent = {"name": "terminus-2", "model_name": "old", "kwargs": {"api_base": "http://old", "max_turns": 9}}
    bench.write(
        "job.yaml",
        {
            "n_attempts": 3,
            "max_retries": 0,
            "orchestrator": {"n_concurrent_trials": 2},
            "agents": [agent],
            "datasets": [{"path": "tasks"}],
        },
    )
    owned = {"dataset": {"job_config": "job.yaml"}, "agent": "any"}
    assert "`attempts` is 1 in the spec, but the benchmark's job config has 3" in refusal(
        bench, **owned, attempts=1
    )
    bench.spec(**owned)
    plan = bench.plan()
    assert plan.trials == 6 and "from the job config" in texts(plan)["Sandbox"]
    assert 'agents[0].kwargs.api_base: "http://old" -> unset' in texts(plan)["Job config"]
    assert (
        "agent.max_turns=9" in texts(plan)["Settings"] and "Harbor ignores `max_retries`" in plan.warnings[0]
    )
    bench.spec(**owned, attempts=1, deviations=["attempts"])
    assert bench.plan().trials == 2 and texts(bench.plan())["Deviations"] == "attempts"


def test_real_job_configs_are_read_in_todays_form(shared):
    config, _ = jobconfig.read(
        shared / "harbor-job-configs/terminal-bench-claude-code__minimax-m2.yaml", None
    )
    assert (
        config["n_concurrent_trials"],
        config["retry"]["max_retries"],
        config["datasets"][0]["version"],
    ) == (16, 3, "2.0")
    with pytest.raises(BadInput, match=r"agents\[0\]\.env\.OPENAI_API_KEY` holds a literal secret"):
        jobconfig.read(shared / "harbor-job-configs/experiment-001-r2.yaml", None)


def test_repository_and_registry_datasets_list_the_same_tasks(bench, tmp_path):
    image = tasks.IMAGE if environment() == "docker" else None
    for task in tasks.TASKS[:3]:
        tasks.write(tmp_path / "git/org/bench.git/tasks" / task.name, task, image=image)
    commit = repository(
        tmp_path / "git/org/bench.git",
        {f"tasks/{task.name}/environment/.keep": "" for task in tasks.TASKS[:3]},
        "v1",
    )
    with git_daemon(tmp_path / "git") as url:
        listed = [
            {
                "name": t.name,
                "git_url": f"{url}/org/bench.git",
                "git_commit_id": commit,
                "path": f"tasks/{t.name}",
            }
            for t in tasks.TASKS[:3]
        ]
        (bench.folder / "registry.json").write_text(
            json.dumps([{"name": "bench", "version": "1.0", "description": "", "tasks": listed}])
        )
        found = []
        for dataset in (
            {"repo": f"{url}/org/bench.git@v1"},
            {"name": "bench@1.0", "registry": "registry.json"},
        ):
            bench.spec(dataset=dataset, tasks={"sample": 2, "seed": 1})
            found.append(HarborTerms.of(bench.plan()).cells[0].benchmark.tasks)
    assert len(found[0]) == 2 and found[0] == found[1]


def test_a_task_can_be_repeated_and_a_name_is_never_a_glob():
    config = datasets.narrowed({"datasets": [{"name": "d", "n_tasks": 9}]}, ["a[1]", "b", "b"])
    assert [dataset["task_names"] for dataset in config["datasets"]] == [["a[[]1]", "b"], ["b"]]


def test_on_macos_a_container_reaches_a_loopback_meter_by_name(monkeypatch):
    monkeypatch.setattr(sandbox.sys, "platform", "darwin")
    agent = Agent(name=AskedAgent(name="Codex").name, version="1", protocol="responses", in_sandbox=True)
    assert sandbox.address(agent, "docker", None).model_dump() == {
        "listen": "127.0.0.1",
        "host": "host.docker.internal",
    }


def test_doctor_shows_the_findings(bench):
    result = cli("doctor", bench.spec(agent="nobody"), "--json")
    findings = {finding["name"]: finding for finding in result.json["findings"]}
    assert (
        result.code == 2
        and findings["Harbor"]["detail"].startswith("0.26")
        and "no agent called" in findings["Spec"]["detail"]
    )


def test_the_named_baseline_comes_first(bench):
    bench.spec(intent="comparison", routes={"thrifty": "@thrifty", "strong": "@strong"}, baseline="strong")
    assert bench.plan().terms.baseline.name == "strong"


def test_a_baseline_must_be_one_of_the_routes(bench):
    bench.spec(intent="comparison", routes={"thrifty": "@thrifty", "strong": "@strong"}, baseline="strng")
    with pytest.raises(BadInput, match=r"`baseline` is strng, which is none of the `routes`.*strong"):
        bench.plan()
