"""Put a Top50 plan into words, with the money first."""

from collections.abc import Iterator

from benchgate import upstreams
from benchgate.lifecycle import estimated
from benchgate.router import describe as routes
from benchgate.runs.plan import Budget, Plan, Row, effect_rows
from benchgate.top50 import checkout, endpoint, engine
from benchgate.top50.spec import Top50Spec
from benchgate.top50.terms import JOB, Counters, Top50Notes, Top50Terms
from benchgate.util import money, secrets


def plan(
    spec: Top50Spec,
    terms: Top50Terms,
    budget: Budget,
    inspection: endpoint.EndpointInspection,
    version: checkout.Version,
    one_call: int,
    unofficial: list[str],
) -> Plan[Top50Terms, Top50Notes]:
    counters, route, simulated = terms.checkout.counters, terms.routers.route(JOB), terms.routers.simulated
    priced = all(target.rates for target in route.reach.serving)
    worst = one_call * counters.all_generations if priced else None
    commit, edited = checkout.history(terms.checkout.path)
    command = " ".join([terms.engine.name, *terms.engine.flags])
    provenance = [
        Row("setup", "Model", secrets.redact(f"{terms.model.name}, sent as {route.entry}")),
        *inspection.rows,
        Row("setup", "Version", str(version)),
        Row("setup", "Checkout", f"{terms.checkout.path}" + (f", at {commit}" if commit else "")),
        Row("setup", "Target ref", terms.checkout.ref),
        Row("setup", "Counters", _counters(counters)),
        Row("setup", "Engine", command + (", with :z" if terms.engine.relabel else "")),
    ]
    uncovered = routes.unrecorded(terms.routers)
    rows = [
        *_money_rows(spec, terms, budget, worst, one_call),
        Row(
            "scope",
            "This approves",
            "The image, and the benchmark's preflight, which makes one paid call. "
            f"The {counters.rules} episodes need a second approval.",
        ),
        *([Row("uncovered", "Not covered", "\n".join(uncovered))] if uncovered else []),
        *provenance,
        *_effect_rows(spec, terms),
    ]
    warnings = [*inspection.warnings, *_warnings(terms, version, edited=edited)]
    if terms.intent == "private":
        warnings += [f"It could not be uploaded later. {reason}" for reason in unofficial]
    made = Plan[Top50Terms, Top50Notes](
        workload="top50",
        budget=budget,
        terms=terms,
        title=f"Top50, {terms.intent}: the image and the preflight"
        + (" (simulated models)" if simulated else ""),
        output=spec.output,
        trials=counters.rules,
        reachable=sorted({target.model for target in route.reach.targets}),
        rows=rows,
        warnings=[*warnings, *below_worst_case(budget, money.usd(worst))],
        failing_rules=unofficial if terms.intent == "official" else [],
        notes=Top50Notes(
            worst_case_usd=money.usd(worst),
            generations=counters.all_generations,
            version={"checkout": version.own, "latest": version.latest, "state": version.state},
            submission=str(terms.submission),
            warnings=warnings,
            provenance=[row[1:] for row in provenance],
            simulated=simulated,
            unmetered=[*uncovered, *([_direct(terms)] if terms.metering == "direct" else [])],
        ),
        approval_timeout_sec=spec.approval_timeout_sec,
    )
    dollars = estimated.of_calls([(route.reach, counters.rules, 2_000)], worst)
    seconds = estimated.CALL_SECONDS * counters.all_generations
    return estimated.add(made, dollars, seconds, "one short call for each episode, up to the worst case")


def below_worst_case(budget: Budget, worst_usd: float | None) -> list[str]:
    warning = "The ceiling is below the worst case. A run that reaches it cannot be continued or ranked."
    return [warning] if budget.ceiling < money.micro(worst_usd or 0) else []


def _counters(counters: Counters) -> str:
    return (
        f"Built in: {counters.triage_generations} generations choose {counters.rules} rules. Each rule then "
        f"gets {counters.generations} generations, {counters.shell_actions} shell actions, "
        f"{counters.pred_calls} pred calls, {counters.solves} solves, {counters.characters:,} characters "
        f"and {counters.submits} submits."
    )


def _money_rows(
    spec: Top50Spec, terms: Top50Terms, budget: Budget, worst: int | None, one_call: int
) -> Iterator[Row]:
    counters = terms.checkout.counters
    held = "The meter holds it. The preflight counts towards it."
    if terms.spend_is_unseen:
        held = "With direct metering it is NOT enforced: only the benchmark's own counters bound the spend."
    elif terms.metering == "direct":
        held = "It is checked against the router's records each second, so one call can pass it."
    default = " That is the worst case." if spec.ceiling_usd is None and worst is not None else ""
    yield Row("ceiling", "Ceiling", f"{budget.in_words(simulated=terms.routers.simulated)}.{default} {held}")
    each = f" at up to {money.show(one_call)}" if worst is not None else ""
    yield Row(
        "cost",
        "Worst case",
        f"{money.show(worst)}: {counters.all_generations} generations{each}, "
        f"each with a full context and {counters.max_tokens:,} tokens of output.",
    )


def _effect_rows(spec: Top50Spec, terms: Top50Terms) -> Iterator[Row]:
    built = "compile one here, which needs about 8 GB of memory and cannot be uploaded from"
    how = {
        "pull": f"Pull {terms.image.name}.",
        "pull or build": f"Pull {terms.image.name}. If that fails, {built}.",
        "build": f"Do not pull, but {built}.",
        "local": f"The local image {terms.image.name}, which cannot be uploaded from.",
    }
    yield Row("image", "Image", how[terms.image.source])
    yield Row("output", "Output", str(terms.submission))
    goal = "Keep it here. Nothing is published."
    if terms.intent == "official":
        goal = "Official. Finishing uploads nothing: `benchgate publish` audits the result and asks again."
    yield Row("effects", "Upload goal", goal)
    meter = [f"the meter on {terms.engine.listen}"] if terms.metering == "meter" else []
    starts = [*meter, *upstreams.starts(terms.routers), "one container"]
    yield from effect_rows(terms.notify, terms.installs, starts)
    kept = f"Ledger, logs, report and a private copy of the output, in a new folder under {spec.output}."
    yield Row("output", "Keeps", kept)


def _direct(terms: Top50Terms) -> str:
    return (
        "Direct metering: calls are not on disk before they leave, the model is not enforced, "
        + ("no spend is seen, " if terms.spend_is_unseen else "")
        + "and the key is in the runner's environment, where any user of the container engine can read it."
    )


def _warnings(terms: Top50Terms, version: checkout.Version, *, edited: bool) -> Iterator[str]:
    if terms.metering == "direct":
        yield _direct(terms)
    if version.state == "unverified":
        yield "The latest version is unverified. If the checkout is outdated, the scorer refuses its result."
    if edited:
        yield "The checkout has uncommitted changes, so its validator and image may not be upstream's."
    if "build" in terms.image.source and engine.short_of_memory():
        yield "This machine has under 8 GB of memory, so a build of the image would probably be killed."
