"""A real PostgreSQL on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

from benchgate.util import processes


@contextmanager
def running():
    programs = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
    as_owner = ["runuser", "-u", "postgres", "--"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if as_owner:
            shutil.chown(folder, "postgres")

        def run(program, *args):
            subprocess.run(
                [*as_owner, f"{programs}/{program}", "-D", f"{folder}/data", *args],
                check=True,
                cwd=folder,
                stdout=subprocess.DEVNULL,
            )

        port = processes.free_port()
        run("initdb", "--auth=trust", "--no-sync", "--username=postgres")
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", f"-p {port} -h 127.0.0.1 -k '' -F", "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
