"""One turn of a coding CLI behind a CLI bridge, by the bridge's wire protocol."""

import json
import time
from dataclasses import dataclass, field, replace
from typing import Any

from benchgate.errors import BadInput
from benchgate.halt import Halt
from benchgate.meter import wire
from benchgate.meter.ledger import Settlement
from benchgate.profiles import turn as turns
from benchgate.profiles.answer import Answer, TurnFailed, total_usage
from benchgate.profiles.client import MeteredClient, Received, parsed
from benchgate.profiles.profile import ROUTER_HARNESS, Profile, Settings
from benchgate.util import money, secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

CAPABILITIES = {
    "profileMaterialization": "cli-bridge.profile-materialization.v2",
    "usageCostProvenance": "cli-bridge.usage-cost.v1",
}
CARRIED = set(Settings.model_fields) - {"extra_body", "stream", "retry"}
"""The bridge's receipt then says whether its harness took them all."""
TRIES = 4
BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.2, 2.0
_RECEIPTS = ("provider-receipt", "billing-receipt")
_QUESTION_SECONDS = 30


class _Broken(Exception):
    """The bridge did not keep to its protocol."""


@dataclass
class _Stream:
    chunks: list[Any] = field(default_factory=list)
    digest: str | None = None
    done: bool = False

    def take(self, got: Received, run_id: str) -> None:
        digest = got.headers.get("x-run-request-digest")
        if got.headers.get("x-run-id") != run_id or not digest or digest != (self.digest or digest):
            raise _Broken("its reply does not name our run and request")
        self.digest = digest
        for number, data in got.events():
            if data == "[DONE]":
                self.done = True
                return
            if number != str(len(self.chunks) + 1):
                raise _Broken(f"event {number} came where {len(self.chunks) + 1} was due")
            if not isinstance(chunk := parsed(data), dict):
                raise _Broken(f"event {number} is not a JSON object")
            self.chunks.append(chunk)


def model_of(profile: Profile) -> str:
    return f"{profile.harness}/{profile.provider}/{profile.model}"


def check(profile: Profile) -> None:
    if profile.harness == ROUTER_HARNESS:
        raise BadInput(f"A CLI bridge runs a CLI, so `harness` must name one, and not `{ROUTER_HARNESS}`.")
    profile.check_carried("A CLI bridge", CARRIED)


def turn(line: MeteredClient, profile: Profile, prompt: str, worst: tuple[int, int]) -> Answer:
    """Take one turn through the bridge.

    `worst` is the tokens and micro-dollars to reserve, since a CLI's own calls cannot be seen.
    """
    check(profile)
    _preflight(line, profile)
    call, stream, account = line.reserve(*worst), _Stream(), line.account
    began, failure = time.monotonic(), None
    try:
        got = _follow(line, profile, prompt, call.id, stream)
    except _Broken as error:
        got, failure = Received(), f"The bridge broke its protocol: {error}"
    if got.cut == "refused":
        account.unreachable(call, got.reason)
        account.stop_signal.check()
    if got.status and got.is_rejection:
        call = account.rejected(call, got.status, got.text, None, got.latency_ms)
        account.stop_signal.check()
        answer = Answer().charged([call])
        raise TurnFailed("BridgeError", f"The bridge answered {call.error}", "route", answer)

    outcome: Settlement = {"kind": "unknown"}
    if stream.done:
        try:
            outcome = _charge(line, profile, stream.chunks)
            _check_receipt(profile, stream.chunks)
            outcome["served"] = profile.model
        except _Broken as error:
            failure = f"The bridge broke its protocol: {error}"
    else:
        line.send(f"/v1/runs/{call.id}/cancel", b"{}", seconds=5)
        failure = failure or f"The bridge did not finish: {got.reason}"
    if reported := next((chunk["error"] for chunk in stream.chunks if chunk.get("error")), None):
        failure = f"The bridge reported: {dig(reported, 'message') or reported}"
    failure = failure and secrets.redact(failure)[:400]
    elapsed = round(1000 * (time.monotonic() - began))
    outcome |= {"error": failure, "fault": "route" if failure else None, "latency_ms": elapsed}
    call = account.settle(call, **outcome)
    answer = replace(turns.said(stream.chunks), profile=profile.digest).charged([call])
    if call.committed > call.reserved > 0:
        account.stop_signal.request(
            "ceiling",
            f"A turn of {call.job} cost {money.show(call.cost)}, more than the {money.show(call.reserved)} "
            "reserved for it, so the ceiling is not safe. Set `bridge.max_turn_usd` above that.",
        )
    if got.cut == "stop":
        account.stop_signal.check()
    if failure:
        raise TurnFailed("Timeout" if got.cut == "deadline" else "BridgeError", failure, "route", answer)
    return turns.completed(answer)


