"""What a route can really pick, which may be less than it can reach."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

from benchgate.meter.pricing import Target
from benchgate.router import lint, reach
from benchgate.router.config import Config
from benchgate.util.files import Json
from benchgate.util.trees import dig

SAME_ROUTES = "same-routes"
"""The deviation that allows a comparison of a route with itself."""


@dataclass(frozen=True)
class Choice:
    targets: str
    """One target, or a chain of fallbacks."""
    settings: str
    """All else in the config that shapes its requests."""


@dataclass(frozen=True)
class Choices:
    picks: frozenset[Choice]
    policy: Json | None
    has_decision_model: bool


def of(config: Config, entry: str, bundled: Json | None, known: dict[str, Json]) -> Choices:
    decides, policies = bool(config.main.get("decision_model")), list[Json]()

    def picks(name: str, settings: Json, *, is_tier: bool = False) -> Iterator[Choice]:
        head, _, variant = name.rpartition(":")
        if head and variant in (variants := lint.entries(config.main, "variants")):
            yield from picks(head, settings | {"variant": variants[variant]})
        elif name.startswith(("@", "bitrouter/")) and not reach.is_fusion_alias(config, name):
            selection, defaults = reach.router_of(config, name)
            settings = settings | defaults | {"routing": selection.get("routing")}
            if not selection.get("policy"):
                yield from picks(selection.get("model") or selection["base_model"], settings)
                return
            policies.append(policy := reach.policy_of(config, selection["policy"], bundled))
            for tier in _tiers_in_use(policy, decides):
                model = str(dig(tier, "model") or tier)
                yield from picks(model, settings | {"effort": dig(tier, "effort")}, is_tier=True)
            base = selection.get("model") or selection.get("base_model")
            if base and not policy.get("default_tier"):
                yield from picks(base, settings)
        else:
            for chain in reach.of_config(config, name, bundled_policy=bundled, known=known).chains:
                hops = chain[:1] if is_tier else chain  # a policy's pick has no fallback
                shape = settings | {
                    "providers": [_serving(config, hop) for hop in hops],
                    "server_tools": config.main.get("server_tools"),
                    "fusion": reach.is_fusion_alias(config, name),
                }
                given = {key: value for key, value in shape.items() if value}
                yield Choice(" -> ".join(hop.name for hop in hops), json.dumps(given, sort_keys=True))

    return Choices(frozenset(picks(entry, {})), next(iter(policies), None), decides)


def _serving(config: Config, target: Target) -> Json:
    """Return a provider's settings, less its other models."""
    provider = dig(config.main, "providers", target.provider or "") or {}
    own = [model for model in provider.get("models") or [] if model["id"] in target.names]
    return provider | {"models": own} if own else provider


def _tiers_in_use(policy: Json, has_decision_model: bool) -> list[Json]:
    """List the tiers that a policy can pick.

    With no decision model, BitRouter classes every request as `unknown|unknown`.
    """
    tiers = lint.entries(policy, "tiers")
    if dig(policy, "optimization", "active") or policy.get("fingerprints"):
        return list(tiers.values())
    routes = policy.get("routes") or {}
    names = {tier for key, tier in routes.items() if has_decision_model or "|unknown|unknown|" in key}
    names |= {policy.get("default_tier"), dig(policy, "progress_guard", "escalation_tier")}
    if not names - {None} <= set(policy.get("tool_safe_tiers") or []):
        names.add(policy.get("tool_use_tier"))
    return [tier for name, tier in tiers.items() if name in names]


def problems(routes: Mapping[str, Choices]) -> Iterator[str]:
    """Refuse routes that are the same. A comparison of a route with itself can only find noise."""
    for (first, ours), (second, theirs) in combinations(routes.items(), 2):
        if ours.picks == theirs.picks and len(ours.picks) == 1:
            (pick,) = ours.picks
            remedy = "Change one of them"
            if ours.policy or theirs.policy:
                remedy = (
                    "A new policy sends everything to its default tier. Give it another `default_tier` that "
                    "is among its `tool_safe_tiers`, a `progress_guard`, or `routes` and a `decision_model`"
                )
            yield (
                f"The routes {first} and {second} can only pick {pick.targets}, with the same settings. "
                f"{remedy}. To compare a route with itself, say `deviations: [{SAME_ROUTES}]`."
            )


def warnings(name: str, choices: Choices) -> Iterator[str]:
    """Yield what a route's policy does that its entry model does not show."""
    if not (policy := choices.policy):
        return
    guard, experiment = policy.get("progress_guard"), dig(policy, "optimization", "active")
    if guard:
        yield (
            f"{name} has a `progress_guard`, which needs no decision model: it moves a session "
            f"to the tier `{guard.get('escalation_tier')}` when one of its limits is reached."
        )
    if experiment:
        yield (
            f"{name} has a live experiment in its lock, which sends some tasks to a challenger tier even "
            "when the policy is frozen. Its result is that of a mixture. To measure the policy that you "
            "would ship, remove `optimization.active`."
        )
    if not (guard or experiment or choices.has_decision_model):
        yield (
            f"{name} uses a policy with no `decision_model`, "
            "so every request takes its default tier (or its tool-use tier)."
        )
