"""Python projects, which are installed with uv and tested with pytest."""

import configparser
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from benchgate.mining.candidates import FileChange
from benchgate.mining.languages.project import UNDATED, Project
from benchgate.mining.records import Environment
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.trees import dig

SUFFIXES: tuple[str, ...] = (".py",)
CONTROL_FILE = "test_zz_control.py"
MANY_TESTS = 100
"""Of a file with more tests than this, only the classes that changed are run."""
_MINOR_VERSIONS = range(8, 15)
_TEST_MODULE = re.compile(r"(.*/)?(test[^/]*|[^/]*_tests?)\.py")
_BUILD_SETTINGS = ("hatch build", "setuptools", "setuptools_scm", "maturin")
_TEST_GROUPS = ("test", "tests", "testing")
_DEVELOPMENT_GROUPS = ("dev", "develop", "development")
_GROUP_FILES = "requirements-{} requirements_{} requirements/{} {}-requirements {}/requirements"
_NOT_FOR_TESTS = re.compile(
    r"(black|build|codecov|coveralls|flake8|furo|ipython|isort|mkdocs|mypy|nox|pre-commit|pylint|pyright|ruff"
    r"|sphinx|tox|twine|types)(-.*)?"
)
_SETUP = f"""\
install() {{
  uv pip install --system --exclude-newer "$BEFORE" -c "$INPUTS/locked.txt" "$@" ||
    uv pip install --system --exclude-newer "$BEFORE" "$@" ||
    {{ uv pip install --system "$@" && {UNDATED}; }}
}}
install -r "$INPUTS/requirements.txt"
"""
_EDITABLE = """\
export SETUPTOOLS_SCM_PRETEND_VERSION=0.1 PDM_BUILD_SCM_VERSION=0.1 PBR_VERSION=0.1
install -e ".[test,tests,testing]"{} || true
"""
_FIRST_EDITABLE_YEAR = 2023
"""An older setuptools cannot install a project in place."""
_COMPILE_IMPORTS = (
    "timeout 120 python -m pytest --collect-only -q -p no:cacheprovider > /dev/null 2>&1 || true\n"
)


def is_project(project: Project) -> bool:
    return any(map(_TEST_MODULE.fullmatch, project.paths))


def environment(project: Project) -> Environment:
    pyproject = project.toml("pyproject.toml")
    requirements = sorted({"pytest", *_requirements(project, pyproject)})
    names = {_name(line) for line in requirements}
    locked = _locked(project, names)
    is_package = "setup.py" in project.paths or bool({"project", "build-system"} & pyproject.keys())
    declared_by_code = re.findall(
        r"(?ms)\b(?:install_requires|extras_require|tests_require|entry_points)\b.*?(?:[\]}],?$|^$)",
        project.text("setup.py") + project.text("setup.cfg"),
    )
    return Environment(
        base=f"python:3.{_minor_version(project, pyproject)}",
        tools="pip install --quiet --no-cache-dir uv\n",
        setup=_SETUP + (_editable(project) if is_package else "") + _COMPILE_IMPORTS,
        inputs={
            "requirements.txt": "".join(f"{line}\n" for line in requirements),
            "locked.txt": "".join(f"{name}=={version}\n" for name, version in sorted(locked.items())),
        },
        variables=variables(project),
        depends_on=files.digest(
            [
                declared_by_code,
                dig(pyproject, "build-system", "build-backend"),
                [dig(pyproject, "tool", *place.split()) for place in _BUILD_SETTINGS],
                dig(pyproject, "project", "scripts"),
                dig(pyproject, "project", "entry-points"),
                None if names <= locked.keys() else project.year,
            ]
        ),
    )


def _editable(project: Project) -> str:
    if project.year >= _FIRST_EDITABLE_YEAR:
        return _EDITABLE.format("")
    return _EDITABLE.format(f" --exclude-newer-package setuptools={_FIRST_EDITABLE_YEAR}-01-01")


def variables(project: Project) -> dict[str, str]:
    """Put the repository's code before any copy that is installed."""
    has_src = "src/__init__.py" not in project.paths and any(
        path.startswith("src/") and path.endswith(".py") for path in project.paths
    )
    return {"PYTHONPATH": "/repo/src" if has_src else "/repo"}


def _minor_version(project: Project, pyproject: Json) -> int:
    """Choose the Python that the project names, or else the allowed one nearest to that year's."""
    named = re.match(r"3\.(\d+)", project.text(".python-version"))
    usual = int(named[1]) if named else project.year - 2013
    wanted = dig(pyproject, "project", "requires-python")
    wanted = wanted or dig(pyproject, "tool", "poetry", "dependencies", "python") or ""
    allowed: list[int] = []
    with suppress(InvalidSpecifier):
        specifier = SpecifierSet(str(wanted).replace("^", ">="))
        allowed = [minor for minor in _MINOR_VERSIONS if specifier.contains(f"3.{minor}.99")]
    return min(allowed or _MINOR_VERSIONS, key=lambda minor: abs(minor - usual))


def _name(requirement: str) -> str:
    """Return the name of the package that a line asks for, or "" if it is no requirement."""
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return ""


