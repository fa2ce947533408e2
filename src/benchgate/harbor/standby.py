"""Start Harbor for a job. Its imports take seconds, so the first jobs' Harbors do theirs during the smoke."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from benchgate.harbor import agents, launcher
from benchgate.harbor.terms import Agent, Launcher
from benchgate.util import processes

_PER_JOB = (agents.URL, agents.TOKEN, agents.SANDBOX_URL, "TMPDIR")
"""The variables that no import reads. A standby must have had every other from its start."""


class Harbors:
    """The Harbor processes of one run, of which `at_once` run together."""

    def __init__(self, harbor: Launcher, at_once: int, hold: Sequence[int]) -> None:
        self._harbor, self._hold = harbor, hold
        self._waiting: list[tuple[dict[str, str], processes.Child]] = []
        # Every route gets a standby or none does, and only where each has a core beside the smoke's.
        has_cores = 2 * at_once <= (os.cpu_count() or 1)
        self._most = at_once if has_cores and not harbor.command else 0

    def start_smoke(
        self, arguments: list[str], env: dict[str, str], log: Path, agent: Agent
    ) -> processes.Child:
        """Start a smoke, and a standby for the job after it. The standby has no address and no token yet."""
        if len(self._waiting) < self._most:
            child = self._child(["--standby", agent.name], _shared(env), Path(os.devnull), wants_input=True)
            self._waiting.append((_shared(env), child))
        return self._child(arguments, env, log)

    def start_job(self, arguments: list[str], env: dict[str, str], log: Path) -> processes.Child:
        while self._waiting:
            shared, child = self._waiting.pop()
            if shared == _shared(env) and child.send(json.dumps([arguments, env, str(log)]), log):
                return child
            child.stop()
        return self._child(arguments, env, log)

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop()[1].stop()

    def _child(
        self, arguments: list[str], env: dict[str, str], log: Path, *, wants_input: bool = False
    ) -> processes.Child:
        command = [*launcher.command(self._harbor), *arguments]
        return processes.Child(
            command, env=env, log=log, grace=launcher.GRACE_SECONDS, hold=self._hold, wants_input=wants_input
        )


def _shared(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _PER_JOB}
