"""Write the settings that an agent had in a run, for the same agent outside Harbor.

They are read from the job's own agent config. What Harbor adds when it starts each agent is added here too.
"""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from benchgate.harbor import agents
from benchgate.harbor.terms import Agent, Cell
from benchgate.util import secrets, trees
from benchgate.util.files import Json

SCRIPT = "start.sh"
INSTRUCTIONS = "instructions.md"
"""What the route added to each task's prompt."""
_ALIASES = (
    "ANTHROPIC_MODEL",
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("SONNET", "OPUS", "HAIKU", "FABLE")),
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_CLAUDE_FLAGS = ("append_system_prompt", "fallback_model", "max_budget_usd", "max_turns", "thinking_display")
_OF_THE_SANDBOX = ("version", "skip_install", "permission_mode", "session_id_headers")
_OF_THE_METER = ("NO_PROXY", "no_proxy")
_MINI_TIMEOUT_SEC = 3600


@dataclass(frozen=True)
class Endpoint:
    url: str
    """Less its /v1."""
    model: str
    key_variable: str


@dataclass
class Client:
    agent: Agent
    files: dict[str, str]
    """`SCRIPT` among them, which starts the agent with the others."""
    left_out: list[str] = field(default_factory=list)
    """The settings of the run that the files do not carry."""


def client(cell: Cell, route: str, endpoint: Endpoint) -> Client:
    own = cell.as_run_by(route)
    agent = own.agent
    entry = cell.for_route(own.config, route)["agents"][0]
    url = agents.variables(agent, endpoint.url, "")[agents.URL]
    env = {
        name: str(value).replace(f"${{{agents.URL}}}", url)
        for name, value in entry["env"].items()
        if name not in _OF_THE_METER
    }
    setup = _Setup(agent, entry, endpoint, url, env, dict(entry["kwargs"]))
    writers = {"claude-code": _claude_code, "codex": _codex, "mini-swe-agent": _mini_swe_agent}
    files = writers.get(agent.name, _in_harbor)(setup)
    if (as_set_up := (cell.setups or {}).get(route)) and as_set_up.instructions:
        files[INSTRUCTIONS] = as_set_up.instructions.text
    left_out = [name for name in setup.options if name not in _OF_THE_SANDBOX]
    return Client(agent, files, left_out + [name for name in ("skills", "mcp_servers") if entry.get(name)])


@dataclass
class _Setup:
    agent: Agent
    entry: Json
    endpoint: Endpoint
    url: str
    env: dict[str, str]
    options: Json
    """Each is taken out as it is written."""

    def script(self, command: list[str], env: dict[str, str]) -> str:
        """Write the script that runs `command`, in which `$here` is its own folder."""
        key = self.endpoint.key_variable
        lines = [
            "#!/bin/sh",
            f"# Starts {self.agent.name} as it was measured. Arguments are passed on.",
            'here=$(cd "$(dirname "$0")" && pwd)',
            f': "${{{key}:?Export the key under this name}}"',
            *(f"export {name}={_expanding(value)}" for name, value in env.items() if name.isidentifier()),
            " \\\n  ".join([f"exec {command[0]}", *command[1:], '"$@"']),
        ]
        return "\n".join(lines) + "\n"

    @property
    def key(self) -> str:
        return f"${{{self.endpoint.key_variable}}}"


def _expanding(value: str) -> str:
    """Quote a value for the shell, so that its `${NAME}` references expand and nothing else does."""
    pieces = []
    position = 0
    for variable in secrets.VARIABLE.finditer(value):
        default = f":-{shlex.quote(variable[2])}" if variable[2] else ""
        pieces += [value[position : variable.start()], f"${{{variable[1]}{default}}}"]
        position = variable.end()
    pieces.append(value[position:])
    return "".join(piece if n % 2 else shlex.quote(piece) for n, piece in enumerate(pieces) if piece) or "''"


def _as_json(tree: Json) -> str:
    return json.dumps(tree, indent=2, ensure_ascii=False) + "\n"


def _claude_code(setup: _Setup) -> dict[str, str]:
    options = setup.options
    settings = options.pop("config", {})
    env = dict.fromkeys(_ALIASES, setup.endpoint.model) | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    variables = {"reasoning_effort": "CLAUDE_CODE_EFFORT_LEVEL", "max_thinking_tokens": "MAX_THINKING_TOKENS"}
    for option, variable in variables.items():
        if (value := options.pop(option, None)) is not None:
            env[variable] = str(value)
    references = {name: value for name, value in setup.env.items() if secrets.VARIABLE.search(value)}
    env |= {name: value for name, value in setup.env.items() if name not in references}
    settings = trees.merge({"env": {name: value for name, value in env.items() if value}}, settings)

    if options.pop("disable_web_search", False):
        options["disallowed_tools"] += ",WebFetch"
    for option, rule in (("allowed_tools", "allow"), ("disallowed_tools", "deny")):
        if tools := options.pop(option, None):
            listed = [*(trees.dig(settings, "permissions", rule) or []), *map(str.strip, tools.split(","))]
            settings = trees.merge(settings, {"permissions": {rule: listed}})

    command = ["claude", '--settings "$here/settings.json"']
    for option in _CLAUDE_FLAGS:
        if (value := options.pop(option, None)) is not None:
            command.append(shlex.join([f"--{option.replace('_', '-')}", str(value)]))
    keys = {"ANTHROPIC_API_KEY": setup.key, "ANTHROPIC_AUTH_TOKEN": "", "CLAUDE_CODE_OAUTH_TOKEN": ""}
    return {"settings.json": _as_json(settings), SCRIPT: setup.script(command, references | keys)}


