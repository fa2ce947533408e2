"""Propose a change's environment and test command, from the project's files and the user's options."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath

from benchgate.mining import paths
from benchgate.mining.candidates import Candidate
from benchgate.mining.git import Repository
from benchgate.mining.languages import go, node, python, rust
from benchgate.mining.languages.project import Language, Project
from benchgate.mining.records import Environment, Reason, Rejected
from benchgate.util import files

LANGUAGES: tuple[Language, ...] = (python, rust, go, node)
CHANGED_TESTS = "{tests}"
"""In the user's command, this stands for the test files that a change touches."""


@dataclass(frozen=True)
class Overrides:
    """What the user gave in place of a proposal."""

    image: str | None = None
    image_id: str = ""
    dockerfile: str | None = None
    """The file's text."""
    test: str | None = None


@dataclass(frozen=True)
class Recipe:
    environment: Environment
    command: str
    public_command: str
    """Runs the tests that the agent has, and names no hidden one."""
    protected: list[str]
    control_path: str | None
    """Where to add a Python test that must fail."""

    @property
    def digest(self) -> str:
        return files.digest([self.environment.key, self.command])


def propose(repository: Repository, candidate: Candidate, overrides: Overrides) -> Recipe:
    """Raises `Rejected` if neither the project nor the user says how to run the tests."""
    project = Project(repository, candidate.end, candidate.change.date.year)
    language = _language(project, candidate)
    if overrides.test:
        touched = shlex.join(test.path for test in candidate.tests if test.path in project.paths)
        command = _with_each_test_shown(overrides.test).replace(CHANGED_TESTS, touched)
        public_command = overrides.test.replace(CHANGED_TESTS, "TEST_FILES")
    elif language:
        command = language.test_command(project, candidate.tests)
        public_command = language.test_command(project, [])
    else:
        raise Rejected(Reason.NO_TEST_COMMAND)
    return Recipe(
        environment=_environment(project, language, overrides),
        command=command,
        public_command=public_command,
        protected=paths.protected_globs(_scripts(project, overrides.test or "")),
        control_path=python.control_path(candidate.tests) if language is python else None,
    )


def _language(project: Project, candidate: Candidate) -> Language | None:
    """Return the language of the change's tests, or else that of its source."""
    for group in (candidate.tests, candidate.sources):
        for suffix, _ in Counter(PurePosixPath(file.path).suffix for file in group).most_common():
            for language in LANGUAGES:
                if suffix in language.SUFFIXES and language.is_project(project):
                    return language
    return None


def _environment(project: Project, language: Language | None, overrides: Overrides) -> Environment:
    variables = python.variables(project) if language is python else {}
    if overrides.image:
        return Environment(base=overrides.image, variables=variables, depends_on=overrides.image_id)
    if overrides.dockerfile:
        manifests = {}
        if re.search(r"(?im)^\s*(copy|add)\s", overrides.dockerfile):
            entries = project.repository.entries(project.tree)
            manifests = {
                path: entries[path].id for path in entries if paths.classify(path) is paths.Kind.MANIFEST
            }
        return Environment(
            dockerfile=overrides.dockerfile, variables=variables, depends_on=files.digest(manifests)
        )
    if not language:
        raise Rejected(Reason.NO_TEST_COMMAND)
    return language.environment(project)


def _with_each_test_shown(command: str) -> str:
    """Ask unittest for each test's result. `verify.sh` asks pytest and Go, which read a variable."""
    return re.sub(r"-m unittest( discover)?", r"\g<0> -v", command)


def _scripts(project: Project, command: str) -> list[str]:
    words = (word.removeprefix("/repo/").removeprefix("./") for word in re.findall(r"[\w./-]+", command))
    return [word for word in words if word in project.paths and re.search(r"\.sh$|test|check|spec|run", word)]
