"""Make a config that differs from the user's only in where one entry model leads."""

import hashlib
from copy import deepcopy

from benchgate.router import lint
from benchgate.router.config import Config
from benchgate.util.files import Json
from benchgate.util.trees import dig

NEW_ENTRY = "@candidate"
"""For a baseline that asks for a model by name, which no config can redirect."""
CHEAP_ROLES = ("mechanical", "verify", "finalize")
_NO_EVIDENCE = "sha256:" + hashlib.sha256().hexdigest()
_PREDICTOR = {
    "algorithm": "system_one",
    "version": 1,
    "confidence_kind": "provider_probability",
    "config_digest": "sha256:68c9512a4a2f0458c48c452c2c00b49ddc5821a6d20506f257b9ddc73818343b",
}
"""The digest names the questions that the supported release puts to a decision model."""


def entry_for(baseline: str) -> str:
    return baseline if baseline.startswith(("@", "bitrouter/")) and ":" not in baseline else NEW_ENTRY


def empty_lock() -> Json:
    compiler = {"id": "benchgate", "version": 1, "config_digest": _NO_EVIDENCE}
    artifact = {"evidence_root": _NO_EVIDENCE, "source_snapshot_time_unix_ms": 0, "compiler": compiler}
    return {"lockfileVersion": 4, "artifact": artifact, "policies": {}}


def alone(config: Config, entry: str, model: str, effort: str | None = None) -> Config:
    """Send every request to one model. An effort, and a preset behind `bitrouter/auto`, need a policy."""
    if effort or (not entry.startswith("@") and _name(entry) in lint.entries(config.main, "presets")):
        tier = {"model": model, "context": "evidence"} | ({"effort": effort} if effort else {})
        return _with_policy(config, entry, model, {"tiers": {"only": tier}, "default_tier": "only"})
    return frozen(config.changed(main=_selecting(config, entry, model, None)))


def escalating(config: Config, entry: str, cheap: str, strong: str, requests: int) -> Config:
    """Send a session's first requests to the cheap model, and all the rest to the strong one.

    Where two sessions of one user open alike, BitRouter counts again from the second request. Escalating
    there is exact for one request. For more, a run gives each trial a user of its own.
    """
    guard = {
        "escalation_tier": "strong",
        "protected_tiers": ["strong"],
        "incomplete_history": "escalate" if requests == 1 else "observe",
        "max_episode_requests": requests + 1,
        "hold_for_requests": 100_000,
    }
    policy = _two_tiers(cheap, strong, "economy") | {"progress_guard": guard}
    made = _with_policy(config, entry, strong, policy)
    made.main["trajectory"] = (made.main.get("trajectory") or {}) | {"enabled": True}
    return made


def by_role(config: Config, entry: str, cheap: str, strong: str) -> Config:
    """Send the routine steps, as the decision model classes them, to the cheap model."""
    keys = [
        f"semantic_route/v1|unknown|{role}|{risk}" for role in CHEAP_ROLES for risk in ("normal", "context")
    ]
    policy = _two_tiers(cheap, strong, "strong") | {
        "routes": dict.fromkeys(keys, "economy"),
        "predictor": _PREDICTOR,
    }
    made = _with_policy(config, entry, strong, policy)
    certificate = {"owner": "operator", "source": "operator", "verdict": "retain", "selected_tier": "economy"}
    certificate |= dict.fromkeys(("compiler_config_digest", "evidence_digest"), _NO_EVIDENCE)
    assert made.lock
    made.lock["certificates"] = (made.lock.get("certificates") or {}) | {
        _policy_name(entry): {key: dict(certificate) for key in keys}
    }
    return made


def frozen(config: Config) -> Config:
    """Copy a config with its learning off, and with no live experiment."""
    main, lock = deepcopy(config.main), deepcopy(config.lock)
    if lock is not None:
        main["policy"] = (main.get("policy") or {}) | {"mode": "frozen"}
        for policy in lint.entries(lock, "policies").values():
            (policy.get("optimization") or {}).pop("active", None)
    return config.changed(main=main, lock=lock)


def _two_tiers(cheap: str, strong: str, default: str) -> Json:
    models = {"economy": cheap, "strong": strong}
    tiers = {name: {"model": model, "context": "evidence"} for name, model in models.items()}
    return {"tiers": tiers, "default_tier": default, "tool_safe_tiers": list(tiers)}


def _name(entry: str) -> str:
    return entry.removeprefix("@").removeprefix("bitrouter/")


def _policy_name(entry: str) -> str:
    return f"{_name(entry)}-benchgate"


def _with_policy(config: Config, entry: str, model: str, policy: Json) -> Config:
    lock, name = deepcopy(config.lock) or empty_lock(), _policy_name(entry)
    lock["policies"][name] = {"key_strategy": "agent_trace", **policy}
    (lock.get("certificates") or {}).pop(name, None)
    return frozen(config.changed(main=_selecting(config, entry, model, name), lock=lock))


def _selecting(config: Config, entry: str, model: str, policy: str | None) -> Json:
    main, name = deepcopy(config.main), _name(entry)
    presets = lint.entries(main, "presets")
    routers = lint.entries(main, "routers")
    if name in presets or (entry.startswith("@") and name not in routers):
        preset = {key: value for key, value in presets.get(name, {}).items() if key != "policy"}
        main["presets"] = presets | {name: preset | {"model": model} | ({"policy": policy} if policy else {})}
        return main
    router = routers.get(name, {})
    selection: Json = {"kind": "model", "model": model}
    if policy:
        selection = {"kind": "policy", "policy": policy, "base_model": model}
    if filters := dig(router, "selection", "routing"):
        selection["routing"] = filters
    main["routers"] = routers | {name: router | {"selection": selection}}
    return main
