"""What the meter must know of the server that it relays to."""

import re
from dataclasses import dataclass, field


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
    model_header: str | None = None
    """The header that names the model that served a call, where the body names only the alias asked for."""
    cost_header: str | None = None
    """The header with its own sum for a call. With one, a cost in the body is that sum too, and no bill."""
    free_paths: tuple[str, ...] = ()
    """What an agent may also POST to, since no provider charges for it."""
    lost_call: re.Pattern[str] | None = None
    """Matches the error in which it says that its provider's connection broke, perhaps after billed work."""
    url_has_version: bool = False
    """Whether its URL holds a version other than /v1, such as /v4, which then takes the place of /v1."""
    proxy: str | None = field(default=None, repr=False)
    """The HTTP proxy through which this machine reaches it."""

    def url(self, base: str, path: str) -> str:
        return base + (path.removeprefix("/v1") if self.url_has_version else path)


ROUTER = Peer()
