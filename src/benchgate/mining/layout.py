"""The files of a mined Harbor task.

The agent's sandbox is built from `environment/`, and the verifier's is a second one, built from the same.
Only a patch of the agent's changes goes from the first to the second.
"""

import json
import math
from collections.abc import Iterable

from benchgate.mining import privacy, scripts
from benchgate.mining.candidates import Candidate
from benchgate.mining.checks import CONTROL_TEST
from benchgate.mining.git import Repository
from benchgate.mining.recipes import Recipe
from benchgate.mining.records import Image, Task

AGENT_SECONDS = 1800
EXPECTED = "tests/expected.txt"
_LEAST_TEST_SECONDS = 300
_DOCKERFILE = """\
FROM {image}
COPY start.sh start.patch /tmp/
RUN sh /tmp/start.sh /tmp/start.patch
"""
_COMPOSE = """\
# Neither the agent nor the verifier has a network. A run adds a way to its meter, and to nothing else.
services:
  main:
    network_mode: none
    stop_grace_period: 0s
"""
_SOLVE = """\
#!/bin/bash
set -e
cd /repo
git update-index -q --refresh || true
git apply --index --whitespace=nowarn /solution/solution.patch
"""
_CONTROL = f"""\
import unittest


class TestControl(unittest.TestCase):
    def {CONTROL_TEST}(self):
        self.fail("This test fails unless the test runner has been tampered with.")
"""
_COLLECT = (
    f"mkdir -p /benchgate && rm -rf {privacy.ARTIFACT} && cd /repo && rm -f .git/index.lock"
    " && { git add --all --ignore-errors; git diff-index --cached --patch --binary refs/benchgate/start;"
    f" }} > {privacy.ARTIFACT}"
)


def files_to_check(
    repository: Repository, candidate: Candidate, recipe: Recipe, image: Image
) -> dict[str, bytes]:
    """Return the part of a task that is known before its tests have run."""
    hidden = [f":(glob){glob}" for glob in recipe.protected]
    solution = [f":(glob,exclude){glob}" for glob in recipe.protected]
    texts = {
        "environment/Dockerfile": _DOCKERFILE.format(image=image.tag),
        "environment/docker-compose.yaml": _COMPOSE,
        "environment/start.sh": scripts.read("start.sh"),
        "solution/solve.sh": _SOLVE,
        "tests/run.sh": f"{recipe.command}\n",
        "tests/protected.txt": "".join(f"{glob}\n" for glob in recipe.protected),
    }
    for name in ("test.sh", "verify.sh", "results.awk", "inline-tests.awk"):
        texts[f"tests/{name}"] = scripts.read(name)
    for test in candidate.inline_tests:
        if test.path in repository.entries(candidate.end):
            texts[f"tests/appended/{test.path}"] = test.new
    if recipe.control_path:
        texts[f"tests/appended/{recipe.control_path}"] = _CONTROL
    return {name: text.encode(errors="surrogateescape") for name, text in texts.items()} | {
        "environment/start.patch": repository.patch(image.tree, candidate.start),
        "solution/solution.patch": repository.patch(candidate.start, candidate.end, solution),
        "tests/tests.patch": repository.patch(candidate.start, candidate.end, hidden),
    }


def remaining_files(
    task: Task, instruction: str, expected: Iterable[str], seconds: float
) -> dict[str, bytes]:
    """Return the rest of a task, whose tests took `seconds` with its solution."""
    limit = _LEAST_TEST_SECONDS * math.ceil(10 * seconds / _LEAST_TEST_SECONDS)
    settings = f"""\
artifacts = [{json.dumps(privacy.ARTIFACT)}]

[metadata]
category = {json.dumps(task.category)}
difficulty = {json.dumps(task.size)}
size = {json.dumps(task.size)}
private = true
mined_image = {json.dumps(task.image)}

[environment]
workdir = "/repo"

[agent]
timeout_sec = {AGENT_SECONDS}

[verifier]
environment_mode = "separate"
timeout_sec = {limit + 120}

[[verifier.collect]]
command = {json.dumps(_COLLECT)}
timeout_sec = 300
"""
    return {
        "instruction.md": instruction.encode(errors="replace"),
        "task.toml": settings.encode(),
        "tests/seconds.txt": f"{limit}\n".encode(),
        EXPECTED: "".join(f"{name}\n" for name in sorted(expected)).encode(errors="surrogateescape"),
    }
