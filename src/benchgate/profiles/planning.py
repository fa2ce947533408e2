"""The resolver: from a spec's actors to exact profiles on backends, and into words. It changes nothing."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from benchgate.errors import BadInput, Problems, suggest
from benchgate.harbor.sandbox import ON_THIS_MACHINE
from benchgate.meter import admission
from benchgate.meter.pricing import Reach, Target
from benchgate.profiles import backends, bridge, sandbox, search, turn
from benchgate.profiles.profile import ROUTER_HARNESS, ROUTER_PROVIDER, Profile
from benchgate.profiles.spec import Actor, Bridge, Profiled, Sandbox
from benchgate.profiles.terms import ActorTerms, ResolvedActor
from benchgate.router import describe, prices
from benchgate.router import inspect as routers
from benchgate.router.terms import Route, Routers
from benchgate.runs.plan import Budget, Row
from benchgate.spec.fields import as_url
from benchgate.util import money, secrets
from benchgate.util.files import Json
from benchgate.util.markup import count

NO_ENDPOINT = "endpoint is missing: {url: URL, key: env:NAME}, {launch: local} or {block: NAME}"
URL_VARIABLES = ("CLI_BRIDGE_URL", "BRIDGE_URL")
BEARER_VARIABLES = ("CLI_BRIDGE_BEARER", "BRIDGE_BEARER")


@dataclass
class ActorInspection:
    cast: ActorTerms
    router: routers.RouterInspection
    sandboxes: dict[str, str] = field(default_factory=dict)


def inspect_router(spec: Profiled) -> routers.RouterInspection:
    if spec.endpoint:
        return routers.inspect(spec)
    return routers.RouterInspection(Routers(kind="existing", routings={}, routes=[]), health="healthy")


def inspect(
    spec: Profiled, actors: Mapping[str, Actor], router: routers.RouterInspection | None = None
) -> ActorInspection:
    router, problems = router or inspect_router(spec), Problems()
    cast = ActorTerms(routers=router.terms, installs=router.installs, seats={}, notify=spec.notify)
    found = ActorInspection(cast, router)
    if any(actor.backend == "bridge" for actor in actors.values()):
        with problems.collecting():
            cast.bridge = _bridge(spec.bridge)
    if any(actor.search for actor in actors.values()):
        cast.search = spec.search
        if not spec.search:
            problems.append(
                "search is missing: {url: URL, key: env:NAME, price_usd: N}. "
                "BitRouter has no search route, so a search provider needs an endpoint of its own."
            )
    for service in (cast.bridge, cast.search):
        with problems.collecting():
            if service and service.key and not secrets.resolve(service.key).isascii():
                raise BadInput(f"The secret at {service.key} is not ASCII, so no header can carry it.")
    for name, actor in actors.items():
        try:
            cast.seats[name] = resolve(name, actor, spec, found)
        except BadInput as error:
            problems.append(f"{name}: {error}")
    problems.check()
    return found


def _bridge(spec: Bridge) -> Bridge:
    """No address is assumed, and the router's key is never lent to a bridge."""
    address, bearer = (
        next((name for name in names if os.environ.get(name, "").strip()), None)
        for names in (URL_VARIABLES, BEARER_VARIABLES)
    )
    Problems(
        f"The CLI bridge has no {what}. Export {' or '.join(names)}, or set `bridge.{key}`."
        for what, names, key, given in (
            ("URL", URL_VARIABLES, "url", spec.url or address),
            ("bearer", BEARER_VARIABLES, "key", spec.key or bearer),
        )
        if not given
    ).check()
    try:
        url = spec.url or as_url(os.environ[str(address)].strip())
    except ValueError as error:
        raise BadInput(f"{address}: {error}.") from None
    return spec.model_copy(update={"url": url.removesuffix("/v1"), "key": spec.key or f"env:{bearer}"})


