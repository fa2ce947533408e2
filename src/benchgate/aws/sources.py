"""Who a temporary rule admits. An address is taken from the connection's own path, never from a proxy."""

import ipaddress
import os
import socket

import httpx

from benchgate.aws.terms import Rule
from benchgate.errors import BadInput
from benchgate.spec.aws import Authority
from benchgate.util import processes

ADDRESS_ECHO = "https://checkip.amazonaws.com"
NARROWEST_PUBLIC, NARROWEST_PRIVATE = 24, 16
_PRIVATE = [
    ipaddress.IPv4Network(text) for text in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
]


def public_address(setting: str) -> tuple[str, str]:
    """Return this machine's /32 as AWS sees it, and how we know.

    SSH and the router's TLS use no HTTP proxy.
    """
    url = os.environ.get("BENCHGATE_ADDRESS_URL") or ADDRESS_ECHO
    try:
        message = httpx.get(url, trust_env=False, timeout=10).raise_for_status().text.strip()
        return f"{ipaddress.IPv4Address(message)}/32", f"as {url} sees a direct connection, with no proxy"
    except (httpx.HTTPError, ValueError):
        raise BadInput(
            f"{url} gave no IPv4 address over a direct connection, and a proxy's would be the wrong one. "
            f"Give this machine's address as `{setting}.source`."
        ) from None


def private_address(towards: str, setting: str) -> tuple[str, str]:
    """Connecting a datagram socket sends nothing. It only asks the routing table."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((towards, 22))
        except OSError:
            raise BadInput(f"This machine has no route to {towards}. Give `{setting}.source`.") from None
        return f"{probe.getsockname()[0]}/32", "this machine's address on its route to the subnet"


def ssh_relay(destination: str) -> str | None:
    """Return what the user's SSH configuration would put between us and `destination`.

    Nothing is connected.
    """
    for line in processes.run(["ssh", "-G", "--", destination], timeout=20).stdout.splitlines():
        if line.startswith(("proxyjump ", "proxycommand ")) and line.split()[1] != "none":
            return line.split()[0].replace("proxyj", "ProxyJ").replace("proxyc", "ProxyC")
    return None


def operator_path() -> str:
    """Return how the person reaches the machine that Harbor runs on. No rule is ever made from this."""
    if client := os.environ.get("SSH_CONNECTION", "").partition(" ")[0]:
        return f"your SSH session from {client}, which this run leaves as it is"
    return "none; Harbor runs where benchgate does"


def checked(rule: Rule, spec: Authority, setting: str, *, public: bool, narrowest: int | None = None) -> Rule:
    """Return the rule, if it can work and is narrow; or as a deviation, if the spec makes it one."""
    if rule.source.startswith("sg-"):
        if public:
            raise BadInput(
                f"`{setting}.source`: a security-group reference does not cover traffic to a public address. "
                "Give the address that the connection comes from, as a /32."
            )
        return rule
    network = ipaddress.IPv4Network(rule.source)
    private = any(network.subnet_of(block) for block in _PRIVATE)
    if public and private:
        raise BadInput(f"`{setting}.source`: a public address never sees traffic from {network}.")
    narrowest = narrowest or (NARROWEST_PRIVATE if private else NARROWEST_PUBLIC)
    if network.prefixlen >= narrowest:
        return rule
    if not spec.allow_wide:
        raise BadInput(
            f"`{setting}.source`: {network} is wider than /{narrowest}. Narrow it, "
            "or make it a deviation with `allow_wide: {reason: TEXT, minutes: N}`."
        )
    purpose = f"{rule.purpose} (deviation: {spec.allow_wide.reason})"
    return rule.model_copy(update={"minutes": spec.allow_wide.minutes, "purpose": purpose})
