"""Which changes a repository has, and which of them are worth a sandbox."""

import os

import pytest
from mining.repositories import Repo, function_and_test

from benchgate.errors import BadInput
from benchgate.mining import images, paths
from benchgate.mining.git import open_repository
from benchgate.mining.mine import mine
from benchgate.mining.paths import Kind
from benchgate.mining.records import Environment
from benchgate.util import files
from support.bench import cli


def reasons(repo, **options):
    mined = mine(repo.path, repo.path.parent / "tasks", dry_run=True, **options)
    return {change.commit: change.reason for change in mined.left_out}


def test_a_merged_branch_is_one_change(repo):
    repo.branch("feature")
    repo.commit("Write it", {"shop/a.py": "A = 1\n"})
    repo.commit("Test it", {"tests/test_a.py": "def test_a(): pass\n"})
    merge = repo.merge("feature", "Merge pull request #1 from ann/master")

    newest, _ = repo.changes()

    assert (newest.commit, newest.paths) == (merge, ["shop/a.py", "tests/test_a.py"])


@pytest.mark.parametrize(
    "message",
    ["Merge branch 'stable'", "Merge Stable into Main (#3)", "Merge remote-tracking branch 'origin/2.1.x'"],
)
def test_a_branch_sync_is_opened_up_and_is_no_candidate_itself(repo, message):
    repo.branch("other")
    inside = repo.commit("Add one", function_and_test("one"))
    sync = repo.merge("other", message)

    assert [change.commit for change in repo.changes(2)] == [sync, inside]
    assert reasons(repo, changes=2) == {sync: "branch-sync"}


def test_a_merge_of_several_pull_requests_is_opened_up_whatever_it_is_called(repo):
    repo.branch("train")
    inside = [
        repo.commit(f"Add {name} (#{n})", function_and_test(name)) for n, name in enumerate(["one", "two"])
    ]
    merge = repo.merge("train", "This week's work")

    assert [change.commit for change in repo.changes(3)] == [merge, *inside[::-1]]


def test_a_fix_that_was_made_on_two_branches_counts_once(repo):
    repo.branch("stable")
    repo.git("switch", "-q", "main")
    original = repo.commit("Add one", function_and_test("one"))
    repo.git("switch", "-q", "stable")
    repo.commit("Note the release", {"README.md": "1.1\n"})
    copy = repo.commit("Add one (#9)", function_and_test("one"))
    repo.merge("stable", "Merge branch 'stable'")

    found = reasons(repo)

    assert (found.get(original), found[copy]) == (None, "backport")


@pytest.mark.parametrize(
    ("message", "contents", "reason"),
    [
        ("Add one\n\n(cherry picked from commit 0123abc)", function_and_test("one"), "backport"),
        ('Revert "Drop one"', function_and_test("one"), "revert"),
        ("Only code", {"shop/a.py": "A = 1\n", ".github/workflows/test.yml": "on: push\n"}, "no-tests"),
        ("Only tests", {"tests/test_a.py": "A = 1\n", "docs/conf.py": "", "setup.py": ""}, "no-source"),
        ("Move it", {"shop/a.py": "A = 1\n", "tests/test_a.py": "from shop.a import A\n"}, "no-tests"),
        ("Generate", function_and_test("one") | {"shop/big.py": "A = 1\n" * 2000}, "too-large"),
    ],
)
def test_a_change_is_screened_out_with_its_reason(repo, message, contents, reason):
    commit = repo.commit(message, contents)

    assert reasons(repo, changes=1) == {commit: reason}


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("src/click/testing.py", Kind.SOURCE),
        ("src/shop/spec/fields.py", Kind.SOURCE),
        ("src/contest.py", Kind.SOURCE),
        ("shop/templates/receipt.html", Kind.SOURCE),
        ("shop/cart_test.go", Kind.TEST),
        ("lib/cart.spec.ts", Kind.TEST),
        ("tests/données/prix.json", Kind.TEST),
        ("conftest.py", Kind.TEST),
        ("test-requirements.txt", Kind.MANIFEST),
        ("crates/cart/Cargo.toml", Kind.MANIFEST),
        ("CHANGES", Kind.OTHER),
        ("changelog.d/12.bugfix", Kind.OTHER),
    ],
)
def test_a_path_is_classified(path, kind):
    assert paths.classify(path) is kind


def test_rust_tests_inside_a_source_file_are_split_from_it(repo):
    module = "#[cfg(test)]\nmod tests {\n    #[test] fn it() {\n        assert!(one() == N);\n    }\n}\n"
    repo.commit("Begin", {"src/lib.rs": "fn one() -> u8 {\n    0\n}\n" + module.replace("N", "0")})
    repo.commit("Mend", {"src/lib.rs": "fn one() -> u8 {\n    1\n}\n" + module.replace("N", "1")})

    candidate = repo.with_newest(lambda _, candidate: candidate)

    assert [source.added for source in candidate.sources] == [["1"]]
    assert [test.new for test in candidate.inline_tests] == [module.replace("N", "1")]


