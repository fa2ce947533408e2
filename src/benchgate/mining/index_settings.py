"""Lend the user's package indexes, proxies and certificates to a build, which must not keep them."""

import os
import re
import shlex
from pathlib import Path

from benchgate.mining.docker import PROXY_VARIABLES
from benchgate.util import secrets

FOLDER = "/run/benchgate"
"""Lives in memory, so that it is in no image."""
CERTIFICATES = f"{FOLDER}/certificates.pem"
_INDEXES = """
    PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_DEFAULT_INDEX UV_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL GOPROXY
    GOSUMDB GONOSUMDB NPM_CONFIG_REGISTRY npm_config_registry
"""
_UV_NAMES = {"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}
_CERTIFICATE_VARIABLES = """
    SSL_CERT_FILE REQUESTS_CA_BUNDLE PIP_CERT CURL_CA_BUNDLE CARGO_HTTP_CAINFO GIT_SSL_CAINFO
    NODE_EXTRA_CA_CERTS
"""
_CACHES = {"UV_NO_CACHE": "1", "PIP_NO_CACHE_DIR": "1", "NPM_CONFIG_CACHE": "/tmp/benchgate/npm"}
"""A cache would remember the index."""
_USER_INFO = re.compile(r"://(?:[^/\s:@]*:)?([^/\s@]+)@")


def certificates() -> bytes:
    named = (Path(os.environ.get(name, "")) for name in _CERTIFICATE_VARIABLES.split())
    return b"\n".join(path.read_bytes() for path in dict.fromkeys(named) if path.is_file())


def exports() -> str:
    """Return a line of shell that sets the variables. `$CREDENTIALS` lists what no file may keep."""
    settings = {
        name: os.environ[name] for name in (*_INDEXES.split(), *PROXY_VARIABLES) if os.environ.get(name)
    }
    for name, uv_name in _UV_NAMES.items():
        if name in settings:
            settings.setdefault(uv_name, settings[name])
    credentials = {
        secrets.remember(found) for value in settings.values() for found in _USER_INFO.findall(value)
    }
    # A short password would be found by chance, unless it is searched for as it stands in the address.
    settings["CREDENTIALS"] = " ".join(found if len(found) > 11 else f":{found}@" for found in credentials)
    if certificates():
        settings |= dict.fromkeys(_CERTIFICATE_VARIABLES.split(), CERTIFICATES)
    words = (f"{name}={' '.join(value.split())}" for name, value in (settings | _CACHES).items())
    return f"export {shlex.join(words)}\n"
