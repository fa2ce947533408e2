"""What the meter must know of the server that it relays to."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Peer:
    """The defaults describe BitRouter."""

    label: str = "router"
    """What messages call it."""
    is_router: bool = True
    """BitRouter rewrites a provider's usage, so only its record settles a call. Any other's reply does."""
    messages_key_header: str | None = None
    """The header in which it wants the key of a Messages call, if not as a bearer token."""
    names_models_freely: bool = False
    """Whether a reply may name its model in any way, without stopping the run."""


ROUTER = Peer()
