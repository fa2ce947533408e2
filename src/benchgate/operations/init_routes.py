"""The questions of `benchgate init` about what runs today, and what to try against it."""

import os
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchgate.errors import suggest
from benchgate.harbor import agents
from benchgate.meter import listprices
from benchgate.operations import init_answers as answers
from benchgate.operations.init_answers import Ask, checked
from benchgate.router import config
from benchgate.spec.fields import as_url, as_word
from benchgate.upstreams import openrouter
from benchgate.upstreams.providers import KNOWN
from benchgate.util import secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

_APIS = (*KNOWN, "litellm", "openrouter")
_ROUTERS = ("local", "aws", "simulated", "any")
_WHICH_ROUTER = "the URL of your BitRouter, local to start a private one, or aws to deploy one"
_KEY = "Where its key is kept, as env:NAME or file:PATH"
_AWS_QUESTIONS = {
    "account": ("AWS account, as twelve digits", None),
    "region": ("AWS region", None),
    "profile": ("AWS profile, or environment for whatever credentials boto3 finds", "default"),
    "subnet": ("Subnet for the router's host, with NAT or an internet gateway", None),
}
_AWS_KEYS = (
    "Where the host reads each provider key, as VARIABLE=aws-secret:NAME, with commas (empty for none)"
)


