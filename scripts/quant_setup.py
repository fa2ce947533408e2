"""Install what the quant arena's conformance tests need: vectorbt, and a Docker image with Python.

vectorbt brings some sixty packages, so it gets an environment of its own in benchgate's cache. The image is
made from this machine's Python, so it needs no registry. Each step is skipped when its result is there.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

from benchgate.harbor import sandbox
from benchgate.util import files

VECTORBT = "vectorbt==1.2.2"
IMAGE = "benchgate-python:1"
_UNUSED = ("site-packages", "dist-packages", "test", "idlelib", "ensurepip", "tkinter")


def vectorbt() -> None:
    folder = files.cache() / "tools" / "vectorbt"
    ready = folder / VECTORBT
    if ready.exists() and (folder / "bin" / "python").exists():  # a link to the Python of some checkout
        return
    print(f"Installing {VECTORBT}.", file=sys.stderr)
    uv = shutil.which("uv") or Path(__file__).parents[1] / ".tools" / "bin" / "uv"
    subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", folder / "bin" / "python", VECTORBT], check=True)
    ready.touch()


def image() -> None:
    if sandbox.has_image(IMAGE):
        return
    if sys.platform != "linux":
        subprocess.run(
            ["docker", "build", "-q", "-t", IMAGE, "-"], input=b"FROM python:3.12-slim", check=True
        )
        return
    python, library = os.path.realpath(sys.executable), Path(sysconfig.get_path("stdlib"))
    programs = [python, "/usr/bin/env", "/usr/bin/timeout"]
    linked = subprocess.run(
        ["ldd", *programs, *library.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    shared = {os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", linked.stdout)}

    def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if Path(member.name).name in _UNUSED or member.name.endswith(".a") else member

    with tempfile.NamedTemporaryFile(suffix=".tar") as packed:
        with tarfile.open(packed.name, "w", dereference=True) as archive:
            for path in (*programs, *shared, library):
                archive.add(path, filter=wanted)
            link = tarfile.TarInfo("usr/local/bin/python3")
            link.type, link.linkname = tarfile.SYMTYPE, python
            archive.addfile(link)
        subprocess.run(["docker", "import", packed.name, IMAGE], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    vectorbt()
    image()


if __name__ == "__main__":
    main()
