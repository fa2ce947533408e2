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
ESTIMATE_BASIS = "the calls that it may make, with replies from the shortest to the longest that are allowed"
URL_VARIABLES = ("CLI_BRIDGE_URL", "BRIDGE_URL")
BEARER_VARIABLES = ("CLI_BRIDGE_BEARER", "BRIDGE_BEARER")
_PLAIN_REMOTE = re.compile(r"(?i)http://(?!127\.|localhost\b|\[::1\])")


@dataclass
class ActorInspection:
    terms: ActorTerms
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
    terms = ActorTerms(routers=router.terms, installs=router.installs, seats={}, notify=spec.notify)
    result = ActorInspection(terms, router)
    if any(actor.backend == "bridge" for actor in actors.values()):
        with problems.collecting():
            terms.bridge = _bridge(spec.bridge)
    if any(actor.search for actor in actors.values()):
        terms.search = spec.search
        if not spec.search:
            problems.append(
                "search is missing: {url: URL, key: env:NAME, price_usd: N}. "
                "BitRouter has no search route, so a search provider needs an endpoint of its own."
            )
    for service in (terms.bridge, terms.search):
        with problems.collecting():
            if service and service.key and not secrets.resolve(service.key).isascii():
                raise BadInput(f"The secret at {service.key} is not ASCII, so no header can carry it.")
    for name, actor in actors.items():
        try:
            terms.seats[name] = resolve(name, actor, spec, result)
        except BadInput as error:
            problems.append(f"{name}: {error}")
    problems.check()
    return result


def _bridge(spec: Bridge) -> Bridge:
    """Check the bridge's settings. No address is assumed, and the router's key is never lent to a bridge."""
    address = next((name for name in URL_VARIABLES if os.environ.get(name, "").strip()), None)
    bearer = next((name for name in BEARER_VARIABLES if os.environ.get(name, "").strip()), None)
    lacking = "The CLI bridge has no {}. Export {}, or set `bridge.{}`."
    problems = Problems()
    if not (spec.url or address):
        problems.append(lacking.format("URL", " or ".join(URL_VARIABLES), "url"))
    if not (spec.key or bearer):
        problems.append(lacking.format("bearer", " or ".join(BEARER_VARIABLES), "key"))
    problems.check()
    try:
        url = spec.url or as_url(os.environ[str(address)].strip())
    except ValueError as error:
        raise BadInput(f"{address}: {error}.") from None
    return spec.model_copy(update={"url": url.removesuffix("/v1"), "key": spec.key or f"env:{bearer}"})


