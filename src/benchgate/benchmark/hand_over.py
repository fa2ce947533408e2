"""Put the route to ship in ship/: the router's config, the agents' settings, and a spec to watch it."""

import difflib
import os
import shutil
from pathlib import Path

import yaml

from benchgate.benchmark import hand_over_readme
from benchgate.benchmark.events import HandedOver, HandOverWithdrawn
from benchgate.benchmark.hand_over_readme import RouterSide
from benchgate.benchmark.terms import HarborNotes, HarborTerms, reused_by
from benchgate.errors import BadInput
from benchgate.harbor import clients
from benchgate.harbor.clients import Client
from benchgate.results import economics, pairs
from benchgate.results.outcomes import HandOver, RouteResults
from benchgate.router import binary, change, hosts, references, shipping, variants
from benchgate.router import config as configs
from benchgate.router.change import Change
from benchgate.router.config import CONFIG_NAME, Config
from benchgate.router.terms import Route, Routers, Routing
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.store.location import name_of
from benchgate.util import files, money, trees
from benchgate.util.files import Json

WATCH_HEADROOM = 2
"""A night's ceiling is this many times what one attempt at each task would cost, by this run's trials."""
_OF_A_ROUTE = ("routing", "endpoint", "agent", "instructions")
ROUTER_KEY = "BITROUTER_API_KEY"
ROUTER_ADDRESS = "127.0.0.1:4356"


def written(run: Run) -> dict[str, HandOver]:
    """Return the hand-over that the run's folder holds now, by its route."""
    events = run.events.of(HandedOver, HandOverWithdrawn)
    if not events or not isinstance(event := events[-1], HandedOver):
        return {}
    if event.is_written and not run.ship.is_dir():
        return {}
    config = run.ship / CONFIG_NAME
    return {event.route: HandOver(str(config) if config.is_file() else None, event.text)}


def is_possible(terms: HarborTerms) -> bool:
    """A stand-in for the router has nothing to ship."""
    return not terms.routers.routed or hosts.of(terms.routers).is_real


def write(run: Run, arms: list[RouteResults]) -> HandOver:
    """Hand over the route whose results these are, one for each cell."""
    plan = approval.latest_plan(run)
    terms = HarborTerms.of(plan)
    routes = {route.name: route for route in terms.routers.routes}
    name = arms[0].name
    shutil.rmtree(run.ship, ignore_errors=True)
    if not (route := routes.get(name)):
        text = "Nothing is handed over, since this run only reused that route's results."
        run.events.append(HandedOver(route=name, is_written=False, text=text))
        return written(run)[name]
    is_baseline_reused = any(item.position == 0 and item.route not in routes for item in reused_by(plan))
    text = "Its config, and how to apply it, are in the run's ship/ folder."
    try:
        router = _write_router_side(
            run, terms.routers, route, route if is_baseline_reused else terms.baseline
        )
    except BadInput as error:
        router = None
        text = f"The run's ship/ folder has no config for the router: {str(error).rstrip('.')}."
    endpoint = _endpoint(terms, route, router)
    agents = _write_clients(run, terms, route, endpoint)
    usd_a_night = sum((economics.per_new_task(arm) or 0) * len(pairs.by_task(arm)) for arm in arms)
    watch = _watch(run, plan, route, router, usd_a_night)
    files.write_text(run.ship / "watch.yaml", yaml.safe_dump(watch, sort_keys=False))
    files.write_text(
        run.ship / "README.md", hand_over_readme.text(run, terms, route, router, endpoint, agents)
    )
    run.events.append(HandedOver(route=route.name, is_written=True, text=text))
    return written(run)[route.name]


def withdraw(run: Run) -> None:
    """Remove the config of a route that is no longer the one to ship, so that nobody applies it."""
    shutil.rmtree(run.ship, ignore_errors=True)
    run.events.append(HandOverWithdrawn(text="The recommendation changed, so ship/ was removed."))


def _write_router_side(run: Run, routers: Routers, route: Route, baseline: Route) -> RouterSide | None:
    """Write the config, unless the route has no router or the user's own already serves it."""
    if not route.routing or hosts.of(routers).is_shared:
        return None
    routing = routers.routing_of(route)
    assert routing.config
    if not (program := routers.binary or binary.find(release=routers.version)):
        raise BadInput("there is no BitRouter executable to check it")
    shipped = variants.frozen(routing.config)
    shipping.check(program, shipped, routing.config, route.entry)
    current = _current(routers, baseline, routing)
    made = None
    shipped.write(run.ship)
    if current and current.config:
        files.write_text(run.ship / "change.diff", _diff(current.config, shipped))
        made = _change(run, routers, route, current, shipped)
    if made and not made.is_empty:
        made.write(run.ship)
    return RouterSide(shipped, _own_file(routing), made, current.config if current else None)


