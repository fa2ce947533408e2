"""One metered Chat Completions turn through the router."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchgate.errors import BadInput
from benchgate.halt import StopSignal
from benchgate.meter import wire
from benchgate.meter.account import JobAccount
from benchgate.meter.ledger import Call, Ledger
from benchgate.meter.pricing import Reach
from benchgate.meter.relay import REQUEST_ID
from benchgate.profiles.answer import Answer, TurnFailed
from benchgate.profiles.client import MeteredClient, Received, client, parsed
from benchgate.profiles.profile import ROUTER_HARNESS, ROUTER_PROVIDER, SAMPLING, Profile
from benchgate.profiles.spec import TIMEOUT_SECONDS
from benchgate.runs.plan import Budget
from benchgate.util import money, secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

__all__ = ["Answer", "TurnFailed", "check", "metered", "said", "turn"]

CARRIED = (
    *SAMPLING,
    "system_prompt",
    "instructions",
    "tools",
    "tool_choice",
    "extra_body",
    "stream",
    "retry",
)
_THINKING = re.compile(r"(?s)<think>(.*?)(?:</think>|\Z)")


@contextmanager
def metered(
    url: str,
    entry: str,
    reach: Reach,
    *,
    ledger: Path,
    ceiling_usd: float,
    key: str | None = None,
    timeout_sec: float = TIMEOUT_SECONDS,
) -> Iterator[MeteredClient]:
    """Open a line to a running router, for a program of your own. `key` is a reference such as `env:NAME`."""
    if unpriced := [target.name for target in reach.targets if not target.rates]:
        raise BadInput(f"A dollar ceiling cannot cover {unpriced[0]}, which has no rates.")
    try:
        bearer = key and secrets.resolve(secrets.check_reference(key))
    except ValueError as error:
        raise BadInput(f"`key`: {error}.") from None
    with closing(Ledger(ledger, Budget(ceiling=money.micro(ceiling_usd)))) as book, client() as http:
        upstream = url.rstrip("/").removesuffix("/v1")
        account = JobAccount(entry, "run", entry, "chat", reach, upstream, bearer, book, StopSignal())
        yield MeteredClient(account, http, timeout_sec)


def check(profile: Profile, tools: Sequence[Json] = ()) -> None:
    """Refuse a profile that one turn with these tools would not follow exactly."""
    if (profile.harness, profile.provider) != (ROUTER_HARNESS, ROUTER_PROVIDER):
        raise BadInput(
            f"The router runs profiles with harness `{ROUTER_HARNESS}` and provider `{ROUTER_PROVIDER}`, not "
            f"`{profile.harness}` and `{profile.provider}`. "
            "Another harness needs `backend: bridge` or `sandbox`."
        )
    profile.check_carried("One router turn", CARRIED)
    if profile.tool_choice and not tools:
        raise BadInput("The profile sets `tool_choice`, but the turn has no tools.")
    if (supplied := sorted(tool["function"]["name"] for tool in tools)) != profile.enabled_tools:
        raise BadInput(f"The profile enables the tools {profile.enabled_tools}, but the turn has {supplied}.")


def turn(
    line: MeteredClient,
    profile: Profile,
    prompt: str,
    *,
    history: Sequence[Json] = (),
    tools: Sequence[Json] = (),
) -> Answer:
    """Ask once, or as often as the profile's `retry` allows. `history` follows the prompt.

    Raises `BadInput` before sending, `TurnFailed` for a turn that did not complete, and `Halt` when the
    ledger or the run allows no more.
    """
    check(profile, tools)
    if profile.model != line.account.entry:
        raise BadInput(
            f"The profile asks for `{profile.model}`, but this line allows only `{line.account.entry}`."
        )
    body = {"model": profile.model, "messages": [*profile.opening(prompt), *history], **profile.sampling}
    body |= {"tools": list(tools)} if tools else {}
    body |= {"tool_choice": profile.tool_choice} if profile.tool_choice else {}
    body |= {"stream": True, "stream_options": {"include_usage": True}} if profile.stream else {}
    body |= profile.extra_body or {}
    raw, retry, calls = json.dumps(body).encode(), profile.retry, list[Call]()
    worst, same_turn = line.account.reach.worst(wire.bounds(body, raw)), uuid.uuid4().hex
    while True:
        call = line.reserve(*worst, offered_tools=bool(tools))
        got = line.send(
            wire.PATHS["chat"],
            raw,
            headers={REQUEST_ID: call.id, "idempotency-key": same_turn},
            headers_within=retry.request_timeout_ms / 1000 if retry else None,
        )
        again = bool(
            retry
            and len(calls) + 1 < retry.max_attempts
            and (got.status in retry.retry_statuses if got.is_rejection else got.cut)
        )
        calls.append(_settle(line.account, call, got, last=not again))
        if not (retry and again):
            return _conclude(line.account, profile, got, calls)
        line.pause(retry.pause(len(calls)))


def _is_stream(got: Received) -> bool:
    return "text/event-stream" in got.headers.get("content-type", "")


def _settle(account: JobAccount, call: Call, got: Received, *, last: bool) -> Call:
    if got.cut == "refused":
        return account.unreachable(call, got.reason) if last else account.unsent(call, got.reason, "route")
    if got.status and got.is_rejection:
        return account.rejected(call, got.status, got.text, got.headers.get("retry-after"), got.latency_ms)
    reply = wire.Reply("chat", streamed=_is_stream(got))
    reply.feed(bytes(got.body))
    if not got.cut:
        reply.end()
    cut = got.cut and ("client" if got.cut == "stop" else "router")
    return account.answered(call, reply, got.status, cut, got.latency_ms)


def _conclude(account: JobAccount, profile: Profile, got: Received, calls: list[Call]) -> Answer:
    chunks = [parsed(data) for _, data in got.events()] if _is_stream(got) else [got.json()]
    answer, last = replace(said(chunks), profile=profile.digest).charged(calls), calls[-1]
    if got.cut == "stop" or last.kind == "released":
        account.stop_signal.check()  # what stops the run is no verdict on this turn
    if got.is_rejection:
        raise TurnFailed("RouterError", f"The router answered {last.error}", last.fault, answer)
    if got.cut:
        raise TurnFailed("Timeout" if got.cut == "deadline" else "CutOff", got.reason, "route", answer)
    if last.error:
        raise TurnFailed("RouterError", f"The router reported: {last.error}", "route", answer)
    if last.served and not account.reach.matching(last.served):
        raise TurnFailed("WrongModel", f"`{account.entry}` cannot reach `{last.served}`", "route", answer)
    return completed(answer)


def completed(answer: Answer) -> Answer:
    if answer.finish == "length":
        raise TurnFailed("Truncated", "The reply was cut off at its limit of tokens", None, answer)
    if answer.finish == "content_filter":
        raise TurnFailed("Filtered", "The provider's content filter ended the reply", None, answer)
    if answer.finish not in ("stop", "tool_calls"):
        ending = f"with `{answer.finish}`" if answer.finish else "without a finish reason"
        raise TurnFailed("Incomplete", f"The reply ended {ending}", "route", answer)
    return answer


def said(chunks: Sequence[Any]) -> Answer:
    """Return the first choice of a whole reply, or of a stream's chunks.

    What has another shape says nothing.
    """
    choices = [dig(chunk, "choices", 0) for chunk in chunks]
    parts = [dig(choice, "message") or dig(choice, "delta") for choice in choices]
    text = "".join(_text(dig(part, "content")) for part in parts)
    thought = "".join(_text(dig(part, "reasoning_content") or dig(part, "reasoning")) for part in parts)
    tool_calls: dict[str, Json] = {}
    for pieces in (dig(part, "tool_calls") for part in parts):
        for position, piece in enumerate(pieces if isinstance(pieces, list) else []):
            blank = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
            index = dig(piece, "index")
            call = tool_calls.setdefault(str(position if index is None else index), blank)
            call["id"] = call["id"] or _text(dig(piece, "id"))
            for name in ("name", "arguments"):
                call["function"][name] += _text(dig(piece, "function", name))
    return Answer(
        text=_THINKING.sub("", text).strip(),
        reasoning="\n".join(filter(None, map(str.strip, [thought, *_THINKING.findall(text)]))),
        tool_calls=list(tool_calls.values()),
        finish=next((end for choice in choices if (end := _text(dig(choice, "finish_reason")))), None),
    )


def _text(value: object) -> str:
    if isinstance(value, list):
        return "".join(_text(dig(part, "text")) for part in value)
    return value if isinstance(value, str) else ""