def resolve(name: str, actor: Actor, spec: Profiled, inspection: ActorInspection) -> ResolvedActor:
    """Resolve an actor.

    This is the one place that gives an actor its backend, and refuses what that backend cannot carry.
    """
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

    route = _route(name, actor, inspection.terms.routers)
    ours: Json = {"provider": ROUTER_PROVIDER, "model": route.entry}
    ours |= {} if backend == "sandbox" else {"harness": ROUTER_HARNESS}
    ours |= {"tools": {"web_search": True}} if backend == "router-tools" else {}
    profile = _profile(ours | given)
    if profile.model != route.entry:
        raise BadInput(
            f"The profile's model is `{profile.model}`, but its route asks for `{route.entry}`. "
            "Give that model a route of its own under `routes`."
        )
    resolved = ResolvedActor(
        backend=backend,
        profile=profile,
        digest=profile.digest,
        reach=route.reach,
        route=route.name,
        search=actor.search,
    )
    if backend == "sandbox":
        assert spec.endpoint
        resolved.harbor, resolved.job, inspection.sandboxes[name] = sandbox.inspect(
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
    return resolved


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


def headroom(terms: ActorTerms, prompt_bytes: int | None = None) -> tuple[int, int]:
    """Return tokens and micro-dollars of the dearest single call. Calls beyond one wait for room."""
    worst = [actor.worst(prompt_bytes) for actor in terms.seats.values()]
    return max(tokens for tokens, _ in worst), max(cost for _, cost in worst)


def problems(
    terms: ActorTerms, budget: Budget, prompt_bytes: int | None = None, at_once: int = 1
) -> list[str]:
    """Say why the budget cannot be held, if it cannot.

    An agent in a sandbox is on a clock and cannot wait, so it needs room for `at_once` calls.
    """
    capped_by_price = [actor.reach for actor in terms.seats.values() if actor.max_turn_usd is None]
    tokens, cost = headroom(terms, prompt_bytes)
    if any(actor.job for actor in terms.seats.values()):
        return admission.problems(capped_by_price, budget, (at_once * tokens, at_once * cost))
    result = admission.problems(capped_by_price, budget, (0, 0))
    remedy = "Raise it, or set `max_tokens` in the profile and `context_tokens` under `prices`."
    if cost > budget.ceiling:
        ceiling = money.show(budget.ceiling)
        result.append(
            f"The ceiling of {ceiling} is below the {money.show(cost)} that one call could cost. {remedy}"
        )
    if budget.tokens is not None and tokens > budget.tokens:
        result.append(f"`limits.tokens` is below the {tokens:,} that one call could use. {remedy}")
    return result


def rows(inspection: ActorInspection) -> Iterator[Row]:
    terms = inspection.terms
    for name, actor in terms.seats.items():
        yield Row("actor", "Profile", f"{name}: {_seat(actor)}")
    if service := terms.search:
        yield Row(
            "actor",
            "Search",
            f"{service.url}, key from {service.key or 'nowhere'}; "
            f"{money.show_usd(service.price_usd)} a search "
            f"and {money.show_usd(search.fetch_price(service))} a page, inside the ceiling. A research shot "
            f"takes {count(service.results, 'result')} and {count(service.pages, 'page')}. "
            "The service is sent the questions.",
        )
    if terms.bridge:
        where = f"{terms.bridge.url}, bearer from {terms.bridge.key}"
        yield Row("actor", "Bridge", f"{where}. Its CLIs run on the bridge's host.")
    for name, state in inspection.sandboxes.items():
        job, harbor = terms.seats[name].job, terms.seats[name].harbor
        assert job and harbor
        runs = f"{job.agent.name} {job.agent.version}, one job of Harbor {harbor.version} for each answer"
        yield Row("setup", "Sandbox", f"{name}: {runs}; {job.environment}: {state}")
    if terms.routers.routes:
        yield from describe.rows(terms.routers, inspection.router)


def _seat(actor: ResolvedActor) -> str:
    profile = actor.profile
    where = f"route {actor.route}" if actor.route else f"up to {money.show(actor.worst()[1])} a turn"
    if actor.search:
        where += f", search by {actor.search}"
    elif actor.backend == "research":
        where += ", no search"
    shown = {name: json.dumps(value, ensure_ascii=False) for name, value in profile.behaviour.items()}
    settings = "".join(
        f"; {name} {text[:57] + '...' if len(text) > 60 else text}" for name, text in shown.items()
    )
    return f"{actor.digest[:19]}, {bridge.model_of(profile)} on {actor.backend} ({where}){settings}"


def uncovered(terms: ActorTerms) -> list[str]:
    """Spend that the ceiling cannot see."""
    lines = describe.unrecorded(terms.routers)
    if terms.bridge:
        lines.append(
            "A bridge's CLI makes its own calls. Their cost is known only when its turn ends, "
            "and a turn that passes its reservation stops the run."
        )
    remote = {actor.job.environment for actor in terms.seats.values() if actor.job} - set(ON_THIS_MACHINE)
    return lines + [f"Sandboxes on {name} are billed by their provider." for name in sorted(remote)]


def overrun(terms: ActorTerms, at_once: int) -> str:
    """Return a sentence for the plan's Ceiling row, where a bridge makes the ceiling less than firm."""
    if not terms.bridge:
        return ""
    return (
        " But nothing here limits what a bridge turn costs: the ceiling can be passed by whatever "
        f"{'one turn costs' if at_once == 1 else f'{at_once} turns cost'} above the reservation."
    )


def real_money(terms: ActorTerms) -> list[str]:
    """Return what is not simulated in a run that is called so."""
    services = {"search service": terms.search, "bridge": terms.bridge}
    return [
        f"Only the router's models are simulated. What the {name} bills is real money."
        for name, service in services.items()
        if service and terms.simulated
    ]


def warnings(spec: Profiled, inspection: ActorInspection) -> Iterator[str]:
    terms = inspection.terms
    yield from real_money(terms)
    bridged = [target for actor in terms.seats.values() if not actor.route for target in actor.reach.targets]
    routed = {
        name: price for name, price in spec.prices.items() if not any(t.is_called(name) for t in bridged)
    }
    yield from routers.unused_prices(spec.model_copy(update={"prices": routed}), terms.routers)
    yield from describe.warnings(terms.routers, inspection.router)
    for name, actor in terms.seats.items():
        if actor.backend == "router-tools" and not actor.profile.max_turns:
            yield f"{name} has no `max_turns`, so only the ceiling ends a model that keeps searching."
    for service in (terms.search, terms.bridge):
        if service and service.key and _PLAIN_REMOTE.match(service.url or ""):
            yield f"{service.url} is plain HTTP, so its key crosses the network in the clear."
