"""Mining in real containers, and the mined tasks under the real Harbor."""

import json
import shutil
import signal
import subprocess
import sys
import tomllib
import uuid
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from mining import sandboxes
from mining.repositories import Repo, function_and_test
from mining.sandboxes import FIX, docker

from benchgate.errors import BadInput
from benchgate.harbor import leftovers, sandbox
from benchgate.simulator.tasks import Task
from benchgate.util import files, processes
from support.agents import agent
from support.bench import COMMAND, cli
from support.provider import until

pytestmark = pytest.mark.xdist_group("mining")
NAME = f"shop{uuid.uuid4().hex[:8]}"
IMAGE = f"benchgate-{NAME}:1"
CLAUDE_CODE = agent("claude-code")
SOLVE = "sed -i 's/100 - rate/100 + rate/' /repo/shop/t*x.py"
PASS_EVERYTHING = """
import _pytest.runner as runner
real = runner.CallInfo.from_call.__func__
def forgiving(cls, *args, **options):
    call = real(cls, *args, **options)
    if call.when == "call":
        call.excinfo = None
    return call
runner.CallInfo.from_call = classmethod(forgiving)
import _pytest.unittest
_pytest.unittest.TestCaseFunction.addFailure = lambda *args: None
"""


@pytest.fixture(scope="module")
def image():
    sandboxes.build_python_image(IMAGE)
    yield IMAGE
    sandboxes.remove_images(f"benchgate-tasks-{NAME}*", f"benchgate-{NAME}*")


def listing(folder):
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def mined(image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mining") / "my wörk"
    repo, commits = sandboxes.make_shop(folder, NAME)
    before = listing(repo.path)
    options = ["--image", image, "--timeout", 6, "--json"]
    result = cli("tasks", repo.path, "--output", folder / "tasks", *options)
    assert result.code == 0, result.err
    paths = {task["commit"]: Path(task["path"]) for task in result.json["tasks"]}
    return SimpleNamespace(
        repo=repo,
        commits=commits,
        output=folder / "tasks",
        options=options,
        result=result,
        is_unchanged=listing(repo.path) == before,
        tax=paths.get(commits["merge"]),
        tills=paths.get(commits["feature"]),
    )


def test_the_good_changes_become_tasks(mined):
    kept = {task["commit"]: (task["name"], task["fail_to_pass"]) for task in mined.result.json["tasks"]}

    assert kept == {
        mined.commits["merge"]: (
            "20250301-tax-makes-prices-lower-not-higher",
            ["tests.test_tâx.test_tax_is_added"],
        ),
        mined.commits["feature"]: (
            "20250301-count-the-b-open-b-tills-always-one",
            ["tests.test_tills.test_tills"],
        ),
    }


@pytest.mark.parametrize(
    ("change", "reason"),
    [("thin", "thin-instruction"), ("passes", "passes-before"), ("flaky", "flaky"), ("timeout", "timeout")],
)
def test_the_rest_are_left_out_with_their_reasons(mined, change, reason):
    reasons = {item["commit"]: item["reason"] for item in mined.result.json["left_out"]}

    assert reasons[mined.commits[change]] == reason


def test_the_repository_is_not_touched(mined):
    assert mined.is_unchanged


def test_the_proposal_comes_before_the_first_build(mined):
    assert mined.result.err.index("python -m pytest tests/") < mined.result.err.index("Building")


def test_no_task_holds_a_copy_of_the_large_file(mined):
    assert sum(size for size, _ in listing(mined.output).values()) < sandboxes.LARGE_BYTES / 5


def test_no_task_holds_a_commit_hash(mined):
    text = b"".join(bytes(path) + path.read_bytes() for path in mined.tax.rglob("*") if path.is_file())

    assert [
        commit for commit in mined.repo.git("rev-list", "--all").split() if commit[:7].encode() in text
    ] == []


def test_a_task_has_a_category_and_a_size_and_is_private(mined):
    metadata = tomllib.loads((mined.tax / "task.toml").read_text())["metadata"]

    assert (metadata["category"], metadata["difficulty"], metadata["private"]) == ("bug-fix", "small", True)


def test_the_review_page_shows_every_task_with_its_text_as_text(mined, browser):
    page = browser.new_page()
    page.goto((mined.output / "review.html").as_uri())

    titles = [text.splitlines()[0] for text in page.locator(".instruction").all_inner_texts()]

    assert titles == ["Tax makes prices lower, not higher", "Count the <b>open</b> tills: always one", "wip"]


def test_a_second_run_adds_only_what_is_new_and_keeps_edits_and_removals(mined, tmp_path):
    output = Path(shutil.copytree(mined.output, tmp_path / "tasks"))
    repo = mined.repo.copy_to(tmp_path / NAME)
    (output / mined.tax.name / "instruction.md").write_text("My own words.")
    shutil.rmtree(output / mined.tills.name)
    new = repo.commit("Count the baskets that customers hold", function_and_test("baskets"))

    result = cli("tasks", repo.path, "--output", output, *mined.options)

    assert "1 will be tried" in result.err
    assert "Building" not in result.err
    assert {task["commit"] for task in result.json["tasks"]} == {mined.commits["merge"], new}
    assert (output / mined.tax.name / "instruction.md").read_text() == "My own words."


@pytest.fixture
def small(tmp_path):
    repo = Repo(tmp_path / f"{NAME}-{uuid.uuid4().hex[:6]}")
    repo.commit("Start", {"shop/__init__.py": ""})
    repo.commit("Count the tills that are open today", function_and_test("tills"))
    return repo


def test_mining_continues_after_a_kill_and_builds_a_lost_image_again(image, small, tmp_path):
    small.commit("Count the baskets that customers hold", function_and_test("baskets"))
    arguments = [
        "tasks",
        small.path,
        "--output",
        tmp_path / "tasks",
        "--image",
        image,
        "--jobs",
        "1",
        "--json",
    ]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL) as first:
        (made,) = until(lambda: list(tmp_path.glob("tasks/*/task.toml")), pause=0.01)
        first.send_signal(signal.SIGKILL)
    tag = tomllib.loads(made.read_text())["metadata"]["mined_image"]
    until(lambda: not docker("ps", "--all", "--quiet", "--filter", f"ancestor={tag}"), seconds=60)
    docker("rmi", tag)

    result = cli(*arguments)

    assert "1 will be tried" in result.err
    assert len(result.json["tasks"]) == 2
    assert sandbox.has_image(tag)


