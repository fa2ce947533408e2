"""Put the router's part of a plan into words."""

from collections.abc import Container, Iterable, Iterator

from benchgate.meter.pricing import ASSUMED_CONTEXT, ASSUMED_OUTPUT, DECISION_MODEL, Rates, Target
from benchgate.router import choices, hosts, inspect, lenient, probe, providers, reach, records
from benchgate.router.terms import Route, Routers
from benchgate.runs.plan import Row
from benchgate.util import secrets
from benchgate.util.files import Json
from benchgate.util.markup import count, some
from benchgate.util.trees import dig


def rows(
    terms: Routers, inspection: inspect.RouterInspection, described: Container[str] = ()
) -> Iterator[Row]:
    """Describe the router. The routes that are `described` elsewhere are only details here."""
    if not terms.routings:
        return
    yield Row("endpoint", "Endpoint", hosts.of(terms).describe(inspection.health))
    for key in terms.routings:
        yield Row("routing", "Routing", _routing(terms, key, inspection.classes[key]))
    for route in terms.routed:
        yield Row("routing" if route.name in described else "route", "Route", route_line(route))
    targets = dict.fromkeys(target for route in terms.routed for target in route.reach.targets)
    yield Row("routing", "Models", models(targets, inspection))
    if sent := _sent_after_approval(terms):
        yield Row("effects", "Sends", sent)
    if beyond := _beyond(terms):
        yield Row("routing", "Beyond that", beyond)
    if terms.has_records:
        text = "Each call is joined to the router's own record, so a savings claim is possible."
        yield Row("evidence", "Evidence", text)
    else:
        remedy = "Name the router's database as `endpoint.records`."
        yield Row("setup", "Evidence", f"No savings claim is possible: this run gives scores only. {remedy}")


def _routing(terms: Routers, key: str, classed: Json) -> str:
    text = f"{classed['class']}: {terms.routings[key].origin}"
    if len(terms.routings) > 1:
        text += f" ({', '.join(route.name for route in terms.routes_of(key))})"
    if classed["diff"]:
        text += f"; {count(len(classed['diff']), 'change')} from the template"
    return text


def route_line(route: Route) -> str:
    joiner = " -> " if route.reach.ordered else ", "
    chains = " | ".join(joiner.join(map(_name, chain)) for chain in route.reach.chains)
    text = f"{route.name}: {route.entry} -> {chains}"
    if route.reach.side_calls:
        text += f"; side calls to {some([target.name for target in route.reach.side_calls], 20)}"
    return text


def models(targets: Iterable[Target], inspection: inspect.RouterInspection) -> str:
    return "\n".join(model(target, inspection.price_sources.get(target.name)) for target in targets)


def _name(target: Target) -> str:
    return target.name + (f" [{target.account}]" if target.account else "")


def _sent_after_approval(terms: Routers) -> str | None:
    """Return the secrets that leave this machine. None has been sent yet."""
    lines = []
    if terms.url and terms.key and not probe.is_loopback(terms.url):
        lines.append(f"the key at {terms.key} to {terms.url}")
    if terms.records and not records.is_local(terms.records):
        lines.append(
            f"the database password of {secrets.redact(terms.records)} to {records.host(terms.records)}"
        )
    for route in terms.routed:
        lines += [
            f"{target.credential} to {target.url}"
            for target in route.reach.targets
            if hosts.of(terms).is_on_this_machine
            and target.credential
            and target.url
            and "${" not in target.url
            and not probe.is_loopback(target.url)
        ]
    return f"After approval, and not before: {'; '.join(dict.fromkeys(lines))}." if lines else None


def price(rates: Rates) -> str:
    cache = (("read", rates.cache_read), ("write", rates.cache_write))
    cached = "".join(f", ${rate:g} cache {verb}" for verb, rate in cache if rate is not None)
    return f"${rates.input:g} in, ${rates.output:g} out{cached}"


