"""`benchgate init`: its questions, its checks, and the spec that it writes."""

import pytest

from benchgate.benchmark import planning
from benchgate.operations import init, specs
from benchgate.simulator import tasks
from support import jobs
from support.bench import cli, router_config

TODAY = {
    "What do you run today": "claude-code",
    "Version of claude-code": "2.1.358 (Claude Code)",
    "Endpoint that it calls": "anthropic",
    "Model": "claude-opus-5",
    "Dataset": "org/bench@1.0",
    "Intent": "private",
    "Ceiling": "$400",
}


@pytest.fixture
def interview(tmp_path, monkeypatch):
    """Answers each question by how it starts, and a second try with the next answer in that list."""
    monkeypatch.chdir(tmp_path)

    def run(**changes):
        given = TODAY | {start.replace("_", " "): answer for start, answer in changes.items()}
        left = {start: answer if isinstance(answer, list) else [answer] for start, answer in given.items()}
        topic = None

        def ask(question, default):
            nonlocal topic
            run.questions.append(question)
            if not question.endswith("Try again"):
                topic = max((start for start in left if question.startswith(start)), key=len, default=None)
            return (left[topic].pop(0) if left.get(topic) else None) or default

        run.draft = init.interview(ask, tmp_path, None)
        (tmp_path / "spec.yaml").write_text(run.draft.text)
        return specs.load(tmp_path / "spec.yaml")

    run.questions = []
    return run


def test_it_starts_from_what_runs_today(interview):
    spec = interview()
    assert interview.questions[0].startswith("What do you run today?")
    assert (spec.agent[0].name, spec.agent[0].version) == ("claude-code", "2.1.358")
    assert spec.routes["today"].endpoint.key == "env:ANTHROPIC_API_KEY"
    assert (spec.endpoint, spec.ceiling_usd, spec.recover.times) == (None, 400, 5)


def test_other_models_and_agents_make_a_comparison_that_plans(interview, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-planted-0123456789")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-planted-0123456789")
    tasks.write(tmp_path / "mine/one", tasks.TASKS[2], image=None)
    spec = interview(
        Try=["claude-sonnet-5", "Codex"],
        Version_of_codex="0.169.0",
        Model=["claude-opus-5", "gpt-5.6-sol"],
        Dataset="mine",
    )
    made = planning.plan(spec.model_copy(update={"environment": "local"}), dry_run=False)
    assert [(route.name, route.api.name) for route in made.terms.routers.routes] == [
        ("today", "anthropic"),
        ("claude-sonnet-5", "anthropic"),
        ("codex", "openai"),
    ]


def test_the_router_is_tried_with_routes_that_benchgate_writes(interview, tmp_path):
    (tmp_path / "bitrouter.yaml").write_text(str(router_config("http://127.0.0.1:9")))
    spec = interview(Try="router", Models_for=None)
    assert (spec.intent, spec.endpoint.launch) == ("comparison", "local")
    assert "simulated:small" in spec.candidates.models


def test_a_proxy_is_asked_for_its_address_and_key(interview):
    spec = interview(Endpoint_that_it_calls="LiteLLM", Where="env:PROXY_KEY", Model="acme-big")
    endpoint = spec.routes["today"].endpoint
    assert (endpoint.gateway, endpoint.url, endpoint.key) == (
        "litellm",
        "http://127.0.0.1:4000",
        "env:PROXY_KEY",
    )


