"""Configure an agent for the models that a route reaches, whatever the route is called.

Left alone, an agent guesses caching, limits and prompts from the model's name, which here is the route's.
"""

from collections.abc import Iterator, Sequence

from benchgate.harbor.terms import Agent, Cell
from benchgate.meter.pricing import Target
from benchgate.router.terms import Route
from benchgate.runs.plan import Row
from benchgate.spec.fields import Protocol
from benchgate.util import trees
from benchgate.util.files import Json

USUAL_OUTPUT = 32_000
"""Claude Code's output cap for a model that it does not know. Terminus 2 gets it where we know none."""
_LEAST_CONTEXT = {"terminus-2": 16_000, "codex": 32_000, "claude-code": 100_000}
"""Told of a smaller context, the agent would summarise at every turn: its own prompt and reserve fill it."""
_IMAGES = ("png", "jpg", "jpeg", "gif", "webp")
_CACHE_MARKS = [{"location": "message", "index": -n} for n in (1, 2, 3, 4)]
"""Where Terminus 2 puts `cache_control` when the name holds `claude`."""


def model_name(target: Target) -> str:
    """Return the model's name without its maker's, as in `claude-opus-5`."""
    return (target.catalog_id or target.wire_name or target.model).rpartition("/")[2]


def is_claude(target: Target) -> bool:
    return model_name(target).startswith("claude-")


def _wants_messages(target: Target) -> bool:
    """Claude is cached only on Messages, and so may any model be that speaks nothing else."""
    if is_claude(target):
        return "messages" in target.protocols or not target.protocols
    return target.protocols == ("messages",)


def protocols(agent: Agent, targets: Sequence[Target]) -> list[Protocol]:
    """List the protocols that an agent may use for all these models, where the spec names none."""
    wants_messages = any(map(_wants_messages, targets))
    match agent.name:
        case "terminus-2":
            return ["messages" if wants_messages else "chat"]
        case "mini-swe-agent":
            return ["messages", "chat", "responses"] if wants_messages else ["chat", "responses"]
    return [agent.protocol]


def called_on(target: Target, protocol: Protocol) -> str:
    """Return the protocol on which BitRouter calls a provider, for an agent that speaks this one."""
    return protocol if protocol in target.protocols or not target.protocols else target.protocols[0]


def settings(cell: Cell, routes: Sequence[Route], *, lenient: bool) -> dict[str, Json] | None:
    """Return for each route, the options that its agent gets wherever the user has set none."""
    if not (fit := _AGENTS.get(cell.agent.name)):
        return None
    targets = [target for route in routes for target in route.reach.serving]
    shared = _turned_off(cell.agent, targets, lenient=lenient)
    by_route = {route.name: trees.merge(fit(cell, route), shared) for route in routes}
    return {name: options for name, options in by_route.items() if options} or None


def _refusing_to_read(suffixes: list[str]) -> Json:
    """Make a hook. A rule under `permissions.deny` would also keep the agent's shell from these files."""
    is_such_a_file = f"""grep -qiE '"file_path": ?"[^"]*[.]({"|".join(suffixes)})"'"""
    command = f"{is_such_a_file} || exit 0; echo 'Read cannot open this kind of file. Use Bash.' >&2; exit 2"
    return {"matcher": "Read", "hooks": [{"type": "command", "command": command}]}


def _turned_off(agent: Agent, targets: Sequence[Target], *, lenient: bool) -> Json:
    """Turn off on every route what the router would refuse or drop on any. The agent then uses its shell."""
    on_chat = any(called_on(target, agent.protocol) == "chat" for target in targets)
    unlisted = any(t.capabilities is not None and "image_input" not in t.capabilities for t in targets)
    if agent.name == "claude-code":
        suffixes = ["pdf", *_IMAGES] if on_chat or (unlisted and not lenient) else ["pdf"]
        return {"config": {"hooks": {"PreToolUse": [_refusing_to_read(suffixes)]}}}
    features = {}
    if agent.name == "codex" and (on_chat or not lenient):
        features["view_image"] = False
    if agent.name == "codex" and on_chat:
        features["multi_agent"] = False
    return {"config": {"features": features}} if features else {}