def model(target: Target, price_source: str | None = None) -> str:
    parts = ["no price"]
    if target.rates:
        text = f"{price(target.rates[0])} per million tokens"
        if target.subscription:
            text += " (notional: subscription)"
        parts = [f"{text}, from {price_source}" if price_source else text]
        parts += [f"past {rates.above_tokens:,} tokens, {price(rates)}" for rates in target.rates[1:]]
    if target.context_tokens and target.max_output_tokens:
        parts.append(
            f"limits of {target.context_tokens:,} context and {target.max_output_tokens:,} output tokens"
        )
    assumed = [] if target.context_tokens else [f"{ASSUMED_CONTEXT:,} context"]
    if not target.max_output_tokens:
        assumed.append(f"{ASSUMED_OUTPUT:,} output")
    if assumed:
        parts.append(f"assumed limits of {' and '.join(assumed)} tokens")
    if target.credential:
        parts.append(f"credential {target.credential}")
    return f"{_name(target)}: {'; '.join(parts)}"


def _beyond(terms: Routers) -> str:
    """Return what the router could serve to another client, though not to this run."""
    lines = []
    for routing in terms.routings.values():
        if not routing.config:
            continue
        # A candidate's config is the user's file with one change, so both get the same sentence.
        alike = [key for key, one in terms.routings.items() if (one.path or one) == (routing.path or routing)]
        unreached = set.intersection(
            *(set(reach.others(routing.config, r.reach)) for r in terms.routes if r.routing in alike)
        )
        if unreached:
            lines.append(f"The config also has {some(sorted(unreached))}.")
        if routing.config.has_catalog and hosts.of(terms).is_shared:
            lines.append(
                "It inherits BitRouter's catalog, "
                "so any provider key or login on its host exposes more models."
            )
        elif routing.config.has_catalog:
            given = [*routing.credentials, *(routing.host_secrets or ())]
            given += [f"the {name} login" for name in routing.logins]
            logins = ", and can read your other stored logins" if routing.logins else ""
            lines.append(
                "It inherits BitRouter's catalog, "
                f"but gets only {', '.join(given) or 'no credential'}{logins}."
            )
    return " ".join([*dict.fromkeys(lines), "This run can ask for its entry models only."]) if lines else ""


def unrecorded(terms: Routers) -> list[str]:
    """Spend that leaves no record under our request ids."""
    lines = []
    if any(len(chain) > 1 for route in terms.routes for chain in route.reach.chains):
        lines.append(
            "A hop that fails quickly before a fallback leaves no record, though its provider may bill it."
        )
    side = sorted({t.name for r in terms.routes for t in r.reach.side_calls if t.provider != DECISION_MODEL})
    if side:
        lines.append(f"The router's own calls to {some(side)} leave no record that we can join.")
    for routing in terms.routings.values():
        tools = dig(routing.config and routing.config.main, "server_tools") or {}
        services = {
            dig(backend, "kind")
            for name in ("web_search", "web_fetch")
            for backend in dig(tools, name, "backends") or []
        }
        lines += [
            f"The router's {name} backend bills by itself." for name in sorted(services - {"native", None})
        ]
    return list(dict.fromkeys(lines))


def warnings(terms: Routers, inspection: inspect.RouterInspection) -> Iterator[str]:
    yield from inspection.warnings
    if terms.is_lenient:
        yield lenient.DROPS
    host = hosts.of(terms)
    if terms.url and not inspection.health.startswith("healthy"):
        verb = "is " if inspection.health == "not answering" else ""
        yield f"The endpoint {verb}{inspection.health}."
    for route in terms.routed:
        routing = terms.routing_of(route)
        if route.name in inspection.choices:
            yield from choices.warnings(route.name, inspection.choices[route.name])
        patience = min(inspect.read_seconds(terms, routing, target) for target in route.reach.serving)
        if routing.config and host.is_real and patience < providers.THINKING_SECONDS:
            yield (
                f"The router drops a call of {route.name} that is silent for {patience} s, and its provider "
                "may still bill it. Long thinking needs `upstream: {timeouts: {read_secs: "
                f"{providers.THINKING_SECONDS}}}}}` in the router's config."
            )
        if route.reach.by_policy and any(len(chain) > 1 for chain in route.reach.chains):
            yield (
                f"{route.name} uses a policy, and BitRouter does "
                "not fall back from the target that a policy picks."
            )
