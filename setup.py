"""Refuse to build a package that would lack its flows, tasks, infra or examples."""

from pathlib import Path

from setuptools import setup

for name in ("flows", "tasks", "infra", "examples"):
    if not Path("src/benchgate", name).is_dir():
        raise SystemExit(
            f"src/benchgate/{name} is not a folder. It is a symbolic link to {name}/: "
            "clone again with `git -c core.symlinks=true clone` (on Windows, inside WSL)."
        )

setup()