def _own_file(routing: Routing) -> Path | None:
    """Return the user's file that a config is, or was made from. A template is not theirs."""
    return Path(routing.path) if routing.path and routing.origin.startswith(routing.path) else None


def _current(routers: Routers, baseline: Route, winner: Routing) -> Routing | None:
    """Return the config that the user runs today, as far as the run knows."""
    if baseline.routing:
        return routers.routing_of(baseline)
    if not (path := _own_file(winner)):
        return None
    unchanged = winner.config if winner.origin == winner.path else configs.load(path, strict=False)
    return Routing(origin=str(path), path=str(path), config=unchanged)


def _change(run: Run, routers: Routers, route: Route, current: Routing, shipped: Config) -> Change | None:
    """Describe the change to the user's file. None without such a file, or if a withheld value differs."""
    path = _own_file(current)
    assert current.config
    if not path or not _own_file(routers.routing_of(route)) or current.config.withheld != shipped.withheld:
        return None
    main, lock, empty_lock = change.edits(current.config, shipped)
    if references.LITERAL in main.model_dump_json():
        return None
    return Change(
        run=run.id,
        route=route.name,
        entry=route.entry,
        config=path,
        main=main,
        lock=lock,
        empty_lock=empty_lock,
        routing=change.routing_of(shipped, route.entry),
        release=routers.version,
    )


def _diff(old: Config, new: Config) -> str:
    before = old.texts()
    return "".join(
        line
        for name, text in new.texts().items()
        for line in difflib.unified_diff(
            before.get(name, "").splitlines(True), text.splitlines(True), f"a/{name}", f"b/{name}"
        )
    )


def _endpoint(terms: HarborTerms, route: Route, router: RouterSide | None) -> clients.Endpoint:
    """Return where the user's agents will call: the upstream, or else their router in place of ours."""
    upstream = terms.upstream(route)
    scheme, _, name = (upstream.key or "").partition(":")
    key = name if scheme == "env" else ROUTER_KEY if route.routing else "API_KEY"
    if upstream.url or not route.routing:  # the simulated provider has no address that lasts
        return clients.Endpoint(upstream.url or "https://api.example.com", route.entry, key)
    config = router and (router.current if router.change else router.shipped)
    listen = str(trees.dig(config and config.main, "server", "listen") or ROUTER_ADDRESS)
    address = references.filled(listen, os.environ.get)
    host, _, port = (ROUTER_ADDRESS if "${" in address else address).rpartition(":")
    if host in ("0.0.0.0", "[::]"):
        host = "127.0.0.1"
    return clients.Endpoint(f"http://{host}:{port}", route.entry, key)


def _write_clients(
    run: Run, terms: HarborTerms, route: Route, endpoint: clients.Endpoint
) -> dict[str, Client]:
    """Write a folder for each agent that ran the route, and another wherever its settings differed."""
    written: dict[str, Client] = {}
    for cell in terms.cells:
        client = clients.client(cell, route.name, endpoint)
        if client in written.values():
            continue
        name = client.agent.name
        if name in written:
            name += f"-{len(written) + 1}"
        written[name] = client
        for file, text in client.files.items():
            files.write_text(run.ship / name / file, text)
        (run.ship / name / clients.SCRIPT).chmod(0o755)
    return written


def _watch(run: Run, plan: Plan, route: Route, router: RouterSide | None, usd_a_night: float) -> Json:
    terms = HarborTerms.of(plan)
    notes = HarborNotes.of(plan)
    spec = dict(notes.to_watch)
    sides = spec.get("routes") or {}
    side = sides.get(route.name)
    if side is None and terms.routers.routed:  # a candidate, which runs as the route that it was made from
        side = sides.get(terms.routers.routed[0].name)
    settings = {key: value for key, value in (side or {}).items() if key in _OF_A_ROUTE}
    if router:
        file = router.own_file if router.watches_own_file else f"./{CONFIG_NAME}"
        spec["routing"] = {"config": str(file), "template": False}
        settings.pop("routing", None)
    return spec | {
        "name": f"watch-{run.id}",
        "reference": run.id,
        "intent": "private",
        "routes": {route.name: {"model": route.entry, **settings}},
        "recover": {"wait_minutes": 60, "times": 5},
        "ceiling_usd": money.rounded_up(WATCH_HEADROOM * usd_a_night + (notes.headroom_usd or 0)),
        "output": name_of(run.folder.parent),
    }
