"""Which failed calls are faults, and which of them stop a run."""

import json
import time

import pytest

from benchgate.halt import StopSignal
from benchgate.meter import stops
from benchgate.meter.stops import Stops
from benchgate.simulator import errors


def error(message, **more):
    return json.dumps({"error": {"message": message, **more}})


EXCEEDED = "You exceeded your current quota, please check your plan and billing details."
GEMINI = {"status": "RESOURCE_EXHAUSTED"}
PROVIDER_REFUSED = error("upstream request failed", code="upstream_bad_gateway")


@pytest.fixture
def clock(monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr(stops.time, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def job():
    return Stops("job", StopSignal(), "router", "http://router", False, False, blip_seconds=90)


def reject(job, status, text, session="a"):
    job.rejected(status, text, f"status {status}: {text}", None, session)


@pytest.mark.parametrize(
    ("status", "text", "cause"),
    [
        (400, error("Your credit balance is too low to access the Anthropic API."), "quota"),
        (400, error("You have reached your specified API usage limits."), "quota"),
        (402, error("upstream payment required"), "quota"),
        (403, error("Insufficient credits."), "quota"),
        (429, error(EXCEEDED, code="insufficient_quota"), "quota"),
        (429, error(EXCEEDED, quotaId="GenerateRequestsPerDayPerProjectPerModel", **GEMINI), "quota"),
        (401, error("unauthorized"), "router"),
        (403, error("forbidden: spend cap", code="permission_denied"), "router"),
        (429, error(EXCEEDED, quotaId="GenerateRequestsPerMinutePerProjectPerModel", **GEMINI), None),
        (502, PROVIDER_REFUSED, None),
    ],
)
def test_each_of_these_is_a_fault_and_only_some_stop_at_once(job, status, text, cause):
    reject(job, status, text)
    halt = job.stop_signal.halt
    assert stops.is_fault(status, text)
    assert (halt and halt.cause) == cause
    assert not (halt and halt.is_outage)


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "openrouter", "xai", "gemini"])
@pytest.mark.parametrize(
    ("kind", "cause"),
    [("no_credit", "quota"), ("usage_limit", "quota"), ("bad_key", "router")]
    + [(kind, None) for kind in ("rate_limit", "overloaded", "flagged", "too_long")],
)
def test_each_vendors_own_errors_stop_a_run_only_for_money_or_a_key(job, vendor, kind, cause):
    failure = errors.error(vendor, kind)
    reject(job, failure.status, json.dumps(failure.body))
    is_worded_as_a_rate_limit = vendor == "gemini" and cause == "quota"
    assert (job.stop_signal.halt and job.stop_signal.halt.cause) == (
        None if is_worded_as_a_rate_limit else cause
    )


@pytest.mark.parametrize(
    ("status", "text"),
    [
        (400, error("prompt is too long: 250000 tokens > 200000 maximum")),
        (400, error("model conversion incompatible", code="model_conversion_incompatible")),
        (403, error("Your input was flagged by moderation. Your key is fine.")),
        (403, error("upstream content policy violation", code="upstream_policy_violation")),
    ],
)
def test_a_refusal_of_one_request_is_no_fault_and_stops_nothing(job, status, text):
    reject(job, status, text)
    assert not stops.is_fault(status, text)
    assert not job.stop_signal.halt


def test_a_billing_error_inside_a_stream_is_the_quota_stop(job):
    job.failed("Your credit balance is too low.")
    assert job.stop_signal.halt.cause == "quota"


@pytest.mark.parametrize("fail", [lambda job: reject(job, 429, "limited"), lambda job: job.unreachable("no")])
def test_a_minute_of_failures_passes_and_a_longer_run_of_them_is_an_outage(job, clock, fail):
    for _ in range(2):
        for _ in range(65):
            fail(job)
            clock[0] += 1
        assert not job.stop_signal.halt
        job.succeeded()
    for _ in range(92):
        fail(job)
        clock[0] += 1
    assert job.stop_signal.halt.is_outage


def test_one_refused_prompt_is_no_outage_however_long_its_agent_tries(job, clock):
    for _ in range(30):
        reject(job, 502, PROVIDER_REFUSED)
        clock[0] += 10
    assert not job.stop_signal.halt
    reject(job, 502, PROVIDER_REFUSED, session="b")
    assert job.stop_signal.halt.is_outage


def test_a_call_went_unanswered_only_if_its_silence_was_unusual(job):
    for seconds in (5, 20, 60):
        job.succeeded(seconds)
    assert not job.went_unanswered("a", 100)
    assert job.went_unanswered("a", 600)


def test_the_retry_of_an_unanswered_call_needs_less_silence(job):
    job.succeeded(60)
    job.went_unanswered("a", 600)
    job.failed("no answer in 600 s", "a")
    assert job.went_unanswered("a", 10)
    assert not job.went_unanswered("b", 10)


def test_three_unanswered_calls_are_an_outage(job):
    for session in "abc":
        assert not job.stop_signal.halt
        assert job.went_unanswered(session, 600)
        job.failed("no answer in 600 s", session)
    assert job.stop_signal.halt.is_outage


def test_a_call_that_our_own_stop_cut_is_not_the_routes_fault(job):
    job.stop_signal.request("user", "Ctrl-C.")
    assert not job.went_unanswered("a", 600)
