"""Point a Harbor agent at the meter, so that the model string arrives exactly as planned."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from benchgate.errors import BadInput, suggest
from benchgate.harbor import launcher
from benchgate.harbor import spec as harbor_spec
from benchgate.harbor.terms import Agent, Launcher
from benchgate.spec.fields import Protocol
from benchgate.util import trees
from benchgate.util.files import Json

URL, TOKEN, NO_PROXY = "BENCHGATE_URL", "BENCHGATE_TOKEN", "BENCHGATE_NO_PROXY"
"""Harbor gets these as variables, so that no job file holds their values and a resume can change them."""
SANDBOX_URL = "BENCHGATE_SANDBOX_URL"
"""The one address that a `local` sandbox can reach. Empty for an agent that calls from Harbor's process."""

_FORMATS: dict[Protocol, str] = {
    "chat": "openai_chat_completions",
    "responses": "openai_responses",
    "messages": "anthropic_messages",
}
TESTED: dict[str, list[Protocol]] = {
    "terminus-2": ["chat", "messages"],
    "codex": ["responses"],
    "claude-code": ["messages"],
    "mini-swe-agent": ["chat", "responses", "messages"],
}
_CODEX_PROVIDER = {"name": "benchgate", "env_key": "OPENAI_API_KEY", "wire_api": "responses"}
"""With a provider other than `openai`, Codex compacts by asking for a summary, which the router can serve."""
_TERMINUS_FOR_ANY_NAME = "benchgate_terminus:AsciiSession"
_IN_HARBOR = ("terminus-2", "computer-1", "dspy-rlm")
_ENDPOINT_SETTING = re.compile(
    r"(?i)(^|_)(base_url|api_base)$|^(openai_api_key|anthropic_api_key|anthropic_auth_token)$"
)


_CLAUDE_HELPERS = (
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("HAIKU", "SONNET", "OPUS", "FABLE")),
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
"""Harbor sets these to the entry model, unless they are given. Empty, they leave the choice to the agent."""
OUR_OPTIONS = (
    "model_api_format",
    "config.env.ENABLE_TOOL_SEARCH",
    "config.env.CLAUDE_CODE_ATTRIBUTION_HEADER",
    "config.model_provider",
    *(f"config.model_providers.benchgate.{name}" for name in _CODEX_PROVIDER),
    *(f"env.{name}" for name in _CLAUDE_HELPERS),
)
"""The options that follow from the upstream, by their dotted names."""


@dataclass(frozen=True)
class Needs:
    """What an upstream needs of an agent. The defaults are BitRouter's."""

    is_router: bool = True
    protocols: tuple[Protocol, ...] | None = None
    """Those that it speaks, the preferred first. BitRouter speaks them all."""
    native_agent: str | None = None
    """The agent that its own maker ships."""
    upstream: str = "the router"


def calls_from_sandbox(name: str) -> bool:
    return name not in _IN_HARBOR


def describe(spec: harbor_spec.Agent, harbor: Launcher, needs: Needs) -> Agent:
    """Check the spec's agent with Harbor, and choose its protocol."""
    name = spec.name
    if name not in (listed := launcher.ask(harbor, "agent", "list", "--json")):
        raise BadInput(
            f"Harbor has no agent called `{name}`.{suggest(name, listed)} `benchgate doctor` lists them."
        )
    spoken = TESTED.get(name) or _spoken(name, harbor)
    if spec.protocol and spec.protocol not in spoken:
        raise BadInput(
            f"{name} cannot speak {spec.protocol} through {needs.upstream}. It speaks {' or '.join(spoken)}."
        )
    if needs.protocols:
        wanted = [spec.protocol] if spec.protocol else spoken
        spoken = [protocol for protocol in needs.protocols if protocol in wanted]
        if not spoken:
            raise BadInput(
                f"{name} would speak {' or '.join(wanted)}, and {needs.upstream} speaks "
                f"{' or '.join(needs.protocols)}. Choose another agent, or a router that translates."
            )
    in_sandbox = calls_from_sandbox(name)
    if spec.version and not in_sandbox:
        raise BadInput(f"{name} is part of Harbor, so Harbor's version pins it. Remove `agent.version`.")
    pinned = (spec.version or "") if in_sandbox else f"of Harbor {harbor.version}"
    return Agent(name=name, version=pinned, protocol=spec.protocol or spoken[0], in_sandbox=in_sandbox)


def _spoken(name: str, harbor: Launcher) -> list[Protocol]:
    auth = launcher.ask(harbor, "agent", "auth", name, "--json")
    spoken = [ours for ours, theirs in _FORMATS.items() if theirs in auth["supported_api_formats"]]
    if not spoken or not auth["supports_overriding_base_url"]:
        raise BadInput(
            f"Harbor says that {name} cannot use a custom endpoint, "
            "so it cannot go through the router. Choose another agent."
        )
    default = auth["default_api_format_by_provider"].get("default")
    return sorted(spoken, key=lambda protocol: _FORMATS[protocol] != default)


