"""BitRouter configs, locks and template repositories for tests."""

import subprocess
from contextlib import contextmanager

import yaml

from benchgate.router import custom, probe
from benchgate.router.spec import Custom
from benchgate.util import files, processes
from support.provider import until


def lock(tiers, name="auto"):
    """A lock that the real router accepts, with the first tier as its default."""
    shape = Custom(entry=name, providers={"p": {"url": "-", "key": "K"}}, tiers=dict.fromkeys(tiers, "p:m"))
    made = custom.generate(shape, {}).lock
    made["policies"][name]["tiers"] = {
        tier: {"model": model, "context": "evidence"} for tier, model in tiers.items()
    }
    return made


def repository(folder, contents, tag):
    """Commit `contents` (path to text, or to data for YAML) and tag it. Returns the commit."""
    for name, content in contents.items():
        files.write_text(folder / name, content if isinstance(content, str) else yaml.safe_dump(content))
    git = ["git", "-C", str(folder), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for args in (
        ["init", "-qb", "main"],
        ["add", "."],
        ["commit", "-qm", tag, "--allow-empty"],
        ["tag", tag],
    ):
        subprocess.run([*git, *args], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@contextmanager
def git_daemon(folder):
    """Serve the repositories under `folder` on loopback."""
    port = processes.free_port()
    command = [
        "git",
        "daemon",
        "--export-all",
        "--listen=127.0.0.1",
        f"--port={port}",
        f"--base-path={folder}",
        "--verbose",
    ]
    daemon = processes.Child(command, env={}, log=folder / "daemon.log", grace=1)
    try:
        until(lambda: "Ready" in daemon.log.read_text())
        yield f"git://127.0.0.1:{port}"
    finally:
        daemon.stop()


@contextmanager
def running(bro, folder, config, database=None, port=None):
    """A BitRouter that someone else operates. Yields its URL and a key."""
    port, database = port or processes.free_port(), database or f"sqlite://{folder}/router.db"
    config = config | {
        "server": {"listen": f"127.0.0.1:{port}", "skip_auth": False},
        "database": {"url": database},
    }
    files.write_text(folder / "bitrouter.yaml", yaml.safe_dump(config))
    env = {"HOME": str(folder), "PROVIDER_KEY": "sk-planted-provider-key-0123456789"}
    key = bro.ask("key", "sign", "--user", "tester", "--db", database, env=env)["secret"]
    child = processes.Child(
        [*bro.command, "serve", "-c", folder / "bitrouter.yaml"], env=env, log=folder / "log", grace=5
    )
    try:
        url = f"http://127.0.0.1:{port}"
        until(lambda: child.poll() is not None or (probe.is_up(url) and (folder / "bitrouter.sock").exists()))
        assert child.poll() is None, child.output_tail()
        yield url, key
    finally:
        child.stop()