@dataclass
class Routes:
    """The answers so far. `chosen` holds the spec's keys, with None for one that is still open."""

    ask: Ask
    base: Path
    chosen: Json = field(default_factory=dict)
    routes: Json = field(default_factory=dict)
    _api: Json | None = None
    """Today's provider or gateway, if it is no BitRouter."""
    _unpriced: set[str] = field(default_factory=set)

    def today(self, agent: str | None, model: str | None) -> None:
        """Ask for the baseline. A Harbor job may have named its agent and its model."""
        if agent:
            self.chosen["agent"] = agent
        else:
            question = f"What do you run today? The agent: {', '.join(agents.TESTED)}, or another of Harbor's"
            agent = checked(self.ask, question, answers.agent)
            self.chosen["agent"] = self._pinned(agent)
        question = f"Endpoint that it calls: {', '.join(_APIS)}, {_WHICH_ROUTER}"
        where = checked(self.ask, question, partial(_endpoint, agent, (*_APIS, *_ROUTERS)))
        if where in _APIS:
            self._api = self._api_endpoint(where)
            model = self._model(self._api, model and model.removeprefix(f"{where}/"))
            self.routes["today"] = {"model": model, "endpoint": self._api}
        else:
            self._router(where)
            self._add(self._model(None, model or "bitrouter/auto"))

    def others(self) -> None:
        """Ask what to compare with the baseline, until there is no more."""
        while True:
            offer = "an agent's name, or router for routes through BitRouter"
            if "candidates" in self.chosen or (self._api and "endpoint" in self.chosen):
                offer = "or an agent's name"
            question = f"Try against it: other models there (with commas), {offer}. Empty when done"
            tried = checked(self.ask, question, self._tried)
            if not tried:
                return
            if tried == "router":
                self._through_router()
            elif isinstance(tried, str):
                self._other_agent(tried)
            else:
                for model in tried:
                    self._add(model, endpoint=self._api)

    def _tried(self, answer: str) -> str | list[str]:
        word = str(as_word(answer))
        if word in ("router", "bitrouter"):
            return "router"
        if word in agents.TESTED:
            return word
        return [self._known(self._api, model) for model in answers.models(answer)]

    def _pinned(self, agent: str | None) -> Json | str | None:
        if not agent or agent == "any" or not agents.calls_from_sandbox(agent):
            return agent
        version = checked(self.ask, f"Version of {agent} (empty if the tasks' image has it)", answers.version)
        return {"name": agent, "version": version} if version else agent

    def _api_endpoint(self, name: str) -> Json:
        if name == "litellm":
            url = checked(self.ask, "The proxy's URL", as_url, "http://127.0.0.1:4000")
            key = checked(self.ask, f"{_KEY} (empty for none)", secrets.check_reference)
            return _given({"gateway": name, "url": url, "key": key})
        usual = KNOWN[name].key if name in KNOWN else openrouter.KEY
        key = checked(self.ask, _KEY, secrets.check_reference, f"env:{usual}")
        return _given({"provider" if name in KNOWN else "gateway": name, "key": key})

    def _model(self, api: Json | None, default: str | None) -> str | None:
        def one(answer: str) -> str:
            model, *more = answers.models(answer)
            if more:
                raise ValueError("name one model here. You can try others against it next")
            return self._known(api, model)

        return checked(self.ask, "Model that it asks for", one, default)

    def _known(self, api: Json | None, model: str) -> str:
        """Query a model that its provider's price list lacks, once."""
        provider = dig(api, "provider")
        if not provider or model in self._unpriced or listprices.of_model(provider, model):
            return model
        self._unpriced.add(model)
        hint = suggest(model, listprices.models(provider, re.compile(".*")))
        raise ValueError(f"{provider} has no list price for `{model}`.{hint} To keep it, repeat it")

    def _add(self, model: str | None, *, endpoint: Json | None = None, agent: object = None) -> None:
        if not model:
            return
        short = dig(agent, "name") or agent or model.rpartition("/")[2].lstrip("@")
        name = str(short)
        if name in self.routes:
            name += f"-{len(self.routes) + 1}"
        own = _given({"agent": agent, "endpoint": endpoint})
        self.routes[name] = {"model": model} | own if own else model

    def _other_agent(self, name: str) -> None:
        agent = self._pinned(name)
        makers = [provider for provider, known in KNOWN.items() if known.agent == name]
        question = f"Endpoint that {name} calls: {', '.join(_APIS)}"
        where = checked(self.ask, question, partial(_endpoint, name, _APIS), next(iter(makers), None))
        if where in _APIS:
            api = self._api_endpoint(where)
            self._add(self._model(api, None), endpoint=api, agent=agent)

    def _router(self, where: str | None) -> None:
        endpoint: Json | str | None = where
        is_running = bool(where and where not in _ROUTERS)
        if where in ("local", "simulated"):
            endpoint = {"launch": where}
        elif where == "aws":
            host = {key: self.ask(question, default) for key, (question, default) in _AWS_QUESTIONS.items()}
            credentials = checked(self.ask, _AWS_KEYS, answers.host_keys)
            endpoint = _given({"aws": host, "credentials": credentials}) if all(host.values()) else None
        elif is_running:
            key = checked(self.ask, f"{_KEY} (empty for none)", secrets.check_reference)
            records = checked(self.ask, "Its database, for savings claims (empty for none)", self._records)
            endpoint = _given({"url": where, "key": key, "records": records})
        self.chosen["endpoint"] = endpoint
        check = partial(answers.routing, base=self.base, is_running=is_running)
        if is_running:
            question = "Routing: your router's config file, or the models that it can reach (with commas)"
            self.chosen["routing"] = checked(self.ask, question, check, _found_config())
        else:
            question = "Routing: a config file, or the official template"
            self.chosen["routing"] = checked(self.ask, question, check, _found_config() or "template")

    def _records(self, answer: str) -> str:
        if ":" in answer:
            return answer
        if not Path(answer).expanduser().is_file():
            raise ValueError(f"there is no file {answer}")
        return answers.relative(answer, self.base)

    def _through_router(self) -> None:
        """Offer routes that benchgate writes, where it launches the router with the user's own config."""
        if "endpoint" not in self.chosen:
            check = partial(_endpoint, None, _ROUTERS)
            self._router(checked(self.ask, f"Router: {_WHICH_ROUTER}", check, "local"))
        file = dig(self.chosen, "routing", "config")
        is_launched = dig(self.chosen, "endpoint", "launch") == "local"
        if file and is_launched and dig(self._api, "gateway") != "litellm":
            providers = config.load(self.base / file).main.get("providers") or {}
            offered = [
                f"{name}:{model['id']}"
                for name in providers
                for model in dig(providers, name, "models") or []
            ]
            question = "Models for benchgate to write routes with, with commas"
            if models := checked(self.ask, question, answers.models, ", ".join(offered) or None):
                self.chosen["candidates"] = {"models": models, "escalate_after": [3]}
                return
        for model in checked(self.ask, "Entry models, with commas", answers.models, "bitrouter/auto") or []:
            self._add(model)


def _endpoint(agent: str | None, words: tuple[str, ...], answer: str) -> str:
    if "://" in answer and "local" in words:
        return as_url(answer)
    word = str(as_word(answer))
    if word not in words:
        raise ValueError(f"expected one of {', '.join(words)}.{suggest(word, words)}")
    spoken = agents.TESTED.get(agent or "")
    if spoken and word in KNOWN and not set(spoken) & set(KNOWN[word].protocols):
        raise ValueError(f"{agent} speaks {' or '.join(spoken)}, which {word} does not")
    return word


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value}


def _found_config() -> str | None:
    """Return the config that BitRouter itself would take."""
    folders = (Path(), Path(os.environ.get("BITROUTER_HOME") or Path.home() / ".bitrouter"))
    return next((str(path) for folder in folders if (path := folder / "bitrouter.yaml").is_file()), None)
