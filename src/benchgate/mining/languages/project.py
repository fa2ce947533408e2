"""What a language's module may read, and what it must offer."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from benchgate.mining.candidates import FileChange
from benchgate.mining.git import Repository
from benchgate.mining.records import Environment
from benchgate.util import files
from benchgate.util.files import Json

UNDATED = 'echo "benchgate: undated"'
"""A set-up runs this when it has to install today's dependencies, so that the user is told."""


@dataclass(frozen=True)
class Project:
    """A project's files at one commit."""

    repository: Repository
    tree: str
    year: int

    @property
    def paths(self) -> Collection[str]:
        return self.repository.entries(self.tree).keys()

    def named(self, name: str) -> list[str]:
        return [path for path in self.paths if path == name or path.endswith(f"/{name}")]

    def text(self, path: str) -> str:
        return self.repository.text(self.tree, path)

    def toml(self, path: str) -> Json:
        """Read a TOML file. One that is broken says nothing here, and the build then shows the error."""
        try:
            return tomllib.loads(self.text(path))
        except ValueError:
            return {}

    def json(self, path: str) -> Json:
        try:
            data = files.parse(self.text(path).encode())
        except ValueError:
            return {}
        return data if isinstance(data, dict) else {}


class Language(Protocol):
    SUFFIXES: tuple[str, ...]

    def is_project(self, project: Project) -> bool: ...

    def environment(self, project: Project) -> Environment: ...

    def test_command(self, project: Project, tests: list[FileChange]) -> str:
        """Return the command that runs these changed tests, or with none of them, every test."""
