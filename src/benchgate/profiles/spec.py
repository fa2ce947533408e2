"""The parts of a spec that say who answers, and through which backend."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from benchgate.errors import suggest
from benchgate.profiles.profile import Settings
from benchgate.router.spec import Endpoint, Routed
from benchgate.spec.fields import Command, Count, Dollars, Reference, Section, Text, Url, Word, not_bool
from benchgate.util.files import Json

BACKENDS = ("router", "router-tools", "research", "bridge", "sandbox")
TIMEOUT_SECONDS = 600
NO_SEARCH = ("off", "none", "default", "false")


def _backend(value: str) -> str:
    if value not in BACKENDS:
        raise ValueError(
            f"there is no such backend.{suggest(value, BACKENDS)} There are {', '.join(BACKENDS)}"
        )
    return value


def _provider(value: object) -> object:
    return None if str(value).strip().lower() in NO_SEARCH else value


class Search(Section):
    """A search service. BitRouter has no search route, so this is an endpoint of its own."""

    url: Url
    """The base to which /search is added."""
    key: Reference | None = None
    price_usd: Dollars
    """For one search."""
    fetch_price_usd: Dollars | None = None
    """For one page. By default, as a search."""
    results: Count = 5
    pages: Annotated[int, Field(ge=0), BeforeValidator(not_bool)] = 3
    """How many of the top results a research shot fetches."""


class Bridge(Section):
    url: Url | None = None
    """By default CLI_BRIDGE_URL, or else BRIDGE_URL."""
    key: Reference | None = None
    """By default CLI_BRIDGE_BEARER, or else BRIDGE_BEARER."""
    max_turn_usd: Dollars | None = None
    """What to reserve for each turn. By default, a full context for each of the profile's `max_turns`."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"url": value}


class Sandbox(Section):
    environment: Annotated[Text, Word] | None = None
    image: Text | None = None
    agent_version: Text | None = None
    command: Command | None = None
    """How to launch Harbor."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"environment": value}


class Actor(Section):
    """Whoever is asked: a cell, a judge, an author."""

    backend: Annotated[Text, Word, AfterValidator(_backend)] = "router"
    route: Text | None = None
    """A key of `routes`. By default the one of the actor's own name, or else the first."""
    search: Annotated[Text | None, BeforeValidator(_provider)] = None
    """The search provider."""
    sandbox: Sandbox | None = None
    profile: Settings = Field(default_factory=Settings)

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"route": value}

    def over(self, defaults: Json) -> Self:
        """Copy the actor with these profile fields wherever the user gave none."""
        return self.model_copy(update={"profile": Settings.model_validate(defaults | self.profile.given())})

    @model_validator(mode="after")
    def _fits_backend(self) -> Self:
        if self.search and self.backend in ("bridge", "sandbox"):
            raise ValueError(f"`backend: {self.backend}` cannot pin a `search` provider")
        if self.backend == "router-tools" and not self.search:
            raise ValueError("`backend: router-tools` needs a `search` provider")
        if self.route and self.backend == "bridge":
            raise ValueError("a bridge does not use the router, so it takes no `route`")
        if self.sandbox and self.backend != "sandbox":
            raise ValueError("`sandbox` goes with `backend: sandbox`")
        return self


class Profiled(Routed):
    """A spec whose models are exact profiles."""

    endpoint: Endpoint | None = None  # type: ignore[assignment]
    """Not needed when every actor uses the bridge."""
    search: Search | None = None
    bridge: Bridge = Field(default_factory=Bridge)

    @classmethod
    def missing(cls, data: dict[str, Any]) -> dict[str, str]:
        """List the choices that are left open.

        Whether `endpoint` is needed depends on the actors, so planning asks for it.
        """
        return {name: hint for name, hint in super().missing(data).items() if name != "endpoint"}
