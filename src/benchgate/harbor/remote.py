"""What a cell needs when its sandboxes are on other machines: an end to each, and a private way back."""

import ipaddress
from contextlib import suppress
from dataclasses import dataclass, field

from benchgate.errors import BadInput
from benchgate.harbor import ec2, lifetimes
from benchgate.router import probe
from benchgate.util import trees
from benchgate.util.files import Json

_REMEDY = "Use a private address or a VPN, or put a TLS tunnel before the meter and give it as `meter.url`."


@dataclass(frozen=True)
class Sandboxes:
    config: Json
    """The job config, with what bounds the sandboxes."""
    lifetime: str | None = None
    per_trial: int | None = None
    """Set where a trial has more than one paid sandbox."""
    warnings: list[str] = field(default_factory=list)


def bounded(environment: str, config: Json, tasks: dict[str, Json]) -> Sandboxes:
    """Bound the life of a job's paid sandboxes. `tasks` holds each task's task.toml by its name."""
    lifetime = lifetimes.choose(environment, config, tasks)
    warnings = [lifetime.warning] if lifetime.warning else []
    if lifetime.options:
        config = trees.merge(config, {"environment": {"kwargs": lifetime.options}})
    if environment != "ec2" or not lifetime.text:
        return Sandboxes(config, lifetime.text, warnings=warnings)
    per_trial = 2 if any(map(lifetimes.verifies_apart, tasks.values())) else None
    return Sandboxes(ec2.self_ending(config, tasks), lifetime.text, per_trial, warnings)


def _scope(host: str) -> str | None:
    """Classify a host as `loopback`, `private` or `public`; None for a name that has no address here."""
    with suppress(ValueError):
        return "public" if ipaddress.ip_address(host).is_global else "private"
    with suppress(BadInput):
        return probe.exposure(f"//{host}")
    return None


def check_meter(listen: str, host: str, url: str | None, *, remote: bool) -> None:
    """Refuse a way to the meter on which strangers could read its token and the prompts.

    `host` is the name that agents use, and `remote` says whether they call from another machine.
    """
    in_clear = "so the meter's token and your prompts would travel in clear."
    if _scope(listen) == "public":
        raise BadInput(f"`meter.listen`: {listen} is public and has no TLS, {in_clear} {_REMEDY}")
    if url and url.lower().startswith("https://"):
        return
    setting, scope = "meter.url" if url else "meter.host", _scope(host)
    if scope == "public":
        raise BadInput(f"`{setting}`: {url or host} is public and has no TLS, {in_clear} {_REMEDY}")
    if scope is None and remote:
        raise BadInput(
            f"`{setting}`: {host} has no address on this machine, so it may be public, and it has no TLS. "
            f"{_REMEDY}"
        )
