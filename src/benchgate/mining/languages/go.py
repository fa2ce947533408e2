"""Go modules."""

import posixpath
import shlex
from pathlib import PurePosixPath

from benchgate.mining.candidates import FileChange
from benchgate.mining.languages.project import Project
from benchgate.mining.records import Environment
from benchgate.util import files

SUFFIXES: tuple[str, ...] = (".go",)
_TEST = "go test -v -count=1 -vet=off"
"""Today's vet would fail code that was sound in its day."""
_SETUP = """\
find . -name go.mod ! -path '*/testdata/*' ! -path '*/vendor/*' | while read -r module; do
  (cd "$(dirname "$module")" && go mod download) || [ "$module" != ./go.mod ]
done
go test -vet=off -run '^$' ./... || true
"""


def is_project(project: Project) -> bool:
    return bool(project.named("go.mod"))


def environment(project: Project) -> Environment:
    return Environment(
        base="golang:1",
        tools="",
        setup=_SETUP,
        depends_on=files.digest({path: project.text(path) for path in project.named("go.mod")}),
    )


def test_command(project: Project, tests: list[FileChange]) -> str:
    packages = {posixpath.dirname(path) or "." for path in project.paths if path.endswith("_test.go")}
    touched = {
        next((str(folder) for folder in PurePosixPath(test.path).parents if str(folder) in packages), None)
        for test in tests
    }
    commands = [f"(cd ./{shlex.quote(package)} && {_TEST} .)" for package in sorted(filter(None, touched))]
    return "\n".join(commands) or f"{_TEST} ./..."
