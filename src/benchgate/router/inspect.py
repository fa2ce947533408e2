"""Resolve a spec's endpoint, routing configs and routes, changing nothing."""

from dataclasses import dataclass, field

from benchgate.errors import BadInput, Problems
from benchgate.meter.pricing import Reach, Target
from benchgate.router import (
    catalog,
    choices,
    config,
    credentials,
    custom,
    hosts,
    launch,
    lenient,
    offline,
    prices,
    probe,
    providers,
    reach,
    template,
)
from benchgate.router import spec as router_spec
from benchgate.router.binary import Binary
from benchgate.router.choices import Choices
from benchgate.router.config import Config
from benchgate.router.spec import Endpoint, Routed, Template
from benchgate.router.terms import Route, Routers, Routing
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.trees import dig


@dataclass
class RouterInspection(hosts.Found):
    terms: Routers
    classes: dict[str, Json] = field(default_factory=dict)
    """For each routing config: its `class`, and its `diff` from the template."""
    price_sources: dict[str, str] = field(default_factory=dict)
    """For each target with a price: where that came from."""
    choices: dict[str, Choices] = field(default_factory=dict)
    """For each route whose config is known."""
    warnings: list[str] = field(default_factory=list)


def inspect(spec: Routed) -> RouterInspection:
    endpoint = spec.endpoint
    problems = Problems()
    terms = Routers(
        kind="aws" if endpoint.aws else endpoint.launch or "existing",
        url=endpoint.url,
        key=endpoint.key,
        records=endpoint.records,
        decisions=endpoint.decisions,
        restricted_to=endpoint.restricted_to,
        routings={},
        routes=[],
    )
    host = hosts.of(terms)
    result = RouterInspection(terms)
    host.inspect(endpoint, result, problems)
    sources = {name: route.routing or spec.routing for name, route in spec.routes.items()}
    distinct = {source.model_dump_json(): source for source in sources.values() or [spec.routing]}
    if host.is_shared and sum(not source.declared for source in distinct.values()) > 1:
        problems.append(
            "A running router has one config. To compare configs, use `endpoint: {launch: local}`."
        )
    for number, source in enumerate(distinct.values(), 1):
        entries = {name: route.model for name, route in spec.routes.items() if sources[name] == source}
        with problems.collecting():
            _add_routes(spec, source, f"routing-{number}", entries, result)
    problems.check()
    terms.routes.sort(key=lambda route: list(sources).index(route.name) if sources else 0)
    return result


def _add_routes(
    spec: Routed, source: router_spec.Routing, key: str, entries: dict[str, str], inspection: RouterInspection
) -> None:
    """Add one routing config to the terms, with the routes that use it."""
    terms, problems, targets = inspection.terms, Problems(), []
    routing = terms.routings[key] = _routing(source, spec, inspection, key)
    for name, entry in (entries or _default_route(source, routing)).items():
        with problems.collecting():
            reachable = _reach(spec, source.declared, routing, name, entry, inspection)
            terms.routes.append(Route(name=name, entry=entry, routing=key, reach=reachable))
            targets += reachable.targets
    with problems.collecting():
        hosts.of(terms).grant(routing, targets, spec.endpoint)
    problems.check()


def variant(
    spec: Routed, inspection: RouterInspection, name: str, entry: str, routing: Routing
) -> tuple[Route, Choices]:
    """Have the binary check a config that benchgate wrote, and work out its route. Nothing is added yet."""
    terms = inspection.terms
    scratch = RouterInspection(terms, program=terms.binary, price_sources=inspection.price_sources)
    assert routing.config
    routing.config = lenient.converted(routing.config, terms)
    offline.validate(routing, terms.binary)
    reachable = _reach(spec, [], routing, name, entry, scratch)
    route = Route(name=name, entry=entry, routing=f"routing-{len(terms.routings) + 1}", reach=reachable)
    return route, scratch.choices[name]


def add_variant(
    spec: Routed, inspection: RouterInspection, route: Route, routing: Routing, own: Choices
) -> None:
    assert route.routing
    hosts.of(inspection.terms).grant(routing, route.reach.targets, spec.endpoint)
    inspection.terms.routings[route.routing] = routing
    inspection.terms.routes.append(route)
    inspection.classes[route.routing] = {"class": "custom", "diff": []}
    inspection.choices[route.name] = own


def _default_route(source: router_spec.Routing, routing: Routing) -> dict[str, str]:
    if source.custom:
        name = source.custom.entry.removeprefix("@")
        return {name: f"@{name}"}
    main = routing.config.main if routing.config else {}
    if dig(main, "routers", "auto") or dig(main, "presets", "auto", "policy"):
        return {"auto": "bitrouter/auto"}
    offered = [f'"@{name}"' for section in ("routers", "presets") for name in main.get(section) or {}]
    raise BadInput(
        f"routes is missing: the entry model to ask for, as {{name: MODEL}}. "
        f"The config offers {', '.join(offered) or 'no preset'}."
    )


