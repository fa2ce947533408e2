"""Resolve a spec's endpoint, routing configs and routes, changing nothing."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchgate.errors import BadInput, Problems
from benchgate.meter.pricing import Reach, Target
from benchgate.router import (
    binary,
    catalog,
    choices,
    config,
    credentials,
    custom,
    lenient,
    prices,
    probe,
    providers,
    reach,
    records,
    template,
)
from benchgate.router import release as router_release
from benchgate.router import spec as router_spec
from benchgate.router.binary import Binary
from benchgate.router.choices import Choices
from benchgate.router.config import SIMULATED_URL, Config
from benchgate.router.rejections import explain as explain_rejection
from benchgate.router.spec import Endpoint, Routed, Template
from benchgate.router.terms import Route, Routers, Routing
from benchgate.runs.installs import Install
from benchgate.util import files, secrets
from benchgate.util.files import Json
from benchgate.util.trees import dig

UNVERIFIED = "unverified"


@dataclass
class RouterInspection:
    terms: Routers
    installs: list[Install] = field(default_factory=list)
    health: str = "started after approval"
    classes: dict[str, Json] = field(default_factory=dict)
    """For each routing config: its `class`, and its `diff` from the template."""
    price_sources: dict[str, str] = field(default_factory=dict)
    """For each target with a price: where that came from."""
    choices: dict[str, Choices] = field(default_factory=dict)
    """For each route whose config is known."""


def inspect(spec: Routed) -> RouterInspection:
    endpoint, problems = spec.endpoint, Problems()
    terms = Routers(
        kind="aws" if endpoint.aws else endpoint.launch or "existing",
        routings={},
        routes=[],
        **endpoint.model_dump(include={"url", "key", "records", "decisions", "restricted_to"}),
    )
    result = RouterInspection(terms)
    program = _endpoint(endpoint, result, problems)
    sources = {name: route.routing or spec.routing for name, route in spec.routes.items()}
    distinct = {source.model_dump_json(): source for source in sources.values() or [spec.routing]}
    if terms.kind == "existing" and sum(not source.declared for source in distinct.values()) > 1:
        problems.append(
            "A running router has one config. To compare configs, use `endpoint: {launch: local}`."
        )
    for number, source in enumerate(distinct.values(), 1):
        entries = {name: route.model for name, route in spec.routes.items() if sources[name] == source}
        with problems.collecting():
            _add_routes(spec, source, f"routing-{number}", entries, result, program)
    problems.check()
    terms.routes.sort(key=lambda route: list(sources).index(route.name) if sources else 0)
    return result


def _endpoint(endpoint: Endpoint, inspection: RouterInspection, problems: Problems) -> Binary | None:
    """Check the endpoint, and return the executable that can check its configs, if there is one."""
    terms, program = inspection.terms, None
    if endpoint.url:
        terms.stated_release = endpoint.release
        with problems.collecting():
            probe.check_not_cloud(endpoint.url)
            scope = probe.exposure(endpoint.url)
            probe.check_exposure(endpoint.url, scope, endpoint.restricted_to, bool(endpoint.key))
            inspection.health = probe.health(endpoint.url, endpoint.key, remote=scope != "loopback")
    if endpoint.records and records.is_local(endpoint.records):
        with problems.collecting():
            records.fetch(endpoint.records, ids=[])
    with problems.collecting():
        program = binary.find(endpoint.command, endpoint.release) if terms.kind != "simulated" else None
        if terms.kind == "local":
            terms.binary = program
            terms.version = program.version if program else endpoint.release or binary.PINNED
            if not program:
                inspection.installs.append(binary.install(terms.version))
    if endpoint.aws:  # an executable here can check the config only if it is of the host's release
        terms.version = router_release.pinned(endpoint.aws.release).version
        program = terms.binary = program if program and program.version == terms.version else None
    return program


def _add_routes(
    spec: Routed,
    source: router_spec.Routing,
    key: str,
    entries: dict[str, str],
    inspection: RouterInspection,
    program: Binary | None,
) -> None:
    """Add one routing config to the terms, with the routes that use it."""
    terms, problems, targets = inspection.terms, Problems(), []
    routing = terms.routings[key] = _routing(source, spec, program, inspection, key)
    for name, entry in (entries or _default_route(source, routing)).items():
        with problems.collecting():
            reachable = _reach(spec, source, routing, (name, entry), inspection, program)
            terms.routes.append(Route(name=name, entry=entry, routing=key, reach=reachable))
            targets += reachable.targets
    with problems.collecting():
        if terms.kind == "local":
            credentials.grant_locally(routing, targets, spec.endpoint)
        elif terms.kind == "aws":
            credentials.grant_on_aws(routing, targets, spec.endpoint)
    problems.check()


def variant(
    spec: Routed, inspection: RouterInspection, name: str, entry: str, routing: Routing
) -> tuple[Route, Choices]:
    """Have the binary check a config that benchgate wrote, and work out its route. Nothing is added yet."""
    terms, scratch = (
        inspection.terms,
        RouterInspection(inspection.terms, price_sources=inspection.price_sources),
    )
    assert routing.config
    routing.config = lenient.converted(routing.config, terms)
    _validate(routing, terms.binary)
    reachable = _reach(spec, spec.routing, routing, (name, entry), scratch, terms.binary)
    return Route(
        name=name, entry=entry, routing=f"routing-{len(terms.routings) + 1}", reach=reachable
    ), scratch.choices[name]


def add_variant(
    spec: Routed, inspection: RouterInspection, route: Route, routing: Routing, own: Choices
) -> None:
    credentials.grant_locally(routing, route.reach.targets, spec.endpoint)
    inspection.terms.routings[route.routing] = routing
    inspection.terms.routes.append(route)
    inspection.classes[route.routing] = {"class": "custom", "diff": []}
    inspection.choices[route.name] = own


def _default_route(source: router_spec.Routing, routing: Routing) -> dict[str, str]:
    if source.custom:
        return {source.custom.entry.removeprefix("@"): custom.entry(source.custom)}
    main = routing.config.main if routing.config else {}
    if dig(main, "routers", "auto") or dig(main, "presets", "auto", "policy"):
        return {"auto": "bitrouter/auto"}
    offered = [f'"@{name}"' for section in ("routers", "presets") for name in main.get(section) or {}]
    raise BadInput(
        f"routes is missing: the entry model to ask for, as {{name: MODEL}}. "
        f"The config offers {', '.join(offered) or 'no preset'}."
    )


def _routing(
    source: router_spec.Routing, spec: Routed, program: Binary | None, inspection: RouterInspection, key: str
) -> Routing:
    """Load and validate a routing config, and note how it stands to the official template."""
    terms = inspection.terms
    inspection.classes[key] = {"class": UNVERIFIED, "diff": []}
    if source.declared:
        if terms.kind in ("local", "aws"):
            how = "launch: local" if terms.kind == "local" else "endpoint.aws"
            raise BadInput(f"`{how}` needs a routing config to start from, not `routing.declared`.")
        return Routing(origin="declared in the spec")
    own = None
    if source.custom:
        generated = custom.generate(source.custom, spec.prices)
        own = Routing(origin="generated from the spec", config=lenient.converted(generated, terms))
    elif source.config:
        own = Routing(origin=str(source.config), path=str(source.config), config=config.load(source.config))
    if terms.url and program:
        _attest(terms, program, spec.endpoint, own)
    if not own:
        routing, is_official = _from_template(source.template or Template(), terms)
        if terms.kind in ("local", "aws"):
            inspection.classes[key]["class"] = "official unchanged" if is_official else "custom"
        return routing
    lenient.check(own, terms)
    _validate(own, terms.binary)
    if terms.kind != "existing" or terms.config_path:
        inspection.classes[key] = _against_template(source, own, terms)
    return own


def _attest(terms: Routers, program: Binary, endpoint: Endpoint, own: Routing | None) -> None:
    """Ask a running router whether it runs this config, and keep its version if it does."""
    assert terms.url
    file = own.path if own else None
    names = own.config.variables if own and file and own.config else []
    path = endpoint.config_path or file
    if path and (version := probe.attest(program, path, terms.url, placeholders(names, keep=True))):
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
        _validate(routing, terms.binary)
    except BadInput as error:
        raise template.rejected(fetched.origin, error) from None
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


def placeholders(names: list[str], *, keep: bool = False) -> dict[str, str]:
    """Return values with which a config loads. With `keep`, those that this shell has are the real ones."""
    env = {name: "http://127.0.0.1:9" if name == SIMULATED_URL else "placeholder" for name in names}
    return env | {name: secrets.remember(os.environ[name]) for name in names if keep and name in os.environ}


@contextmanager
def offline(source: Config) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield a scratch copy of a config, and an environment in which the binary finds no login and no key."""
    with tempfile.TemporaryDirectory(prefix="benchgate-") as scratch:
        path = source.write(Path(scratch), {"database": {"url": "sqlite://./scratch.db"}})
        yield path, placeholders(source.variables) | {"HOME": scratch}


