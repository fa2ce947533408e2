"""Make .venv with uv and a Python that Harbor accepts. Runs on any Python 3.8 or later."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHONS = ("3.12", "3.13")


def works(*command: str) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def uv() -> str:
    """The machine's own, or else one installed into .tools."""
    ours = ROOT / ".tools" / "bin" / "uv"
    for candidate in (shutil.which("uv"), str(ours)):
        if candidate and works(candidate, "--version"):
            return candidate
    tools = str(ROOT / ".tools")
    has_venv = works(sys.executable, "-m", "venv", tools)
    pip = (
        [f"{tools}/bin/python", "-m", "pip", "install"]
        if has_venv
        else [sys.executable, "-m", "pip", "install", "--upgrade", "--target", tools]
    )
    if subprocess.run([*pip, "--quiet", "uv"]).returncode:
        sys.exit(
            "Could not install uv. Install pip (`sudo apt-get install python3-venv`), or uv itself: https://docs.astral.sh/uv/"
        )
    return str(ours)


def python(uv: str) -> str:
    """Choose the system's Python, else conda-forge's, else pyenv's, else a version for uv to download.

    pyenv comes late because it builds without profile-guided optimisation, which slows every import.
    """
    for version in PYTHONS:
        if works(uv, "python", "find", "--system", version):
            return version
    conda = ROOT / ".tools" / "python"
    if works("micromamba", "create", "-qy", "-p", str(conda), "-c", "conda-forge", f"python={PYTHONS[0]}"):
        return str(conda / "bin" / "python")
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for version in PYTHONS:
        for found in sorted(pyenv.glob(f"versions/{version}.*/bin/python")):
            return str(found)
    return PYTHONS[0]


def main() -> None:
    tool, venv = uv(), ROOT / ".venv"
    if not works(str(venv / "bin" / "python"), "--version"):
        subprocess.run([tool, "venv", "--quiet", "--clear", "--python", python(tool), str(venv)], check=True)
    install = [tool, "pip", "install", "--quiet", "--compile-bytecode", "--python", str(venv)]
    subprocess.run(
        [*install, "--constraint", "constraints.txt", "--editable", ".[dev]"], cwd=ROOT, check=True
    )
    subprocess.run(
        [str(venv / "bin" / "python"), "-m", "compileall", "-q", "src", "flows", "tasks", "infra"],
        cwd=ROOT,
        check=True,
    )


if __name__ == "__main__":
    main()
