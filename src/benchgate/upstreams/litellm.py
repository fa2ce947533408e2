"""LiteLLM's proxy. A reply's body names only the alias, so its headers are the evidence."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from urllib.parse import quote

import httpx

from benchgate.errors import BadInput, NotApproved, suggest
from benchgate.halt import Halt
from benchgate.meter import pricing
from benchgate.meter.pricing import Rates, Reach, Target
from benchgate.router import probe
from benchgate.upstreams.base import API_PEER, ApiUpstream, Asked, proxy_for
from benchgate.util import secrets, trees
from benchgate.util.files import Json
from benchgate.util.markup import some

_RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
_FALLBACKS = ("general", "context_window", "content_policy")
_LOST_CALL = re.compile(r"(?i)connection.?(error|reset)|disconnected|peer closed|payload is not complete")
_DECLARE = "as the route's `routing: {declared: [provider/model, ...]}`"


class LiteLlm(ApiUpstream):
    peer = replace(
        API_PEER,
        label="gateway",
        model_header="x-litellm-model-name",
        cost_header="x-litellm-response-cost",
        lost_call=_LOST_CALL,
    )
    health_path = "/health/liveliness"  # its /health makes a paid call to every model
    evidence = (
        "A header of each reply names the model that served it. The cost is its tokens at the plan's "
        "prices, and no bill."
    )

    uncovered = "An attempt that LiteLLM's proxy retries leaves no record, though its provider may bill it."

    def reachable(self, asked: Asked) -> Reach:
        if asked.declared:
            targets = tuple(self.at_list_price(_target(name)) for name in asked.declared)
            return Reach(chains=(targets,), ordered=len(targets) == 1)
        if not probe.is_loopback(self.url or ""):
            raise BadInput(
                f"The key for {self.url} is not sent before you approve, so the proxy cannot be asked what "
                f"`{asked.entry}` leads to. List those models and their fallbacks {_DECLARE}. "
                "They are checked against the proxy before anything is spent."
            )
        return self._listing().reach(asked.entry)

    def check(self) -> None:
        try:
            listing = self._listing()
        except _NotListed:
            return  # each reply's header is still held against the plan
        except BadInput as error:
            raise Halt("smoke", f"Nothing was spent. {error}") from None
        for route in self.routes:
            if not listing.deployments(route.entry):  # it may be an alias that the proxy does not list
                continue
            names = [str(target.wire_name) for target in listing.reach(route.entry).serving]
            if extra := [name for name in names if not pricing.named(name, route.reach.targets)]:
                raise NotApproved(
                    f"At {self.url}, {route.entry} can also reach {some(extra)}, which the plan did not "
                    f"show. Nothing was spent. Plan again, and add them to any `routing.declared`."
                )

    def _listing(self) -> "_Listing":
        rows = trees.dig(self.ask("/model/info"), "data")
        if not isinstance(rows, list):
            raise _NotListed(
                f"{self.url} does not list its models at /model/info for this key. If it is LiteLLM's proxy, "
                f"list the models {_DECLARE}."
            )
        return _Listing(self, [row for row in rows if trees.dig(row, "litellm_params", "model")])

    def ask(self, path: str) -> object:
        """Put a free question to the proxy. Returns None where it has no answer for this key."""
        assert self.url
        headers = {"authorization": f"Bearer {secrets.resolve(self.key)}"} if self.key else {}
        try:
            reply = httpx.get(
                self.url + path, headers=headers, timeout=30, trust_env=False, proxy=proxy_for(self.url)
            )
        except httpx.HTTPError:
            raise BadInput(f"Nothing answers at {self.url}. Start the proxy, or correct its `url`.") from None
        is_rejected = reply.status_code == 401 or "no_db_connection" in reply.text  # if it has no database
        if is_rejected and path == "/model/info":
            cause = f"rejects the key at {self.key}" if self.key else "needs a `key`"
            raise BadInput(f"LiteLLM's proxy at {self.url} {cause}.")
        try:
            return reply.json() if reply.is_success else None
        except ValueError:
            return None


class _NotListed(BadInput):
    """The server answers, but not with its models."""


@dataclass(frozen=True)
class _Listing:
    """The proxy's deployments, each under the alias that clients ask for."""

    proxy: LiteLlm
    rows: list[Json]

    def deployments(self, alias: str) -> list[Json]:
        named = [row for row in self.rows if row["model_name"] == alias]
        return named or [_filled(row, alias) for row in self.rows if fnmatchcase(alias, row["model_name"])]

    def reach(self, entry: str) -> Reach:
        if not self.deployments(entry):
            aliases = list(dict.fromkeys(row["model_name"] for row in self.rows))
            raise BadInput(
                f"The proxy at {self.proxy.url} lists no model called `{entry}`.{suggest(entry, aliases)} "
                f"It has {some(aliases, 8)}. For an alias that it does not list, give the models {_DECLARE}."
            )
        return Reach(chains=tuple(dict.fromkeys(self._chains(entry, frozenset()))))

    def _chains(self, alias: str, visited: frozenset[str]) -> list[tuple[Target, ...]]:
        """List each deployment that may take a request first, with all that it may fall back to."""
        if alias in visited:
            return []
        visited |= {alias}
        firsts = []
        for row in self.deployments(alias):
            if row["litellm_params"]["model"].startswith("auto_router/"):
                firsts += [chain for tier in self._tiers(row) for chain in self._chains(tier, visited)]
            else:
                firsts.append((self._priced(row),))
        later = [
            target
            for fallback in self._fallbacks(alias)
            for chain in self._chains(fallback, visited)
            for target in chain
        ]
        return [tuple(dict.fromkeys([*first, *later])) for first in firsts]

    def _tiers(self, router: Json) -> list[str]:
        """Find the aliases that a router of LiteLLM's chooses among, wherever its settings name them."""
        aliases = {row["model_name"] for row in self.rows}
        named = (value for _, value in trees.leaves(router["litellm_params"]) if isinstance(value, str))
        tiers = [name for name in dict.fromkeys(named) if name in aliases]
        if not tiers:
            raise BadInput(
                f"The proxy does not show what {router['model_name']} chooses among. List that {_DECLARE}."
            )
        return tiers

    def _fallbacks(self, alias: str) -> list[str]:
        answers = (
            self.proxy.ask(f"/fallback/{quote(alias, safe='')}?fallback_type={kind}") for kind in _FALLBACKS
        )
        return [str(name) for answer in answers for name in trees.dig(answer, "fallback_models") or []]

    def _priced(self, row: Json) -> Target:
        info = row.get("model_info") or {}
        target = _target(row["litellm_params"]["model"], info.get("litellm_provider")).model_copy(
            update={
                "rates": _rates(info),
                "context_tokens": info.get("max_input_tokens") or None,
                "max_output_tokens": info.get("max_output_tokens") or None,
            }
        )
        if not target.rates:
            return self.proxy.at_list_price(target)
        self.proxy.price_sources[target.name] = "LiteLLM's price list"
        return target


