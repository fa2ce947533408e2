"""Which agent gets past its first turn on which model, through each supported release of BitRouter."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchgate.harbor import agents, fitting
from benchgate.harbor.terms import Cell
from benchgate.meter.pricing import Target
from benchgate.router.binary import LENIENT
from benchgate.router.terms import Route
from benchgate.spec.fields import Protocol
from benchgate.util.files import Json
from benchgate.util.markup import some
from benchgate.util.trees import dig

ROUTE_NAMES = "route-names"
"""The deviation that accepts an agent which reads its routes' names differently."""
IF_THE_SMOKE_IS_REFUSED = (
    f"BitRouter {LENIENT} drops what it cannot translate, in place of refusing it. See `endpoint.release`."
)
_REASONS = re.compile(r"gpt-[5-9]|o[1-9]\b")
_NO_TOOLS_ON_CHAT = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_KNOWN_TO_CODEX = re.compile(r"([\w-]+/)?(gpt-(5\.[5-9]|[6-9]|daybreak)|codex-)")
"""Codex has its own prompt and tools for these names, with or without one prefix that ends in a slash."""
_MODEL_FAMILY = re.compile(r"(?i)claude|anthropic|gpt|gemini")


@dataclass(frozen=True)
class Client:
    """What of an agent decides whether its requests are refused."""

    name: str
    protocols: tuple[Protocol, ...]
    """Those that it may use, the preferred first."""
    may_reason: bool = True

    @property
    def calls_tools(self) -> bool:
        return self.name in ("codex", "claude-code", "mini-swe-agent")


def client_of(cell: Cell, targets: Sequence[Target], *, is_protocol_fixed: bool) -> Client:
    options: Json = cell.config["agents"][0]["kwargs"]
    effort = options.get("reasoning_effort") or dig(options, "config", "model_reasoning_effort")
    protocols = [cell.agent.protocol] if is_protocol_fixed else fitting.protocols(cell.agent, targets)
    return Client(cell.agent.name, tuple(protocols), may_reason=effort != "none")


def working_protocol(client: Client, targets: Sequence[Target], *, lenient: bool) -> Protocol | None:
    for protocol in client.protocols:
        if not any(refusal(client, protocol, target, lenient=lenient) for target in targets):
            return protocol
    return None


def needs_responses_for_tools(target: Target) -> bool:
    return target.provider == "openai" and bool(_NO_TOOLS_ON_CHAT.match(fitting.model_name(target)))


def refusal(client: Client, protocol: Protocol, target: Target, *, lenient: bool) -> str | None:
    """Say why the router or the provider would refuse this agent's requests for this model."""
    called = fitting.called_on(target, protocol)
    if client.calls_tools and client.may_reason and called == "chat" and needs_responses_for_tools(target):
        return "BitRouter would call it on Chat Completions, where it takes no tools while it reasons"
    if client.name == "mini-swe-agent" and protocol == "messages" and called != "messages":
        return "its provider lacks Messages, and BitRouter cannot translate this agent's tool"
    if lenient:
        return None
    if client.name == "claude-code" and called != "messages":
        return "its provider lacks Messages, and BitRouter refuses to translate a command that failed"
    if client.name == "codex" and called == "messages":
        return "its provider speaks only Messages, and BitRouter refuses to translate Codex's requests"
    if client.calls_tools and target.capabilities is not None and "tools" not in target.capabilities:
        return "BitRouter's catalog does not list tools for it, so the router refuses them"
    can_reason = "reasoning" in (target.capabilities or ()) or _REASONS.match(fitting.model_name(target))
    if called == "responses" and client.may_reason and (can_reason or target.efforts):
        return "it reasons, and BitRouter refuses the reasoning of a model that it calls on Responses"
    return None


