"""Workloads are found by convention, so a new one adds files and edits none.

| Module | Has |
|---|---|
| `benchgate.NAME.spec` | `Spec`, a `spec.Common` |
| `benchgate.NAME.planning` | `plan(asked, *, dry_run)` |
| `benchgate.NAME.resume` | `plan(run, fresh, *, raised, rerun_faults)` |
| `benchgate.NAME.collect` | `study(run)`, and perhaps `read(path)` for files of its own |
| `benchgate.NAME.simulated` | perhaps `answer(model, body)`, its scripted models |
| `benchgate.NAME.checklist` | perhaps `items(run)`, the conditions of an upload |
| `benchgate.flows.NAME` | the flow `run`, and `stages` for `gated` or else a `resume` of its own |
| `benchgate.cli.NAME` | perhaps `app`, its own commands, and `publish(run, *, approve, wait, as_json)` |
"""

import importlib
from pathlib import Path
from typing import Any

from benchgate.errors import BadInput, suggest

DEFAULT = "harbor"
_PACKAGE = Path(__file__).parent


def names() -> list[str]:
    return sorted(
        path.parent.name for path in _PACKAGE.glob("*/planning.py") if (path.parent / "collect.py").is_file()
    )


def check(name: str) -> str:
    if name not in names():
        raise BadInput(f"`{name}` is not a workload. There are {', '.join(names())}.{suggest(name, names())}")
    return name


def part(workload: str, module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"benchgate.{check(workload)}.{module}"), name)


def optional(workload: str, module: str, name: str) -> Any:
    """As `part`, or None where the workload does without."""
    if not (_PACKAGE / check(workload) / f"{module}.py").is_file():
        return None
    return getattr(importlib.import_module(f"benchgate.{workload}.{module}"), name, None)
