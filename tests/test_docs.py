"""The commands and specs that the docs show are real."""

import re
import shlex

import pytest
import typer

from benchgate import specfile
from benchgate.cli import app
from benchgate.spec import Spec
from benchgate.tasks import plans
from support.bench import ROOT, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)
COMMANDS = typer.main.get_command(app).commands


@pytest.mark.xdist_group("plans")
@pytest.mark.parametrize(
    "name", ["examples/score.yaml", "examples/comparison.yaml", "deployments/nightly.yaml"]
)
def test_a_shipped_spec_plans_with_no_key(name):
    if environment() != "local":
        pytest.skip("the shipped specs use bubblewrap")
    plan = plans.for_run(ROOT / name, dry_run=False)
    assert plan.trials and plan.notes["simulated"]


def test_the_specs_in_the_docs_load(tmp_path):
    whole, routing = re.findall(r"```yaml\n(.*?)```", TEXT, re.DOTALL)
    for text in (whole, re.sub(r"routing:.*\n", "", whole) + routing):
        (tmp_path / "spec.yaml").write_text(text)
        assert len(specfile.load(tmp_path / "spec.yaml").routes) == 2


def test_every_command_and_option_in_the_docs_and_the_help_exists():
    examples = [command.help.partition("Example: ")[2] for command in COMMANDS.values()]
    assert all(examples)
    for line in [
        *examples,
        *re.findall(
            (
                r"(?m)(?:^|`)(benchgate "
                r"[a-z]+ [^`\n#]*)"
            ),
            "\n".join(re.findall(r"```sh.*?```|`[^`\n]+`", TEXT, re.DOTALL)),
        ),
    ]:
        _, name, *rest = shlex.split(line)
        offered = {option for parameter in COMMANDS[name].params for option in parameter.opts}
        assert {word for word in rest if word.startswith("--")} <= offered, line


def test_every_setting_is_documented_and_every_link_leads_somewhere():
    page = (ROOT / "docs/spec.md").read_text()
    assert [name for name in Spec.model_fields if f"`{name}" not in page] == ["workload", "chosen"]
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