def refusals(client: Client, protocol: Protocol, routes: Sequence[Route], *, lenient: bool) -> list[str]:
    """Give each reason once, with the models and the routes that it concerns."""
    refused: dict[str, tuple[set[str], list[str]]] = {}
    for route in routes:
        for target in route.reach.serving:
            if reason := refusal(client, protocol, target, lenient=lenient):
                models, names = refused.setdefault(reason, (set(), []))
                models.add(target.name)
                names.append(route.name)
    return [
        f"{client.name} cannot work on {some(sorted(models))} (in "
        f"{some(list(dict.fromkeys(names)))}): {reason}."
        for reason, (models, names) in refused.items()
    ]


def unequal_names(cell: Cell, routes: Sequence[Route], deviations: Sequence[str]) -> Iterator[str]:
    named = [route.entry for route in routes if _is_recognised(cell, route)]
    if 0 < len(named) < len(routes) and ROUTE_NAMES not in deviations:
        yield (
            f"{cell.agent.name} chooses its behaviour by the model's name, and it would read {some(named)} "
            "as a known model but not the other routes, so more than the route would differ. "
            "Give that model a preset with a neutral name, such as `@strong`, and use that as the route; "
            f"or accept the difference with `deviations: [{ROUTE_NAMES}]`."
        )


def runs_generically(cell: Cell, route: Route) -> bool:
    """Say whether Codex has a prompt and tools of its own for the route's models, and not for its name."""
    knows_models = any(_KNOWN_TO_CODEX.match(fitting.model_name(target)) for target in route.reach.serving)
    return cell.agent.name == "codex" and knows_models and not _KNOWN_TO_CODEX.match(route.entry)


def preferred(agent: str, protocols: Sequence[Protocol], targets: Sequence[Target]) -> tuple[Protocol, ...]:
    """Order the protocols of a provider or a gateway, the best for this agent on these models first."""
    first: Protocol = "chat"
    if targets and all(map(fitting.is_claude, targets)):  # it is cached on no other
        first = "messages"
    elif Client(agent, ()).calls_tools and any(map(needs_responses_for_tools, targets)):
        first = "responses"
    return tuple(sorted(protocols, key=lambda protocol: protocol != first))


def _is_recognised(cell: Cell, route: Route) -> bool:
    """Say whether the route's name changes what the agent does, in a way that no setting of ours undoes."""
    match cell.agent.name:
        case "terminus-2" | "mini-swe-agent":
            return False
        case "codex":
            return bool(_KNOWN_TO_CODEX.match(route.entry))
        case "claude-code":
            return "claude-" in route.entry and not any(map(fitting.is_claude, route.reach.serving))
    return bool(_MODEL_FAMILY.search(route.entry))


def warnings(cell: Cell, routes: Sequence[Route], *, lenient: bool) -> Iterator[str]:
    name = cell.agent.name
    protocol = cell.agent.protocol
    called = {
        target: fitting.called_on(target, protocol) for route in routes for target in route.reach.serving
    }

    def named(targets: list[Target]) -> str:
        return some(sorted({target.name for target in targets}))

    if name not in agents.TESTED:
        yield (
            f"{name} has not been tested through BitRouter, and is not told its models' limits. "
            "The smoke tries two turns of it on each route."
        )
    if uncached := [t for t in called if fitting.is_claude(t) and not protocol == called[t] == "messages"]:
        yield (
            f"Nothing will be cached on {named(uncached)}: BitRouter passes cache marks on "
            "only when both the agent and the provider speak Messages."
        )
    if name != "codex":
        return
    if capped := [target for target in called if called[target] == "messages"]:
        yield (
            f"BitRouter ends Codex's replies on {named(capped)} at 4,096 tokens, unless its preset sets more."
        )
    if not lenient and (on_chat := [target for target in called if called[target] == "chat"]):
        yield (
            f"Codex reaches {named(on_chat)} on Chat Completions. If a provider shows its "
            "reasoning there, the "
            f"router refuses the second turn and the smoke fails. BitRouter {LENIENT} does not."
        )