def check_entry(agent: Agent, entry: str) -> None:
    if agent.name == "claude-code" and entry.startswith("claude"):
        raise BadInput(
            f"BitRouter turns Claude Code's request for `{entry}` into one for a personal subscription. "
            f"Ask for `provider:{entry}` or a preset."
        )


def endpoint_settings(entry: Json) -> list[trees.Place]:
    """Return the places in an agent's config that would send its calls past the meter."""
    return [
        place for place, value in trees.leaves(entry) if value and _ENDPOINT_SETTING.search(str(place[-1]))
    ]


def wire_up(entry: Json, agent: Agent, needs: Needs, task_names: Iterable[str] = ()) -> Json:
    """Return Harbor's agent config with our endpoint in place of any other. The model is set for each job."""
    replaced = endpoint_settings(entry)
    entry = {key: value for key, value in entry.items() if key != "model_name" and (key,) not in replaced}
    for section in ("env", "kwargs"):
        entry[section] = {k: v for k, v in (entry.get(section) or {}).items() if (section, k) not in replaced}
    if nested := endpoint_settings(entry):
        raise BadInput(
            f"The agent's `{trees.dotted(nested[0])}` would send its calls past the meter. Remove it."
        )
    url_variable = "ANTHROPIC_BASE_URL" if agent.protocol == "messages" else "OPENAI_BASE_URL"
    ours: Json = {
        "name": agent.name,
        "skip_model_parsing": True,
        "model_api_format": _FORMATS[agent.protocol],
        "model_api_key_name": TOKEN,
        "env": {url_variable: f"${{{URL}}}", "NO_PROXY": f"${{{NO_PROXY}}}", "no_proxy": f"${{{NO_PROXY}}}"},
        "kwargs": {"version": agent.version} if agent.in_sandbox else {},
    }
    if agent.name == "terminus-2":
        headers = {*entry["kwargs"].get("session_id_headers", []), "X-Session-ID"}
        ours["kwargs"]["session_id_headers"] = sorted(headers)
        if not all(name.isascii() for name in task_names):
            ours["name"] = _TERMINUS_FOR_ANY_NAME
    entry["kwargs"] = trees.merge(_defaults(agent, needs, entry["kwargs"]), entry["kwargs"])
    if agent.name == needs.native_agent == "claude-code":
        entry["env"] = dict.fromkeys(_CLAUDE_HELPERS, "") | entry["env"]
    if agent.name == "claude-code":  # the provider runs this tool, at a price that the meter cannot hold
        denied = [*filter(None, (entry["kwargs"].get("disallowed_tools") or "").split(",")), "WebSearch"]
        ours["kwargs"]["disallowed_tools"] = ",".join(dict.fromkeys(denied))
    return trees.merge(entry, ours)


def _defaults(agent: Agent, needs: Needs, options: Json) -> Json:
    """Turn off what the router or the meter would refuse part of the way through a trial."""
    if agent.name not in ("codex", "claude-code", "mini-swe-agent"):
        return {}
    if not isinstance(config := options.get("config", {}), dict) or options.get("config_file"):
        raise BadInput(
            f"benchgate adds to {agent.name}'s settings, so it cannot take them from a file. "
            "Write them as a mapping under `agent.kwargs.config`."
        )
    if agent.name == "mini-swe-agent":
        return {}
    is_native = agent.name == needs.native_agent
    if agent.name == "claude-code" and not needs.is_router:
        # It turns tool search off at any address but Anthropic's own, and the meter is such an address.
        return {"config": {"env": {"ENABLE_TOOL_SEARCH": "true"}}} if is_native else {}
    if agent.name == "claude-code":
        # The router joins the system prompt to the attribution block, which Anthropic then drops whole.
        return {"config": {"env": {"ENABLE_TOOL_SEARCH": "false", "CLAUDE_CODE_ATTRIBUTION_HEADER": "0"}}}
    ours = {"model_provider": "benchgate", "model_providers": {"benchgate": _CODEX_PROVIDER}}
    return {"config": {"web_search": "disabled"} | ({} if is_native or "model_provider" in config else ours)}


def variables(agent: Agent, base_url: str, token: str, no_proxy: str = "") -> dict[str, str]:
    """Make the variables that lead an agent to the meter.

    OpenAI's formats want /v1 in the base URL; Messages adds its own.
    """
    host = base_url.partition("://")[2].rpartition(":")[0] or base_url.partition("://")[2]
    bypass = ",".join(filter(None, dict.fromkeys([host, "localhost", "127.0.0.1", no_proxy])))
    url = base_url if agent.protocol == "messages" else base_url + "/v1"
    reachable = {SANDBOX_URL: url if agent.in_sandbox else ""}
    return {URL: url, TOKEN: token, NO_PROXY: bypass, "NO_PROXY": bypass, "no_proxy": bypass} | reachable
