"""Whose fault a failed call is, and when failed calls must stop the run."""

import re
import time
from collections import deque
from dataclasses import dataclass, field

from benchgate.halt import StopSignal
from benchgate.meter.refusals import refusal_in

OUTAGE_CALLS = 10
OUTAGE_SECONDS = 30.0
"""An outage is this many failures with no success between, over at least this long."""
UNANSWERED_CALLS = 3
"""Each of these has used up a timeout, so fewer of them make an outage."""
SILENCE_SECONDS = 3.0
SILENCE_FACTOR = 3
"""A call went unanswered if it was silent for this many times as long as the job's slow calls take."""

_BILLING = re.compile(
    r"insufficient.(quota|credit|balance|funds)|out of credit|credit balance|creditserror|more credits"
    r"|usage.limit|(spend|spending|key).limit|billing.(hard.limit|not.active|error)|payment.required|PerDay"
    r"|budget.(has.been.)?exceeded|exceeded.?budget",
    re.IGNORECASE,
)
"""The bare word "quota" is missing on purpose: Gemini uses it for a limit that ends within the minute."""
_ABOUT_THE_KEY = re.compile(r"\bkey\b|api.key|credential|permission.denied|authenticat", re.IGNORECASE)
_BAD_KEY = re.compile(
    r"api key not valid|(incorrect|invalid).api.key|api.key.(invalid|expired)", re.IGNORECASE
)
"""Gemini and xAI say this with status 400."""
_HIDDEN_CAUSES = {
    429: " BitRouter also answers 429 when an OpenAI account is empty.",
    502: " BitRouter also answers 502 when a provider rejects its key.",
}


def is_transient(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def is_billing(status: int | None, text: str) -> bool:
    """Say whether an error says that an account is empty. Anthropic says so with 400, and OpenAI with 429."""
    return status == 402 or bool(_BILLING.search(text))


def is_fault(status: int, text: str) -> bool:
    """Say whether an error answer is the route's doing, and not the request's."""
    if is_billing(status, text):
        return True
    if refusal_in(text):
        return False
    return is_transient(status) or status in (401, 403, 404) or bool(_BAD_KEY.search(text))


def is_routers_own(text: str) -> bool:
    """Say whether a server error is BitRouter's own, so that the provider may have answered and billed.

    It refuses a request that it cannot translate with 400, and a reply with 502.
    """
    return '"internal error: ' in text or refusal_in(text) == "router"


def is_provider_refusal(status: int, text: str) -> bool:
    """Say whether BitRouter passes on a provider's 401, 402, 403 or 404.

    A provider that is down gives 503.
    """
    return status == 502 and "upstream_bad_gateway" in text


def _rejects_the_key(status: int, text: str) -> bool:
    if status == 403:
        return bool(_ABOUT_THE_KEY.search(text)) and not refusal_in(text)
    return status == 401 or bool(_BAD_KEY.search(text))


@dataclass
class _Streak:
    """The failures since the last success."""

    began: float
    calls: int = 0
    unanswered: int = 0
    sessions: set[str | None] = field(default_factory=set)

    @property
    def is_about_one_prompt(self) -> bool:
        return len(self.sessions) == 1 and None not in self.sessions


@dataclass
class Stops:
    """Follows one job's calls, and requests a stop when their failures call for it."""

    job: str
    stop_signal: StopSignal
    upstream_label: str
    upstream: str
    client_retries: bool
    subscription: bool
    blip_seconds: float | None = None
    """Set where the client retries by itself: how long failures may last before they are an outage."""
    last_failure: str = ""
    forgiven: int = 0
    """Calls that failed at no cost, and that the client will send again."""
    _streak: _Streak | None = None
    _latencies: deque[float] = field(default_factory=lambda: deque(maxlen=200))

    def unreachable(self, reason: str) -> None:
        text = f"The {self.upstream_label} at {self.upstream} does not answer ({reason})."
        self.last_failure = f"the {self.upstream_label} did not answer"
        if self.blip_seconds is not None:
            self.forgiven += 1
        if not self.client_retries and (self.blip_seconds is None or self._is_outage_after(None)):
            self.stop_signal.request("router", text, outage=True)

    def rejected(
        self, status: int, text: str, answer: str, retry_after: str | None, session: str | None = None
    ) -> None:
        long_wait = self.subscription and (retry_after or "").isdigit() and int(retry_after or 0) >= 300
        if is_billing(status, text) or (status == 429 and long_wait):
            self._out_of_credit(answer)
        elif _rejects_the_key(status, text):
            self.stop_signal.request("router", f"The {self.upstream_label} rejected our key with {answer}.")
        elif is_fault(status, text):
            is_free_blip = status in (429, 500, 502, 503, 529) and not (
                is_provider_refusal(status, text) or is_routers_own(text)
            )
            if is_free_blip and self.blip_seconds is not None:
                self.forgiven += 1
            # BitRouter turns a provider's 403 into 502, so either may be about one flagged prompt.
            self._count(answer, session if status in (403, 502) else None, _HIDDEN_CAUSES.get(status, ""))

    def failed(self, answer: str, session: str | None = None) -> None:
        """Count a call that failed after it began. The reply broke off, held an error, or never came."""
        if is_billing(None, answer):
            self._out_of_credit(answer)
        else:
            self._count(answer, session)

    @property
    def is_failing(self) -> bool:
        return self._streak is not None

    def succeeded(self, seconds: float = 0) -> None:
        self._streak = None
        self._latencies.append(seconds)

    def went_unanswered(self, session: str | None, silence: float) -> bool:
        """Judge a call whose client left after `silence` seconds without a byte.

        A trial that runs out of time during an ordinary call also leaves it, and that is no fault.
        """
        if self.stop_signal.halt and not self.stop_signal.halt.is_outage:
            return False
        latencies = sorted(self._latencies)
        slow = latencies[int(0.95 * len(latencies))] if latencies else 0
        was_failing = bool(session and self._streak and session in self._streak.sessions)
        if silence < max(SILENCE_SECONDS, 0 if was_failing else SILENCE_FACTOR * slow):
            return False
        self._streak = self._streak or _Streak(time.monotonic() - silence)
        self._streak.unanswered += 1
        return True

    def _out_of_credit(self, answer: str) -> None:
        self.stop_signal.request(
            "quota", f"A quota or credit is used up. The {self.upstream_label} answered {answer}."
        )

    def _count(self, answer: str, session: str | None, hint: str = "") -> None:
        self.last_failure = f"the last answer was {answer}"
        if self._is_outage_after(session) and self._streak and not self.client_retries:
            text = f"{self._streak.calls} calls of {self.job} failed in a row; {self.last_failure}."
            self.stop_signal.request(
                "errors", text + (hint if self.upstream_label == "router" else ""), outage=True
            )

    def _is_outage_after(self, session: str | None) -> bool:
        """Add a failure. `session` is given where its prompt alone may be the cause."""
        streak = self._streak = self._streak or _Streak(time.monotonic())
        streak.calls += 1
        streak.sessions.add(session)
        seconds = OUTAGE_SECONDS if self.blip_seconds is None else self.blip_seconds
        many = streak.calls >= OUTAGE_CALLS or streak.unanswered >= UNANSWERED_CALLS
        return many and not streak.is_about_one_prompt and time.monotonic() - streak.began >= seconds
