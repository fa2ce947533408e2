"""Whether a fault, and not the agent or its model, ended a trial. See docs/reference/methods.md.

A fault is the `route`'s (the router, a provider or an account) or `ours` (the host, the sandbox or the
meter); a table may leave it `unknown`. Harbor scores many of them as honest zeros.
"""

import re
from collections.abc import Sequence
from datetime import datetime

from benchgate.meter import stops
from benchgate.meter.ledger import Call
from benchgate.meter.refusals import Refusal, refusal_in
from benchgate.results.outcomes import Outcome

TIMEOUT = "AgentTimeoutError"
LOST_SHARE = 0.1
"""A trial that ran out of time was decided by failed calls, if they took this share of its time."""
SILENCE_SECONDS = 130
"""BitRouter drops a provider that is silent for 120 s, so a longer silence is the router's own."""

_HOST_ERRORS = (
    "EnvironmentStartTimeoutError",
    "SandboxBuildFailedError",
    "AgentSetupTimeoutError",
    "HealthcheckError",
    "SSHAccessError",
    "AddTestsDirError",
    "DownloadVerifierDirError",
    "OSError",
)
_ROUTE_ERROR = re.compile(
    r"Api|API|RateLimit|InternalServer|ServiceUnavailable|BadGateway|NetworkConnection|Authentication"
    r"|ModelNotFound|ModelCredential|^(NotFoundError|PermissionDeniedError|Timeout)$"
)
_OUTPUT_LIMIT = re.compile(r"(?i)Output(Token|Length)Exceeded")
REFUSED: dict[Refusal, str] = {
    "router": "RouterRefusal",
    "safety": "SafetyRefusal",
    "context": "ContextWindowExceeded",
}
"""The error of a trial that a refusal ended, whatever its agent made of that."""
_SAFETY_ERROR = re.compile(r"SafetyRefusal|ContentPolicy|upstream.(content.)?policy.violation")
_FAILED_STATUS = re.compile(
    r"(?i)(api.error(.status)?|(unexpected|last) status|error code|status.code)\W{1,4}(40[1-48]|429|5\d\d)\b"
)


def of_error(error: str | None, message: str, *, began: bool, graded: bool, tokens: int | None) -> str | None:
    """Find the fault from a trial's own result. `tokens` is None where the agent reported none."""
    if not error:
        return None
    if error in _HOST_ERRORS or not began:
        return "ours"
    if stops.is_billing(None, message):
        return "route"
    if _OUTPUT_LIMIT.search(f"{error} {message}") or refusal_of_error(error, message):
        return None
    if _ROUTE_ERROR.search(error) or _FAILED_STATUS.search(message):
        return "route"
    if error == "BadRequestError":
        return None
    return "ours" if tokens == 0 or (not graded and error != TIMEOUT) else None


def refusal_of_error(error: str, message: str) -> Refusal | None:
    """Read a refusal from a trial's own error, whose message may quote a task that speaks of moderation."""
    text = f"{error} {message}"
    refusal = refusal_in(text)
    return None if refusal == "safety" and not _SAFETY_ERROR.search(text) else refusal


def refusal_of(calls: Sequence[Call]) -> Refusal | None:
    """Return the refusal on which a trial's calls ended, if they did."""
    if not calls or of_call(calls[-1]):
        return None
    return refusal_in(calls[-1].error)


def of_calls(outcome: Outcome, calls: Sequence[Call]) -> str | None:
    """Find the fault from the calls that the meter saw of a trial, which know more than its result does."""
    if refusal_of(calls):
        return "ours" if outcome.error in _HOST_ERRORS else None
    answered = [index for index, call in enumerate(calls) if not call.error and not of_call(call)]
    unanswered = calls[answered[-1] + 1 :] if answered else calls
    if blamed := [who for call in unanswered if (who := of_call(call))]:
        return blamed[-1]
    if (calls[-1].status or 0) >= 400:  # the request itself was refused, as for its length
        return "ours" if outcome.ended_on == "ours" else None
    if outcome.error == TIMEOUT and _lost_its_time(calls, bool(answered)):
        return "route"
    if outcome.ended_on == "ours" and not outcome.tokens and outcome.reward is not None and answered:
        return "ours" if outcome.error in _HOST_ERRORS else None  # it did try, whatever it reported
    return outcome.ended_on


def of_call(call: Call) -> str | None:
    """Return who failed a call. Earlier releases left some faults unmarked, so its error is read again."""
    if call.fault or (call.status or 0) < 400:
        return call.fault
    return "route" if stops.is_fault(call.status or 0, call.error or "") else None


def _lost_its_time(calls: Sequence[Call], was_answered: bool) -> bool:
    """Say whether failed calls used up a trial's time.

    Any timeout may cut a call short, so a cut call counts only if it had kept the trial waiting.
    """
    starts = [datetime.fromisoformat(call.at).timestamp() for call in calls]
    last, waited = calls[-1], (calls[-1].latency_ms or 0) / 1000
    span = starts[-1] + waited - starts[0]
    if last.error and not last.usage:
        silent = last.status is None and waited > SILENCE_SECONDS
        if silent or not was_answered or waited > span / 2:
            return True
    lost = sum(
        end - start for call, start, end in zip(calls, starts, starts[1:], strict=False) if of_call(call)
    )
    return lost > LOST_SHARE * span
