"""Secrets stay references until the moment of use."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchgate.errors import BadInput
from benchgate.util import plugins
from benchgate.util.trees import Place
from benchgate.util.userfiles import read_text

SCHEMES = ("env", "file", "block", "aws-secret", "aws-ssm")
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
"""`${NAME}` or `${NAME:-default}`, as Harbor and BitRouter write them."""

_SECRET_FIELD = re.compile(
    r"_KEY$|(?i:(^|[_-])((api|secret|access|private)[_-]?key|(?<!per_)token|secret|password|passwd"
    r"|authorization|custom_headers)$|^key$)"
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_NAMED_VALUE = re.compile(r"(?:^--?|[?&])([\w-]+)=([^&#\s]+)")
"""A parameter of a URL, or a flag with its value."""
_in_use: set[str] = set()


def _from_env(name: str) -> str:
    if name not in os.environ:
        raise BadInput(f"The environment variable {name} is not set. Export it, or name another source.")
    return os.environ[name]


readers: dict[str, Callable[[str], str]] = {
    "env": _from_env,
    "file": lambda name: read_text(Path(name), limit=1 << 16),
}
"""The schemes that need no server. Each other has an entry point, which is loaded when it is needed."""


def check_reference(reference: str) -> str:
    """Refuse anything but a reference, without repeating it: it may be the key itself."""
    scheme, _, name = (part.strip() for part in reference.partition(":"))
    scheme = scheme.lower()
    if scheme not in SCHEMES or not name or (scheme == "env" and not name.isidentifier()):
        raise ValueError(
            "this must name where the secret is kept, never hold it: "
            "env:NAME, file:PATH, block:NAME, aws-secret:ID or aws-ssm:NAME"
        )
    return f"{scheme}:{name}"


def resolve(reference: str) -> str:
    scheme, _, name = reference.partition(":")
    read = readers.get(scheme) or plugins.load("benchgate.secrets", scheme)
    value = read(name).strip()
    if not value or not value.isprintable():
        raise BadInput(f"The secret at {reference} is empty or is more than one line of text.")
    return remember(value)


def remember(value: str) -> str:
    """Note a secret that this process holds, so that `redact` can hide it."""
    if len(value) >= 6:
        _in_use.add(value)
    return value


def redact(text: str, also: str | None = None) -> str:
    """Hide each remembered secret, and `also` one that was too short-lived to remember."""
    for value in sorted(_in_use | {also} if also else _in_use, key=len, reverse=True):
        text = text.replace(value, "[redacted]")
    return _URL_PASSWORD.sub("://[redacted]@", text)


def redact_bytes(data: bytes) -> bytes:
    """Hide each remembered secret in a file's content. A short one may be a placeholder and a common word."""
    for value in sorted(_in_use, key=len, reverse=True):
        if len(value) >= 12:
            data = data.replace(value.encode(), b"[redacted]")
    return data


def redact_file(path: Path) -> None:
    """Redact a log in place, a piece at a time, since one line of it may be larger than memory."""
    draft, carried = path.with_name(f".{path.name}.redacted"), ""
    overlap = max(map(len, _in_use), default=0) + 1024  # a secret may lie across two pieces
    options: dict[str, Any] = {"encoding": "utf-8", "errors": "surrogateescape", "newline": ""}
    try:
        with path.open(**options) as source, draft.open("w", **options) as target:
            while piece := source.read(1 << 20):
                text = redact(carried + piece)
                target.write(text[:-overlap])
                carried = text[-overlap:]
            target.write(carried)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_secret_field(place: Place) -> bool:
    return bool(place) and bool(_SECRET_FIELD.search(str(place[-1])))


def inside(text: str) -> list[str]:
    """Return the secrets inside a URL or a flag: a password, and each value that is named as a key is."""
    passwords = [password for password in _URL_PASSWORD.findall(text) if not re.fullmatch("[a-z]+", password)]
    return passwords + _named_secrets(text)


def _named_secrets(text: str) -> list[str]:
    return [value for name, value in _NAMED_VALUE.findall(text) if is_secret_field((name,))]


def is_literal(place: Place, value: object) -> bool:
    """Say whether a config field holds a secret itself, where it should hold `${NAME}`."""
    if not isinstance(value, str):
        return False
    if password := _URL_PASSWORD.search(value):
        return not VARIABLE.fullmatch(password[1])
    written = VARIABLE.sub(lambda match: match[2] or "", value).removeprefix("Bearer").strip()
    is_url_or_flag = re.fullmatch(r"(https?://|postgres(ql)?://|-)\S+", written)
    if is_url_or_flag and _named_secrets(written):
        return True
    return is_secret_field(place) and bool(written)
