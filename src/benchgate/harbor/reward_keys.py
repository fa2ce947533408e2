"""Foresee, before anything is spent, that a run's rewards will need a key to be chosen."""

import re
from collections.abc import Iterator
from pathlib import Path

from benchgate.harbor.datasets import Found
from benchgate.util.markup import count, some

_SCRIPTS = (".sh", ".py")


def warnings(tasks: list[Found], chosen: str | None) -> Iterator[str]:
    """Warn of rewards that may have another key.

    A verifier is a program, so its keys are only known once it has run. This reads its scripts.
    """
    key = chosen or "reward"
    named = re.compile(rf"""["']{re.escape(key)}\\?["']|\b{re.escape(key)}\s*[=:]""")
    doubtful = []
    for task in tasks:
        text = _verifier(task.path) if task.path else ""
        may_differ = "reward.json" in text or ("reward.txt" in text and key != "reward")
        if may_differ and not named.search(text):
            doubtful.append(task.name)
    if doubtful:
        yield (
            f"In {count(len(doubtful), 'task')} ({some(doubtful, 3)}), the verifier does not seem to write "
            f"a reward called `{key}`. If it writes several, name the one to score with `reward` in the "
            "spec. Without it, the run gives no score and no verdict until you choose with `--reward`."
        )


def _verifier(task: Path) -> str:
    scripts = (path for path in (*task.glob("tests/*"), *task.glob("steps/*/tests/*")) if path.is_file())
    return "\n".join(path.read_text(errors="replace") for path in scripts if path.suffix in _SCRIPTS)
