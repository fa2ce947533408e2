"""Twelve small terminal tasks, each with the command that solves it and a check of the result."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchgate.util import files

IMAGE = "benchgate-demo:1"
DOCKERFILE = """\
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends tmux && rm -rf /var/lib/apt/lists/*
WORKDIR /app
"""


@dataclass(frozen=True)
class Task:
    name: str
    instruction: str
    solution: str
    check: str
    mistake: str = "echo 0 > /app/answer.txt"
    """What a simulated model runs when it gets the task wrong."""
    first_try: str | None = None
    """A tempting command that fails."""
    opens: str | None = None
    """A PDF or an image at which a model looks first, with its agent's own tool if that has one."""
    solved_by: tuple[str, ...] | None = None
    """The models that solve it, where that is not left to their skill and luck."""


def _prints(name: str, instruction: str, command: str, expected: str, mistake: str = "echo 0") -> Task:
    instruction += " Write the answer to /app/answer.txt."
    return Task(
        name,
        instruction,
        f"{command} > /app/answer.txt",
        f'[ "$(xargs < /app/answer.txt)" = {shlex.quote(expected)} ]',
        f"{mistake} > /app/answer.txt",
    )


TASKS = (
    _prints("sum-range", "Add up the integers from 1 to 200.", "echo $(($(seq -s+ 200)))", "20100"),
    _prints(
        "sort-numbers",
        "Sort 10, 9, 100 and 2 from low to high, one on each line.",
        r"printf '%s\n' 10 9 100 2 | sort -n",
        "2 9 10 100",
        r"printf '%s\n' 10 9 100 2 | sort",
    ),
    _prints(
        "count-words",
        "Count the words in: the gate opens only once.",
        "echo the gate opens only once | wc -w",
        "5",
    ),
    _prints("decode-base64", "Decode the Base64 text bGVkZ2Vy.", "echo bGVkZ2Vy | base64 -d", "ledger"),
    _prints(
        "csv-column",
        "Take the third field of the CSV row 7,ada,router,42.",
        "echo 7,ada,router,42 | cut -d, -f3",
        "router",
    ),
    _prints(
        "unique-names",
        "List the distinct names among b, a, b, c and a, in order.",
        r"printf '%s\n' b a b c a | sort -u",
        "a b c",
    ),
    _prints(
        "to-hex", "Convert 48879 to lower-case hexadecimal.", "printf '%x' 48879", "beef", "printf '%X' 48879"
    ),
    _prints("shout", "Put the word ceiling in capitals.", "echo ceiling | tr a-z A-Z", "CEILING"),
    Task(
        "make-tree",
        "Create the folders /app/src/lib and /app/src/bin.",
        "mkdir -p /app/src/lib /app/src/bin",
        "[ -d /app/src/lib ] && [ -d /app/src/bin ]",
        first_try="mkdir /app/src/lib /app/src/bin",
    ),
    Task(
        "private-file",
        "Create /app/notes.txt so that only its owner can read and write it.",
        "install -m 600 /dev/null /app/notes.txt",
        '[ "$(stat -c %a /app/notes.txt)" = 600 ]',
        first_try="chmod 600 /app/notes.txt",
    ),
    Task(
        "link-latest",
        "Make /app/latest a symbolic link to /app/v2.",
        "ln -s /app/v2 /app/latest",
        '[ "$(readlink /app/latest)" = /app/v2 ]',
    ),
    Task(
        "gzip-text",
        "Write the word done, compressed with gzip, to /app/log.gz.",
        "echo done | gzip > /app/log.gz",
        '[ "$(gzip -dc /app/log.gz)" = done ]',
    ),
)


def numbered(count: int) -> list[Task]:
    """Return as many distinct tasks as a study needs."""
    return [
        _prints(f"square-{n}", f"Work out the square of {n}.", f"echo $(({n} * {n}))", str(n * n))
        for n in range(1, count + 1)
    ]


DEMO = (*TASKS, *numbered(28))
"""Forty tasks, the fewest on which a comparison gives a verdict on cost."""


def write(
    folder: Path,
    task: Task,
    *,
    image: str | None = None,
    dockerfile: str | None = None,
    timeout_sec: int = 120,
    offline: bool = False,
) -> None:
    """Write one task in Harbor's layout. With neither `image` nor `dockerfile`, it needs no image."""
    settings = f"[agent]\ntimeout_sec = {timeout_sec}\n\n[verifier]\ntimeout_sec = 60\n"
    environment = [f"docker_image = {json.dumps(image)}"] if image else []
    if offline:
        environment.append('network_mode = "no-network"')
    if environment:
        settings += "\n".join(["", "[environment]", *environment, ""])
    reward = "/logs/verifier/reward.txt"
    contents = {
        "instruction.md": task.instruction + "\n",
        "task.toml": settings,
        "solution/solve.sh": f"#!/bin/bash\n{task.solution}\n",
        "tests/test.sh": (
            f"#!/bin/bash\nif {task.check}; then echo 1 > {reward}; else echo 0 > {reward}; fi\n"
        ),
        **({"environment/Dockerfile": dockerfile} if dockerfile else {}),
    }
    (folder / "environment").mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        if not (folder / name).is_file() or (folder / name).read_text() != text:
            files.write_text(folder / name, text)


def dataset(*, image: str | None, needs_image: bool, chosen: Sequence[Task] = TASKS) -> Path:
    """Write the tasks as a dataset, in the cache."""
    dockerfile = DOCKERFILE if needs_image and not image else None
    folder = files.cache() / "tasks" / files.digest([repr(chosen), image, dockerfile])[:12] / "benchgate-demo"
    for task in chosen:
        write(folder / task.name, task, image=image, dockerfile=dockerfile)
    return folder