def _preflight(line: MeteredClient, profile: Profile) -> None:
    """Check the bridge with three free questions.

    A bad answer stops the run, so that no task is scored on it.
    """
    model, url = model_of(profile), line.account.upstream

    def ask(path: str, **params: str) -> Received:
        got = line.send(path, params=params or None, seconds=_QUESTION_SECONDS)
        line.account.stop_signal.check()
        if got.cut:
            raise Halt("router", f"The bridge at {url} does not answer ({got.reason}).")
        if got.status in (401, 403):
            raise Halt("router", f"The bridge at {url} rejected our bearer with status {got.status}.")
        return got

    offered = dig(ask("/").json(), "capabilities")
    if lacking := [name for key, name in CAPABILITIES.items() if dig(offered, key) != name]:
        raise Halt("router", f"The bridge at {url} does not offer {' or '.join(lacking)}. Upgrade it.")
    if ask("/v1/capabilities", model=model).status == 404:
        raise Halt("router", f"The bridge at {url} has no route for `{model}`.")
    while True:
        ours = line.account.ledger.totals.in_flight_calls
        admission = dig(ask("/health").json(), "admission")
        active, most = dig(admission, "active"), dig(admission, "maxActive")
        if not (isinstance(active, int) and isinstance(most, int) and active >= most):
            return
        if not (ours or line.account.ledger.totals.in_flight_calls):  # a turn of ours would make room
            raise Halt("router", f"The bridge at {url} is full ({active} of {most} runs). Try again later.")
        line.pause(BACKOFF_SECONDS)


def _follow(line: MeteredClient, profile: Profile, prompt: str, run_id: str, stream: _Stream) -> Received:
    """Read the bridge's stream to its end.

    The same bytes under the same id join the run that is under way, so a resend is not a new call.

    Only a first try can come back as refused or rejected. After it, the run may have begun.
    """
    body = {
        "model": model_of(profile),
        "stream": True,
        "run_id": run_id,
        "session_id": run_id,
        "agent_profile": profile.canonical(),
        "messages": [{"role": "user", "content": prompt}],
        "execution": {"kind": "host", "timeoutMs": round(1000 * line.timeout_sec)},
    }
    raw, end = json.dumps(body).encode(), time.monotonic() + line.timeout_sec
    for tries in range(TRIES):
        line.pause(min(BACKOFF_SECONDS * 2 ** (tries - 1), MAX_BACKOFF_SECONDS) if tries else 0)
        headers = {"x-run-id": run_id, "x-session-id": run_id}
        headers |= {"last-event-id": str(len(stream.chunks))} if stream.chunks else {}
        got = line.send(wire.PATHS["chat"], raw, headers=headers, seconds=max(end - time.monotonic(), 0))
        if not tries and (got.cut == "refused" or got.is_rejection):
            return got
        if got.status and not got.is_rejection:
            stream.take(got, run_id)
        if stream.done:
            return Received()
        if got.cut in ("deadline", "stop"):
            return Received(cut=got.cut, reason=got.reason)
    return Received(cut="peer", reason=f"its stream dropped {TRIES} times")


def _charge(line: MeteredClient, profile: Profile, chunks: list[Json]) -> Settlement:
    """Price a turn. A receipt is billed. Anything less is priced from the tokens, or is unknown."""
    reports = [chunk["usage"] for chunk in chunks if isinstance(chunk.get("usage"), dict)]
    billed: float | None = 0.0 if reports else None
    for report in reports:
        known, cost, scope = report.get("cost_known"), report.get("cost"), report.get("cost_scope")
        if not isinstance(known, bool) or scope not in (None, "incremental", "total"):
            raise _Broken("its usage has no `cost_known`, or an unknown `cost_scope`")
        if not known:
            billed = None
        elif not (isinstance(cost, int | float) and 0 <= cost < 1e9):
            raise _Broken("its usage says that the cost is known, and gives none")
        elif report.get("cost_provenance") not in _RECEIPTS:
            raise _Broken("its usage says that the cost is known, and names no receipt")
        elif scope == "total":
            billed = cost
        elif billed is not None:
            billed += cost
    counted = [report for report in reports if "prompt_tokens" in report]
    usage = total_usage([wire.usage_of("chat", report) for report in counted])
    if billed is not None:
        return {"kind": "billed", "cost": money.micro(billed), "usage": usage}
    if not usage:
        return {"kind": "unknown"}
    charge = line.account.reach.charge(usage, profile.model)
    return {"kind": charge.kind, "cost": charge.cost, "notional": charge.notional, "usage": usage}


def _check_receipt(profile: Profile, chunks: list[Json]) -> None:
    receipts = [chunk["profile_materialization"] for chunk in chunks if "profile_materialization" in chunk]
    if not receipts:
        raise _Broken("it sent no `profile_materialization`, so nothing shows that the profile ran")
    expected: dict[tuple[str, ...], object] = {
        ("schema",): CAPABILITIES["profileMaterialization"],
        ("effectiveProfileDigest",): profile.digest,
        ("harness",): profile.harness,
        ("provider",): profile.provider,
        ("reasoningEffort", "requested"): profile.reasoning_effort,
        ("unsupported",): [],
    }
    for receipt in receipts:
        if (model := dig(receipt, "model")) not in (model_of(profile), profile.model):
            raise _Broken(f"its receipt has model {model!r}, where {model_of(profile)!r} was due")
        for place, wanted in expected.items():
            if (actual := dig(receipt, *place)) != wanted:
                raise _Broken(f"its receipt has {'.'.join(place)} {actual!r}, where {wanted!r} was due")
        if not receipt.get("workspacePlanDigest") or not isinstance(receipt.get("files"), list):
            raise _Broken("its receipt has no `workspacePlanDigest` or no `files`")
        if not profile.reasoning_effort and dig(receipt, "reasoningEffort", "applied"):
            raise _Broken("its receipt shows a reasoning effort that the profile did not ask for")
