"""Tell from a path whether a file is a test, a manifest, documentation or source."""

import fnmatch
import re
from enum import Enum, auto
from functools import lru_cache

_TEST_FOLDERS = """
    test tests Tests testsuite testdata test_data test-data fixtures __fixtures__ __tests__ __mocks__
    __snapshots__
"""
_TEST_FILES = """
    test_* test-* *_test.* *-test.* *_tests.* *.test.* *.spec.* *_spec.* test.* tests.* *.t *.bats *.snap
    conftest.py spec_helper.rb
"""
_MANIFESTS = """
    pyproject.toml setup.py setup.cfg tox.ini pytest.ini .pytest.ini pytest.toml .pytest.toml .python-version
    *requirements*.txt uv.lock poetry.lock pdm.lock Pipfile Pipfile.lock
    Cargo.toml Cargo.lock rust-toolchain rust-toolchain.toml go.mod go.sum go.work go.work.sum
    package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml pnpm-workspace.yaml .npmrc
    .nvmrc .node-version .mocharc* .taprc .babelrc* babel.config.* jest.config.* jest.setup.* vite.config.*
    vitest.config.* vitest.setup.* vitest.workspace.* ava.config.*
    Makefile GNUmakefile CMakeLists.txt pom.xml build.gradle* settings.gradle* gradlew mvnw
    Gemfile Gemfile.lock Rakefile .rspec composer.json composer.lock phpunit.xml* *.csproj
"""
_RUNNER_HOOKS = """
    **/sitecustomize* **/sitecustomize/** **/usercustomize* **/usercustomize/** **/*.pth **/*.pyc
    **/*.dist-info/** **/*.egg-info/** **/node_modules/** **/.cargo/** .venv/** .mvn/**
"""
_RUNNER_MODULES = ("pytest", "_pytest", "pluggy", "unittest")

_DOC_FOLDERS = ("doc", "docs", "example", "examples", "bench", "benches", "benchmark", "benchmarks")
_CHANGELOG = re.compile(
    r"(?i)(^|/)((change(s|log)|history|news|release[-_]?notes|releases)(\.(md|rst|txt|adoc))?$"
    r"|(changelog(\.d)?|changes|news(fragments)?|\.changeset)/[^/]*\.(md|rst|txt|bugfix|feature)$)"
)


def _any_glob(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs.split())))


_TEST_FOLDER_NAMES = frozenset(_TEST_FOLDERS.split())
_TEST_FILE = _any_glob(_TEST_FILES)
_MANIFEST = _any_glob(_MANIFESTS)
_DOC_FILE = _any_glob(".* *.md *.rst *.adoc *.txt LICEN[CS]E* AUTHORS* MANIFEST.in")


class Kind(Enum):
    TEST = auto()
    MANIFEST = auto()
    """Says how the project is built, what it depends on, or how its tests run."""
    OTHER = auto()
    SOURCE = auto()


@lru_cache(1 << 17)
def classify(path: str) -> Kind:
    *folders, name = path.split("/")
    if not _TEST_FOLDER_NAMES.isdisjoint(folders):
        return Kind.TEST
    if _MANIFEST.match(name) or (folders[-1:] == ["requirements"] and name.endswith(".txt")):
        return Kind.MANIFEST
    if path.startswith(".") or _DOC_FILE.match(name) or is_changelog(path):
        return Kind.OTHER
    if _TEST_FILE.match(name):
        return Kind.TEST
    if folders and folders[0] in _DOC_FOLDERS:
        return Kind.OTHER
    return Kind.SOURCE


def is_changelog(path: str) -> bool:
    return bool(_CHANGELOG.search(path))


def is_documentation(path: str) -> bool:
    """Say whether a file is for the project's users. Notes for its developers may well hold a fix."""
    return (
        path.startswith(("README", "doc/", "docs/"))
        and path.endswith((".md", ".rst"))
        and not is_changelog(path)
    )


def protected_globs(scripts: list[str]) -> list[str]:
    """Return git's globs for all that decides how a solution is judged, so that no solution may change it.

    `scripts` are the files that the test command runs.
    """
    shadows = [
        f"{root}{module}{ending}"
        for root in ("", "src/")
        for module in _RUNNER_MODULES
        for ending in (".*", "/**")
    ]
    return [
        *(f"**/{folder}/**" for folder in _TEST_FOLDERS.split()),
        *(f"**/{name}" for name in (_TEST_FILES + _MANIFESTS).split()),
        "**/requirements/*.txt",
        *_RUNNER_HOOKS.split(),
        *shadows,
        *scripts,
    ]
