"""Check with the binary that a config which benchgate hands over routes as the measured one did."""

from pathlib import Path

from benchgate.errors import BadInput
from benchgate.router.binary import Binary
from benchgate.router.config import Config
from benchgate.router.offline import offline
from benchgate.util import trees
from benchgate.util.files import Json

_RESOLUTION = ("effective_model", "bound_policy", "candidate_models", "provider_chain")


def check(program: Binary, shipped: Config, measured: Config, entry: str) -> None:
    """Raise unless the binary accepts the shipped config, and resolves the entry as in the measured one."""
    with offline(shipped) as (path, env):
        program.ask("config", "validate", "-c", path, env=env)
        ours = _resolved(program, path, entry, env)
    with offline(measured) as (path, env):
        theirs = _resolved(program, path, entry, env)
    if different := trees.difference(theirs, ours, most=3):
        raise BadInput(f"BitRouter resolves {entry} differently in it: {'; '.join(different)}")


def _resolved(program: Binary, path: Path, entry: str, env: dict[str, str]) -> Json:
    answer = program.ask("route", "-c", path, "--", entry, env=env)
    resolved = {name: answer.get(name) for name in _RESOLUTION}
    if policy := answer.get("bound_policy"):
        resolved["policy"] = program.ask("policy", "show", "-c", path, "--", policy, env=env)["policy"]
    return resolved
