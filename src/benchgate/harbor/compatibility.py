"""Which agent gets past its first turn on which model, through the BitRouter that we support."""

import re
from collections.abc import Iterator, Sequence

from benchgate.harbor import agents, fitting
from benchgate.harbor.terms import Cell
from benchgate.meter.pricing import Target
from benchgate.router.terms import Route
from benchgate.util.markup import some
from benchgate.util.trees import dig

ROUTE_NAMES = "route-names"
"""The deviation that accepts an agent which reads its routes' names differently."""
WORKING_PAIRS = (
    "terminus-2 works on Chat Completions and Messages, claude-code on Messages, "
    "and terminus-2 and codex on Responses if the model does not reason."
)
_REASONS = re.compile(r"gpt-[5-9]|o[1-9]\b")
_KNOWN_TO_CODEX = re.compile(r"([\w-]+/)?(gpt-(5\.[5-9]|[6-9]|daybreak)|codex-)")
"""Codex has its own prompt and tools for these names, with or without one prefix that ends in a slash."""
_MODEL_FAMILY = re.compile(r"(?i)claude|anthropic|gpt|gemini")


def problems(cell: Cell, routes: Sequence[Route], deviations: Sequence[str]) -> Iterator[str]:
    for route in routes:
        refused: dict[str, list[str]] = {}
        for target in route.reach.serving:
            if reason := _refusal(cell, target):
                refused.setdefault(reason, []).append(target.name)
        for reason, names in refused.items():
            yield (
                f"{cell.agent.name} cannot work on {some(sorted(set(names)))}, which {route.name} reaches: "
                f"{reason} {WORKING_PAIRS}"
            )
    named = [route.entry for route in routes if _is_recognised(cell, route)]
    if 0 < len(named) < len(routes) and ROUTE_NAMES not in deviations:
        yield (
            f"{cell.agent.name} chooses its behaviour by the model's name, and it would read {some(named)} "
            "as a known model but not the other routes, so more than the route would differ. "
            "Give that model a preset with a neutral name, such as `@strong`, and use that as the route; "
            f"or accept the difference with `deviations: [{ROUTE_NAMES}]`."
        )


def _refusal(cell: Cell, target: Target) -> str | None:
    """Say why the router would refuse this agent's requests for this model, and any remedy."""
    name, options = cell.agent.name, cell.config["agents"][0]["kwargs"]
    effort = options.get("reasoning_effort") or dig(options, "config", "model_reasoning_effort")
    can_reason = "reasoning" in (target.capabilities or ()) or _REASONS.match(fitting.model_name(target))
    reasons = can_reason and effort != "none"
    if name not in ("codex", "claude-code"):
        if reasons and cell.agent.protocol not in target.protocols and target.protocols[:1] == ("responses",):
            return (
                "BitRouter would call it on Responses, and cannot translate the reasoning in its replies. "
                "If its provider also speaks Chat Completions, declare the model under "
                f"`providers.{target.provider}.models` with `api_protocol: [chat_completions]`."
            )
        return None
    if target.protocols and cell.agent.protocol not in target.protocols:
        if name == "codex":
            return "its provider lacks Responses, and BitRouter cannot translate Codex's tools."
        return "its provider lacks Messages, and BitRouter cannot translate a command that failed."
    if target.capabilities is not None and "tools" not in target.capabilities:
        return (
            "BitRouter's catalog does not list tools for it, so the router refuses them. To overrule the "
            f"catalog, declare the model under `providers.{target.provider}.models`."
        )
    if name == "codex" and reasons:
        return (
            "it reasons, and BitRouter refuses the reasoning that Codex sends back in its second turn. "
            "To measure it without reasoning, set `agent.kwargs.reasoning_effort: none`."
        )
    return None


def _is_recognised(cell: Cell, route: Route) -> bool:
    """Say whether the route's name changes what the agent does, in a way that no setting of ours undoes."""
    match cell.agent.name:
        case "terminus-2":
            return False
        case "codex":
            return bool(_KNOWN_TO_CODEX.match(route.entry))
        case "claude-code":
            return "claude-" in route.entry and not any(map(fitting.is_claude, route.reach.serving))
    return bool(_MODEL_FAMILY.search(route.entry))


def warnings(cell: Cell, routes: Sequence[Route]) -> Iterator[str]:
    name, targets = cell.agent.name, [target for route in routes for target in route.reach.serving]
    if name not in agents.TESTED:
        yield (
            f"{name} has not been tested through BitRouter, and is not told its models' limits. "
            "The smoke tries two turns of it on each route."
        )
    uncached = [
        target.name
        for target in filter(fitting.is_claude, targets)
        if cell.agent.protocol != "messages" or "messages" not in (target.protocols or ["messages"])
    ]
    if uncached:
        yield (
            f"Nothing will be cached on {some(sorted(set(uncached)))}: BitRouter passes cache marks on "
            "only when both the agent and the provider speak Messages."
        )
    blind = [t.name for t in targets if t.capabilities is not None and "image_input" not in t.capabilities]
    if blind and name in ("codex", "claude-code"):
        yield (
            f"BitRouter's catalog does not list images for {some(sorted(set(blind)))}, "
            f"so the router refuses a trial's requests once {name} has opened one."
        )
