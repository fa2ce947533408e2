"""Choose and build the images that tasks start from.

An image holds the repository as it was before any of its tasks, so it has none of their answers, and a task
needs only a patch. Where that patch would be large, a layer brings the image forward.
"""

import io
import os
import re
import subprocess
import tarfile
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.mining import docker, git, index_settings, scripts
from benchgate.mining.candidates import Candidate, with_manifests
from benchgate.mining.docker import Containers, Files
from benchgate.mining.git import Repository
from benchgate.mining.records import Environment, Image, Reason, Rejected
from benchgate.util import files, processes, secrets

BUILD_SECONDS = 3600
LARGEST_PATCH_BYTES = 256 << 10
_MOST_LAYERS = 60
"""Docker allows about 125, with those of the base."""
_INPUTS = "tmp/benchgate"


def place(
    repository: Repository, environment: Environment, group: list[Candidate], existing: dict[str, Image]
) -> dict[str, Image]:
    """Choose an image for each commit of a group that shares an environment, whose oldest is first.

    New images are added to `existing`.
    """
    key = environment.key
    known = [image for image in existing.values() if image.environment.key == key]
    known = [image for image in known if _has_files_of(repository, image)]
    known.sort(key=lambda image: image.depth)
    placed = {}
    for number, candidate in enumerate(group):
        parent = candidate.change.parents[0]
        for image in reversed(known):
            if repository.common_ancestor([image.commit, parent]) == image.commit:
                break
        else:
            image = _first_image(repository, environment, group[number:])
            known.append(image)
        if len(repository.patch(image.tree, candidate.start)) > LARGEST_PATCH_BYTES:
            image = _next_image(repository, image, candidate)
            known.append(image)
        placed[candidate.change.commit] = image
    existing |= {image.tag: image for image in known}
    return placed


def _has_files_of(repository: Repository, image: Image) -> bool:
    """Make the image's tree again, since an earlier run's scratch repository is gone, and compare."""
    if not repository.has(image.manifests_from):
        return False
    return with_manifests(repository, image.commit, image.manifests_from) == image.tree


def _first_image(repository: Repository, environment: Environment, group: list[Candidate]) -> Image:
    oldest = group[0].change
    commit = repository.common_ancestor([candidate.change.parents[0] for candidate in group])
    commit = commit or oldest.parents[0]
    day_after = max(candidate.change.date for candidate in group) + timedelta(days=1)
    before = f"{day_after:%Y-%m-%d}T00:00:00Z"
    return Image(
        tag=_tag(repository, [environment.key, before, commit, oldest.commit, scripts.read("snapshot.sh")]),
        environment=environment,
        before=before,
        commit=commit,
        manifests_from=oldest.commit,
        tree=with_manifests(repository, commit, oldest.commit),
    )


def _next_image(repository: Repository, image: Image, candidate: Candidate) -> Image:
    if image.depth >= _MOST_LAYERS:
        return _first_image(repository, image.environment, [candidate])
    return Image(
        tag=_tag(repository, [image.tag, candidate.start]),
        environment=image.environment,
        before=image.before,
        commit=candidate.change.parents[0],
        manifests_from=candidate.change.commit,
        tree=candidate.start,
        layered_on=image.tag,
        depth=image.depth + 1,
    )


def _tag(repository: Repository, inputs: list[str]) -> str:
    name = "-".join(["benchgate-tasks", *re.findall(r"[a-z0-9]+", repository.name.lower())[:4]])
    return f"{name}:{files.digest(inputs)[:16]}"


