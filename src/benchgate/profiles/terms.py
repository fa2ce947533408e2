"""The profiles' part of a plan's terms. A workload's terms extend `ActorTerms`."""

from pydantic import BaseModel

from benchgate.harbor.terms import Cell, Launcher
from benchgate.meter.pricing import Bounds, Reach
from benchgate.profiles.profile import Profile
from benchgate.profiles.spec import Bridge, Search
from benchgate.router.terms import Routers
from benchgate.runs.installs import Install
from benchgate.runs.plan import Terms
from benchgate.util import money
from benchgate.util.files import Json


class ResolvedActor(BaseModel):
    """An actor, resolved: one exact profile on one backend."""

    backend: str
    profile: Profile
    digest: str
    reach: Reach
    route: str | None = None
    """None on the bridge."""
    search: str | None = None
    max_turn_usd: float | None = None
    harbor: Launcher | None = None
    job: Cell | None = None
    """In a sandbox: the agent and environment of each Harbor job."""

    @property
    def converses(self) -> bool:
        """Whether one answer takes several requests to the router, each with those before it."""
        return self.backend in ("router-tools", "sandbox")

    def worst(self, prompt_bytes: int | None = None) -> tuple[int, int]:
        """Return the most tokens and micro-dollars of one call with a prompt of at most this size."""
        profile = self.profile
        if self.backend == "bridge":
            tokens, cost = self.reach.worst(Bounds())
            turns = profile.max_turns or 1
            most = turns * cost if self.max_turn_usd is None else money.micro(self.max_turn_usd)
            return turns * tokens, most
        if prompt_bytes is None or self.backend == "sandbox" or self.search:
            return self.reach.worst(Bounds(None, profile.max_tokens))
        return self.reach.worst(Bounds(prompt_bytes + len(profile.model_dump_json()), profile.max_tokens))


class ActorTerms(Terms):
    routers: Routers
    installs: list[Install]
    seats: dict[str, ResolvedActor]
    search: Search | None = None
    bridge: Bridge | None = None
    notify: str | None = None

    @property
    def simulated(self) -> bool:
        return self.routers.simulated

    @property
    def is_priced(self) -> bool:
        """Whether every seat has a worst case in dollars."""
        by_tokens = (actor for actor in self.seats.values() if actor.max_turn_usd is None)
        return all(target.rates for actor in by_tokens for target in actor.reach.serving)

    @property
    def configs(self) -> Json:
        """For the report: each profile in the form that is hashed, and each routing config."""
        profiles = {
            f"Profile of {name}: {actor.digest}": actor.profile.canonical()
            for name, actor in self.seats.items()
        }
        routings = self.routers.routings.values()
        return profiles | {f"Routing config: {r.origin}": r.config.main for r in routings if r.config}

    @property
    def reachable(self) -> list[str]:
        return sorted({target.model for actor in self.seats.values() for target in actor.reach.targets})