def _routing(source: router_spec.Routing, spec: Routed, inspection: RouterInspection, key: str) -> Routing:
    """Load and validate a routing config, and note how it stands to the official template."""
    terms = inspection.terms
    host = hosts.of(terms)
    inspection.classes[key] = {"class": hosts.UNVERIFIED, "diff": []}
    if source.declared:
        if host.launched_by:
            raise BadInput(
                f"`{host.launched_by}` needs a routing config to start from, not `routing.declared`."
            )
        return Routing(origin="declared in the spec")
    own = None
    if source.custom:
        generated = custom.generate(source.custom, spec.prices)
        own = Routing(origin="generated from the spec", config=lenient.converted(generated, terms))
    elif source.config:
        loaded = config.load(source.config, credentials.lookup(spec.endpoint))
        own = Routing(origin=str(source.config), path=str(source.config), config=loaded)
    if terms.url and inspection.program:
        _attest(terms, inspection.program, spec.endpoint, own)
    if not own:
        routing, is_official = _from_template(source.template or Template(), terms)
        if host.launched_by:
            inspection.classes[key]["class"] = "official unchanged" if is_official else "custom"
        return routing
    lenient.check(own, terms)
    offline.validate(own, terms.binary)
    if not host.is_shared or terms.config_path:
        inspection.classes[key] = _against_template(source, own, terms)
    return own


def _attest(terms: Routers, program: Binary, endpoint: Endpoint, own: Routing | None) -> None:
    """Ask a running router whether it runs this config, and keep its version if it does."""
    assert terms.url
    file = own.path if own else None
    env = credentials.for_running_router(own.config) if own and file and own.config else {}
    path = endpoint.config_path or file
    if path and (version := probe.attest(program, path, terms.url, env)):
        if endpoint.release not in (None, version):
            raise BadInput(
                f"The router at {terms.url} is {version}, but `endpoint.release` is {endpoint.release}."
            )
        terms.binary = program
        terms.version = version
        terms.config_path = path if file else None


def _revision(terms: Routers) -> str | None:
    return terms.binary.revision if terms.binary and terms.binary.version == terms.version else None


def _from_template(wanted: Template, terms: Routers) -> tuple[Routing, bool]:
    if not terms.version and not wanted.ref:
        raise BadInput(
            "The official template must match the router's release, which is unverified here. Give the "
            "router's config as `routing: {config: FILE}`, or list its models as "
            "`routing: {declared: [...]}`.\n" + template.RECIPE
        )
    fetched = template.fetch(wanted, terms.version or "", _revision(terms))
    try:
        routing = Routing(origin=fetched.origin, path=str(fetched.path), config=config.load(fetched.path))
        offline.validate(routing, terms.binary)
    except BadInput as error:
        raise BadInput(
            f"The template ({fetched.origin}) does not work with this BitRouter. {error}\n{template.RECIPE}"
        ) from None
    return routing, fetched.official


def _against_template(source: router_spec.Routing, routing: Routing, terms: Routers) -> Json:
    if not (source.config and source.template is not False and terms.version and routing.config):
        return {"class": "custom", "diff": []}
    try:
        fetched = template.fetch(source.template or Template(), terms.version, _revision(terms))
        kind, diff = template.classify(routing.config, config.load(fetched.path))
    except BadInput:
        if source.template:
            raise
        return {"class": "custom (the official template could not be had for comparison)", "diff": []}
    return {"class": kind if fetched.official else "custom", "diff": diff, "template": fetched.origin}


def _reach(
    spec: Routed, declared: list[str], routing: Routing, name: str, entry: str, inspection: RouterInspection
) -> Reach:
    terms = inspection.terms
    on_this_machine = probe.is_loopback(terms.url or "")
    listed = catalog.read(inspection.program, routing.config, refreshed=on_this_machine)
    if routing.config:
        bundled = offline.bundled_policy(routing.config, terms.binary)
        # Our errors say more than the router's.
        reach.of_config(routing.config, entry, bundled_policy=bundled)
        live = _live_chains(routing.config, entry, terms, inspection.program)
        known = providers.resolved(routing.config)
        if listed:
            has_key = hosts.of(terms).key_check(spec.endpoint, routing.config, live)
            known = catalog.applied(known, listed, has_key)
        reachable = reach.of_config(routing.config, entry, bundled_policy=bundled, live=live, known=known)
        inspection.choices[name] = choices.of(routing.config, entry, bundled, known)
    else:
        reachable = reach.of_declared(declared, listed.providers if listed else None)
    for target in reachable.targets:
        if message := prices.source(target, spec.prices, listed.source if listed else None):
            inspection.price_sources[target.name] = message
    reachable = prices.applied(reachable, spec.prices)
    left_early = [t for chain in reachable.chains for t in (chain[:-1] if reachable.ordered else chain[1:])]
    silence = min((read_seconds(terms, routing, target) for target in left_early), default=None)
    return reachable.model_copy(update={"silence_sec": silence})


def read_seconds(terms: Routers, routing: Routing, target: Target) -> int:
    default = providers.ROUTER_READ_SECONDS if hosts.of(terms).is_shared else providers.THINKING_SECONDS
    return providers.read_seconds(routing.config.main if routing.config else {}, target.provider, default)


def _live_chains(source: Config, entry: str, terms: Routers, program: Binary | None) -> reach.LiveChains:
    if terms.config_path and program and not reach.is_fusion_alias(source, entry):
        ask = probe.asker(program, terms.config_path, credentials.for_running_router(source))
        return probe.chains(ask, entry)
    seen = launch.catalog_file(terms, source, entry)
    return list(files.read_json(seen)["chains"]) if seen.is_file() else []


def unused_prices(spec: Routed, terms: Routers) -> list[str]:
    return prices.unused(spec.prices, (route.reach for route in terms.routes))
