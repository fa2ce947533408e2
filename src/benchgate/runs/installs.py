"""Pinned installs: proposed in a plan, and carried out only after approval."""

from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from benchgate.errors import BenchgateError
from benchgate.runs.approval import Approval
from benchgate.runs.plan import Plan, Terms
from benchgate.util import processes
from benchgate.util.logs import log


class Install(BaseModel):
    what: str
    folder: Path
    commands: list[list[str]]
    env: dict[str, str] = {}

    def run(self) -> None:
        """Run the install's commands.

        This is for `carry_out`, and for set-up that the user starts by hand, such as `make conformance`.
        """
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.folder}.lock"):
            for command in self.commands:
                result = processes.run(command, env=processes.installer_env() | self.env, timeout=3600)
                if result.returncode:
                    message = processes.output_tail(result.stdout + result.stderr)
                    raise BenchgateError(f"Could not install {self.what}: {message}")


class _Named(Terms):
    installs: list[Install] = []


def named_by(plan: Plan) -> list[Install]:
    return _Named.of(plan).installs


def carry_out(approval: Approval) -> None:
    """Make the installs that the approved plan names."""
    for install in named_by(approval.plan):
        log.info("Installing", what=install.what)
        install.run()
