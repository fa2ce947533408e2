"""Routes to the scripted provider with no BitRouter between: straight, as OpenRouter, or through LiteLLM."""

import json
import shutil
import sys
from contextlib import contextmanager

import httpx

from benchgate.runs.installs import Install
from benchgate.util import processes
from support.provider import until

LITELLM = "1.108.22"
LITELLM_KEY = "sk-planted-litellm-key-0123456789abcdef0123456789abcdef"
_FETCHED_BY_LITELLM = ("MODEL_COST_MAP", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
NO_ROUTER = {"endpoint": None, "routing": None, "prices": None}
"""Takes BitRouter out of a bench's spec."""


def direct(provider, vendor, model, **more):
    endpoint = {"provider": vendor, "url": provider.url, "key": "env:PROVIDER_KEY"}
    return {"model": model, "endpoint": endpoint} | more


def through(gateway, url, model, **more):
    key = "env:LITELLM_KEY" if gateway == "litellm" else "env:PROVIDER_KEY"
    return {"model": model, "endpoint": {"gateway": gateway, "url": url, "key": key}} | more


def deployment(provider, alias, model, **more):
    """One entry of LiteLLM's `model_list`."""
    url = provider.url if model.startswith("anthropic/") else f"{provider.url}/v1"
    return {
        "model_name": alias,
        "litellm_params": {"model": model, "api_base": url, "api_key": "unchecked"} | more,
    }


def install_litellm(tools):
    """Return its executable. It has an environment of its own, since it pins other versions than Harbor."""
    home = tools / f"litellm-{LITELLM}"
    if not ((home / "ready").exists() and (home / "bin" / "python").exists()):
        uv = shutil.which("uv")
        assert uv, "uv is not on PATH. Run this through `make`."
        commands = [
            [uv, "venv", "--clear", "-p", sys.executable, str(home)],
            [uv, "pip", "install", "--compile-bytecode", "-p", str(home), f"litellm[proxy]=={LITELLM}"],
        ]
        Install(what="LiteLLM's proxy", folder=home, commands=commands).run()
        (home / "ready").touch()
    return home / "bin" / "litellm"


@contextmanager
def litellm(tools, folder, config):
    """Run the real proxy, with nothing to fetch. Yields its URL."""
    path = folder / "litellm.yaml"
    path.write_text(json.dumps(config | {"litellm_settings": {"telemetry": False}}))
    port = processes.free_port()
    command = [install_litellm(tools), "--config", path, "--host", "127.0.0.1", "--port", str(port)]
    env = {f"LITELLM_LOCAL_{name}": "True" for name in _FETCHED_BY_LITELLM}
    child = processes.Child(
        command, env=env | {"LITELLM_MASTER_KEY": LITELLM_KEY}, log=folder / "log", grace=1
    )
    url = f"http://127.0.0.1:{port}"

    def is_up():
        assert child.poll() is None, child.output_tail()
        try:
            return httpx.get(f"{url}/health/liveliness", trust_env=False).is_success
        except httpx.HTTPError:
            return False

    try:
        until(is_up, seconds=400, pause=0.5)
        yield url
    finally:
        child.stop()