def _validate(routing: Routing, program: Binary | None) -> None:
    if program and len(program.command) == 1 and routing.config:
        with offline(routing.config) as (path, env):
            try:
                program.ask("config", "validate", "-c", path, env=env)
            except BadInput as error:
                message = explain_rejection(str(error), path, routing.path)
                raise BadInput(f"BitRouter {program.version} rejects {routing.origin}: {message}") from None


def _reach(
    spec: Routed,
    source: router_spec.Routing,
    routing: Routing,
    route: tuple[str, str],
    inspection: RouterInspection,
    program: Binary | None,
) -> Reach:
    """Work out what a route can reach. `route` is a name and its entry model."""
    (name, entry), terms = route, inspection.terms
    on_this_machine = terms.kind == "existing" and probe.is_loopback(terms.url or "")
    listed = catalog.read(program, routing.config, refreshed=on_this_machine)
    if routing.config:
        bundled = _bundled_policy(routing.config, terms.binary)
        # Our errors say more than the router's.
        reach.of_config(routing.config, entry, bundled_policy=bundled)
        live = _live_chains(routing.config, entry, terms, program)
        known = providers.resolved(routing.config)
        if listed:
            known = catalog.applied(known, listed, _key_check(spec.endpoint, routing.config, terms, live))
        reachable = reach.of_config(routing.config, entry, bundled_policy=bundled, live=live, known=known)
        inspection.choices[name] = choices.of(routing.config, entry, bundled, known)
    else:
        reachable = reach.of_declared(source.declared, listed.providers if listed else None)
    for target in reachable.targets:
        if message := prices.source(target, spec.prices, listed.source if listed else None):
            inspection.price_sources[target.name] = message
    reachable = prices.applied(reachable, spec.prices)
    left_early = [t for chain in reachable.chains for t in (chain[:-1] if reachable.ordered else chain[1:])]
    silence = min((read_seconds(terms, routing, target) for target in left_early), default=None)
    return reachable.model_copy(update={"silence_sec": silence})


