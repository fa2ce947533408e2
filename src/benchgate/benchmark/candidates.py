"""Write the routes that a spec's `candidates` ask for, and leave out those that cannot win."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from benchgate.benchmark.setups import Pairing
from benchgate.benchmark.spec import Candidates, HarborSpec, Side
from benchgate.errors import BadInput
from benchgate.harbor import compatibility
from benchgate.harbor.terms import Cell
from benchgate.meter.pricing import Target
from benchgate.router import config as configs
from benchgate.router import inspect as routers
from benchgate.router import reach, variants
from benchgate.router.config import Config
from benchgate.router.terms import Route, Routing
from benchgate.runs.plan import Row
from benchgate.util.markup import count
from benchgate.util.trees import dig

MOST = 12
"""Each further candidate makes every other one dearer to settle."""


@dataclass(frozen=True)
class _Idea:
    name: str
    words: str
    config: Config
    model: str | None = None
    """The model from which its saving must come."""
    effort: str | None = None
    needs_meter: bool = False
    """It counts a session's requests, which is exact only where the meter gives each trial a key."""


@dataclass
class Written:
    kept: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Each by its name: what it is, or why it does not run."""

    def rows(self) -> Iterator[Row]:
        for label, lines in (("Candidates", self.kept), ("Left out", self.left_out)):
            if lines:
                yield Row("route", label, "\n".join(f"{name}: {words}" for name, words in lines.items()))


def with_routed_baseline(spec: HarborSpec) -> HarborSpec:
    """Add the baseline's model through BitRouter, if it has no router, to show what the router costs."""
    name, baseline = next(iter(spec.routes.items()), ("", None))
    endpoint = baseline and spec.api_of(baseline)
    if not (spec.candidates and baseline and endpoint):
        return spec
    if endpoint.gateway == "litellm":
        if not spec.routed:
            raise BadInput(
                f"`candidates` are written from a route through BitRouter, and {baseline.model} is a name of "
                "your proxy's own. Add a route with its model as BitRouter knows it, such as provider:model."
            )
        return spec
    model = f"{endpoint.provider or endpoint.gateway}:{baseline.model}"
    twin = Side(model=model).model_copy(
        update={"agent": baseline.agent, "instructions": baseline.instructions}
    )
    if twin in spec.routed.values():
        return spec
    if f"{name}-routed" in spec.routes:
        raise BadInput(
            f"{name} through BitRouter is called {name}-routed, as one of your routes is. Rename it."
        )
    return spec.model_copy(update={"routes": {name: baseline, f"{name}-routed": twin} | spec.routes})


def add(spec: HarborSpec, router: routers.RouterInspection, pairings: list[Pairing]) -> Written:
    """Add the candidates to the router's terms. Each gets a config of its own, from the first route's."""
    if not spec.candidates:
        return Written()
    baseline = router.terms.routed[0]
    cells = [pairing.of_route(baseline, router.terms).cell for pairing in pairings]
    written = Written()
    source, entry = router.terms.routing_of(baseline), variants.entry_for(baseline.entry)
    assert source.config
    for idea in _ideas(spec.candidates, source.config, baseline):
        if idea.name in spec.routes:
            raise BadInput(f"A candidate is called {idea.name}, as one of your routes is. Rename that route.")
        if idea.needs_meter and spec.metering == "direct":
            written.left_out[idea.name] = "with direct metering, repeated attempts would escalate late"
            continue
        routing = Routing(
            origin=f"{source.origin}, changed for {idea.name}", path=source.path, config=idea.config
        )
        try:
            route, choices = routers.variant(spec, router, idea.name, entry, routing)
        except BadInput as error:
            written.left_out[idea.name] = str(error)
            continue
        twins = (
            f"it is the same route as {name}"
            for name, other in router.choices.items()
            if other.picks == choices.picks and len(other.picks) == 1
        )
        unusable = _unusable(spec, cells, baseline, route, lenient=router.terms.is_lenient)
        if reason := next(twins, None) or _why_not(idea, route, baseline) or next(unusable, None):
            written.left_out[idea.name] = reason
        else:
            routers.add_variant(spec, router, route, routing, choices)
            written.kept[idea.name] = idea.words
    if len(written.kept) > MOST:
        raise BadInput(
            f"`candidates` makes {len(written.kept)} routes, and the most is {MOST}. "
            "Name fewer models, efforts or steps."
        )
    if len(router.terms.routes) < 2:
        reasons = [f"{name}: {why}" for name, why in written.left_out.items()]
        raise BadInput("\n    ".join(["No candidate is left to run:", *reasons]))
    return written


