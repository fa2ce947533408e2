"""Fetch the official routing template of one exact release, and say how a config differs from it."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.router import config
from benchgate.router.config import Config
from benchgate.router.spec import Template
from benchgate.util import files, processes, trees

OFFICIAL_REPO = "https://github.com/bitrouter/bitrouter"
RECIPE = """Give a config as `routing: {config: FILE}`, or describe one under `routing.custom`.
With your provider's key exported, these commands make one with a policy:
  bro init --yes -c bitrouter.yaml
  bro policy init auto --router auto --strong PROVIDER:MODEL --economy PROVIDER:MODEL -c bitrouter.yaml"""
_is_deployment = trees.matcher(
    [
        *(f"main.server.{key}" for key in ("listen", "skip_auth", "control_socket", "log_level")),
        "main.control",
        "main.database",
        "main.policy.path",
        "main.plugins.bitrouter-policy.policy_dir",
    ]
)


@dataclass(frozen=True)
class Fetched:
    path: Path
    origin: str
    official: bool
    """False for a revision that the user named in place of the binary's own."""


def fetch(template: Template, version: str, revision: str | None) -> Fetched:
    """Return the template at the binary's commit, or else its tag.

    Only a fixed revision is served from the cache.
    """
    repo = template.repo or os.environ.get("BENCHGATE_TEMPLATE_REPO") or OFFICIAL_REPO
    folder = template.path or f"templates/{template.name}"
    if template.ref == "worktree":
        return Fetched(Path(repo, folder, config.CONFIG_NAME), f"the work tree {Path(repo, folder)}", False)
    refs = [template.ref] if template.ref else [*filter(None, [revision]), f"refs/tags/v{version}"]
    kept = files.cache() / "templates" / files.digest([repo, refs, folder])[:24]
    if template.ref or not _intact(kept):
        _download(repo, refs, folder, kept, must_be=None if template.ref else revision)
    commit = files.read_json(kept / "source.json")["commit"]
    origin = f"{folder} of {repo} at {commit[:12]}"
    return Fetched(kept / "files" / config.CONFIG_NAME, origin, official=not template.ref)


def _intact(kept: Path) -> bool:
    source = kept / "source.json"
    return source.is_file() and files.read_json(source)["sha256"] == files.tree_digest(kept / "files")


def _download(repo: str, refs: list[str], folder: str, kept: Path, *, must_be: str | None) -> None:
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        git = ["git", "-C", scratch, "-c", "core.symlinks=false"]
        processes.output([*git, "init", "-q"], "Git is needed to fetch the routing template")
        for ref in refs:
            fetched = processes.run([*git, "fetch", "-q", "--depth=1", "--", repo, ref], timeout=60)
            if fetched.returncode == 0:
                break
        else:
            message = processes.output_tail(fetched.stderr)
            raise BadInput(
                f"Cannot fetch the routing template from {repo} at {' or '.join(refs)}: {message}\n{RECIPE}"
            )
        commit = processes.output([*git, "rev-parse", "FETCH_HEAD^{commit}"], "Git failed").strip()
        if must_be and commit != must_be:
            raise BadInput(
                f"{ref} of {repo} is {commit[:12]}, but the binary was built from {must_be[:12]}.\n{RECIPE}"
            )
        processes.run([*git, "checkout", "-q", commit, "--", folder])
        if not Path(scratch, folder, config.CONFIG_NAME).is_file():
            raise BadInput(f"This release ({ref} of {repo}) has no {folder}/{config.CONFIG_NAME}.\n{RECIPE}")
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(Path(scratch, folder), kept / "files", dirs_exist_ok=True)
        record = {"repo": repo, "commit": commit, "sha256": files.tree_digest(kept / "files")}
        files.write_json(kept / "source.json", record)


def classify(candidate: Config, template: Config) -> tuple[str, list[str]]:
    """Return the config's class, and its difference in meaning from the template."""
    old = template.model_dump(exclude={"withheld"})
    new = candidate.model_dump(exclude={"withheld"})
    changed = trees.changes(old, new)
    if not changed:
        return "official unchanged", []
    kind = "derived" if _names(candidate) & _names(template) else "custom"
    if all(map(_is_deployment, changed)):
        kind = "deployment patch"
    return kind, trees.difference(old, new)


def _names(source: Config) -> set[str]:
    """Return the entry points and policies by which a config is recognised as descending from another."""
    sections = (source.main.get("presets"), source.main.get("routers"), trees.dig(source.lock, "policies"))
    return {name for section in sections for name in section or {}}
