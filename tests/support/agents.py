"""The tested agents as a spec names them, with their own telemetry off, and the remedies that plans print."""

import re
import textwrap
from pathlib import Path

import yaml

from benchgate.util import trees

VERSIONS = {"codex": "0.169.0", "claude-code": "2.1.358", "mini-swe-agent": "2.4.6"}
QUIET_CODEX = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "features": {"plugins": False, "apps": False},
    "otel": {"exporter": "none", "metrics_exporter": "none"},
}
AGENTS = {name: {"name": name, "version": version, "kwargs": {}} for name, version in VERSIONS.items()}
AGENTS["codex"]["kwargs"] = {"config": QUIET_CODEX}
AGENTS["terminus-2"] = {"name": "terminus-2", "kwargs": {"record_terminal_session": False}}


def agent(name, **kwargs):
    return trees.merge(AGENTS[name], {"kwargs": kwargs})


def apply_remedy(problem, spec):
    """Do what a problem's text says, to the spec or to the file that it names.

    Returns how many snippets it had.
    """
    snippets = re.findall(r"(?m)^(\S.*):\n((?:    .*\n?)+)", problem)
    for lead, snippet in snippets:
        named = re.match(r"(?:Add this to|Put this in) (/.*?\.yaml),", lead)
        path = Path(named[1]) if named else spec
        before = {} if "in place of all" in lead else yaml.safe_load(path.read_text())
        path.write_text(
            yaml.safe_dump(trees.merge(before, yaml.safe_load(textwrap.dedent(snippet))), sort_keys=False)
        )
    return len(snippets)
