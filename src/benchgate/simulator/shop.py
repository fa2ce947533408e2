"""The tutorial's repository: a small Python project whose history mends twelve bugs.

The simulated models know these fixes, so they can work on the tasks that `benchgate tasks` makes from them.
"""

import os
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchgate.errors import BenchgateError
from benchgate.simulator.tasks import Task
from benchgate.util import files, processes

_BEGAN = datetime(2026, 3, 2, 9, tzinfo=UTC)
_PROJECT = """\
[project]
name = "shop"
version = "1.0"
requires-python = ">=3.9"

[project.optional-dependencies]
test = ["pytest"]

[tool.setuptools]
packages = ["shop"]
"""


@dataclass(frozen=True)
class Fix:
    message: str
    signature: str
    wrong: str
    right: str
    assertion: str
    """It fails before the fix, and holds after it."""

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    @property
    def path(self) -> str:
        return f"shop/{self.name}.py"

    def source(self, expression: str) -> str:
        return f"def {self.signature}:\n    return {expression}\n"

    @property
    def test(self) -> str:
        imports = f"from shop.{self.name} import {self.name}"
        return f"{imports}\n\n\ndef test_{self.name}():\n    assert {self.assertion}\n"

    def task(self, solved_by: tuple[str, ...]) -> Task:
        lines = shlex.join(self.source(self.right).splitlines())
        solution = f"mkdir -p shop && printf '%s\\n' {lines} > {self.path}"
        check = f"grep -qF -e {shlex.quote(self.right)} {self.path}"
        return Task(self.name, self.message, solution, check, mistake="true", solved_by=solved_by)


FIXES = (
    Fix(
        "Add the tax to a price, where it was taken off",
        "with_tax(cents, percent)",
        "cents * (100 - percent) // 100",
        "cents * (100 + percent) // 100",
        "with_tax(100, 20) == 120",
    ),
    Fix(
        "Never let a discount make a price negative",
        "discounted(cents, off)",
        "cents - off",
        "max(cents - off, 0)",
        "discounted(50, 80) == 0",
    ),
    Fix(
        "Count the quantity of each line in the total of a basket",
        "total(lines)",
        "sum(price for price, _ in lines)",
        "sum(price * n for price, n in lines)",
        "total([(5, 3)]) == 15",
    ),
    Fix(
        "Ship free at the threshold itself, and not only above it",
        "ships_free(cents, threshold)",
        "cents > threshold",
        "cents >= threshold",
        "ships_free(50, 50)",
    ),
    Fix(
        "Count a box that is only partly full among the boxes",
        "boxes(items, size)",
        "items // size",
        "-(-items // size)",
        "boxes(7, 3) == 3",
    ),
    Fix(
        "Accept a coupon whatever the case of its letters",
        "is_coupon(code, known)",
        "code == known",
        "code.lower() == known.lower()",
        'is_coupon("Spring", "SPRING")',
    ),
    Fix(
        "Give an average order of zero when there are no orders",
        "average(orders)",
        "sum(orders) / len(orders)",
        "sum(orders) / len(orders) if orders else 0",
        "average([]) == 0",
    ),
    Fix(
        "List the best sellers with the most sold first",
        "best_sellers(sold)",
        "sorted(sold, key=sold.get)",
        "sorted(sold, key=sold.get, reverse=True)",
        "best_sellers({1: 2, 3: 9}) == [3, 1]",
    ),
    Fix(
        "Start the first page of the catalogue at its first item",
        "page(items, number, size)",
        "items[number * size :][:size]",
        "items[(number - 1) * size :][:size]",
        "page([1, 2, 3], 1, 2) == [1, 2]",
    ),
    Fix(
        "Leave reserved items out of the available stock",
        "available(stock, reserved)",
        "stock",
        "stock - reserved",
        "available(5, 2) == 3",
    ),
    Fix(
        "Refund no more than the customer has paid",
        "refund(asked, paid)",
        "asked",
        "min(asked, paid)",
        "refund(90, 60) == 60",
    ),
    Fix(
        "Treat a product that was never stocked as sold out",
        "is_sold_out(stock, product)",
        "stock[product] == 0",
        "stock.get(product, 0) == 0",
        "is_sold_out({}, 7)",
    ),
)
TASKS = (
    *(fix.task(("small", "medium", "large")) for fix in FIXES[:4]),
    *(fix.task(("medium", "large")) for fix in FIXES[4:11]),
    *(fix.task(()) for fix in FIXES[11:]),
)
"""The small model is too weak for the shop, and the medium one is as good as the large one."""


def write_repository(folder: Path) -> None:
    """Make the repository in a new folder. Its commits are the same on every machine."""
    folder.mkdir(parents=True)
    _git(folder, _BEGAN, "init", "--quiet", "--initial-branch=main")
    start = {fix.path: fix.source(fix.wrong) for fix in FIXES}
    _commit(folder, _BEGAN, "Start the shop", {"pyproject.toml": _PROJECT, "shop/__init__.py": "", **start})
    for day, fix in enumerate(FIXES, 1):
        changed = {fix.path: fix.source(fix.right), f"tests/test_{fix.name}.py": fix.test}
        _commit(folder, _BEGAN + timedelta(days=day), fix.message, changed)


def _commit(folder: Path, time: datetime, message: str, contents: dict[str, str]) -> None:
    for name, text in contents.items():
        files.write_text(folder / name, text)
    _git(folder, time, "add", "--all")
    _git(folder, time, "commit", "--quiet", "--message", message)


def _git(folder: Path, time: datetime, *arguments: str) -> None:
    """Run git with none of the user's settings, such as hooks or signing."""
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env[f"GIT_{role}_NAME"] = "benchgate"
        env[f"GIT_{role}_EMAIL"] = "benchgate@localhost"
        env[f"GIT_{role}_DATE"] = time.isoformat()
    done = processes.run(["git", "-C", folder, *arguments], env=env)
    if done.returncode:
        raise BenchgateError(f"git could not make {folder}: {done.stderr.strip()}")
