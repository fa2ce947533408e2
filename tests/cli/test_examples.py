"""`benchgate examples`, and the sample repository that it writes."""

import subprocess

import pytest

from benchgate.operations import examples
from benchgate.simulator import shop
from support.bench import ROOT, cli


def test_it_writes_every_example_of_the_repository(tmp_path):
    assert cli("examples", tmp_path / "new/folder").code == 0
    written = {path.name for path in (tmp_path / "new/folder").iterdir()}
    assert written == {"shop", *(path.name for path in (ROOT / "examples").iterdir() if path.is_file())}


def test_it_writes_nothing_where_it_would_overwrite_a_file(tmp_path):
    (tmp_path / "bitrouter.yaml").write_text("mine")
    result = cli("examples", tmp_path)
    assert (result.code, "already has bitrouter.yaml" in result.err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_repository_is_the_same_whatever_the_users_git_settings(tmp_path, monkeypatch):
    examples.write(tmp_path / "first")
    (tmp_path / ".gitconfig").write_text("[commit]\ngpgsign = true\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    examples.write(tmp_path / "second")
    logs = [
        subprocess.check_output(["git", "-C", tmp_path / name / "shop", "rev-list", "HEAD"]).split()
        for name in ("first", "second")
    ]
    assert logs[0] == logs[1]
    assert len(logs[0]) == 1 + len(shop.FIXES)


def holds(fix, source):
    names = {}
    exec(source, names)
    try:
        return eval(fix.assertion, names)
    except (KeyError, ZeroDivisionError):
        return False


@pytest.mark.parametrize("fix", shop.FIXES, ids=lambda fix: fix.name)
def test_a_fixs_test_fails_until_the_simulated_models_command_has_run(tmp_path, fix):
    task = fix.task(solved_by=())
    subprocess.run(["bash", "-c", f"{task.solution} && {task.check}"], cwd=tmp_path, check=True)
    assert not holds(fix, fix.source(fix.wrong))
    assert holds(fix, (tmp_path / fix.path).read_text())