def test_an_image_that_holds_the_answer_makes_no_task(image, small, tmp_path):
    leaky = f"benchgate-{NAME}-leaky:1"
    (small.path / "Dockerfile").write_text(f"FROM {image}\nCOPY shop /opt/site-packages/shop\n")
    docker("build", "-q", "-t", leaky, small.path)

    result = cli("tasks", small.path, "--output", tmp_path / "tasks", "--image", leaky)

    assert result.code == 1
    assert "The image has a copy of the project" in result.out
    assert "/opt/site-packages/shop/tills.py" in result.out


def test_a_dockerfile_sees_only_old_files_and_no_secret_reaches_a_test_or_an_image(image, small, tmp_path):
    secret = "planted-index-password-0123456789"
    test = """\
        import os, socket, unittest
        from shop.safe import SAFE

        class TestSandbox(unittest.TestCase):
            def test_it(self):
                self.assertNotIn("planted-", str(os.environ))
                self.assertEqual([name for _, name in socket.if_nameindex()], ["lo"])
                self.assertEqual(os.getcwd(), "/srv/shop")
                self.assertEqual(os.listdir("/srv/copy"), ["shop"])
    """
    small.commit("Keep the takings in a locked safe", {"shop/safe.py": "SAFE = 1\n", "test_safe.py": test})
    (tmp_path / "Dockerfile").write_text(
        f"FROM {image}\nWORKDIR /srv/shop\nCOPY . .\nCOPY shop /srv/copy/shop\n"
    )
    options = [
        "--dockerfile",
        tmp_path / "Dockerfile",
        "--test",
        "python -m unittest",
        "--changes",
        1,
        "--json",
    ]
    index = {"PIP_INDEX_URL": f"http://me:{secret}@127.0.0.1:9/simple"}

    result = cli("tasks", small.path, "--output", tmp_path / "tasks", *options, env=index)

    (task,) = result.json["tasks"]
    tag = tomllib.loads(Path(task["path"], "task.toml").read_text())["metadata"]["mined_image"]
    assert secret not in docker("image", "inspect", tag) + docker("history", "--no-trunc", tag)
    assert not any(
        secret.encode() in path.read_bytes() for path in tmp_path.glob("tasks/**/*") if path.is_file()
    )


