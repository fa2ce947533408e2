"""The demo's spec, with the most real sandbox and router that this machine has ready."""

from contextlib import suppress
from pathlib import Path

import yaml

from benchgate.errors import BadInput, Problems, Unresolved
from benchgate.harbor import sandbox
from benchgate.router import binary
from benchgate.simulator import tasks
from benchgate.util import files
from benchgate.util.files import Json

MARGIN_POINTS = 15
"""On forty tasks, 4 seeds in 5 show two equal models to be within this. A margin of 5 takes hundreds."""


def _sandbox(wanted: str | None) -> tuple[Json, str]:
    """Choose Docker with the demo's image, else bubblewrap, else Docker with an image that Harbor builds."""
    if wanted not in (None, "docker", "local"):
        raise BadInput("--sandbox must be docker or local.")
    problems, has_docker = Problems(), False
    docker = {
        "environment": "docker",
        "harbor": {"config": {"environment": {"kwargs": {"auto_mounting": True}}}},
    }
    if wanted != "local":
        with problems.collecting():
            has_docker = bool(sandbox.check_docker())
    if has_docker and sandbox.has_image(tasks.IMAGE):
        return docker | {"dataset": {"bundled": "demo", "image": tasks.IMAGE}}, "Docker"
    if wanted != "docker":
        with problems.collecting():
            sandbox.check_local()
            return {"environment": "local", "dataset": {"bundled": "demo"}}, "bubblewrap (environment: local)"
    if has_docker:
        return docker | {"dataset": {"bundled": "demo"}}, "Docker, with an image that it builds"
    raise Unresolved(problems, "The demo needs one of two sandboxes:")


def write(output: Path, wanted_sandbox: str | None = None, *, quick: bool = False) -> tuple[Path, str]:
    """Write the spec, and return the spec's path, and a sentence that says what the demo will use."""
    settings, sandbox_name = _sandbox(wanted_sandbox)
    if not quick:
        image, needs_image = settings["dataset"].get("image"), settings["environment"] != "local"
        folder = tasks.dataset(image=image, needs_image=needs_image, chosen=tasks.DEMO)
        settings["dataset"] = {"path": str(folder)}
    router = None
    with suppress(BadInput):
        router = binary.find()
    real = router is not None and router.version == binary.PINNED
    spec = {
        "intent": "comparison",
        "agent": {"name": "terminus-2", "kwargs": {"record_terminal_session": False}},
        "endpoint": {"launch": "local" if real else "simulated"},
        "routing": {"config": str(Path(tasks.__file__).with_name("demo.yaml")), "template": False},
        "routes": {"strong": "@strong", "thrifty": "@thrifty"},
        "margin_points": MARGIN_POINTS,
        "volume": {"usd_per_month": 40_000},
        "ceiling_usd": 2,
        "output": ".",
        **settings,
    }
    files.write_text(path := output / "benchgate-demo.yaml", yaml.safe_dump(spec, sort_keys=False))
    router_name = f"the real BitRouter {binary.PINNED}" if real else "a simulated stand-in for BitRouter"
    setup = f"Sandbox: {sandbox_name}. Router: {router_name}."
    return path, f"Demo. {setup} The models are simulated, and cost nothing."
