"""Paid calls to a search service, each pinned to one provider."""

import json
from dataclasses import replace

from benchgate.meter.ledger import Call, Settlement
from benchgate.profiles.answer import Answer, TurnFailed
from benchgate.profiles.client import MeteredClient, Received, parsed
from benchgate.profiles.spec import Search
from benchgate.util import money, secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

QUERY_CHARS = 300
PAGE_CHARS = 2_500
FETCH_SECONDS = 60
_FIELD_CHARS = 1_000


def query_of(prompt: str) -> str:
    return next((line.strip() for line in prompt.splitlines() if line.strip()), "")[:QUERY_CHARS]


def fetch_price(service: Search) -> float:
    return service.price_usd if service.fetch_price_usd is None else service.fetch_price_usd


def search(line: MeteredClient, service: Search, provider: str, query: str, count: int) -> Answer:
    """Search. The answer's text is a JSON list of hits, each with a title, a url and a snippet."""
    body = {"provider": provider, "query": query, "count": count}
    got, answer = _paid(line, "/search", provider, body, service.price_usd, line.timeout_sec)
    if not isinstance(entries := dig(got.json(), "data"), list):
        raise TurnFailed("SearchError", "The search service's reply has no `data` list", "route", answer)
    if (used := dig(got.json(), "provider")) and str(used).lower() != provider.lower():
        raise TurnFailed("SearchError", f"`{used}` searched, in place of `{provider}`", "route", answer)
    hits = [
        {name: str(hit.get(name) or "")[:_FIELD_CHARS] for name in ("title", "url", "snippet")}
        for hit in entries
        if isinstance(hit, dict) and hit.get("url")
    ]
    return replace(answer, text=json.dumps(hits[:count]))


def fetch(line: MeteredClient, service: Search, provider: str, url: str) -> Answer:
    """Fetch the start of one page.

    The service fetches it, so this machine never visits what a search names.
    """
    params = {"name": "web_fetch", "arguments": {"url": url}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    got, answer = _paid(line, "/search/mcp", provider, body, fetch_price(service), FETCH_SECONDS)
    reply = got.json() or next((parsed(data) for _, data in got.events()), None)
    text = dig(reply, "result", "content", 0, "text")
    if not isinstance(text, str) or dig(reply, "result", "isError"):
        raise TurnFailed("SearchError", "The search service gave no text for the page", "route", answer)
    inner = dig(parsed(text), "content")
    return replace(answer, text=(inner if isinstance(inner, str) else text)[:PAGE_CHARS])


def _paid(
    line: MeteredClient, path: str, provider: str, body: Json, price: float, seconds: float
) -> tuple[Received, Answer]:
    account, call = line.account, line.reserve(0, money.micro(price))
    got = line.send(path, json.dumps(body).encode(), params={"provider": provider}, seconds=seconds)
    if got.cut == "refused":
        call = account.unreachable(call, got.reason)
    elif got.status and got.is_rejection and path == "/search":
        call = account.rejected(call, got.status, got.text, None, got.latency_ms)
    else:
        outcome = _settlement(call, got)
        outcome |= {"provider": provider, "status": got.status, "latency_ms": got.latency_ms}
        call = account.settle(call, **outcome)
    answer = Answer().charged([call])
    if got.cut == "stop" or call.kind == "released":
        account.stop_signal.check()
    if call.error:
        raise TurnFailed("SearchError", f"The search service failed: {call.error}", "route", answer)
    return got, answer


def _settlement(call: Call, got: Received) -> Settlement:
    if got.cut or got.is_rejection:  # a page's 403 says nothing of our key, nor of whether we are billed
        error = secrets.redact(got.reason or f"status {got.status}")
        return {"kind": "unknown", "error": error, "fault": "route"}
    if isinstance(billed := dig(got.json(), "usage", "cost"), int | float) and 0 <= billed < 1e9:
        return {"kind": "billed", "cost": money.micro(billed)}
    return {"kind": "computed", "cost": call.reserved}


def as_evidence(hits: list[Json], pages: list[str]) -> str:
    """Numbered results. The first of them have their page."""
    texts = [*pages, *[""] * (len(hits) - len(pages))]
    return "\n\n".join(
        "\n".join(filter(None, [f"[{number}] {hit['title']}".strip(), hit["url"], hit["snippet"], text]))
        for number, (hit, text) in enumerate(zip(hits, texts, strict=True), 1)
    )
