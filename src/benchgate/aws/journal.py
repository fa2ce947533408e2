"""What a run has done in AWS: each intent before its call, each id after it, and each removal.

Clean-up needs no other file, so every entry names the authority under which it was made.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from benchgate.aws import policies
from benchgate.runs.folder import Run
from benchgate.spec.aws import Authority, Aws, Ec2
from benchgate.util import files, jsonl
from benchgate.util.files import Json

type Kind = Literal["rule", "sandboxes", "instance", "parameter", "group", "profile", "role"]

KINDS: tuple[Kind, ...] = ("rule", "sandboxes", "instance", "parameter", "group", "profile", "role")
"""In the order of their removal."""


@dataclass
class Entry:
    kind: Kind
    name: str
    authority: Authority
    at: str
    facts: Json
    id: str | None = None
    removed_at: str | None = None
    kept: bool = False
    created_at: str | None = None

    @property
    def hourly(self) -> int | None:
        """Micro-dollars for each of its instances, if that is known."""
        return self.facts.get("hourly")


@dataclass(frozen=True)
class Scope:
    """The kinds of thing to look for by their tags, and as whom."""

    authority: Authority
    kinds: tuple[Kind, ...]


def scopes(host: Aws | None, secrets: Mapping[str, str], sandboxes: Ec2 | None) -> list[Scope]:
    """Return what a run with these settings can create, which is also what its operator may list."""
    result = []
    if host:
        kinds: list[Kind] = ["instance"] if host.access == "ssm" else ["rule", "instance"]
        if not host.reuse:
            kinds += ["parameter", "group"]
        if policies.creates_role(host, secrets):
            kinds += ["profile", "role"]
        result.append(Scope(authority(host), tuple(kinds)))
    if sandboxes:
        result.append(Scope(authority(sandboxes), ("rule", "sandboxes")))
    return result


def _write(run: Run, event: Literal["intent", "created", "kept", "removed"], name: str, **facts: Any) -> None:
    jsonl.append(run.aws / "journal.jsonl", {"at": files.now(), "event": event, "name": name, **facts})


def authority(spec: Authority) -> Authority:
    return Authority(**spec.model_dump(include={"account", "region", "profile", "role_arn"}))


def intend(run: Run, kind: Kind, spec: Authority, name: str | None = None, **facts: Any) -> Entry:
    """Record the intent to create something.

    The name is unique, and doubles as the call's idempotency token.
    """
    name = name or f"benchgate-{kind}-{run.id}-{len(entries(run)) + 1}"
    under = authority(spec).model_dump(exclude_unset=True)
    _write(run, "intent", name, kind=kind, authority=under, facts=facts)
    return entries(run)[-1]


def created(run: Run, entry: Entry, id: str) -> None:
    _write(run, "created", entry.name, id=id)
    entry.id, entry.created_at = id, files.now()


def keep(run: Run) -> None:
    """Mark what is kept. The host and what it needs are to outlive the run. A rule never is."""
    for entry in unremoved(run, "instance", "parameter", "group", "profile", "role"):
        _write(run, "kept", entry.name)


def removed(run: Run, entry: Entry, ids: list[str]) -> None:
    """Record a removal, only after a new query has found nothing."""
    _write(run, "removed", entry.name, ids=ids)


def entries(run: Run) -> list[Entry]:
    result: dict[str, Entry] = {}
    for _, row in files.read_lines(run.aws / "journal.jsonl"):
        if row["event"] == "intent":
            under = Authority.model_validate(row["authority"])
            result[row["name"]] = Entry(row["kind"], row["name"], under, row["at"], row["facts"])
        elif row["event"] == "kept":
            result[row["name"]].kept = True
        elif row["event"] == "created":
            result[row["name"]].id, result[row["name"]].created_at = row["id"], row["at"]
        else:
            result[row["name"]].removed_at = row["at"]
    return list(result.values())


def unremoved(run: Run, *kinds: Kind) -> list[Entry]:
    """Return what may still exist, in the order in which to remove it."""
    left = (entry for entry in entries(run) if not entry.removed_at and entry.kind in (kinds or KINDS))
    return sorted(left, key=lambda entry: KINDS.index(entry.kind))