def resolve(name: str, actor: Actor, spec: Profiled, found: ActorInspection) -> ResolvedActor:
    """The one place that gives an actor its backend, and refuses what that backend cannot carry."""
    backend = "router-tools" if actor.backend == "router" and actor.search else actor.backend
    given = actor.profile.given()
    if backend == "bridge":
        profile = _profile(given)
        bridge.check(profile)
        target = Target(provider=profile.provider, model=profile.model, wire_name=bridge.model_of(profile))
        priced = prices.applied(Reach(chains=((target,),)), spec.prices)
        most = spec.bridge.max_turn_usd
        return ResolvedActor(
            backend=backend, profile=profile, digest=profile.digest, reach=priced, max_turn_usd=most
        )

    route = _route(name, actor, found.cast.routers)
    ours: Json = {"provider": ROUTER_PROVIDER, "model": route.entry}
    ours |= {} if backend == "sandbox" else {"harness": ROUTER_HARNESS}
    ours |= {"tools": {"web_search": True}} if backend == "router-tools" else {}
    profile = _profile(ours | given)
    if profile.model != route.entry:
        raise BadInput(
            f"The profile's model is `{profile.model}`, but its route asks for `{route.entry}`. "
            "Give that model a route of its own under `routes`."
        )
    seat = ResolvedActor(
        backend=backend,
        profile=profile,
        digest=profile.digest,
        reach=route.reach,
        route=route.name,
        search=actor.search,
    )
    if backend == "sandbox":
        assert spec.endpoint
        seat.harbor, seat.job, found.sandboxes[name] = sandbox.inspect(
            profile, actor.sandbox or Sandbox(), spec.endpoint
        )
    elif backend == "router-tools":
        turn.check(backends.one_turn_of(profile), [backends.WEB_SEARCH])
    else:
        turn.check(profile)
    translated = [t.name for t in route.reach.serving if t.protocols and "chat" not in t.protocols]
    if translated and (dropped := [key for key in ("seed", "extra_body") if key in profile.behaviour]):
        raise BadInput(
            f"{translated[0]} does not speak Chat Completions, and BitRouter would drop "
            f"the profile's `{dropped[0]}` in translation. Remove it."
        )
    return seat


def _profile(fields: Json) -> Profile:
    if missing := [f"`{name}`" for name in ("harness", "provider", "model") if not fields.get(name)]:
        raise BadInput(f"The profile needs {' and '.join(missing)}.")
    return Profile.model_validate(fields)


def _route(name: str, actor: Actor, terms: Routers) -> Route:
    if not terms.routes:
        raise BadInput(NO_ENDPOINT)
    routes = {route.name: route for route in terms.routes}
    if actor.route and actor.route not in routes:
        raise BadInput(f"`{actor.route}` is not a key of `routes`.{suggest(actor.route, routes)}")
    by_model = (route for route in terms.routes if route.entry == actor.profile.model)
    return routes.get(actor.route or name) or next(by_model, terms.routes[0])


def headroom(cast: ActorTerms, prompt_bytes: int | None = None) -> tuple[int, int]:
    """Tokens and micro-dollars of the dearest single call. Calls beyond one wait for room."""
    worst = [seat.worst(prompt_bytes) for seat in cast.seats.values()]
    return max(tokens for tokens, _ in worst), max(cost for _, cost in worst)


def problems(
    cast: ActorTerms, budget: Budget, prompt_bytes: int | None = None, at_once: int = 1
) -> list[str]:
    """An agent in a sandbox is on a clock and cannot wait, so it needs room for `at_once` calls."""
    capped_by_price = [seat.reach for seat in cast.seats.values() if seat.max_turn_usd is None]
    tokens, cost = headroom(cast, prompt_bytes)
    if any(seat.job for seat in cast.seats.values()):
        return admission.problems(capped_by_price, budget, (at_once * tokens, at_once * cost))
    found = admission.problems(capped_by_price, budget, (0, 0))
    remedy = "Raise it, or set `max_tokens` in the profile and `context_tokens` under `prices`."
    if cost > budget.ceiling:
        ceiling = money.show(budget.ceiling)
        found.append(
            f"The ceiling of {ceiling} is below the {money.show(cost)} that one call could cost. {remedy}"
        )
    if budget.tokens is not None and tokens > budget.tokens:
        found.append(f"`limits.tokens` is below the {tokens:,} that one call could use. {remedy}")
    return found


