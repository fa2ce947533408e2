"""Errors in the form that each vendor gives them, and in the form that BitRouter passes them on."""

import json
import re
from dataclasses import dataclass

from benchgate.simulator.models import Vendor
from benchgate.util.files import Json


@dataclass(frozen=True)
class Failure:
    status: int
    body: Json


_QUOTA = "You exceeded your current quota, please check your plan and billing details."
_XAI_CREDIT = "Your team has either used all available credits or reached its monthly spending limit."
_ERRORS: dict[str, dict[str, tuple[int, str, str]]] = {
    "openai": {
        "no_credit": (429, "insufficient_quota", _QUOTA),
        "usage_limit": (429, "insufficient_quota", _QUOTA),
        "rate_limit": (429, "rate_limit_exceeded", "Rate limit reached on tokens per min. Try again in 1s."),
        "overloaded": (503, "server_error", "The model is overloaded. Please try again later."),
        "server_error": (500, "server_error", "The server had an error while processing your request."),
        "bad_key": (401, "invalid_api_key", "Incorrect API key provided."),
        "flagged": (
            400,
            "invalid_prompt",
            "Your prompt was flagged as potentially violating our usage policy.",
        ),
        "unsafe": (
            400,
            "content_policy_violation",
            "This request was flagged for possible cybersecurity risk.",
        ),
        "too_long": (400, "context_length_exceeded", "Your input exceeds the context window of this model."),
    },
    "anthropic": {
        "no_credit": (
            400,
            "invalid_request_error",
            "Your credit balance is too low to access the Anthropic API.",
        ),
        "usage_limit": (400, "invalid_request_error", "You have reached your specified API usage limits."),
        "rate_limit": (429, "rate_limit_error", "This request would exceed your organization's rate limit."),
        "overloaded": (529, "overloaded_error", "Overloaded"),
        "server_error": (500, "api_error", "Internal server error"),
        "bad_key": (401, "authentication_error", "invalid x-api-key"),
        "flagged": (400, "invalid_request_error", "Output blocked by content filtering policy"),
        "too_long": (400, "invalid_request_error", "prompt is too long"),
    },
    "openrouter": {
        "no_credit": (402, "", "Insufficient credits. Add more in your account's settings."),
        "usage_limit": (403, "", "Key limit exceeded."),
        "bad_key": (401, "", "User not found."),
        "flagged": (403, "", "This model requires moderation. Your input was flagged."),
    },
    "xai": {
        "no_credit": (403, "permission-denied", _XAI_CREDIT),
        "usage_limit": (429, "resource-exhausted", _XAI_CREDIT),
        "bad_key": (400, "invalid-argument", "Incorrect API key provided."),
        "flagged": (403, "permission-denied", "Content violates usage guidelines."),
    },
    "gemini": {
        "no_credit": (429, "RESOURCE_EXHAUSTED", _QUOTA),
        "usage_limit": (429, "RESOURCE_EXHAUSTED", _QUOTA),
        "rate_limit": (429, "RESOURCE_EXHAUSTED", f"{_QUOTA} Please retry in 1.2s."),
        "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
        "bad_key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    },
}
"""Each error's status, code and message. What a vendor lacks here, it words as OpenAI does."""
KINDS = tuple(_ERRORS["openai"])
_OUT_OF_CREDIT = re.compile(r"(?i)creditserror|insufficient (balance|credit|funds)|out of credit")


def error(vendor: Vendor, kind: str) -> Failure:
    return _enveloped(vendor, *(_ERRORS["openai"] | _ERRORS[vendor.removesuffix("-byok")])[kind])


def invalid(vendor: Vendor, message: str) -> Failure:
    return _enveloped(vendor, 400, "invalid_request_error", message)


def _enveloped(vendor: Vendor, status: int, code: str, message: str) -> Failure:
    envelopes: dict[str, Json] = {
        "openai": {"error": {"message": message, "type": code, "param": None, "code": code}},
        "anthropic": {"type": "error", "error": {"type": code, "message": message}},
        "openrouter": {"error": {"code": status, "message": message}},
        "xai": {"code": code, "error": message},
        "gemini": {"error": {"code": status, "message": message, "status": code}},
    }
    return Failure(status, envelopes[vendor.removesuffix("-byok")])


def through_router(failure: Failure) -> tuple[Failure, bool]:
    """Return what BitRouter's client gets for a provider's error, and whether the next hop is tried first."""
    if failure.status == 400:
        return failure, False
    if failure.status == 429:
        status, code, message = 429, "upstream_rate_limited", "upstream rate limited"
    elif failure.status >= 500:
        status, code, message = 503, "upstream_unavailable", "upstream unavailable"
    elif _OUT_OF_CREDIT.search(json.dumps(failure.body)):
        status, code, message = 402, "upstream_payment_required", "upstream payment required"
    else:
        status, code, message = 502, "upstream_bad_gateway", "upstream request failed"
    return _enveloped("openai", status, code, message), status != 502
