"""What is particular to BitRouter alpha.33: its policy lock, its catalog, and what it drops."""

import json
from copy import deepcopy
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.router import config as configs
from benchgate.router import lint
from benchgate.router.binary import LENIENT, PINNED
from benchgate.router.config import Config
from benchgate.router.terms import Routers, Routing
from benchgate.util import files, trees
from benchgate.util.files import Json

LOCK_VERSION = 3
DROPS = (
    f"BitRouter {LENIENT} drops in silence what it cannot translate: a model's reasoning between turns, "
    "the mark on a command that failed, and tools that a provider defines."
)


def lock_for(lock: Json) -> Json:
    """Write a lock in this release's version, where a tier is a model's name unless it has an effort."""
    lock = deepcopy(lock) | {"lockfileVersion": LOCK_VERSION}
    for policy in lint.entries(lock, "policies").values():
        for name, tier in lint.entries(policy, "tiers").items():
            if isinstance(tier, dict):
                with_effort = {"model": tier["model"], "effort": tier.get("effort")}
                policy["tiers"][name] = with_effort if tier.get("effort") else tier["model"]
    return lock


def converted(config: Config, terms: Routers) -> Config:
    """Give a config that benchgate wrote the lock version of the release that will run it."""
    if not terms.is_lenient or config.lock is None:
        return config
    return config.changed(lock=lock_for(config.lock))


def can_run(config: Config) -> bool:
    """Say whether the release has what the config uses. A decision model came later."""
    policies = lint.entries(config.lock, "policies").values()
    return not config.main.get("decision_model") and not any(
        "semantic_route/" in key for policy in policies for key in policy.get("routes") or {}
    )


def lock_remedy(routing: Routing) -> str | None:
    """Say how to rewrite a user's lock that is too new for the release, if it is."""
    lock = routing.config.lock if routing.config else None
    if not (lock and routing.config and routing.path) or lock.get("lockfileVersion", 0) <= LOCK_VERSION:
        return None
    path = configs.lock_path(Path(routing.path), routing.config.main)
    return f"Put this in {path}, in place of all that it holds:\n{trees.as_snippet(lock_for(lock))}"


def check(routing: Routing, terms: Routers) -> None:
    if not (terms.is_lenient and routing.config):
        return
    if not can_run(routing.config):
        raise BadInput(f"{routing.origin} uses a decision model, which needs BitRouter {PINNED}.")
    if remedy := lock_remedy(routing):
        raise BadInput(f"BitRouter {LENIENT} reads policy locks up to version {LOCK_VERSION}. {remedy}")


def freeze_catalog(home: Path) -> None:
    """Keep a router from fetching a catalog.

    It has no setting for that, but it trusts a fresh, empty copy.
    """
    never_stale = 2**40
    empty = {"fetched_at": never_stale, "data": {"providers": [], "canonical": []}}
    files.write_text(home / ".cache" / "bitrouter" / "registry.json", json.dumps(empty))