def rows(found: ActorInspection) -> Iterator[Row]:
    cast = found.cast
    for name, seat in cast.seats.items():
        yield Row("actor", "Profile", f"{name}: {_seat(seat)}")
    if service := cast.search:
        yield Row(
            "actor",
            "Search",
            f"{service.url}, key from {service.key or 'nowhere'}; "
            f"{money.show_usd(service.price_usd)} a search "
            f"and {money.show_usd(search.fetch_price(service))} a page, inside the ceiling. A research shot "
            f"takes {count(service.results, 'result')} and {count(service.pages, 'page')}. "
            "The service is sent the questions.",
        )
    if cast.bridge:
        yield Row(
            "actor",
            "Bridge",
            f"{cast.bridge.url}, bearer from {cast.bridge.key}. Its CLIs run on the bridge's host.",
        )
    for name, state in found.sandboxes.items():
        job, harbor = cast.seats[name].job, cast.seats[name].harbor
        assert job and harbor
        yield Row(
            "setup",
            "Sandbox",
            f"{name}: {job.agent.name} {job.agent.version}, one job of Harbor {harbor.version} "
            f"for each answer; {job.environment}: {state}",
        )
    if cast.routers.routes:
        yield from describe.rows(cast.routers, found.router)


def _seat(seat: ResolvedActor) -> str:
    profile = seat.profile
    where = f"route {seat.route}" if seat.route else f"up to {money.show(seat.worst()[1])} a turn"
    searching = (
        f", search by {seat.search}" if seat.search else (", no search" if seat.backend == "research" else "")
    )
    shown = {name: json.dumps(value, ensure_ascii=False) for name, value in profile.behaviour.items()}
    settings = "".join(
        f"; {name} {text[:57] + '...' if len(text) > 60 else text}" for name, text in shown.items()
    )
    identity = f"{profile.harness}/{profile.provider}/{profile.model}"
    return f"{seat.digest[:19]}, {identity} on {seat.backend} ({where}{searching}){settings}"


def uncovered(cast: ActorTerms) -> list[str]:
    """Spend that the ceiling cannot see."""
    lines = describe.unrecorded(cast.routers)
    if cast.bridge:
        lines.append(
            "A bridge's CLI makes its own calls. Their cost is known only when its turn ends, "
            "and a turn that passes its reservation stops the run."
        )
    remote = {seat.job.environment for seat in cast.seats.values() if seat.job} - set(ON_THIS_MACHINE)
    return lines + [f"Sandboxes on {name} are billed by their provider." for name in sorted(remote)]


def overrun(cast: ActorTerms, at_once: int) -> str:
    """A sentence for the plan's Ceiling row, where a bridge makes the ceiling less than firm."""
    if not cast.bridge:
        return ""
    return (
        " But nothing here limits what a bridge turn costs: the ceiling can be passed by whatever "
        f"{'one turn costs' if at_once == 1 else f'{at_once} turns cost'} above the reservation."
    )


def real_money(cast: ActorTerms) -> list[str]:
    """What is not simulated in a run that is called so."""
    services = {"search service": cast.search, "bridge": cast.bridge}
    return [
        f"Only the router's models are simulated. What the {name} bills is real money."
        for name, service in services.items()
        if service and cast.simulated
    ]


def warnings(spec: Profiled, found: ActorInspection) -> Iterator[str]:
    cast = found.cast
    yield from real_money(cast)
    bridged = [target for seat in cast.seats.values() if not seat.route for target in seat.reach.targets]
    routed = {
        name: price for name, price in spec.prices.items() if not any(t.is_called(name) for t in bridged)
    }
    yield from routers.unused_prices(spec.model_copy(update={"prices": routed}), cast.routers)
    yield from describe.warnings(
        cast.routers, found.router, {s.profile.harness for s in cast.seats.values() if s.job}
    )
    for name, seat in cast.seats.items():
        if seat.backend == "router-tools" and not seat.profile.max_turns:
            yield f"{name} has no `max_turns`, so only the ceiling ends a model that keeps searching."
    for service in (cast.search, cast.bridge):
        if (
            service
            and service.key
            and re.match(r"(?i)http://(?!127\.|localhost\b|\[::1\])", service.url or "")
        ):
            yield f"{service.url} is plain HTTP, so its key crosses the network in the clear."
