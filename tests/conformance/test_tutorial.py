"""Type the tutorial's commands, and hold their output against the page's.

A mined task takes two containers. So only with EVERY_STEP are the shop's tasks mined. Otherwise the same
twelve fixes are written as tasks that bubblewrap can run.
"""

import json
import os
import re
import shlex
import uuid

import pytest
from mining import sandboxes

from benchgate.simulator import shop, tasks
from support.bench import ROOT, cli

pytestmark = pytest.mark.usefixtures("prefect")
STEPS = re.findall(r"(?s)```console\n\$ benchgate (.*?)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text())


def words(text):
    """Figures, paths and digests vary from run to run."""
    return re.sub(r"\S*[\d/]\S*", "#", " ".join(text.split()))


def follow(here, typed, shown):
    winner = next((path.parent for path in here.glob("runs/*/ship")), "")
    arguments = [word.replace("RUN", str(winner)) for word in shlex.split(typed)]
    if arguments[0] == "run":  # with no terminal, a digest stands for the answer
        arguments += ["--approve", cli("plan", *arguments[1:], "--json", cwd=here).json["digest"]]
    result = cli(*arguments, cwd=here)
    assert result.code == 0, result.err
    for part in shown.split("...\n"):
        assert words(part) in words(result.out + result.err), (typed, result.out)


@pytest.fixture
def with_tasks(tmp_path, warm_harbor):
    """The tutorial's folder after its first step."""
    here = tmp_path / "tutorial"
    assert cli("examples", here).code == 0
    for spec in (here / "today.yaml", here / "race.yaml"):
        text = spec.read_text() + f"harbor: {json.dumps({'command': warm_harbor})}\n"
        if not os.environ.get("EVERY_STEP"):
            text = text.replace("environment: docker", "environment: local")
        spec.write_text(text)
    if not os.environ.get("EVERY_STEP"):
        for task in shop.TASKS:
            tasks.write(here / "tasks" / task.name, task)
        yield here
        return
    name = f"shop{uuid.uuid4().hex[:8]}"  # so that its images are this test's alone
    (here / "shop").rename(here / name)
    sandboxes.build_python_image(f"benchgate-{name}:1")
    typed, shown = STEPS[0]
    follow(here, f"{typed.replace('shop', name)} --image benchgate-{name}:1", shown)
    yield here
    sandboxes.remove_images(f"benchgate-tasks-{name}*", f"benchgate-{name}*")


def test_the_tutorial_prints_what_it_shows(with_tasks):
    assert [typed.split()[0] for typed, _ in STEPS] == [
        "tasks",
        "plan",
        "run",
        "run",
        "apply",
        "run",
        "history",
    ]
    for typed, shown in STEPS[1:]:
        follow(with_tasks, typed, shown)
