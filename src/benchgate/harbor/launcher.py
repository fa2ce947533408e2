"""Find Harbor and ask it what it can do."""

import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchgate.errors import BadInput
from benchgate.harbor.terms import Launcher
from benchgate.util import files, processes, secrets
from benchgate.util.files import Json

SUPPORTED = "0.26."
"""0.25 first had the endpoint settings that we need, and 0.26 changed what the mean counts."""
_FLAGS = ("--config", "--dry-run", "--yes")
GRACE_SECONDS = 20
"""For Harbor to cancel its trials. A Prefect worker kills us about 30 s after a cancel."""
_PLUGINS = Path(__file__).with_name("plugins")


def command(harbor: Launcher) -> list[str]:
    return harbor.command or [sys.executable, str(_PLUGINS / "benchgate_harbor.py"), str(GRACE_SECONDS)]


def environment(harbor: Launcher) -> dict[str, str]:
    """Make the variables by which Harbor finds our plug-ins, and a launcher such as uvx its packages."""
    plugins = {"PYTHONPATH": str(_PLUGINS), "COLUMNS": "400", "NO_COLOR": "1"}
    return plugins | (processes.installer_env() if len(harbor.command) > 1 else {})


def hub() -> str:
    """Return where `harbor upload` would send a job."""
    return os.environ.get("HARBOR_SUPABASE_URL") or "Harbor Hub"


def find(named: list[str] | None) -> Launcher:
    """Identify the Harbor that a spec names, or else the one that was installed with benchgate."""
    if not named:
        version = importlib.metadata.version("harbor")
        return Launcher(command=[], source="installed with benchgate", version=version)
    if not (harbor := _named(named)).version.startswith(SUPPORTED):
        raise BadInput(
            f"`harbor.command`: Harbor {harbor.version} is not supported. "
            f"Name a Harbor {SUPPORTED}x, or remove the setting to use the one that came with benchgate."
        )
    return harbor


def _named(named: list[str]) -> Launcher:
    if not (path := shutil.which(named[0])):
        raise BadInput(
            f"`harbor.command`: {named[0]} is not an executable "
            "here or on PATH, which does not mean that Harbor "
            "is not installed. Give its absolute path or its launcher, or remove the setting to use ours."
        )
    argv = [path, *named[1:]]
    harbor = Launcher(command=argv, source="named in the spec", version="")
    message = processes.output(
        [*argv, "--version"], f"Harbor ({' '.join(argv)}) does not run", env=environment(harbor)
    )
    harbor.version = match[0] if (match := re.search(r"\d+\.\d+\.\S+", message)) else "of an unknown version"
    return harbor


def _text(harbor: Launcher, *args: str) -> str:
    """Return the answer to a question that depends on the release alone, remembered for the next plan."""
    kept = files.cache() / "harbor" / f"{files.digest([harbor.command, harbor.version, args])[:24]}.json"
    if kept.is_file():
        return str(files.read_json(kept)["answer"])
    message = processes.output(
        [*command(harbor), *args], f"`harbor {' '.join(args)}` failed", env=environment(harbor)
    )
    files.write_json(kept, {"answer": message})
    return message


def ask(harbor: Launcher, *args: str) -> Any:
    try:
        return json.loads(_text(harbor, *args))
    except ValueError:
        raise BadInput(f"`harbor {' '.join(args)}` did not print JSON. Check `harbor.command`.") from None


def check_flags(harbor: Launcher) -> None:
    offered = _text(harbor, "run", "--help")
    if missing := [flag for flag in _FLAGS if flag not in offered]:
        raise BadInput(
            f"This Harbor's `run` lacks {', '.join(missing)}. Remove `harbor.command` to use ours."
        )


def has_ec2_extra(harbor: Launcher) -> bool:
    """Say whether Harbor can use EC2. One that the spec names says so itself, in its dry run."""
    return bool(harbor.command or importlib.util.find_spec("boto3"))


def dry_run(harbor: Launcher, config: Json, env: Mapping[str, str]) -> int | None:
    """Have Harbor check a job config, and return its count of trials where it can tell."""
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        path = Path(scratch, "job.json")
        path.write_text(json.dumps(config | {"jobs_dir": scratch}))
        message = processes.output(
            [*command(harbor), "run", "--config", path, "--dry-run"],
            "Harbor's dry run failed",
            env=environment(harbor) | dict(env),
            timeout=300,
        )
    return int(match[1]) if (match := re.search(r"(\d+) trial\(s\)", message)) else None


def cause_of_exit(log: Path) -> str:
    """Read why Harbor died. Its last line names only the group of errors that holds the cause."""
    text = files.tail(log)
    causes = list(re.finditer(r"(?m)^[│| ]*((?:\w+\.)*\w*(?:Error|Exception): .*?)[│ ]*$", text))
    return secrets.redact(causes[-1][1])[:700] if causes else processes.output_tail(text)