def _unusable(
    spec: HarborSpec, cells: list[Cell], baseline: Route, route: Route, *, lenient: bool
) -> Iterator[str]:
    """Yield why an agent cannot work on a candidate.

    A baseline that is refused is reported with its remedy.
    """
    for cell in cells:
        client = compatibility.client_of(cell, [], is_protocol_fixed=True)
        if not compatibility.refusals(client, cell.agent.protocol, [baseline], lenient=lenient):
            yield from compatibility.refusals(client, cell.agent.protocol, [route], lenient=lenient)
        yield from compatibility.unequal_names(cell, [baseline, route], spec.deviations)


def _ideas(wanted: Candidates, config: Config, baseline: Route) -> Iterator[_Idea]:
    entry, strong = variants.entry_for(baseline.entry), _dearest(baseline).name
    models = list(dict.fromkeys(wanted.models))
    names = [_slug(re.split("[:/]", model)[-1]) for model in models]
    for model, short in zip(models, names, strict=True):
        reach.of_config(config, model)  # a misspelt model is an error, and no reason to leave it out
        name = short if names.count(short) == 1 else _slug(model)
        yield _Idea(f"{name}-only", f"{model} alone", variants.alone(config, entry, model), model)
        for effort in dict.fromkeys(wanted.efforts):
            yield _Idea(
                f"{name}-{effort}",
                f"{model} at {effort} effort",
                variants.alone(config, entry, model, effort),
                model,
                effort,
            )
        for requests in dict.fromkeys(wanted.escalate_after):
            yield _Idea(
                f"{name}-first-{requests}",
                f"{model} for {count(requests, 'request')}, and then {strong}",
                variants.escalating(config, entry, model, strong, requests),
                model,
                needs_meter=requests > 1,
            )
        if config.main.get("decision_model"):
            words = f"{model} for {', '.join(variants.CHEAP_ROLES)} steps, and {strong} for the rest"
            yield _Idea(f"{name}-by-role", words, variants.by_role(config, entry, model, strong), model)
    if wanted.locks and not baseline.reach.by_policy:
        raise BadInput(f"`candidates.locks` replace a policy, and {baseline.entry} uses none.")
    for number, path in enumerate(wanted.locks, 1):
        yield _Idea(
            f"lock-{number}",
            f"the policy in {path}",
            variants.frozen(config.changed(lock=configs.load_lock(path))),
        )


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")


def _price(target: Target) -> tuple[float, float, float]:
    rates = target.rates[0]
    return rates.input, rates.output, rates.input if rates.cache_read is None else rates.cache_read


def _dearest(route: Route) -> Target:
    """Return the baseline's model: the dearest that it picks, and not one that it only falls back to."""
    return max(
        (chain[0] for chain in route.reach.chains),
        key=lambda target: sum(_price(target)) if target.rates else 0,
    )


def _why_not(idea: _Idea, route: Route, baseline: Route) -> str | None:
    strong = _dearest(baseline)
    if unpriced := [target.name for target in route.reach.serving if not target.rates]:
        return f"{unpriced[0]} has no price, so no saving could be shown"
    if not idea.model:
        return None
    own = route.reach.matching(idea.model) or [chain[0] for chain in route.reach.chains]
    if idea.effort and not all(_supports(idea.config, target, idea.effort) for target in own):
        if own[0].catalog_id:
            levels = ", ".join(own[0].efforts or ()) or "none at all"
            return f"the catalog does not list the effort `{idea.effort}` for {idea.model}; it lists {levels}"
        return f"the config does not list `{idea.effort}` under `reasoning_effort.levels` for {idea.model}"
    if not strong.rates:
        return None
    gaps = [
        ours - theirs for target in own for ours, theirs in zip(_price(target), _price(strong), strict=True)
    ]
    if min(gaps) > 0 or (min(gaps) == 0 and not idea.effort):
        return f"none of {idea.model}'s prices is below those of {strong.name}"
    return None


def _supports(config: Config, target: Target, effort: str) -> bool:
    """Say whether a model takes an effort.

    The router accepts the lock anyway, and then refuses each request.
    """
    if target.capabilities is not None:
        return effort in (target.efforts or ())
    listed = dig(config.main, "providers", target.provider or "", "models") or []
    return any(
        "reasoning" in (model.get("capabilities") or ())
        and effort in (dig(model, "reasoning_effort", "levels") or ())
        for model in listed
        if model["id"] in target.names
    )