def _codex(setup: _Setup) -> dict[str, str]:
    options = setup.options
    settings = trees.merge({"features": {"unified_exec": True}}, options.pop("config", {}))
    settings["model"] = setup.endpoint.model
    for option in ("reasoning_effort", "reasoning_summary", "web_search"):
        if value := options.pop(option, None):
            settings[option if option == "web_search" else f"model_{option}"] = value
    if options.pop("disable_web_search", False):
        settings["web_search"] = "disabled"
    env = {name: value for name, value in setup.env.items() if value != setup.url}
    provider = settings.get("model_provider")
    if provider in settings.get("model_providers", {}):
        reached = {"base_url": setup.url, "env_key": setup.endpoint.key_variable, "wire_api": "responses"}
        settings = trees.merge(settings, {"model_providers": {provider: reached}})
    else:
        settings["openai_base_url"] = setup.url
        env |= dict.fromkeys(("CODEX_API_KEY", "OPENAI_API_KEY"), setup.key)
    lines = list(_toml_lines(settings))
    command = ["codex", *(shlex.join(["-c", f"{key}={value}"]) for key, value in lines)]
    return {
        "config.toml": "".join(f"{key} = {value}\n" for key, value in lines),
        SCRIPT: setup.script(command, env),
    }


def _toml_lines(table: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield dotted keys with their values, which both a TOML file and Codex's `-c` take."""
    for key, value in table.items():
        is_table = isinstance(value, dict) and value
        if is_table and all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in value):
            yield from _toml_lines(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, _toml(value)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _mini_swe_agent(setup: _Setup) -> dict[str, str]:
    options = setup.options
    protocol = setup.agent.protocol
    provider = "anthropic" if protocol == "messages" else "openai"
    arguments: Json = {"api_base": setup.url, "custom_llm_provider": provider}
    effort = options.pop("reasoning_effort", None)
    if effort and protocol == "responses":
        arguments["reasoning"] = {"effort": effort}
    elif effort:
        arguments["reasoning_effort"] = effort
    if most := options.pop("max_tokens", None):
        on_chat = "max_completion_tokens" if effort else "max_tokens"
        names = {"responses": "max_output_tokens", "chat": on_chat, "messages": "max_tokens"}
        arguments[names[protocol]] = most
    model = {
        "model_name": f"{provider}/{setup.endpoint.model}",
        "model_class": "litellm_response" if protocol == "responses" else "litellm",
        "cost_tracking": "ignore_errors",
        "model_kwargs": arguments,
    }
    defaults = {"model": {"model_kwargs": {"timeout": _MINI_TIMEOUT_SEC}}}
    settings = trees.merge(defaults, options.pop("config", {}))
    limit = {"cost_limit": float(options.pop("cost_limit", 0))}
    settings = trees.merge(settings, {"model": model, "agent": limit})
    files = {"settings.yaml": yaml.safe_dump(settings, sort_keys=False)}
    command = ["mini-swe-agent", "-c mini", '-c "$here/settings.yaml"']
    if registry := options.pop("litellm_model_registry", None):
        files["registry.json"] = _as_json(registry)
        command.append('-c "model.litellm_model_registry=$here/registry.json"')
    env = {name: value for name, value in setup.env.items() if value != setup.url}
    env |= {f"{provider.upper()}_API_KEY": setup.key, "MSWEA_CONFIGURED": "true"}
    return files | {SCRIPT: setup.script(command, env)}


def _in_harbor(setup: _Setup) -> dict[str, str]:
    """Write a job config. Terminus exists only inside Harbor, and we know no other agent's own files."""
    agent = {key: value for key, value in setup.entry.items() if key not in ("skills", "mcp_servers")} | {
        "name": setup.agent.name,
        "model_name": setup.endpoint.model,
        "model_api_key_name": setup.endpoint.key_variable,
        "env": setup.env,
    }
    setup.options.clear()
    job = yaml.safe_dump({"agents": [agent]}, sort_keys=False)
    return {"job.yaml": job, SCRIPT: setup.script(["harbor", 'run --config "$here/job.yaml"'], {})}
