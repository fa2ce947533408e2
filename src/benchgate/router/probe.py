"""Free questions to a running router: is it up, is it locked, and where would it send a request?"""

import ipaddress
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from benchgate.errors import BadInput
from benchgate.router import reach
from benchgate.router.binary import Binary
from benchgate.util import secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

_KEY_CHECK = "/v1/evals/status"
"""Needs a key, calls no model, and leaves no record."""


def _status(url: str, key: str | None = None) -> int | None:
    headers = {"authorization": f"Bearer {key}"} if key else {}
    has_tls = url.lower().startswith("https")
    try:
        return httpx.get(url, headers=headers, timeout=5, trust_env=False, verify=has_tls).status_code
    except (httpx.HTTPError, httpx.InvalidURL):
        return None


def is_up(url: str, health_path: str = "/health") -> bool:
    return _status(url + health_path) is not None


def is_healthy_and_locked(url: str, key: str) -> bool:
    """Say whether the router refuses a request that has no key, and takes this one."""
    result = _status(url + "/health"), _status(url + _KEY_CHECK), _status(url + _KEY_CHECK, key)
    return result == (200, 401, 200)


def exposure(url: str) -> str:
    """Classify a URL as `loopback`, `private` or `public`, by the widest address that the host's name has."""
    host = urlsplit(url).hostname or ""
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):
        raise BadInput(f"The endpoint's host {host} has no address. Check `endpoint.url`.") from None
    addresses = [ipaddress.ip_address(str(info[4][0]).partition("%")[0]) for info in found]
    if all(address.is_loopback for address in addresses):
        return "loopback"
    return "public" if any(address.is_global for address in addresses) else "private"


def is_loopback(url: str) -> bool:
    return is_loopback_host(urlsplit(url).hostname or "")


def is_loopback_host(host: str) -> bool:
    """Say whether a host is loopback.

    Only its spelling counts, since an answer from DNS could change between the check and the use.
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_not_cloud(url: str) -> None:
    if (urlsplit(url).hostname or "").split(".")[-2:] == ["bitrouter", "ai"]:
        raise BadInput(
            f"{url} is BitRouter Cloud, whose routing and records benchgate cannot read. "
            "Use it as a provider instead: `endpoint: {launch: local}`, BITROUTER_API_KEY in the "
            "environment, and routes such as `bitrouter:anthropic/claude-opus-5`."
        )


def check_exposure(url: str, scope: str, restricted_to: list[str], has_key: bool) -> None:
    """Refuse, before anything is sent, an endpoint that strangers could read or spend through."""
    if scope == "public" and not url.lower().startswith("https://"):
        raise BadInput(
            f"{url} is public and has no TLS, so its key and your "
            "prompts would travel in clear. Use https, or a tunnel or VPN."
        )
    if scope == "public" and not restricted_to:
        raise BadInput(
            f"{url} is public. Restrict its sources in its firewall, "
            "and list them as `endpoint.restricted_to`."
        )
    for source in restricted_to:
        try:
            network = ipaddress.ip_network(source, strict=False)
        except ValueError:
            raise BadInput(
                f"`endpoint.restricted_to`: `{source}` is not an address range, such as 203.0.113.7/32."
            ) from None
        if network.prefixlen < (16 if network.version == 4 else 48):
            raise BadInput(f"`endpoint.restricted_to`: {source} is too wide to count as a restriction.")
    if scope != "loopback" and not has_key:
        raise BadInput(
            f"{url} is not on this machine, so it needs inbound authentication. Give `endpoint.key`."
        )


def health(url: str, key_reference: str | None, *, remote: bool) -> str:
    """Health and authentication in a few words, or why this endpoint cannot be used.

    The key is tried only on loopback. Nobody has yet approved sending it anywhere else.
    """
    if key_reference:
        secrets.resolve(key_reference)
    alive = _status(url + "/health")
    if alive is None:
        if remote:
            raise BadInput(
                f"Nothing answers at {url}, or its certificate is not trusted, "
                "so its authentication cannot be verified."
            )
        return "not answering"
    locked = _status(url + _KEY_CHECK) in (401, 403)
    if remote and not locked:
        raise BadInput(
            f"{url} did not refuse a request that had no key. Set `server.skip_auth: false` on the router."
        )
    state = "healthy" if alive == 200 else f"answers /health with {alive}"
    if locked and key_reference and not is_loopback(url):
        return f"{state}, asks for a key"
    if locked:
        check_key(url, key_reference)
    return f"{state}, {'key accepted' if locked else 'authentication off or unverified'}"


def check_key(url: str, key_reference: str | None) -> None:
    if _status(url + _KEY_CHECK, key_reference and secrets.resolve(key_reference)) in (401, 403):
        cause = f"rejects the key at {key_reference}" if key_reference else "needs a key"
        raise BadInput(f"The router at {url} {cause}. Check `endpoint.key`.")


def attest(binary: Binary, config_path: str, url: str, env: Mapping[str, str]) -> str | None:
    """Return the version of the daemon at `url`, if it confirms that it runs this very config."""
    try:
        status = binary.ask("status", "-c", config_path, env=env)
    except BadInput:
        return None
    if not status.get("running"):
        return None
    wrapped = len(binary.command) > 1  # a container or another host maps ports as it likes
    same_port = str(status.get("listen")).rpartition(":")[2] == str(urlsplit(url).port)
    if not wrapped and not (same_port and exposure(url) == "loopback"):
        return None
    if dig(status, "config_state", "running") != "in_sync":
        raise BadInput(
            f"The router at {url} does not run {config_path} as it is now. Restart or reload the router."
        )
    return str(status.get("daemon_version") or binary.version)


type Asker = Callable[[str, str], Json]
"""Puts `route` or `policy`, and a name, to a running router."""


def asker(binary: Binary, config_path: str | Path, env: Mapping[str, str]) -> Asker:
    commands = {"route": ["route"], "policy": ["policy", "show"]}
    return lambda verb, name: binary.ask(*commands[verb], "-c", config_path, "--", name, env=env)


def chains(ask: Asker, entry: str) -> list[list[list[str]]]:
    """Return every (provider, model) chain that the running router has for `entry`."""

    def route(name: str) -> dict[str, object]:
        answer = ask("route", name)
        if answer.get("resolved_via") != "live":
            raise BadInput(f"The router did not answer for `{name}` itself. Is it running?")
        return answer

    answers = [first := route(entry)]
    if policy := first.get("bound_policy"):
        tiers = reach.tier_models(dig(ask("policy", str(policy)), "policy") or {})
        candidates = dig(first, "candidate_models") or []
        if dropped := [model for model in tiers if model not in candidates]:
            raise BadInput(
                f"The router cannot reach {', '.join(dropped)}, "
                f"which the policy `{policy}` uses. Is a key or login missing?"
            )
        answers = [route(model) for model in dict.fromkeys([*candidates, str(first["effective_model"])])]
    result = [
        [[hop["provider"], hop["service_id"]] for hop in dig(answer, "provider_chain") or []]
        for answer in answers
    ]
    if not all(result):
        raise BadInput(f"The router has no provider for `{entry}`. Is a key or login missing?")
    return result
