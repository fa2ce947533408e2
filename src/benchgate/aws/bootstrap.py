"""The host's user data, and what its console says back. Neither holds a secret."""

import base64
import gzip
import hashlib
import json
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from benchgate.aws import host
from benchgate.aws.policies import Secret
from benchgate.errors import BenchgateError
from benchgate.router import credentials, launch
from benchgate.router.release import Archive
from benchgate.router.terms import Routers
from benchgate.spec.aws import Aws
from benchgate.util import files, processes
from benchgate.util.files import Json

MAX_BYTES = 16_384
"""EC2's limit, which counts the compressed bytes."""
FIRST_PORT = 14356

_SCRIPT = """\
#!/bin/sh
# The deadline comes first, so that it holds even if all the rest fails. Shutting down terminates the host.
minutes=$(( ({deadline} - $(date +%s)) / 60 ))
[ "$minutes" -gt 0 ] || exec shutdown -h now
shutdown -h "+$minutes" || exec shutdown -h now
set -e
again=/var/lib/cloud/scripts/per-boot/benchgate
[ -e $again ] || install -D -m 700 "$0" $again
mkdir -p {home}
cd {home}
rm -f ./*/*.sock ./*/*.pid
cat > settings.json <<'END_OF_SETTINGS'
{settings}
END_OF_SETTINGS
cat > host.py <<'END_OF_PROGRAM'
{program}
END_OF_PROGRAM
setsid python3 host.py settings.json < /dev/null >> host.log 2>&1 &
"""


def settings(spec: Aws, archive: Archive, secrets: Mapping[str, str], terms: Routers) -> Json:
    routers = {}
    for port, (key, routing) in enumerate(terms.routings.items(), FIRST_PORT):
        assert routing.config
        routes = terms.routes_of(key)
        work = host.HOME / key
        patch = launch.deployment(routing.config, work, f"127.0.0.1:{port}", f"sqlite://{work}/bitrouter.db")
        routers[key] = {
            "port": port,
            "files": routing.config.texts(patch) | launch.key_policies(routes),
            "policies": {route.name: launch.policy_id(number) for number, route in enumerate(routes)},
            "env": credentials.placeholders(routing.config) | processes.QUIET | {"NO_COLOR": "1"},
        }
    places = {variable: Secret.of(reference, spec) for variable, reference in secrets.items()}
    return {
        "archive": archive.model_dump(),
        "secrets": {variable: [at.service, at.name, at.region, at.key] for variable, at in places.items()},
        "routers": routers,
        "listen": "127.0.0.1" if spec.access == "ssm" else "0.0.0.0",
        "port": spec.port,
    }


def digest(wanted: Json) -> str:
    return files.digest([wanted, _program()])


def _program() -> str:
    return Path(host.__file__).read_text()


def user_data(wanted: Json, token: str, deadline: datetime) -> bytes:
    script = _SCRIPT.format(
        deadline=int(deadline.timestamp()),
        home=host.HOME,
        settings=json.dumps(wanted | {"token_sha256": hashlib.sha256(token.encode()).hexdigest()}),
        program=_program(),
    )
    return gzip.compress(script.encode(), mtime=0)


def without_certificate(console: str) -> str:
    """Remove the certificate from a console's output.

    For the run's log, where an audit would take it for a secret.
    """
    return re.sub(r"(benchgate-host: certificate) \S+", r"\1", console)


def certificate(console: str) -> str | None:
    """Return the certificate that the host has announced, as PEM; or None while it is still starting."""
    if failed := re.search(r"benchgate-host: failed (.*?)(?: \.)?\r?$", console, re.MULTILINE):
        raise BenchgateError(f"The router's host could not start: {failed[1]}")
    for encoded in reversed(re.findall(r"benchgate-host: certificate ([\w+/=]+) \.", console)):
        with suppress(ValueError, ssl.SSLError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=base64.b64decode(encoded))
            return ssl.DER_cert_to_PEM_cert(base64.b64decode(encoded))
    return None
