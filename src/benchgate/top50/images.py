"""Get the runner's image, by the checkout's own make targets, and put on record where it came from."""

import os
import shutil
import tempfile
from pathlib import Path

from benchgate.errors import BenchgateError
from benchgate.session.live import Session
from benchgate.top50 import checkout, engine
from benchgate.top50.events import ImageOrigin, ImageReady, PullFailed
from benchgate.top50.terms import Top50Terms
from benchgate.util import processes
from benchgate.util.logs import log

BUILT = "benchgate-top50-local"
"""A build gets a name of ours, so that it neither replaces nor passes for the published image."""


def get(session: Session) -> None:
    terms = Top50Terms.of(session.approval.plan)
    session.progress.begin("Image")
    origin: ImageOrigin
    name, origin = (terms.image.name, "local") if terms.image.id else _pull_or_build(session, terms)
    if not (id := terms.image.id or engine.image_id(terms.engine, name)):
        raise BenchgateError(f"`make` succeeded, but {terms.engine.name} has no image {name}.")
    words = {"pulled": "pulled", "built": "built here", "local": "a local image"}[origin]
    session.run.events.append(ImageReady(text=f"{name}, {words} ({id[:19]})", id=id, origin=origin))


def _pull_or_build(session: Session, terms: Top50Terms) -> tuple[str, ImageOrigin]:
    if terms.image.source != "build":
        failure = _make(session, terms, "runner-pull", terms.image.name)
        if engine.came_from_registry(terms.engine, terms.image.name):
            if failure:
                text = "The pull failed, so the copy from an earlier pull was used."
                session.run.events.append(PullFailed(text=text))
            return terms.image.name, "pulled"
        failure = failure or "the image of that name did not come from its registry"
        if terms.image.source == "pull":
            raise BenchgateError(
                f"Cannot pull {terms.image.name}: {failure}\nNothing was spent. "
                "A private run can say `image: build`, whose result cannot be uploaded."
            )
        log.warning("The pull failed, so the image is built here", reason=failure)
    name = f"{BUILT}:{terms.checkout.ref}"
    if failure := _make(session, terms, "runner-build", name):
        memory = " Exit 137 means too little memory: give the engine 8 GB." if " 137" in failure else ""
        raise BenchgateError(f"Cannot build the image: {failure}\nNothing was spent.{memory}")
    return name, "built"


def _make(session: Session, terms: Top50Terms, target: str, image: str) -> str | None:
    """Say why the target failed, if it did. The Makefile says `docker`, so Podman is given that name."""
    log.info(f"Running make {target}", image=image)
    with tempfile.TemporaryDirectory(prefix="benchgate-") as names:
        if terms.engine.name == "podman":
            Path(names, "docker").symlink_to(shutil.which("podman") or "podman")
        child = processes.Child(
            checkout.make(terms.checkout.path, target, f"IMAGE={image}"),
            env={"PATH": f"{names}{os.pathsep}{os.environ.get('PATH', os.defpath)}"},
            log=session.run.log(target),
            grace=1,
            hold=session.hold,
        )
        try:
            if child.wait_until(lambda: session.stop_signal.halt):
                session.stop_signal.check()
        finally:
            child.stop()
    return f"{child.output_tail()} (see {child.log})" if child.poll() else None
