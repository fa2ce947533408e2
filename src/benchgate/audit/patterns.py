"""What the audit looks for. RE2 keeps the search linear in the input, whatever the input is."""

import base64
import importlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import re2

_DETECTORS = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "basic_auth": "BasicAuthDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "mailchimp": "MailchimpDetector",
    "openai": "OpenAIDetector",
    "private_key": "PrivateKeyDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
}
"""detect-secrets' detectors for well-marked credentials.

Its others go by entropy or keywords, and fire on any trajectory.
"""
_MODEL_KEYS = {
    "BitRouter key": r"brv?k_(?:[^\Wi]|-|i[^d]|id[^_])[\w-]{30,}",  # but not a key's id, brvk_id_...
    "Anthropic key": r"sk-ant-[A-Za-z0-9_-]{30,}",
    "Model provider key": r"(?:\b|\\n)sk-(?:(?:or-v1|proj|svcacct)-[A-Za-z0-9_-]{30,}|[A-Za-z0-9]{32,})",
    "Google API key": r"AIza[A-Za-z0-9_-]{35}\b",
    "Hugging Face token": r"hf_[A-Za-z0-9]{34}\b",
    "JSON Web Token": r"eyJ[A-Za-z0-9_-]{10,}\.eyJ[A-Za-z0-9_-]{10,}\.[A-Za-z0-9_-]{20,}",
}
FOR_REVIEW = {
    "email address": r"[A-Za-z0-9._+-]@[A-Za-z0-9-]+\.[A-Za-z]{2}",
    "home path": r"/(?:home|Users)/[A-Za-z0-9._-]",
    "internal endpoint": r"://(?:10\.\d|192\.168\.\d|172\.(?:1[6-9]|2\d|3[01])\.\d|[a-z0-9.-]+\.(?:internal|corp|lan|local)\b)",
}
_BREAK = rb"(?:\r?\n|\\+n|\x00)?"
"""A wrapped line, or the other half of a UTF-16 character."""


@dataclass(frozen=True)
class Pattern:
    kind: str
    level: Literal["own", "credential"]
    source: bytes


def compiled(source: bytes) -> Any:
    options = re2.Options()
    options.encoding, options.max_mem, options.log_errors = re2.Options.Encoding.LATIN1, 64 << 20, False
    return re2.compile(source, options)


def for_secrets(own: Mapping[str, str]) -> list[Pattern]:
    """Compile the patterns for a run's secrets.

    `own` maps the name of each of the run's own secrets to its value.
    """
    result = [
        Pattern(f"the secret at {name}", "own", form) for name, value in own.items() for form in _forms(value)
    ]
    for module, name in _DETECTORS.items():
        detector = getattr(importlib.import_module(f"detect_secrets.plugins.{module}"), name)
        for rule in detector.denylist:
            source = ("(?i)" if rule.flags & re.IGNORECASE else "") + _for_re2(rule.pattern)
            result.append(Pattern(detector.secret_type, "credential", f"(?:{source})".encode()))
    return result + [Pattern(kind, "credential", source.encode()) for kind, source in _MODEL_KEYS.items()]


def _for_re2(pattern: str) -> str:
    """RE2 has no look-ahead, and counts no further than 1,000. Both changes only widen a pattern."""
    return re.sub(r",\d{4,}\}", ",}", pattern.replace(r"(?!\w)", ""))


def _forms(value: str) -> Iterator[bytes]:
    """Match a value however it is encoded.

    Each character may be raw, URL-encoded or JSON-escaped. Base64 is matched from any offset.
    """

    def spellings(character: str) -> bytes:
        raw = character.encode()
        literal = b"".join(rb"\x%02x" % byte for byte in raw)
        percent = b"".join(b"%%(?:25)?%02x" % byte for byte in raw)
        plain = literal if character.isalnum() else rb"\\*" + literal + (rb"|\+" if character == " " else b"")
        return rb"(?:%s|(?i:%s|\\+u%04x))" % (plain, percent, ord(character))

    yield _BREAK.join(map(spellings, value))
    raw = value.encode()
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + raw).decode()
        # Leave out the characters that the neighbouring bytes affect.
        steady = encoded[-(-offset * 4 // 3) : (offset + len(raw)) * 4 // 3]
        either = {"+": rb"(?:[+-]|%2[Bb])", "/": rb"(?:\\*/|_|%2[Ff])"}
        yield _BREAK.join(either.get(character, character.encode()) for character in steady)
