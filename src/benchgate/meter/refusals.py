"""Requests that are refused for what they hold. Such a refusal is the route's own result, and no fault."""

import re
from typing import Literal

type Refusal = Literal["router", "safety", "context"]
"""The router cannot translate the request, the provider will not answer it, or it is too long."""

CONTEXT_IS_FULL = "the context window was exceeded"
_WORDS: dict[Refusal, re.Pattern[str]] = {
    "router": re.compile(r"conversion.incompatible|unsupported_interface"),
    "safety": re.compile(
        r"(?i)policy.violation|content.(policy|filter)|flagged|moderation"
        r"|violat\w+ (our )?usage|SafetyRefusal"
    ),
    "context": re.compile(
        r"(?i)context.?(window|length).{0,40}exceed|exceed.{0,40}context.?(window|length|limit)"
        r"|maximum context length|prompt is too long"
    ),
}
_BARE_FAILURE = re.compile(r"upstream (request failed|returned an invalid response)")
FULL_SHARE = 0.9
"""A prompt's size is only estimated, so this much of the context counts as all of it."""


def refusal_in(error: str | None) -> Refusal | None:
    return next((refusal for refusal, words in _WORDS.items() if error and words.search(error)), None)


def hides_a_full_context(error: str, prompt_tokens: int, context_tokens: int | None) -> bool:
    """Say whether a stream failed because its prompt was too long. BitRouter drops the provider's reason."""
    if not context_tokens or not _BARE_FAILURE.search(error):
        return False
    return prompt_tokens >= FULL_SHARE * context_tokens
