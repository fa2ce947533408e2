"""The shell and awk programs that run in sandboxes, where there may be no Python."""

from functools import cache
from importlib import resources


@cache
def read(name: str) -> str:
    return resources.files("benchgate.mining").joinpath("templates", name).read_text(encoding="utf-8")
