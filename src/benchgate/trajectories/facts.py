"""What the records say of how a trial went. Several facts may hold at once, and none is a cause."""

import re

from benchgate.results.outcomes import Outcome
from benchgate.trajectories.atif import Trajectory

WORDS = {
    "timeout": "the agent ran out of time",
    "provider-fault": "it ended on a fault of the router or a provider",
    "context-limit": "it met the context limit, or compacted its context",
    "output-limit": "it met the limit on output tokens",
    "host-fault": "the host, the sandbox or the meter failed",
    "verifier-error": "the verifier gave no reward",
    "agent-error": "it ended with another error",
    "verifier-failure": "it ended with no error, and the verifier did not pass it",
    "fallback": "a fallback served a request",
    "failed-request": "a request failed",
}
CUT_SHORT = ("timeout", "context-limit", "output-limit")

_CONTEXT = re.compile(
    r"(?i)context.?(window|length).{0,40}exceed|exceed.{0,40}context.?(window|length|limit)"
    r"|maximum context length|prompt is too long"
)
_TIMEOUT = ("AgentTimeoutError", "Timeout")
_OUTPUT = ("OutputTokenExceededError", "OutputLengthExceededError", "Truncated")
_VERIFIER = ("Verifier", "RewardFile", "Judge")


def of_error(outcome: Outcome) -> str | None:
    """Return the fact that the trial's own exception states."""
    error = outcome.error or ""
    if error in _TIMEOUT:
        return "timeout"
    if error in _OUTPUT:
        return "output-limit"
    if error.startswith(_VERIFIER):
        return "verifier-error"
    return "context-limit" if error and _CONTEXT.search(f"{error} {outcome.message}") else None


def of(outcome: Outcome, trajectory: Trajectory) -> list[str]:
    """Return keys of `WORDS`, in its order."""
    requests, stated = outcome.calls or [], of_error(outcome)
    errors = [request.call.error for request in requests if request.call.error]
    clean = not outcome.error and not outcome.fault
    holds = {
        "provider-fault": outcome.fault == "route" and not (stated == "context-limit" and not requests),
        "context-limit": trajectory.was_compacted or any(map(_CONTEXT.search, errors)),
        "host-fault": outcome.fault == "ours",
        "verifier-error": clean and outcome.reward is None,
        "agent-error": bool(outcome.error) and not stated and not outcome.fault,
        "verifier-failure": clean and outcome.reward is not None and not outcome.passed,
        "fallback": any(request.passed_over for request in requests),
        "failed-request": bool(errors),
    }
    return [name for name in WORDS if name == stated or holds.get(name)]
