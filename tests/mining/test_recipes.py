"""The environment and the test command that are proposed for a project."""

import json

import pytest
from mining.repositories import Repo, function_and_test

from benchgate.mining import recipes
from benchgate.mining.recipes import Overrides


def propose(repo, **overrides):
    return repo.with_newest(
        lambda repository, candidate: recipes.propose(repository, candidate, Overrides(**overrides))
    )


def lock(**versions):
    needs = {"pytest": 'dependencies = [{name = "pluggy"}]\n'}
    return "".join(
        f'[[package]]\nname = "{name}"\nversion = "{version}"\n{needs.get(name, "")}'
        for name, version in versions.items()
    )


@pytest.mark.parametrize(
    ("manifests", "expected"),
    [
        (
            {
                "pyproject.toml": '[dependency-groups]\ntests = ["a", {include-group = "x"}]\n'
                'x = ["b"]\ndev = ["c"]'
            },
            ["a", "b"],
        ),
        ({"pyproject.toml": '[dependency-groups]\ndev = ["a>=2", "mypy", "sphinx-rtd-theme"]'}, ["a>=2"]),
        (
            {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.9"\na = "^1"\nb = {path = "../b"}'},
            ["a"],
        ),
        (
            {
                "requirements/test.txt": "-r base.txt\n-e .\nb==2 \\\n  --hash=sha256:00  # via c\n",
                "requirements/base.txt": "\ufeffa==1\r\n".encode(),
            },
            ["a==1", "b==2"],
        ),
        ({"requirements.txt": "a==1\r\n".encode("utf-16")}, ["a==1"]),
        ({"tox.ini": "[testenv]\ndeps =\n  a\n  py38: b\n"}, ["a"]),
    ],
)
def test_python_requirements_are_found_where_projects_keep_them(repo, manifests, expected):
    repo.commit("Add one", function_and_test("one") | manifests)

    assert propose(repo).environment.inputs["requirements.txt"].split() == [*expected, "pytest"]


def test_the_project_itself_is_never_asked_of_an_index(repo):
    pyproject = (
        '[project]\nname = "Shop"\n[project.optional-dependencies]\ntest = ["shop[fast]"]\nfast = ["a"]'
    )
    repo.commit("Add one", function_and_test("one") | {"pyproject.toml": pyproject})

    assert propose(repo).environment.inputs["requirements.txt"].split() == ["a", "pytest"]


def test_only_the_locked_versions_that_tests_need_make_a_new_environment(repo):
    keys = []
    for name, pluggy, ruff in [("one", "1.5", "0.1"), ("two", "1.5", "0.2"), ("three", "1.6", "0.2")]:
        repo.commit(
            "Add", function_and_test(name) | {"uv.lock": lock(pytest="8.0", pluggy=pluggy, ruff=ruff)}
        )
        keys.append(propose(repo).environment.key)

    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("year", "requires", "base"),
    [(2022, ">=3.7", "python:3.9"), (2025, ">=3.7", "python:3.12"), (2022, ">=3.11", "python:3.11")],
)
def test_python_is_that_of_the_changes_day(tmp_path, year, requires, base):
    repo = Repo(tmp_path / "shop", year)
    repo.commit("Start", {"pyproject.toml": f'[project]\nrequires-python = "{requires}"'})
    repo.commit("Add one", function_and_test("one"))

    assert propose(repo).environment.base == base


def test_of_a_very_long_test_file_only_the_changed_classes_run(repo):
    classes = "".join(f"class Test{n}:\n    def test_it(self): pass\n\n" for n in range(150))
    repo.commit("Begin", {"tests/test_all.py": classes})
    changed = repo.replace(
        "tests/test_all.py", "class Test7:\n", "class Test7:\n    def test_new(self): pass\n"
    )
    repo.commit("Mend", changed | {"shop/a.py": "A = 1\n"})

    assert propose(repo).command == "python -m pytest tests/test_all.py::Test7 tests/test_zz_control.py"


@pytest.mark.parametrize(
    ("contents", "base", "command"),
    [
        (
            {"Cargo.toml": "", "a/Cargo.toml": "", "a/src/lib.rs": "fn a() {}", "a/tests/b.rs": "fn b() {}"},
            "rust:1",
            "cargo test --offline --no-fail-fast --manifest-path a/Cargo.toml --test b",
        ),
        (
            {"go.mod": "module shop", "cart/a.go": "package cart", "cart/a_test.go": "package cart"},
            "golang:1",
            "(cd ./cart && go test -v -count=1 -vet=off .)",
        ),
        (
            {
                "package.json": json.dumps({"scripts": {"test": "nyc mocha -r should -R dot"}}),
                ".nvmrc": "v20.1",
                "a.js": "a",
                "test/a.js": "it('a')",
            },
            "node:20",
            "npx --no-install mocha --reporter tap -r should ./test/a.js",
        ),
        (
            {"package.json": "{}", "a.js": "a", "a.test.js": "test('a')"},
            "node:22",
            "node --test --test-reporter=tap ./a.test.js",
        ),
    ],
)
def test_other_languages_get_their_official_image_and_their_runner(repo, contents, base, command):
    repo.commit("Add", contents)

    recipe = propose(repo)

    assert (recipe.environment.base, recipe.command) == (base, command)


def test_the_users_command_gets_the_changed_tests_as_words(repo):
    repo.commit("Add", {"a.c": "a", "tests/a b; c.c": "a"})

    assert propose(repo, image="mine", test="check {tests}").command == "check 'tests/a b; c.c'"


def test_a_script_that_the_command_runs_is_protected_and_a_source_file_is_not(repo):
    repo.commit("Add", {"a.c": "a", "tests/a.c": "a", "ci.sh": "true"})

    protected = propose(repo, image="mine", test="cc a.c && ./ci.sh").protected

    assert {"a.c", "ci.sh"} & set(protected) == {"ci.sh"}