@dataclass
class Builder:
    """Builds each image once, whichever threads ask for it."""

    _repository: Repository
    _containers: Containers
    _logs: Path
    _say: Callable[[str], None]
    built: list[str] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    _locks: dict[str, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))

    def ensure(self, image: Image, known: dict[str, Image]) -> None:
        """Build the image and those below it, if Docker lacks them. Raises `Rejected`."""
        with self._locks[image.tag]:
            if docker.image_id(image.tag):
                return
            try:
                if image.layered_on:
                    self.ensure(known[image.layered_on], known)
                    self._build_layer(image, known[image.layered_on])
                else:
                    self._build_environment(image)
            except BadInput as error:
                raise Rejected(Reason.BUILD_FAILED, str(error)) from None
            self.built.append(image.tag)

    def _tree(self, image: Image) -> str:
        if not _has_files_of(self._repository, image):
            raise BadInput("the repository's commits or submodules are not those that it was made from")
        return image.tree

    def _build_layer(self, image: Image, below: Image) -> None:
        patch = self._repository.patch(self._tree(below), self._tree(image))
        inputs = {"start.sh": scripts.read("start.sh").encode(), "start.patch": patch}
        self._commit(below.tag, image.tag, 'sh "$INPUTS/start.sh" "$INPUTS/start.patch"', inputs, {})

    def _build_environment(self, image: Image) -> None:
        environment = image.environment
        self._say(f"Building {image.tag} from {environment.base or 'your Dockerfile'}.")
        tree = self._tree(image)
        tracked = list(self._repository.entries(tree))
        archive = self._repository.archive(tree)
        inputs: dict[str, bytes | Path] = {name: text.encode() for name, text in environment.inputs.items()}
        inputs |= {
            "snapshot.tar": archive,
            "paths": os.fsencode("".join(f"{path}\0" for path in tracked)),
            "attributes": git.VERBATIM.encode(),
            "setup.sh": f"BEFORE={image.before}\n{environment.setup}".encode(),
            "start.sh": scripts.read("start.sh").encode(),
        }
        steps = scripts.read("tools.sh") + scripts.read("snapshot.sh")
        with ExitStack() as stack:
            stack.callback(archive.unlink)
            if environment.dockerfile:
                base = f"{image.tag}-base"
                self._build_dockerfile(environment.dockerfile, archive, base)
                stack.callback(processes.run, ["docker", "rmi", base])
                inputs["in-place"] = os.fsencode(min(tracked, key=_likelihood_of_being_ignored, default=""))
            else:
                base = self._base(environment)
            self._commit(base, image.tag, steps, inputs, environment.variables)

    def _base(self, environment: Environment) -> str:
        with self._locks[environment.base]:
            base_id = docker.pull_if_missing(environment.base)
            if environment.tools is None:
                return environment.base
            steps = scripts.read("tools.sh") + environment.tools
            tag = f"benchgate-tools:{files.digest([base_id, steps])[:16]}"
            if not docker.image_id(tag):
                self._commit(environment.base, tag, steps, {}, {})
            return tag

    def _build_dockerfile(self, dockerfile: str, archive: Path, tag: str) -> None:
        """Build with the old files as the context, so that `COPY . .` copies no answer."""
        member = tarfile.TarInfo(".benchgate.Dockerfile")
        member.size = len(dockerfile.encode())
        with tarfile.open(archive, "a") as context:
            context.addfile(member, io.BytesIO(dockerfile.encode()))
        with archive.open("rb") as stream:
            done = subprocess.run(
                ["docker", "build", "--force-rm", "--tag", tag, "--file", member.name, "-"],
                env=processes.child_env(),
                stdin=stream,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        self._check(tag, done.returncode, done.stdout)

    def _commit(self, base: str, tag: str, steps: str, inputs: Files, variables: dict[str, str]) -> None:
        """Run the steps in a container, and keep its files. `docker build` would record the settings too."""
        contents = {f"{_INPUTS}/{name}": content for name, content in inputs.items()}
        contents[f"{_INPUTS}/steps.sh"] = steps.encode()
        contents[index_settings.CERTIFICATES.lstrip("/")] = index_settings.certificates()
        settings = index_settings.exports().rstrip()
        changes = ["WORKDIR /repo", "USER root", "ENTRYPOINT []", 'CMD ["bash"]']
        for name, value in variables.items():
            if name.endswith("PATH"):
                value += f"${{{name}:+:${name}}}"
            settings += f' {name}="{value}"'
            changes.append(f'ENV {name}="{value}"')
        script = scripts.read("build.sh")
        with self._containers.start(base, script, seconds=BUILD_SECONDS, is_build=True) as container:
            with suppress(BrokenPipeError):  # its output says why
                container.input.write(f"{settings}\n".encode())
                docker.write_tar(container.input, contents)
                container.input.close()
            log = container.output.read()
            self._check(tag, container.process.wait(), log)
            options = [f"--change={change}" for change in changes]
            command = ["docker", "commit", *options, container.name, tag]
            processes.output(command, "Docker cannot save the image", timeout=BUILD_SECONDS)

    def _check(self, tag: str, status: int, output: bytes) -> None:
        log = secrets.redact(output.decode(errors="replace"))
        path = self._logs / f"{tag.replace(':', '-')}.log"
        files.write_text(path, log)
        if status:
            raise BadInput(f"{processes.output_tail(log)} (see {path})")
        if re.search(r"(?m)^benchgate: undated", log):
            self.notes.add(
                f"Some changes got today's dependencies, since older ones did not install. See {path}."
            )
        for lacking in re.findall(r"(?m)^benchgate: lacks (.*\S)", log):
            self.notes.add(f"The image lacks {lacking}, which agents need, and it could not be installed.")


def _likelihood_of_being_ignored(path: str) -> tuple[bool, int]:
    """Order paths so that the first is one that a Dockerfile's `COPY . .` will have copied."""
    return path.startswith("."), path.count("/")
