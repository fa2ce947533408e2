"""Small git repositories, made commit by commit."""

import copy
import os
import shutil
import subprocess
import textwrap
from datetime import UTC, datetime, timedelta

from benchgate.mining import candidates, history
from benchgate.mining.git import open_repository


class Repo:
    def __init__(self, path, year=2025):
        self.path = path
        self.now = datetime(year, 3, 1, tzinfo=UTC)
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def copy_to(self, path):
        other = copy.copy(self)
        other.path = shutil.copytree(self.path, path)
        return other

    def git(self, *arguments):
        self.now += timedelta(minutes=1)
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "Test"
            env[f"GIT_{role}_EMAIL"] = "test@localhost"
            env[f"GIT_{role}_DATE"] = self.now.isoformat()
        command = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.path, env=env, check=True, capture_output=True, text=True
        ).stdout

    def commit(self, message, contents):
        """Write files and commit them. A text that starts with `+` is appended, and None removes a file."""
        for name, content in contents.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                with path.open("a" if content.startswith("+") else "w", encoding="utf-8") as file:
                    file.write(textwrap.dedent(content.removeprefix("+")))
        self.git("add", "--all")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.head

    def replace(self, name, old, new):
        text = (self.path / name).read_text(encoding="utf-8")
        assert old in text
        return {name: text.replace(old, new)}

    def merge(self, branch, message):
        self.git("switch", "-q", "main")
        self.git("merge", "-q", "--no-ff", "-m", message, branch)
        return self.head

    def branch(self, name, start="HEAD"):
        self.git("switch", "-q", "-c", name, start)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD").strip()

    def changes(self, limit=100):
        with open_repository(self.path) as repository:
            return history.read_changes(repository, limit)

    def with_newest(self, function):
        """Call a function with the open repository and its newest change, read as a candidate."""
        with open_repository(self.path) as repository:
            (change,) = history.read_changes(repository, 1)
            return function(repository, candidates.read_candidate(repository, change))


def function_and_test(name, value=1):
    """The files of a change that adds a function and its test."""
    test = f"from shop.{name} import {name}\n\ndef test_{name}():\n    assert {name}() == {value}\n"
    return {
        f"shop/{name}.py": f"def {name}():\n    return {value}\n",
        f"tests/test_{name}.py": test,
    }