def read_seconds(terms: Routers, routing: Routing, target: Target) -> int:
    default = providers.ROUTER_READ_SECONDS if terms.kind == "existing" else providers.THINKING_SECONDS
    return providers.read_seconds(routing.config.main if routing.config else {}, target.provider, default)


def _bundled_policy(source: Config, program: Binary | None) -> Json | None:
    if source.lock is None and program and source.main.get("inherit_defaults") is not False:
        with offline(source) as (path, env), suppress(BadInput):
            return dict(program.ask("policy", "show", "auto", "-c", path, env=env)["policy"])
    return None


def _live_chains(source: Config, entry: str, terms: Routers, program: Binary | None) -> reach.LiveChains:
    if terms.config_path and program and not reach.is_fusion_alias(source, entry):
        return probe.live_chains(program, terms.config_path, entry, placeholders(source.variables, keep=True))
    seen = catalog_file(terms, source, entry)
    return list(files.read_json(seen)["chains"]) if seen.is_file() else []


def _key_check(
    endpoint: Endpoint, source: Config, terms: Routers, live: reach.LiveChains
) -> Callable[[str, str | None], bool]:
    """Say whether the router will have a key for a provider, given its name and its key's variable."""
    if terms.kind == "existing":
        keyed = {provider for chain in live for provider, _ in chain} or source.main.get("providers") or ()
        return lambda provider, _: provider in keyed
    given = {*endpoint.credentials, *(os.environ if terms.kind == "local" else ())}
    return lambda _, variable: variable in given


def catalog_file(terms: Routers, source: Config, entry: str) -> Path:
    """Return where a run leaves what the live router showed beyond its plan, for the next plan to hold."""
    return files.home() / "catalog" / f"{files.digest([terms.version, source.digest, entry])[:24]}.json"


def unused_prices(spec: Routed, terms: Routers) -> list[str]:
    return prices.unused(spec.prices, (route.reach for route in terms.routes))
