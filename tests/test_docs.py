"""The commands and specs that the docs show are real."""

import re
import runpy
import shlex

import pytest
import yaml

from benchgate import workloads
from benchgate.infra import plans
from benchgate.operations.specs import load, model_of
from benchgate.spec.common import Common
from support import documented
from support.bench import ROOT, environment
from support.documented import PAGES, TEXT


@pytest.mark.xdist_group("plans")
@pytest.mark.parametrize(
    "name", ["examples/score.yaml", "examples/comparison.yaml", "deployments/nightly.yaml"]
)
def test_a_shipped_spec_plans_with_no_key(name):
    if environment() != "local":
        pytest.skip("the shipped specs use bubblewrap")
    plan = plans.for_run(ROOT / name, dry_run=False)
    assert plan.trials and plan.notes.simulated


@pytest.mark.parametrize("page", ["routing.md", "spending-less.md", "watching.md", "aws.md", "teams.md"])
def test_the_readme_spec_loads_with_each_part_that_a_page_shows(tmp_path, page):
    """The workloads' own tests load the specs on their pages."""
    (whole,), parts = (
        [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", path.read_text(), re.DOTALL)]
        for path in (ROOT / "README.md", ROOT / "docs" / page)
    )
    assert parts and whole.pop("until") == "settled"  # which `from` and `rounds` replace
    for part in ({}, *parts):
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(whole | part, sort_keys=False))
        assert len(load(tmp_path / "spec.yaml").routes) == 2


def test_every_command_has_an_example_and_every_option_in_the_docs_exists():
    assert [name for name, command in documented.commands().items() if "Example: " not in command.help] == []
    inline = re.findall(r"`(benchgate [a-z][^`\n]*)`", TEXT)
    for line in (*documented.lines(), *inline):
        words, known = shlex.split(line)[1:], documented.commands()
        command = known.get(" ".join(words[:2])) or known[words[0]]
        offered = {option for parameter in command.params for option in parameter.opts} | {"--help"}
        assert {word for word in words if word.startswith("--")} <= offered, line


@pytest.mark.parametrize("workload", workloads.TABLE)
def test_every_setting_is_documented(workload):
    page = (ROOT / "docs/reference" / f"{'spec' if workload == 'harbor' else workload}.md").read_text()
    settings = {name for name, field in model_of(workload).model_fields.items() if not field.exclude}
    shared = set() if workload == "harbor" else set(Common.model_fields)
    assert {name for name in settings - shared if f"`{name}" not in page} == set()


def test_every_link_leads_somewhere():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                    anchor
                )


def test_every_page_is_in_a_table_of_contents():
    listed = {
        index.parent / target
        for index in (ROOT / "README.md", ROOT / "docs/reference/README.md")
        for target in re.findall(r"\]\(([^)#]+)\)", index.read_text())
    }
    assert set(PAGES[1:]) - listed == set()


def test_the_command_reference_is_that_of_the_command_line():
    reference = runpy.run_path(str(ROOT / "scripts/command_reference.py"))
    written = (ROOT / "docs/reference/commands.md").read_text()
    assert written == reference["page"](), "run scripts/command_reference.py"


def test_the_examples_hold_the_simulators_config_and_no_link():
    assert (ROOT / "examples/bitrouter.yaml").read_text() == (
        ROOT / "src/benchgate/simulator/bitrouter.yaml"
    ).read_text()
    assert not any(path.is_symlink() for path in (ROOT / "examples").iterdir())
