"""Rust projects, which are built and tested with Cargo."""

import re
import shlex
from pathlib import PurePosixPath

from benchgate.mining.candidates import FileChange
from benchgate.mining.languages.project import UNDATED, Project
from benchgate.mining.records import Environment
from benchgate.util import files

SUFFIXES: tuple[str, ...] = (".rs",)
_TEST = "cargo test --offline --no-fail-fast"
_SETUP = f"""\
[ -f Cargo.lock ] ||
  RUSTC_BOOTSTRAP=1 cargo generate-lockfile -Zunstable-options --publish-time "$BEFORE" ||
  {UNDATED}
cargo fetch
cargo test --offline --workspace --no-run || true
"""


def is_project(project: Project) -> bool:
    return "Cargo.toml" in project.paths


def environment(project: Project) -> Environment:
    manifests = {path: project.toml(path) for path in project.named("Cargo.toml")}
    tables = {
        f"{path} {name}": table
        for path, manifest in manifests.items()
        for name, table in (manifest | manifest.get("workspace", {})).items()
        if name.endswith("dependencies") or name in ("target", "patch", "members")
    }
    locked = [package for package in project.toml("Cargo.lock").get("package", []) if "source" in package]
    toolchain = project.text("rust-toolchain") + project.text("rust-toolchain.toml")
    return Environment(
        base="rust:1",
        tools="",
        setup=_SETUP,
        variables={"CARGO_TARGET_DIR": "/var/cache/cargo-target", "RUSTFLAGS": "--cap-lints=warn"},
        depends_on=files.digest([locked or [tables, project.year], toolchain]),
    )


def test_command(project: Project, tests: list[FileChange]) -> str:
    """Run each target by itself, since Cargo runs none if one does not compile."""
    commands = set()
    for test in tests:
        path = PurePosixPath(test.path)
        crate = next((folder for folder in path.parents if str(folder / "Cargo.toml") in project.paths), None)
        if crate is not None and test.path in project.paths:
            manifest = shlex.quote(str(crate / "Cargo.toml"))
            commands.add(f"{_TEST} --manifest-path {manifest} {_target(project, crate, path)}")
    return "\n".join(sorted(commands)) or f"{_TEST} --workspace --tests"


def _target(project: Project, crate: PurePosixPath, path: PurePosixPath) -> str:
    inside = str(path.relative_to(crate))
    integration = re.fullmatch(r"tests/([^/]+)(/main)?\.rs", inside)
    if integration and "[[test]]" not in project.text(str(crate / "Cargo.toml")):
        return f"--test {shlex.quote(integration[1])}"
    has_lib = str(crate / "src/lib.rs") in project.paths
    has_main = str(crate / "src/main.rs") in project.paths
    return "--lib" if has_lib and not has_main and inside.startswith("src/") else "--tests"