def _requirements(project: Project, pyproject: Json) -> list[str]:
    """List what the project and its tests need. The project's own packages never come from an index."""
    for_tests = list(_groups(project, pyproject, _TEST_GROUPS))
    if not for_tests:
        for_development = _groups(project, pyproject, _DEVELOPMENT_GROUPS)
        for_tests = [line for line in for_development if not _NOT_FOR_TESTS.fullmatch(_name(line))]
    lines = [
        *(dig(pyproject, "project", "dependencies") or []),
        *_poetry_group(dig(pyproject, "tool", "poetry", "dependencies")),
        *_requirements_file(project, "requirements.txt"),
        *for_tests,
        *_tox_dependencies(project),
    ]
    name = dig(pyproject, "project", "name") or dig(pyproject, "tool", "poetry", "name") or ""
    project_name = canonicalize_name(name)
    for line in list(lines):
        if name and _name(line) == project_name:
            for extra in Requirement(line).extras:
                lines += dig(pyproject, "project", "optional-dependencies", extra) or []
    local = {"", project_name, *map(canonicalize_name, dig(pyproject, "tool", "uv", "sources") or {})}
    return [line for line in lines if _name(line) not in local]


def _groups(project: Project, pyproject: Json, names: tuple[str, ...]) -> Iterator[str]:
    for name in names:
        yield from dig(pyproject, "project", "optional-dependencies", name) or []
        yield from _dependency_group(pyproject.get("dependency-groups") or {}, name)
        yield from _poetry_group(dig(pyproject, "tool", "poetry", "group", name, "dependencies"))
        yield from _poetry_group(dig(pyproject, "tool", "poetry", f"{name}-dependencies"))
        yield from dig(pyproject, "tool", "uv", f"{name}-dependencies") or []
        for form in _GROUP_FILES.split():
            yield from _requirements_file(project, f"{form.format(name)}.txt")


def _dependency_group(groups: Json, name: str) -> Iterator[str]:
    others = {other: items for other, items in groups.items() if other != name}
    for item in groups.get(name) or []:
        if isinstance(item, str):
            yield item
        else:
            yield from _dependency_group(others, item.get("include-group"))


def _poetry_group(group: Json | None) -> Iterator[str]:
    """Yield a group's packages. Their versions come from the lock file, or else from the date."""
    for name, wanted in (group or {}).items():
        options = wanted if isinstance(wanted, dict) else {}
        if name != "python" and not {"path", "git", "url", "source"} & options.keys():
            yield f"{name}[{','.join(options.get('extras', []))}]".removesuffix("[]")


def _requirements_file(project: Project, path: str, depth: int = 0) -> Iterator[str]:
    for raw in project.text(path).replace("\\\n", " ").split("\n"):
        line = re.sub(r"(^|\s)(#|--hash).*", "", raw).strip()
        included = re.fullmatch(r"(?:-r|--requirement)[ =]*(\S+)", line)
        if not included:
            yield from filter(_name, [line])
        elif depth < 5:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), included[1]))
            yield from _requirements_file(project, target, depth + 1)


def _tox_dependencies(project: Project) -> list[str]:
    tox = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        tox.read_string(project.text("tox.ini"))
    lines = tox.get("testenv", "deps", fallback="").split("\n")
    kept = (line for line in lines if not re.match(r"poetry\b", line))
    return [line for line in kept if not _NOT_FOR_TESTS.fullmatch(_name(line))]


def _locked(project: Project, wanted: set[str]) -> dict[str, str]:
    """Return the locked versions of these packages and all that they need.

    The rest of a lock file does not count, so that a new linter does not make a new environment.
    """
    packages: dict[str, list[Json]] = {}
    for path in ("uv.lock", "poetry.lock", "pdm.lock"):
        for package in project.toml(path).get("package", []):
            packages.setdefault(canonicalize_name(package["name"]), []).append(package)
    versions = {}
    waiting = list(wanted)
    while waiting:
        name = waiting.pop()
        found = packages.pop(name, [])
        if len(found) == 1 and "version" in found[0]:  # several are for several Pythons
            versions[name] = found[0]["version"]
        for package in found:
            needs = package.get("dependencies", [])
            waiting += [_name(need["name"] if isinstance(need, dict) else need) for need in needs]
    return versions


def control_path(tests: list[FileChange]) -> str:
    modules = [test.path for test in tests if test.path.endswith(".py")]
    return posixpath.join(posixpath.dirname(modules[-1] if modules else ""), CONTROL_FILE)


def test_command(project: Project, tests: list[FileChange]) -> str:
    modules = [test for test in tests if _TEST_MODULE.fullmatch(test.path) and test.path in project.paths]
    targets = [target for module in modules for target in _targets(module)]
    if not targets:
        return "python -m pytest"
    return shlex.join(["python", "-m", "pytest", *targets, control_path(tests)])


def _targets(module: FileChange) -> list[str]:
    if module.new.count("def test") <= MANY_TESTS:
        return [module.path]
    old_blocks = set(_top_level_blocks(module.old))
    changed = [block for block in _top_level_blocks(module.new) if block not in old_blocks]
    with_tests = [re.match(r"class (\w+)", block) for block in changed if "def test" in block]
    if not with_tests or not all(with_tests):
        return [module.path]
    return [f"{module.path}::{match[1]}" for match in with_tests if match]


def _top_level_blocks(text: str) -> list[str]:
    return [block.strip() for block in re.split(r"(?m)^(?=class |def |async def |@)", text)]
