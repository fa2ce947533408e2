"""The questions of `benchgate init` about a router on AWS."""

import re
from collections.abc import Callable

from benchgate.util.files import Json

_QUESTIONS = {
    "account": ("AWS account, as twelve digits", None),
    "region": ("AWS region", None),
    "profile": ("AWS profile, or environment for whatever credentials boto3 finds", "default"),
    "subnet": ("Subnet for the router's host, with NAT or an internet gateway", None),
}
_KEYS = "Where the host reads each provider key, as VARIABLE=aws-secret:NAME, with commas (empty for none)"
_KEY = re.compile(r"\s*([A-Za-z_]\w*)\s*=\s*(aws-(?:secret|ssm):\S+)\s*")


def endpoint(ask: Callable[[str, str | None], str | None]) -> Json | None:
    """Return the spec's `endpoint`, or None if an answer that it needs is missing."""
    host = {key: ask(question, default) for key, (question, default) in _QUESTIONS.items()}
    question, credentials = _KEYS, {}
    while answer := ask(question, None):
        matches = [_KEY.fullmatch(item) for item in answer.split(",")]
        if all(matches):
            credentials = {item[1]: item[2] for item in matches if item}
            break
        question = "Name where each key is kept, never the key: VARIABLE=aws-secret:NAME. Try again"
    if not all(host.values()):
        return None
    return {"aws": host} | ({"credentials": credentials} if credentials else {})
