"""How each backend turns a prompt into an answer, as a series of paid steps."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from benchgate.errors import BenchgateError
from benchgate.halt import Halt
from benchgate.profiles import bridge, search, turn
from benchgate.profiles.answer import Answer, TurnFailed, total_cost, total_usage
from benchgate.profiles.client import MeteredClient, parsed
from benchgate.profiles.journal import Journal
from benchgate.profiles.profile import Profile
from benchgate.profiles.spec import Search
from benchgate.profiles.terms import ResolvedActor
from benchgate.session.live import Session
from benchgate.util.files import Json
from benchgate.util.trees import dig

TOOL_HITS = 6
WEB_SEARCH: Json = {
    "type": "function",
    "function": {
        "name": "web_search",
        "description": "Search the web. Gives the title, address and a snippet of the top results.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    },
}


@dataclass
class PendingTurn:
    """One prompt on its way to an answer. It keeps what was said and spent, also when a step fails."""

    actor: ResolvedActor
    key: str
    session: Session
    journal: Journal
    line: MeteredClient
    searcher: tuple[MeteredClient, Search] | None = None
    messages: list[Json] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    hits: int = 0
    _turns: list[Answer] = field(default_factory=list)
    _searches: list[Answer] = field(default_factory=list)

    def turn(self, name: str, request: object, step: Callable[[MeteredClient], Answer]) -> Answer:
        return self._step(name, [self.actor.digest, request], step, self.line, self._turns)

    def search(self, name: str, query: str, results: int) -> list[Json]:
        found = self._searched(name, query, partial(search.search, query=query, count=results))
        hits: list[Json] = json.loads(found.text)
        self.hits += len(hits)
        return hits

    def fetch(self, name: str, url: str) -> str:
        return self._searched(name, url, partial(search.fetch, url=url)).text

    def _searched(
        self, name: str, request: str, ask: Callable[[MeteredClient, Search, str], Answer]
    ) -> Answer:
        assert self.searcher and self.actor.search
        line, service = self.searcher
        provider = self.actor.search
        return self._step(name, request, lambda own: ask(own, service, provider), line, self._searches)

    def _step(
        self,
        name: str,
        request: object,
        step: Callable[[MeteredClient], Answer],
        line: MeteredClient,
        kept: list[Answer],
    ) -> Answer:
        key = f"{self.key}/{name}" if name else self.key
        try:
            answer = self.journal.once(key, request, lambda: step(replace(line, label=key)))
        except TurnFailed as failure:
            kept.append(failure.answer)
            raise
        kept.append(answer)
        return answer

    def whole(self, last: Answer) -> Answer:
        """Return the last step's answer, with the transcript and the cost of them all."""
        steps = [*self._searches, *self._turns]
        reply = [{"role": "assistant", "content": last.text}] if last.text else []
        return replace(
            last,
            usage=total_usage([step.usage for step in self._turns]),
            cost=total_cost([step.cost for step in steps]),
            calls=[call for step in steps for call in step.calls],
            profile=self.actor.digest,
            messages=[*self.messages, *reply],
            tools=self.tools,
            hits=self.hits,
        )


def by_router(pending: PendingTurn, prompt: str) -> Answer:
    profile = pending.actor.profile
    pending.messages = profile.opening(prompt)
    return pending.turn("", prompt, lambda line: turn.turn(line, profile, prompt))


def by_bridge(pending: PendingTurn, prompt: str) -> Answer:
    actor = pending.actor
    pending.messages = actor.profile.opening(prompt)
    return pending.turn("", prompt, lambda line: bridge.turn(line, actor.profile, prompt, actor.worst()))


def by_research(pending: PendingTurn, prompt: str) -> Answer:
    """Search, fetch the top pages, and answer once.

    With no provider this is the control: the same turn, without the evidence.
    """
    if not pending.searcher:
        return by_router(pending, prompt)
    service = pending.searcher[1]
    if not (hits := pending.search("search", search.query_of(prompt), service.results)):
        raise TurnFailed("NoEvidence", f"`{pending.actor.search}` found nothing", None, Answer())

    def page(number: int) -> str:
        try:
            return pending.fetch(f"page-{number + 1}", hits[number]["url"])
        except TurnFailed as failure:
            if failure.fault == "ours":
                raise
            return ""  # the result's snippet stands

    with ThreadPoolExecutor() as pool:
        pages = list(pool.map(page, range(min(service.pages, len(hits)))))
    return by_router(pending, f"{prompt}\n\nSearch results:\n\n{search.as_evidence(hits, pages)}")


def one_turn_of(profile: Profile) -> Profile:
    """Reduce a profile to one turn. `max_turns` is the loop's to keep."""
    return profile.derive(max_turns=None)


def by_tool_loop(pending: PendingTurn, prompt: str) -> Answer:
    """Answer with a search tool. The model searches as it likes, until it answers or has used its turns."""
    profile, history = one_turn_of(pending.actor.profile), list[Json]()
    pending.tools = [WEB_SEARCH]
    if trial_keys := pending.line.account.trial_keys:
        try:
            pending.line = replace(pending.line, key=trial_keys.of(pending.key))
        except BenchgateError as error:
            raise Halt("router", f"The router gave no key for a trial: {error}") from None
    for number in count(1):
        pending.messages = [*profile.opening(prompt), *history]
        reply = pending.turn(
            f"turn-{number}",
            [prompt, history],
            lambda line: turn.turn(line, profile, prompt, history=history, tools=pending.tools),
        )
        if not reply.tool_calls:
            break
        if number == pending.actor.profile.max_turns:
            raise TurnFailed("OutOfTurns", f"It still called a tool in turn {number}, its last", None, reply)
        history.append({"role": "assistant", "content": reply.text or None, "tool_calls": reply.tool_calls})
        for position, call in enumerate(reply.tool_calls, 1):
            result = _tool_result(pending, f"search-{number}.{position}", call["function"])
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return reply


def _tool_result(pending: PendingTurn, step: str, function: Json) -> str:
    query = dig(parsed(function["arguments"]), "query")
    if function["name"] != "web_search" or not isinstance(query, str) or not query.strip():
        return 'The one tool is web_search, and it takes {"query": "..."}.'
    hits = pending.search(step, query[: search.QUERY_CHARS], TOOL_HITS)
    return search.as_evidence(hits, []) or "No results."
