"""Refuse credentials that will end before a run does, since its clean-up needs them most."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import botocore.session
from botocore.exceptions import SSOTokenLoadError
from botocore.utils import JSONFileCache, SSOTokenLoader, parse_timestamp

from benchgate.errors import BadInput
from benchgate.spec.aws import ENVIRONMENT
from benchgate.util.files import Json

CLEAN_UP = timedelta(minutes=10)
_VARIABLES = ("AWS_CREDENTIAL_EXPIRATION", "AWS_SESSION_EXPIRATION")
_KEYS = ("expiration", "aws_expiration", "aws_session_expiration", "x_security_token_expires")
"""Where the tools that write temporary keys into a profile note their end."""


def _first_time(texts: list[str | None]) -> datetime | None:
    for text in filter(None, texts):
        with suppress(ValueError, RuntimeError):
            return parse_timestamp(text).astimezone(UTC)  # type: ignore[no-any-return]
    return None


def _of_environment() -> tuple[bool, datetime | None]:
    temporary = bool(os.environ.get("AWS_SESSION_TOKEN"))
    return temporary, _first_time([os.environ.get(name) for name in _VARIABLES]) if temporary else None


def _of_login(profile: Json, config: Json) -> datetime | None:
    """Find when a login ends.

    A login to IAM Identity Center that can be refreshed has no end that this machine knows.
    """
    name = profile.get("sso_session")
    url = config.get("sso_sessions", {}).get(name, profile).get("sso_start_url")
    with suppress(SSOTokenLoadError):
        token = SSOTokenLoader(JSONFileCache(str(Path.home() / ".aws/sso/cache")))(url, session_name=name)
        return None if name and token.get("refreshToken") else _first_time([token["expiresAt"]])
    return None


def _end(name: str | None) -> tuple[bool, datetime | None]:
    """Say whether the credentials at the root of a profile's chain of roles end for good; and when, if known.

    Those of a role, an instance or a `credential_process` are renewed, so their own end does not count.
    """
    if name in (None, ENVIRONMENT) and os.environ.get("AWS_ACCESS_KEY_ID"):
        return _of_environment()
    session = botocore.session.Session(profile=None if name == ENVIRONMENT else name)
    profiles, profile = session.full_config["profiles"], session.get_scoped_config()
    for _ in profiles:  # a profile may be its own source
        if "role_arn" in profile:
            profile = profiles.get(profile.get("source_profile"), profile)
    if profile.get("credential_source") == "Environment":
        return _of_environment()
    if "sso_session" in profile or "sso_start_url" in profile:
        return True, _of_login(profile, session.full_config)
    if "aws_session_token" in profile:
        return True, _first_time([profile.get(key) for key in _KEYS])
    return False, None


def check(profile: str | None, deadline: datetime, whose: str) -> list[str]:
    """Check the credentials.

    Raises if they are known to end too soon. Returns a warning if they end at a time that is not known.
    """
    temporary, end = _end(profile)
    if end and end < deadline + CLEAN_UP:
        raise BadInput(
            f"{whose} expire at {end:%Y-%m-%d %H:%M} UTC, but the run and its clean-up may need them until "
            f"{deadline + CLEAN_UP:%Y-%m-%d %H:%M} UTC. Renew them, lower `hours`, or use a profile that "
            "renews itself."
        )
    if temporary and not end:
        return [f"{whose} are temporary, and their end is not known. If it comes first, clean-up will fail."]
    return []