def _filled(row: Json, alias: str) -> Json:
    """Return the deployment that a wildcard, such as `openai/*`, makes for an alias."""
    before, _, after = row["model_name"].partition("*")
    model = row["litellm_params"]["model"].replace("*", alias.removeprefix(before).removesuffix(after))
    return {"model_name": alias, "litellm_params": {"model": model}}


def _target(name: str, provider: str | None = None) -> Target:
    """Read a model's name as LiteLLM writes it: `provider/model`, or only the model."""
    prefix, _, model = name.partition("/")
    if not model:
        return Target(provider=provider or "litellm", model=name, wire_name=name)
    return Target(provider=prefix, model=model, wire_name=name)


def _rates(info: Json) -> tuple[Rates, ...]:
    """Read the dollars per token of a deployment. The proxy gives 0 for a model that it has no price for."""

    def per_million(suffix: str) -> dict[str, float]:
        listed = {name: info.get(field + suffix) for name, field in _RATES.items()}
        return {name: round(rate * 1e6, 9) for name, rate in listed.items() if rate}

    short = per_million("")
    if not {"input", "output"} <= short.keys():
        return ()
    tiers = (
        re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", field) for field in info if info[field]
    )
    thousands = sorted(int(tier[1]) for tier in tiers if tier)
    long = [short | per_million(f"_above_{n}k_tokens") | {"above_tokens": 1000 * n} for n in thousands]
    return tuple(map(Rates.model_validate, [short, *long]))
