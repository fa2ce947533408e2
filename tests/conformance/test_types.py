"""Edits that would break a seam between modules must fail mypy."""

import shutil
import subprocess
import sys

from support.bench import ROOT

EDITS = {
    "lifecycle/standing.py": ("    total: int\n", "    in_all: int\n", '"total"'),
    "lifecycle/monthly_budget.py": ("plan.budget.ceiling", "plan.notes.most_usd", "most_usd"),
    "meter/account.py": ('kind="released", cost=0', 'kind="relased", cost=0', "relased"),
    "matrix/workload.py": ("clean_up_after_crash=", "tidy=", "tidy"),
    "benchmark/planning.py": ("*, dry_run: bool", "*, check: bool", "Planner"),
    "session/smokes.py": ("passed=not failure", "ok=not failure", '"ok"'),
    "results/figures.py": ("type Ending = Literal[", 'type Ending = Literal["bored", ', "bored"),
    "benchmark/spec.py": ("    order: Annotated", "    sequence: Annotated", '"order"'),
    "benchmark/terms.py": ("    max_age_days: float | None\n", "    days: float | None\n", "max_age_days"),
    "flows/harbor.py": ("    settle: bool = False,", "    go_on: bool = False,", 'argument "settle"'),
    "router/terms.py": ('Literal["provider", ', 'Literal["pigeon", "provider", ', "pigeon"),
    "results/summary.py": ('"headline": ', '"title_line": ', "title_line"),
}


def test_each_breaking_edit_fails_mypy(tmp_path):
    package = shutil.copytree(ROOT / "src/benchgate", tmp_path / "src/benchgate")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    if (ROOT / ".mypy_cache").is_dir():
        shutil.copytree(ROOT / ".mypy_cache", tmp_path / ".mypy_cache")
    for name, (before, after, _) in EDITS.items():
        text = (package / name).read_text()
        assert before in text, name
        (package / name).write_text(text.replace(before, after))

    output = subprocess.run(
        [sys.executable, "-m", "mypy"], cwd=tmp_path, capture_output=True, text=True
    ).stdout

    errors = "\n".join(line for line in output.splitlines() if ": error:" in line)
    assert [name for name, (_, _, word) in EDITS.items() if word not in errors] == [], output
