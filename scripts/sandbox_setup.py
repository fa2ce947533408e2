"""Get a sandbox ready for `make demo` and `make test`: Docker with the demo's image, or bubblewrap."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable

from benchgate.errors import BadInput
from benchgate.harbor import sandbox
from benchgate.simulator import tasks


def complaint(check: Callable[[], str]) -> str | None:
    try:
        check()
    except BadInput as error:
        return str(error)
    return None


def install(*packages: str) -> bool:
    """Install system packages, where we may do so without asking for a password."""
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if sudo and (not shutil.which("sudo") or subprocess.run([*sudo, "true"], capture_output=True).returncode):
        return False
    recipes = {
        "apt-get": [
            ["apt-get", "update", "-qq"],
            ["apt-get", "install", "-qqy", "--no-install-recommends", *packages],
        ],
        "dnf": [["dnf", "install", "-qy", *packages]],
    }
    steps = next((steps for manager, steps in recipes.items() if shutil.which(manager)), None)
    print(f"Installing {' and '.join(packages)}.", file=sys.stderr)
    return bool(steps) and all(
        subprocess.run([*sudo, *step], stdout=subprocess.DEVNULL).returncode == 0 for step in steps or []
    )


def docker() -> str:
    sandbox.check_docker()
    if not sandbox.has_image(tasks.IMAGE):
        built = subprocess.run(
            ["docker", "build", "-q", "-t", tasks.IMAGE, "-"],
            input=tasks.DOCKERFILE,
            text=True,
            capture_output=True,
        )
        if built.returncode:
            raise BadInput(f"Docker cannot build the demo's image: {built.stderr.strip()[-300:]}")
    return tasks.IMAGE


def main() -> None:
    if sys.platform == "linux" and not (shutil.which("bwrap") and shutil.which("tmux")):
        install("bubblewrap", "tmux")
    problems = [complaint(docker), complaint(sandbox.check_local)]
    if all(problems):
        sys.exit("One of two sandboxes is needed:\n" + "\n".join(f"  - {problem}" for problem in problems))


if __name__ == "__main__":
    main()
