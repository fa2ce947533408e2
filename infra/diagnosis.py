"""The checks of `benchgate doctor`: what is installed and reachable."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from benchgate.errors import BadInput, BenchgateError
from benchgate.harbor import launcher, sandbox
from benchgate.infra import plans
from benchgate.infra.prefect import server
from benchgate.router import binary
from benchgate.util.trees import dig


class Finding(TypedDict):
    name: str
    ok: bool
    detail: str


def findings(spec: Path | None) -> list[Finding]:
    """Run every check, with the programs that `spec` names. The spec's own check comes last."""
    named = plans.load(spec).model_dump() if spec else {}
    harbor = dig(named, "harbor", "command")
    checks: dict[str, Callable[[], str]] = {
        "Harbor": lambda: _harbor(harbor),
        "Agents": lambda: _listed(harbor, "agent"),
        "Environments": lambda: _listed(harbor, "environment") + ", local",
        "Docker": sandbox.check_docker,
        "Local sandbox": sandbox.check_local,
        "BitRouter": lambda: _router(dig(named, "endpoint", "command")),
        "Prefect server": _prefect,
    }
    if spec:
        checks["Spec"] = lambda: _planned(spec)
    return [_checked(name, check) for name, check in checks.items()]


def _checked(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name=name, ok=True, detail=check())
    except BenchgateError as error:
        return Finding(name=name, ok=False, detail=str(error))


def _harbor(command: list[str] | None) -> str:
    harbor = launcher.find(command)
    return f"{harbor.version}, {harbor.source}"


def _listed(command: list[str] | None, kind: str) -> str:
    return ", ".join(launcher.ask(launcher.find(command), kind, "list", "--json"))


def _router(command: list[str] | None) -> str:
    if not (program := binary.find(command)):
        raise BadInput("Not on PATH. Only `launch: local` needs it, and its plan proposes the install.")
    return f"{program.version}, {program.source} ({program.command[0]})"


def _prefect() -> str:
    url = os.environ.get("PREFECT_API_URL") or (server.served() or {}).get("api_url")
    if url and not server.is_up(url):
        raise BadInput(f"Nothing answers at {url}.")
    return url or server.cloud_login() or "none is running; each run starts its own"


def _planned(spec: Path) -> str:
    return "\n".join(f"{label}: {text}" for label, text in plans.for_run(spec.absolute()).notes.provenance)
