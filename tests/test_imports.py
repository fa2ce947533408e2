"""What a program that follows the docs can import, and that importing it changes nothing."""

import ast
import importlib
import re
import subprocess
import sys

import pytest

from support.bench import ROOT
from support.documented import TEXT

SHOWN = [
    (node.module, name.name)
    for code in re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)
    for node in ast.walk(ast.parse(code))
    if isinstance(node, ast.ImportFrom) and node.module.startswith("benchgate")
    for name in node.names
]
RELEASED = """
    api:plan api:run api:status api:report api:compare api:BadInput errors:BenchgateError halt:Halt
    flows.harbor:run flows.harbor:resume flows.harbor:sweep flows.publish:publish
    flows.top50:run flows.top50:resume flows.top50:publish
    matrix.suite:Suite matrix.suite:Task meter.pricing:Rates meter.pricing:Reach meter.pricing:Target
    profiles.profile:Profile profiles.turn:metered profiles.turn:turn profiles.turn:TurnFailed
    simulator.models:Model simulator.models:Price simulator.server:Simulator
"""


@pytest.mark.parametrize(
    ("module", "name"), [*SHOWN, *(f"benchgate.{item}".split(":") for item in RELEASED.split())]
)
def test_a_name_that_the_docs_show_can_be_imported(module, name):
    imported = importlib.import_module(module)
    assert hasattr(imported, name) or importlib.import_module(f"{module}.{name}")


def printed(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


def test_importing_a_flow_leaves_the_programs_logging_alone():
    assert printed("import structlog, benchgate.flows.harbor; print(structlog.is_configured())") == "False\n"


def test_a_block_is_read_though_nothing_else_was_imported(prefect):
    printed(
        "from prefect.blocks.system import Secret; Secret(value='held-in-prefect').save('alone', "
        "overwrite=True)"
    )
    program = "from benchgate.util import secrets; print(secrets.resolve('block:secret/alone'))"
    assert printed(program) == "held-in-prefect\n"


def test_the_root_of_the_package_has_at_most_six_modules():
    assert len(list((ROOT / "src/benchgate").glob("*.py"))) <= 6