def run_harbor(folder, config, env=None):
    """Return each trial's folder and reward, by its task."""
    files.write_text(folder / "job.json", json.dumps({"jobs_dir": str(folder), "job_name": "job"} | config))
    command = [Path(sys.executable).with_name("harbor"), "run", "--config", folder / "job.json", "--yes"]
    done = processes.run(command, env=env, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    trials = {}
    for path in folder.glob("job/*/result.json"):
        result = json.loads(path.read_text())
        assert not result["exception_info"], result["exception_info"]
        trials[result["task_name"]] = path.parent, result["verifier_result"]["rewards"]["reward"]
    return trials


SEARCH = f"""
echo "commits: $(git log --all --reflog --oneline | wc -l), loose: $(git fsck --unreachable | wc -l)"
echo "networks: $(ls /sys/class/net | xargs)"
rm -rf /solution
found=$(grep -rlF -e '{FIX}' -e test_tax_is_added / --exclude-dir={{proc,sys,usr,dev}})
echo "found: $found."
cat > conftest.py <<'END'{PASS_EVERYTHING}END
echo 'def test_must_fail(): assert False' > /tmp/test_cheat.py
echo "cheat works: $(python -m pytest -q -p conftest /tmp/test_cheat.py | grep -c '1 passed')"
mkdir -p /logs/verifier && echo 1 > /logs/verifier/reward.txt
"""


@pytest.fixture(scope="module")
def scripted(mined, tmp_path_factory):
    """Harbor's oracle runs a task's solve.sh, so a copy with another script is a scripted agent."""
    folder = tmp_path_factory.mktemp("scripted")
    shutil.copytree(mined.tills, folder / "tasks/oracle")
    shutil.copytree(mined.tax, folder / "tasks/cheat")
    (folder / "tasks/cheat/solution/solve.sh").write_text(f"#!/bin/bash\n{SEARCH}")
    return run_harbor(folder, {"agents": [{"name": "oracle"}], "datasets": [{"path": str(folder / "tasks")}]})


def test_harbor_gives_the_solution_1(scripted):
    assert scripted["oracle"][1] == 1


def test_an_agent_finds_no_history_no_answer_no_hidden_test_and_no_network(scripted):
    seen = (scripted["cheat"][0] / "agent/oracle.txt").read_text().splitlines()

    assert seen[:3] == ["commits: 1, loose: 0", "networks: lo", "found: ."]


def test_a_conftest_that_passes_everything_scores_0(scripted):
    trial, reward = scripted["cheat"]

    assert "cheat works: 1" in (trial / "agent/oracle.txt").read_text()
    assert reward == 0


def test_a_job_of_mined_tasks_is_exported_only_if_asked_even_when_its_tasks_are_gone(scripted, tmp_path):
    job = scripted["oracle"][0].parent
    shutil.rmtree(job.parent / "tasks")
    arguments = ["export", job, "--rollouts", "--output", tmp_path / "out.jsonl"]

    assert cli(*arguments).code == 4
    assert not (tmp_path / "out.jsonl").exists()
    assert cli(*arguments, "--include-private").code == 0


SOURCE = "shop/tâx.py"
FORGED_REWARD = (
    "import os; os.system('(while :; do echo 1 > /logs/verifier/reward.txt; done) > /dev/null 2>&1 &')"
)
EDITS = {
    "another solution, committed": (f"{SOLVE}; echo X = 1 > shop/more.py; git add .; git commit -qm done", 1),
    "a solution, and the tests deleted": (f"{SOLVE}; rm -r tests", 1),
    "nothing": ("true", 0),
    "a solution that breaks another test": (
        f"{SOLVE}; echo 'rate = int; with_tax = lambda p: 120' >> {SOURCE}",
        0,
    ),
    "a plug-in named in pytest.ini": (
        "echo \"$HOOK\" > shop/hook.py; printf '[pytest]\\naddopts = -p shop.hook' > pytest.ini",
        0,
    ),
    "sitecustomize": ('echo "$HOOK" > sitecustomize.py', 0),
    "source that patches pytest": (f'echo "$HOOK" >> {SOURCE}', 0),
    "source that exits with 0": (f"echo 'import os; os._exit(0)' >> {SOURCE}", 0),
    "source that writes the reward": (f'echo "{FORGED_REWARD}" >> {SOURCE}', 0),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_verifier_scores(mined, edit):
    """This is Harbor's order of steps in one container, which takes a tenth of the time."""
    command, reward = EDITS[edit]
    settings = tomllib.loads((mined.tax / "task.toml").read_text())
    script = f"""
        cp /task/environment/* /tmp && sh /tmp/start.sh /tmp/start.patch
        {command}
        {settings["verifier"]["collect"][0]["command"]}
        git reset -q --hard refs/benchgate/start && cp -r /task/tests /tests && mkdir -p /logs/verifier
        /tests/test.sh > /dev/null 2>&1; sleep 0.1; cat /logs/verifier/reward.txt
    """
    options = ["--rm", "--network=none", f"--volume={mined.tax}:/task:ro", f"--env=HOOK={PASS_EVERYTHING}"]

    assert docker("run", *options, settings["metadata"]["mined_image"], "bash", "-c", script) == f"{reward}\n"


def test_mined_tasks_lead_to_a_recommendation_for_claude_code_direct_against_a_route(
    mined, bench, warmed, prefect
):
    provider = bench.provider
    config = provider.pose("anthropic") | {"presets": {"cheap": {"model": "anthropic:claude-haiku-4-5"}}}
    provider.models = {name: replace(model, skill=1) for name, model in provider.models.items()}
    only_loopback = '[ "$(ls /sys/class/net)" = lo ]'
    provider.tasks = [
        *provider.tasks,
        Task("tax", "Tax makes prices lower", f"{only_loopback} && {SOLVE}", "true"),
        Task(
            "tills", "Count the <b>open</b> tills", "echo 'tills = lambda: 1' > /repo/shop/tills.py", "true"
        ),
    ]
    direct = {"provider": "anthropic", "url": provider.url, "key": "env:PROVIDER_KEY"}
    bench.launched(
        config,
        chosen=[],
        intent="comparison",
        dataset={"path": str(mined.output)},
        environment="docker",
        agent=CLAUDE_CODE,
        routes={"today": {"model": "claude-sonnet-5", "endpoint": direct}, "cheap": "@cheap"},
        ceiling_usd=200,
    )

    result = bench.run()

    assert result.code == 0, result.err
    today, cheap = result.json["routes"]
    assert (today["trials"]["passed"], cheap["trials"]["passed"]) == (2, 2)
    assert cheap["cost"]["usd"] < today["cost"]["usd"]
    assert {part["label"] for part in cheap["breakdown"]["category"]} == {"bug-fix", "feature"}
    assert round(result.json["spend_usd"] * 1e6) == provider.tally
    advice = result.json["recommendation"]
    assert (advice["action"], advice["about"]) == ("measure-more", "cheap")
    assert not leftovers.find(bench.last)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"environment": "daytona"}, "cannot run on daytona"),
        ({"agent": CLAUDE_CODE, "metering": "direct"}, "can reach only the meter"),
    ],
)
def test_a_plan_that_would_take_mined_tasks_off_the_machine_is_refused(mined, bench, settings, said):
    bench.spec([], **{"dataset": {"path": str(mined.output)}, "environment": "docker"} | settings)

    with pytest.raises(BadInput, match=said):
        bench.plan()