def test_the_agent_starts_with_the_changes_manifests_and_the_parents_code(repo):
    repo.commit("Add one", function_and_test("one") | {"requirements.txt": "six\n"})

    files_at_start = repo.with_newest(lambda repository, candidate: set(repository.entries(candidate.start)))

    assert files_at_start == {"shop/__init__.py", "requirements.txt"}


def test_a_submodule_that_is_not_on_this_machine_is_named(repo, tmp_path):
    library = Repo(tmp_path / "library")
    library.commit("Start", {"rates.txt": "20\n"})
    repo.git("submodule", "add", library.path, "vendor/rates")
    repo.commit("Add one", function_and_test("one"))
    repo.git("clone", "-q", repo.path, tmp_path / "clone")

    mined = mine(tmp_path / "clone", tmp_path / "tasks", dry_run=True)

    assert "vendor/rates" in mined.notes[0]


def test_a_shallow_clone_ends_at_its_oldest_commit(repo, tmp_path):
    oldest = repo.commit("Add one", function_and_test("one"))
    repo.commit("Add two", function_and_test("two"))
    repo.git("clone", "-q", "--depth=2", repo.path.as_uri(), tmp_path / "clone")

    mined = mine(tmp_path / "clone", tmp_path / "tasks", dry_run=True)

    assert [(change.commit, change.reason) for change in mined.left_out] == [(oldest, "first-commit")]


def test_a_partial_clone_is_explained_and_nothing_is_fetched(repo, tmp_path):
    repo.commit("Add one", function_and_test("one"))
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--bare", "--filter=blob:none", repo.path.as_uri(), tmp_path / "clone")
    before = files.tree_digest(tmp_path / "clone")

    with pytest.raises(BadInput, match="partial clone"):
        mine(tmp_path / "clone", tmp_path / "tasks", dry_run=True)
    assert files.tree_digest(tmp_path / "clone") == before


def test_files_that_a_release_leaves_out_are_still_in_the_snapshot(repo):
    repo.commit("Add one", function_and_test("one") | {".gitattributes": "tests export-ignore\n"})

    with open_repository(repo.path) as repository:
        archive = repository.archive(repository.head).read_bytes()

    assert b"def test_one" in archive


def test_a_dry_run_shows_the_proposal_and_writes_nothing(repo, tmp_path):
    repo.commit("Add one", function_and_test("one"))

    result = cli("tasks", repo.path, "--output", tmp_path / "tasks", "--dry-run")

    assert result.code == 0
    assert "FROM python:3.12" in result.err
    assert "python -m pytest tests/test_one.py" in result.err
    assert not (tmp_path / "tasks").exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--image", "a", "--dockerfile", "b"], "not both"),
        (["--dockerfile", "/no/such/file"], "Cannot read /no/such/file"),
        (["--changes", "0"], "1 or more"),
        (["--test", " "], "--test is empty"),
        ([], "--image or --dockerfile, and its test command as --test"),
    ],
)
def test_bad_input_is_named(repo, tmp_path, options, said):
    repo.commit("Add C", {"cart.c": "int one;\n", "tests/cart.c": "int two;\n"})

    result = cli("tasks", repo.path, "--output", tmp_path / "tasks", "--dry-run", *options)

    assert result.code == 2
    assert said in result.err


def test_a_folder_that_is_no_repository_is_named(tmp_path):
    with pytest.raises(BadInput, match="is not a git repository"):
        mine(tmp_path, tmp_path / "tasks")


def test_a_repository_with_no_commit_is_named(tmp_path):
    with pytest.raises(BadInput, match="has no commits"):
        mine(Repo(tmp_path / "new").path, tmp_path / "tasks")


def test_reading_a_change_leaves_even_the_dates_of_the_repositorys_objects(repo):
    repo.commit("Count tills", function_and_test("tills") | {"requirements.txt": "pytest\n"})
    objects = [path for path in (repo.path / ".git/objects").rglob("*") if path.is_file()]
    for path in objects:
        os.utime(path, (0, 0))

    repo.with_newest(
        lambda repository, candidate: repository.edited(candidate.start, repository.entries(candidate.end))
    )

    assert [path for path in objects if path.stat().st_mtime] == []


def test_a_later_run_can_start_from_an_image_whose_files_are_in_no_commit(repo):
    known = {}

    def place(repository, candidate):
        (image,) = images.place(repository, Environment(base="python:3"), [candidate], known).values()
        return image

    repo.commit("Count tills", function_and_test("tills") | {"requirements.txt": "pytest\n"})
    first = repo.with_newest(place)
    repo.commit("Count baskets", function_and_test("baskets"))

    assert repo.with_newest(place) == first