def places(agent: Json | None) -> list[trees.Place]:
    """Return those of the options in a job's agent that `settings` may have put there."""
    options = trees.leaves(trees.dig(agent, "kwargs") or {})
    return [place for place, _ in options if any(place[: len(start)] == start for start in _PLACES)]


def _least(limits: Iterator[int | None]) -> int | None:
    """Return the smallest known limit, since any of a route's models may get the next request."""
    return min(filter(None, limits), default=None)


def _context(cell: Cell, route: Route) -> int | None:
    context = _least(target.context_tokens for target in route.reach.serving)
    return context if context and context >= _LEAST_CONTEXT[cell.agent.name] else None


def _output(route: Route) -> int | None:
    """Choose the cap on output, which is at most half the context.

    Some providers refuse a prompt and a cap that together pass the context.
    """
    return _least(
        min(target.max_output_tokens, (target.context_tokens or 2 * target.max_output_tokens) // 2)
        for target in route.reach.serving
        if target.max_output_tokens
    )


def _takes_effort(target: Target) -> bool:
    return target.capabilities is None or "reasoning" in target.capabilities


def _terminus(cell: Cell, route: Route) -> Json:
    """LiteLLM drops or rewrites options by the name, unless `model_info` or `extra_body` settles them."""
    own, targets = cell.config["agents"][0]["kwargs"], route.reach.serving
    info: Json = {"max_input_tokens": context} if (context := _context(cell, route)) else {}
    call: Json = {}
    if cell.agent.protocol == "messages":
        call = {"max_tokens": _output(route) or USUAL_OUTPUT, "cache_control_injection_points": _CACHE_MARKS}
        if own.get("reasoning_effort") or own.get("max_thinking_tokens"):
            adaptive = all(map(_takes_effort, targets))
            info |= {"supports_reasoning": True, "supports_adaptive_thinking": adaptive}
            info |= {f"supports_{name}": adaptive for name in _WITH_ADAPTIVE_THINKING}
        if budget := own.get("max_thinking_tokens"):
            call["thinking"] = {"type": "enabled", "budget_tokens": max(int(budget), 1024)}
    else:
        if any(target.protocols == ("messages",) for target in targets):  # or the router caps it at 4,096
            call["max_tokens"] = _output(route) or USUAL_OUTPUT
        extra = {name: own[name] for name in ("reasoning_effort", "temperature") if own.get(name) is not None}
        if extra.get("reasoning_effort") == "default":
            del extra["reasoning_effort"]
        if extra:
            call["extra_body"] = extra
    given = {*(own.get("llm_kwargs") or {}), *(own.get("llm_call_kwargs") or {})}
    if given & {"max_tokens", "max_completion_tokens"}:
        call.pop("max_tokens", None)
    return {name: value for name, value in {"model_info": info, "llm_call_kwargs": call}.items() if value}


def _codex(cell: Cell, route: Route) -> Json:
    return {"config": {"model_context_window": context}} if (context := _context(cell, route)) else {}


def _preference(target: Target) -> tuple[bool, int, float]:
    dearest = max((rates.output for rates in target.rates), default=0)
    return _takes_effort(target), target.context_tokens or 0, -dearest


def _claude_code(cell: Cell, route: Route) -> Json:
    """Choose Claude Code's options.

    Of several Claude models it is told the one whose requests all the others accept, then the dearest.
    """
    targets, config = route.reach.serving, {}
    if claudes := list(filter(is_claude, targets)):
        chosen = min(claudes, key=_preference)
        config["modelOverrides"] = {model_name(chosen).replace(".", "-"): route.entry}
    if len(claudes) < len(targets):
        limits = {
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": _context(cell, route),
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": min(_output(route) or USUAL_OUTPUT, USUAL_OUTPUT),
        }
        config["env"] = {name: str(limit) for name, limit in limits.items() if limit}
    return {"config": config}


def _mini_swe_agent(cell: Cell, route: Route) -> Json:
    """LiteLLM drops an effort, and caps the output at 4,096 tokens, for a model that it does not know."""
    protocol = cell.agent.protocol
    arguments: Json = {}
    if any(called_on(target, protocol) == "messages" for target in route.reach.serving):
        cap = "max_output_tokens" if protocol == "responses" else "max_tokens"
        arguments[cap] = _output(route) or USUAL_OUTPUT
    options: Json = {}
    if cell.config["agents"][0]["kwargs"].get("reasoning_effort"):
        abilities = ("reasoning", "adaptive_thinking", *_WITH_ADAPTIVE_THINKING)
        provider = "anthropic" if protocol == "messages" else "openai"
        known: Json = {"litellm_provider": provider, "mode": "chat"}
        known |= {f"supports_{name}": True for name in abilities}
        options["litellm_model_registry"] = {route.entry: known}
        arguments["allowed_openai_params"] = ["reasoning_effort"]
    marks = "default_end" if protocol == "messages" else None
    return options | {"config": {"model": {"set_cache_control": marks, "model_kwargs": arguments}}}


_AGENTS = {
    "terminus-2": _terminus,
    "codex": _codex,
    "claude-code": _claude_code,
    "mini-swe-agent": _mini_swe_agent,
}
_WITH_ADAPTIVE_THINKING = ("output_config", "max_reasoning_effort", "xhigh_reasoning_effort")
_PLACES = [
    ("model_info",),
    *(("llm_call_kwargs", name) for name in ("max_tokens", "cache_control_injection_points", "thinking")),
    *(("llm_call_kwargs", "extra_body", name) for name in ("reasoning_effort", "temperature")),
    *(("config", name) for name in ("model_context_window", "modelOverrides")),
    *(("config", "env", f"CLAUDE_CODE_MAX_{name}_TOKENS") for name in ("CONTEXT", "OUTPUT")),
]


def rows(cell: Cell) -> Iterator[Row]:
    """Yield the plan's row on what each route's agent is told."""
    lines = []
    for route in cell.route_settings or {}:
        options = _options(cell, route)
        told = [
            words.format(value if place[-1] != "modelOverrides" else ", ".join(value))
            for place, words in _WORDS.items()
            if (value := trees.dig(options, *place))
        ]
        if told:
            lines.append(f"{route}: {'; '.join(told)}")
    if lines:
        lead = "Set from each route's models, and not from its name:"
        yield Row("detail", "Agent setup", "\n".join([lead, *lines]))


def _options(cell: Cell, route: str) -> Json:
    options: Json = cell.for_route(cell.as_run_by(route).config, route)["agents"][0]["kwargs"]
    return options


def abilities_lost(cell: Cell, route: str) -> list[str]:
    """List what a route's agent cannot do, since BitRouter would refuse or drop it."""
    config = _options(cell, route).get("config")
    refused = str(trees.dig(config, "hooks", "PreToolUse", 0))
    is_lost = {
        "read a PDF": "(pdf" in refused,
        "view an image": "|png|" in refused or trees.dig(config, "features", "view_image") is False,
        "start other agents": trees.dig(config, "features", "multi_agent") is False,
        "search for its tools": trees.dig(config, "env", "ENABLE_TOOL_SEARCH") == "false",
    }
    return [ability for ability, lost in is_lost.items() if lost]


_WORDS = {
    ("config", "modelOverrides"): "runs as it does on {}",
    ("model_info", "max_input_tokens"): "a context of {} tokens",
    ("config", "model_context_window"): "a context of {} tokens",
    ("config", "env", "CLAUDE_CODE_MAX_CONTEXT_TOKENS"): "a context of {} tokens",
    ("llm_call_kwargs", "max_tokens"): "replies of up to {} tokens",
    ("config", "env", "CLAUDE_CODE_MAX_OUTPUT_TOKENS"): "replies of up to {} tokens",
    ("llm_call_kwargs", "cache_control_injection_points"): "cache marks on the last four messages",
}
