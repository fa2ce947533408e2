"""Node projects, with the package manager of their lock file and the test runner that they name."""

import re
import shlex

from benchgate.mining.candidates import FileChange
from benchgate.mining.languages.project import UNDATED, Project
from benchgate.mining.records import Environment
from benchgate.util import files
from benchgate.util.trees import dig

SUFFIXES: tuple[str, ...] = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_MAJOR_VERSIONS = range(18, 26, 2)
_BY_DATE = f"""\
npm install --no-audit --no-package-lock --before "$BEFORE" ||
  {{ npm install --no-audit --no-package-lock --legacy-peer-deps && {UNDATED}; }}
"""
_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "corepack enable\npnpm install --frozen-lockfile\n",
    "yarn.lock": "corepack enable\nYARN_NODE_LINKER=node-modules yarn install\n",
    "package-lock.json": f"npm ci --no-audit || {_BY_DATE}",
    "npm-shrinkwrap.json": f"npm ci --no-audit || {_BY_DATE}",
}
_RUNNERS = {
    "vitest": "npx --no-install vitest run --reporter=tap-flat",
    "jest": "npx --no-install jest --ci --verbose --coverage=false",
    "mocha": "npx --no-install mocha --reporter tap",
    "ava": "npx --no-install ava --tap",
    "tap": "npx --no-install tap --reporter=tap",
    "tape": "npx --no-install tape",
}
_BUILT_IN_RUNNER = "node --test --test-reporter=tap"
_MOCHA_OPTION = re.compile(r"(?:-r|--require|-u|--ui|-t|--timeout|--loader|--import)[ =]\S+|--exit\b")
_TEST_CASE = re.compile(r"\b(test|it|describe|suite|tape?)(\.\w+)*\s*[(`]")


def is_project(project: Project) -> bool:
    return "package.json" in project.paths


def environment(project: Project) -> Environment:
    named = re.match(r"v?(\d+)", project.text(".nvmrc") or project.text(".node-version"))
    usual = int(named[1]) if named else 2 * (project.year - 2014)
    lock_file = next((name for name in _BY_LOCK_FILE if name in project.paths), "")
    wanted = {
        f"{path} {name}": table
        for path in project.named("package.json")
        for name, table in project.json(path).items()
        if name.lower().endswith("dependencies") or name == "workspaces"
    }
    locked = re.sub(r'"version": ".*"', "", project.text(lock_file), count=2)  # the project's own
    return Environment(
        base=f"node:{min(_MAJOR_VERSIONS, key=lambda major: abs(major - usual))}",
        tools="",
        setup=_BY_LOCK_FILE.get(lock_file, _BY_DATE) + "rm -f node_modules/.package-lock.json\n",
        depends_on=files.digest([wanted, locked or project.year]),
    )


def test_command(project: Project, tests: list[FileChange]) -> str:
    runner = _runner(project)
    targets = [
        f"./{test.path}" for test in tests if test.path.endswith(SUFFIXES) and _TEST_CASE.search(test.new)
    ]
    return f"{runner} {shlex.join(targets)}".strip()


def _runner(project: Project) -> str:
    manifest = project.json("package.json")
    scripts = dig(manifest, "scripts") or {}
    test_scripts = " ".join(str(script) for name, script in scripts.items() if re.match("test|unit", name))
    if re.search(r"\b(node|tsx)\b[^&|;]* --test\b|\bborp\b", test_scripts):
        return _BUILT_IN_RUNNER
    for words in (test_scripts.split(), manifest.get("devDependencies") or {}):
        for name, command in _RUNNERS.items():
            if name in words:
                return " ".join([command, *(_MOCHA_OPTION.findall(test_scripts) if name == "mocha" else [])])
    return _BUILT_IN_RUNNER