@pytest.mark.parametrize(
    ("topic", "wrong", "right", "complaint"),
    [
        ("What do you run today", "claude-code, codex", "claude-code", "Name one agent"),
        ("What do you run today", "claud-code", "claude-code", "Did you mean `claude-code`"),
        ("Version of claude-code", "latest", "2.1.358", "Expected a version"),
        ("Endpoint that it calls", "antropic", "anthropic", "Did you mean `anthropic`"),
        ("Endpoint that it calls", "openai", "anthropic", "speaks messages, which openai does not"),
        ("Where", "sk-ant-pasted-by-mistake", "env:ANTHROPIC_API_KEY", "env:NAME"),
        ("Model", "claude-opus-5, claude-sonnet-5", "claude-opus-5", "Name one model"),
        ("Model", "claude-opos-5", "claude-opus-5", "Did you mean `claude-opus-5`"),
        ("Dataset", "empty", "org/bench@1.0", "has no tasks"),
        ("Dataset", "./absent", "org/bench@1.0", "is not a folder"),
        ("Dataset", "org/bench", "org/bench@1.0", "needs a version"),
        ("Intent", "comparison", "private", "private or official"),
        ("Ceiling", "lots", "$400", "Try again"),
    ],
)
def test_a_wrong_answer_is_asked_again_and_leaves_no_trace(
    interview, tmp_path, topic, wrong, right, complaint
):
    (tmp_path / "empty").mkdir()
    interview()
    clean = interview.draft.text
    interview(**{topic: [wrong, right]})
    (again,) = [question for question in interview.questions if question.endswith("Try again")]
    assert complaint in again
    assert "sk-ant" not in again
    assert interview.draft.text == clean


def test_a_model_with_no_list_price_is_kept_when_it_is_repeated(interview):
    assert interview(Model=["claude-opus-99", "claude-opus-99"]).routes["today"].model == "claude-opus-99"


@pytest.mark.parametrize(("is_taken", "folder"), [(False, "tasks"), (True, "benchgate-tasks")])
def test_the_repository_that_it_stands_in_is_offered(interview, tmp_path, is_taken, folder):
    (tmp_path / ".git").mkdir()
    if is_taken:
        (tmp_path / "tasks").mkdir()
    spec = interview(Dataset=None)
    assert (spec.dataset[0].path, spec.environment) == (tmp_path / folder, "docker")
    assert interview.draft.mining == f"benchgate tasks . --output {folder}"


def test_the_command_writes_a_running_routers_routes_and_never_overwrites(tmp_path):
    today = ["codex", "", "http://127.0.0.1:4356", "env:KEY", "", "a/b, c/d", "@strong"]
    result = cli(
        "init", stdin="\n".join([*today, "bitrouter/auto", "", "org/bench@1.0", "$40"]), cwd=tmp_path
    )
    assert result.code == 0
    spec = specs.load(tmp_path / "benchgate.yaml")
    assert {name: route.model for name, route in spec.routes.items()} == {
        "strong": "@strong",
        "auto": "bitrouter/auto",
    }
    assert (spec.endpoint.key, spec.ceiling_usd, spec.routing.declared) == ("env:KEY", 40, ["a/b", "c/d"])
    assert cli("init", cwd=tmp_path).code == 2


def test_it_starts_from_a_job_and_leaves_open_what_it_cannot_know(tmp_path):
    job = jobs.job(tmp_path / "job", [1])
    (job / "config.json").write_text(
        '{"agents": [{"name": "codex", "model_name": "gpt"}], "datasets": [{"name": "a/b"}]}'
    )
    result = cli("init", "--from", job, cwd=tmp_path)
    assert "Fill in endpoint, intent, ceiling_usd" in result.out
    assert "dataset: {job_config: ./job/config.json}" in (tmp_path / "benchgate.yaml").read_text()


@pytest.mark.parametrize("found", [True, False])
def test_it_takes_a_running_routers_own_config_and_never_the_template(tmp_path, found):
    if found:
        (tmp_path / "bitrouter.yaml").write_text("providers: {}\n")
    answers = ["codex", "", "http://127.0.0.1:4356", "", "", "", "", "", "org/bench@1.0", "private", "5"]
    result = cli("init", stdin="\n".join(answers), cwd=tmp_path)
    routing = "routing: {config: ./bitrouter.yaml}" if found else "routing:\n"
    assert f"\n{routing}" in (tmp_path / "benchgate.yaml").read_text()
    assert ("Fill in routing" in result.out) != found