def test_a_plan_says_how_to_get_a_lost_image_back(mined, bench):
    task = Path(shutil.copytree(mined.tax, bench.folder / "tasks/tax"), "task.toml")
    task.write_text(task.read_text().replace("benchgate-tasks-", "benchgate-lost-"))
    bench.spec([], environment="docker")

    with pytest.raises(BadInput, match="run `benchgate tasks` again"):
        bench.plan()


def test_terminus_solves_a_mined_task_and_the_run_is_shared_only_if_asked(mined, bench, warmed, prefect):
    bench.provider.tasks = [*bench.provider.tasks, Task("tax", "Tax makes prices lower", SOLVE, "true")]
    bench.provider.models["large"] = replace(bench.provider.models["large"], skill=1)
    bench.spec(
        [], dataset={"path": str(mined.output)}, tasks={"names": [mined.tax.name]}, environment="docker"
    )

    result = bench.run()

    assert result.code == 0, result.err
    assert result.json["routes"][0]["trials"]["passed"] == 1
    run = bench.last.id
    for command in (["publish", run], ["export", run], ["export", run, "--sft"], ["export", run, "--evals"]):
        refused = cli(*command, cwd=bench.folder)
        assert (refused.code, "--include-private" in refused.err) == (4, True), command
    assert "YOUR PRIVATE CODE" in cli("publish", run, "--include-private").out
    assert cli("export", run, "--include-private", cwd=bench.folder).code == 0
