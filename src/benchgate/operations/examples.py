"""Write the tutorial's files, which the package carries."""

import shutil
from pathlib import Path

import benchgate
from benchgate.errors import BadInput
from benchgate.simulator import shop
from benchgate.util.markup import some

BUNDLED = Path(benchgate.__file__).with_name("examples")
REPOSITORY = "shop"


def write(folder: Path) -> list[str]:
    """Write the specs and the sample repository, and return their names. Nothing is overwritten."""
    bundled = sorted(path for path in BUNDLED.iterdir() if path.suffix in (".yaml", ".csv"))
    names = [*(path.name for path in bundled), REPOSITORY]
    if taken := [name for name in names if (folder / name).exists(follow_symlinks=False)]:
        raise BadInput(f"{folder} already has {some(taken)}. Name another folder.")
    if not shutil.which("git"):
        raise BadInput("The sample repository needs git, which is not on PATH.")
    shop.write_repository(folder / REPOSITORY)
    for path in bundled:
        shutil.copyfile(path, folder / path.name)
    return names
