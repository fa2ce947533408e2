"""Read a repository without changing it.

Every command runs in a scratch repository that borrows the user's objects. So nothing is written to theirs,
and none of their hooks, filters or settings has a say.
"""

import json
import os
import shutil
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from benchgate.errors import BadInput
from benchgate.util import processes

MAX_TEXT_BYTES = 2 << 20
VERBATIM = "* -text -filter -ident -working-tree-encoding -export-ignore -export-subst\n"
"""Attributes under which a file is exactly the bytes that were committed."""
_SUBMODULE = "160000"
_NEW_OBJECTS = "new-objects"


class Entry(NamedTuple):
    mode: str
    id: str


class Repository:
    def __init__(self, path: Path, name: str, head: str, scratch: Path) -> None:
        self.path = path
        self.name = name
        self.head = head
        self.scratch = scratch
        self.missing_submodules: set[str] = set()
        self._env = processes.child_env(
            {"GIT_DIR": str(scratch), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        )
        self._reading = threading.Lock()
        self._reader = subprocess.Popen(
            ["git", "cat-file", "--batch"], env=self._env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.entries = lru_cache(16)(self._list_entries)

    def close(self) -> None:
        self._reader.communicate()

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        allowed: Sequence[int] = (0,),
    ) -> bytes:
        done = subprocess.run(
            ["git", *arguments],
            cwd=self.scratch,
            env={**self._env, **(env or {})},
            input=stdin,
            capture_output=True,
        )
        if done.returncode not in allowed:
            raise self._unreadable(processes.output_tail(done.stderr.decode(errors="replace")))
        return done.stdout

    def _unreadable(self, cause: str) -> BadInput:
        return BadInput(
            f"Git cannot read the history of {self.path}: {cause}\n"
            "If it is a partial clone, clone it again without --filter."
        )

    def _list_entries(self, tree: str) -> dict[str, Entry]:
        entries = {}
        for line in os.fsdecode(self.run("ls-tree", "-r", "-z", tree)).split("\0")[:-1]:
            details, _, path = line.partition("\t")
            mode, _, id = details.split()
            entries[path] = Entry(mode, id)
        return entries

    def _read_object(self, id: str) -> bytes | None:
        assert self._reader.stdin
        assert self._reader.stdout
        with self._reading:
            self._reader.stdin.write(f"{id}\n".encode())
            self._reader.stdin.flush()
            header = self._reader.stdout.readline().split()
            if len(header) != 3:
                return None
            return self._reader.stdout.read(int(header[2]) + 1)[:-1]

    def has(self, commit: str) -> bool:
        return self._read_object(commit) is not None

    def text(self, tree: str, path: str) -> str:
        """Return a file's text. A file that is absent, binary or huge has none."""
        entry = self.entries(tree).get(path)
        if not entry:
            return ""
        content = self._read_object(entry.id)
        if content is None:
            raise self._unreadable(f"a version of {path} is missing.")
        text = content[:MAX_TEXT_BYTES].decode(json.detect_encoding(content), "replace")
        if len(content) > MAX_TEXT_BYTES or "\0" in text:
            return ""
        return text.replace("\r\n", "\n")

    def tree(self, commit: str) -> str:
        """Return a commit's tree, with the files of each submodule that this machine has in its place."""
        edits: dict[str, Entry | None] = {}
        for path, entry in self.entries(commit).items():
            if entry.mode != _SUBMODULE:
                continue
            edits[path] = None
            if self.has(entry.id):
                edits |= {f"{path}/{name}": file for name, file in self.entries(self.tree(entry.id)).items()}
            else:
                self.missing_submodules.add(path)
        return self.edited(commit, edits)

    def edited(self, tree: str, edits: Mapping[str, Entry | None]) -> str:
        """Return the tree with these files replaced. None removes a file."""
        if not edits:
            return tree
        index = self.scratch / f"index-{uuid.uuid4().hex}"
        removed = Entry("0", "0" * len(tree))
        lines = "".join(f"{' '.join(entry or removed)}\t{path}\0" for path, entry in edits.items())
        env = {"GIT_INDEX_FILE": str(index)}
        self.run("read-tree", tree, env=env)
        self.run("update-index", "-z", "--index-info", stdin=os.fsencode(lines), env=env)
        # If git could see the user's objects, it would renew the date of each that it was about to write.
        env["GIT_OBJECT_DIRECTORY"] = str(self.scratch / _NEW_OBJECTS)
        made = self.run("write-tree", "--missing-ok", env=env).decode().strip()
        index.unlink()
        return made

    def changed(self, old: str, new: str) -> list[str]:
        listed = self.run("diff-tree", "-r", "-z", "--name-only", old, new, "--")
        return os.fsdecode(listed).split("\0")[:-1]

    def patch(self, old: str, new: str, pathspecs: Sequence[str] = ()) -> bytes:
        return self.run("diff-tree", "-p", "--binary", "--find-renames", old, new, "--", *pathspecs)

    def contains_text(self, tree: str, text: str) -> bool:
        return bool(self.run("grep", "-I", "-l", "-F", "-e", text, tree, allowed=(0, 1)))

    def common_ancestor(self, commits: Sequence[str]) -> str | None:
        return self.run("merge-base", "--octopus", *commits, allowed=(0, 1)).decode().strip() or None

    def archive(self, tree: str) -> Path:
        """Write the tree as a tar file, which the caller removes."""
        path = self.scratch / f"{uuid.uuid4().hex}.tar"
        self.run("-c", "tar.umask=022", "archive", "--output", str(path), tree)
        return path


@contextmanager
def open_repository(path: Path) -> Iterator[Repository]:
    if not path.is_dir():
        raise BadInput(f"{path} is not a folder. Name a git repository on this machine.")

    def ask(failure: str, *options: str) -> str:
        return processes.output(["git", "-C", path, "rev-parse", *options], failure).removesuffix("\n")

    store = (path / ask(f"{path} is not a git repository", "--git-common-dir")).resolve()
    head = ask(f"{path} has no commits", "--verify", "HEAD^{commit}")
    name = (store.parent if store.name == ".git" else store).name.removesuffix(".git")
    with tempfile.TemporaryDirectory(prefix="benchgate-") as folder:
        scratch = Path(folder)
        object_format = "sha1" if len(head) == 40 else "sha256"
        command = ["git", "init", "-q", "--bare", "--template=", f"--object-format={object_format}", folder]
        processes.output(command, "Git cannot make a scratch repository")
        (scratch / _NEW_OBJECTS).mkdir()
        folders = [scratch / _NEW_OBJECTS, *_object_folders(path, store)]
        stores = b"".join(bytes(objects) + b"\n" for objects in folders)
        (scratch / "objects/info/alternates").write_bytes(stores)
        (scratch / "info").mkdir(exist_ok=True)
        (scratch / "info/attributes").write_text(VERBATIM)
        if (store / "shallow").exists():
            shutil.copy(store / "shallow", scratch)
        with closing(Repository(path, name, head, scratch)) as repository:
            yield repository


def _object_folders(path: Path, store: Path) -> list[Path]:
    """List where the repository and its submodules keep their objects."""
    stores = [store, *(head.parent for head in store.glob("modules/**/HEAD"))]
    script = "git rev-parse --absolute-git-dir"
    checked_out = processes.run(["git", "-C", path, "submodule", "foreach", "--quiet", "--recursive", script])
    stores += map(Path, checked_out.stdout.splitlines())
    return [folder / "objects" for folder in dict.fromkeys(stores) if (folder / "objects").is_dir()]
