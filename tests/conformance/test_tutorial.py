"""Type the tutorial's commands in a copy of the examples, and hold their output against the page's."""

import re
import shlex

import pytest

from support.bench import ROOT, cli, copy_examples

pytestmark = pytest.mark.usefixtures("prefect")


def words(text):
    """Figures, paths and digests vary from run to run."""
    return re.sub(r"\S*[\d/]\S*", "#", " ".join(text.split()))


def test_the_tutorial_prints_what_it_shows(tmp_path, warm_harbor):
    here = copy_examples(tmp_path / "examples", warm_harbor)
    steps = re.findall(
        r"(?s)```console\n\$ benchgate (.*?)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text()
    )
    assert len(steps) == 6
    for typed, shown in steps:
        last = max(here.glob("runs/2*"), default="")
        arguments = [word.replace("RUN", str(last)) for word in shlex.split(typed)]
        if arguments[0] in ("run", "settle"):  # with no terminal, a digest stands for the answer
            asked = ["plan" if arguments[0] == "run" else "settle", *arguments[1:]]
            arguments += ["--approve", cli(*asked, "--json", cwd=here).json["digest"]]
        result = cli(*arguments, cwd=here, env={"COLUMNS": "200"})
        assert result.code == 0, result.err
        for part in shown.split("...\n"):
            assert words(part) in words(result.out + result.err), (typed, result.out)
