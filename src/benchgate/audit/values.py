"""From a pattern's match to the credential itself, and whether that can be anybody's secret."""

import re

_CONTEXT_BYTES = 1000
_EXAMPLES = re.compile(
    rb"""
      A[A-Z0-9]{12}EXAMPLE | [\w/+]{30}EXAMPLEKEY                 # AWS's documentation
    | gh[opsu]_16C7e42F292c6912E7710c838347Ae178B4a               # GitHub's
    | https://hooks\.slack\.com/services/T0+/B0+/X+               # Slack's
    | [\w.-]+\.SflKxwRJSMeKKF2QT4fwpMeJf36POk6yJV_adQssw5c        # jwt.io's
    | AccountKey=Eby8vdM02xNOcqFlqUwPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==  # Azurite's
    """,  # noqa: E501
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(rb"(?:[\w-]{1,12}[_-]|AKIA|AIza)(?:x+|X+|0+)|://[^:]+:(?:<\w+>|\{\w+\}|%s)@")
_HOST_ENDS = rb"(?![\w@-]|\.\w)"
_LOCALHOST = re.compile(rb"(?i:localhost|127(?:\.\d{1,3}){3}|0\.0\.0\.0|\[::1\])" + _HOST_ENDS)
_EXAMPLE_HOST = re.compile(rb"(?i:(?:[\w-]+\.)*example\.(?:com|net|org))" + _HOST_ENDS)


def of(kind: str, data: bytes, start: int, end: int) -> bytes:
    """Strip what surrounds a credential, so that it has one fingerprint however it is quoted."""
    matched = data[start:end]
    if kind == "Private Key":  # the pattern matches only the first line, which every key shares
        following = re.sub(rb"\\+[nrt]", b" ", data[end : end + _CONTEXT_BYTES]).partition(b"-----END")[0]
        body = b"".join(re.findall(rb"[A-Za-z0-9+/]{40,}", following))[:192]
        return body or data[start : end + 300]
    if kind == "AWS Access Key" and matched.endswith((b'"', b"'")):  # matched with its variable's name
        return matched[-41:-1]
    return matched.removeprefix(b"\\n")


def why_harmless(value: bytes, following: bytes) -> str | None:
    """Say why a value is harmless, if it is.

    `following` is the text after the match, which for a URL's password is the host.
    """
    is_password = value.startswith(b"://")
    if is_password and _LOCALHOST.match(following):
        return "a password for localhost"
    if _EXAMPLES.fullmatch(value) or (is_password and _EXAMPLE_HOST.match(following)):
        return "a documented example"
    return "a placeholder" if _PLACEHOLDER.fullmatch(value) else None
