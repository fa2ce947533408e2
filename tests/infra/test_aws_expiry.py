"""Credentials that end before a run does."""

import hashlib
import json
import os
from datetime import UTC, datetime, timedelta

import pytest

from benchgate.errors import BadInput
from benchgate.infra.aws import expiry
from benchgate.util import files

NOW = datetime.now(UTC)
KEYS = "aws_access_key_id = a\naws_secret_access_key = b\n"
ROLE = "role_arn = arn:aws:iam::123456789012:role/r\n"
SSO = "sso_session = org\n[sso-session org]\nsso_start_url = https://org.invalid/start\n"


def at(hours):
    return f"{NOW + timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}"


@pytest.fixture
def check(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def checked(config="", *, profile="p", login=None, **variables):
        files.write_text(tmp_path / ".aws/config", f"[profile p]\n{config}")
        if login:
            name = hashlib.sha1(b"org").hexdigest()
            files.write_text(
                tmp_path / f".aws/sso/cache/{name}.json", json.dumps({"accessToken": "t"} | login)
            )
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return expiry.check(profile, NOW + timedelta(hours=4), "They")

    return checked


def ending(hours):
    session = f"{KEYS}aws_session_token = t\nx_security_token_expires = {at(hours)}\n"
    variables = {"AWS_ACCESS_KEY_ID": "a", "AWS_SESSION_TOKEN": "t", "AWS_CREDENTIAL_EXPIRATION": at(hours)}
    return {
        "a profile": {"config": session},
        "a role's source": {"config": f"{ROLE}source_profile = q\n[profile q]\n{session}"},
        "the environment": {"profile": "environment", **variables},
        "a role from the environment": {"config": f"{ROLE}credential_source = Environment\n", **variables},
        "a login": {"config": SSO, "login": {"expiresAt": at(hours)}},
    }


@pytest.mark.parametrize("kind", ending(0))
def test_credentials_must_outlast_the_deadline_and_the_clean_up(check, kind):
    with pytest.raises(BadInput, match=r"They expire at .* may need them until"):
        check(**ending(4.1)[kind])
    assert check(**ending(4.2)[kind]) == []


@pytest.mark.parametrize(
    "config", [KEYS, f"{KEYS}{ROLE}source_profile = p\n", "credential_process = renew\n"]
)
def test_credentials_that_last_or_renew_pass_whatever_the_environment_holds(check, config):
    assert check(config, AWS_ACCESS_KEY_ID="a", AWS_SESSION_TOKEN="t", AWS_CREDENTIAL_EXPIRATION=at(1)) == []


@pytest.mark.parametrize(
    "given",
    [
        {"config": f"{KEYS}aws_session_token = t\n"},
        {"config": SSO, "login": {"expiresAt": at(1), "refreshToken": "r"}},
    ],
)
def test_an_end_that_is_not_known_gets_a_warning(check, given):
    [warning] = check(**given)
    assert "their end is not known" in warning
