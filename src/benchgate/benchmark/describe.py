"""Put a Harbor plan into words, with the money first."""

from collections.abc import Iterator
from dataclasses import replace

from benchgate import upstreams
from benchgate.audit import checklist
from benchgate.benchmark import (
    candidates,
    control,
    design_plan,
    differences,
    estimate,
    official,
    payback,
    power,
    recovery_plan,
    rotation,
    smoke,
)
from benchgate.benchmark.reuse import stored as stored_trials
from benchgate.benchmark.reuse import whole
from benchgate.benchmark.spec import HarborSpec
from benchgate.benchmark.terms import HarborNotes, HarborTerms, Reused
from benchgate.harbor import agent_packages, fitting, sandbox
from benchgate.harbor import cells as harbor_cells
from benchgate.harbor.terms import Agent, Cell
from benchgate.lifecycle import estimated
from benchgate.meter import admission
from benchgate.meter.account import SMOKE_RETRIES
from benchgate.results import designs, pairs
from benchgate.router import describe as routes
from benchgate.router import inspect as routers
from benchgate.runs.plan import Budget, Plan, Row
from benchgate.upstreams import describe as apis
from benchgate.util import money, trees
from benchgate.util.markup import count, some

DOCKER_NETWORKS = 28
"""About as many as Docker's default address pools hold. Each running trial takes one."""
_TO_WATCH = {
    "dataset",
    "tasks",
    "agent",
    "environment",
    "concurrency",
    "harbor",
    "endpoint",
    "routing",
    "routes",
    "prices",
    "reward",
    "notify",
    "meter",
    "smoke",
}
_SHOWN_ELSEWHERE = ("agents", "datasets", "tasks", "n_attempts", "n_concurrent_trials")


def at_once(cell: Cell) -> int:
    return min(cell.concurrency, max(len(cell.benchmark.tasks) * cell.attempts, 1))


def headroom(terms: HarborTerms) -> admission.Headroom:
    """Return what the calls under way at one time may reserve."""
    every = terms.routers.routes
    together = [every] if terms.order == "parallel" else [[route] for route in every]
    return max(
        (
            admission.headroom(
                (route.reach, cell.as_run_by(route.name).agent.protocol) for route in group * at_once(cell)
            )
            for cell in terms.cells
            for group in together
        ),
        key=lambda room: (room.cost, room.tokens),
    )


def plan(
    spec: HarborSpec,
    approved: HarborTerms,
    budget: Budget,
    inspections: list[harbor_cells.CellInspection],
    router: routers.RouterInspection,
    reused: list[Reused],
    stored: list[stored_trials.Choice],
    written: candidates.Written,
) -> Plan[HarborTerms, HarborNotes]:
    """Describe the terms, as they would run with the earlier results that are there now."""
    terms = _as_it_would_run(approved, reused, stored)
    first = likely = estimate.of(terms, inspections, spec.output)
    settle_rows: list[Row] = []
    if terms.until:
        likely, settle_rows = design_plan.whole(terms, first, stored, spec.output)
    provenance = [
        *(row for inspection in inspections for row in _cell_rows(terms, inspection)),
        *apis.rows(terms.routers, router),
        *routes.rows(terms.routers, router, described=written.kept),
        *written.rows(),
    ]
    own_routes = {name: choices for name, choices in router.choices.items() if name not in written.kept}
    measured = first.dollars.likely if first.dollars and first.is_measured else None
    made = Plan[HarborTerms, HarborNotes](
        workload="harbor",
        budget=budget,
        terms=approved,
        title=_title(terms),
        output=spec.output,
        trials=sum(job.trials for job in terms.jobs),
        reachable=sorted({target.model for route in terms.routers.routes for target in route.reach.targets}),
        rows=[
            *_money_rows(terms, budget),
            *settle_rows,
            *payback.rows(terms, first, likely, spec.volume),
            *rotation.rows(terms, first.dollars),
            *power.rows(terms, budget, first),
            *control.rows(terms, inspections, first, spec.output),
            *recovery_plan.rows(terms, money.micro(measured) if measured else None),
            *whole.rows(reused, terms),
            *stored_trials.rows(stored, terms),
            *provenance,
            *_effect_rows(spec, terms),
        ],
        warnings=[
            *(warning for inspection in inspections for warning in inspection.warnings),
            *power.warnings(terms, first),
            *_warnings(terms),
            *routers.unused_prices(spec, terms.routers),
            *routes.warnings(terms.routers, replace(router, choices=own_routes)),
        ],
        failing_rules=_failing_rules(terms),
        notes=HarborNotes(
            estimate_usd=measured,
            headroom_usd=money.usd(headroom(terms).cost),
            health=router.health,
            config_classes=router.classes,
            provenance=[row[1:] for row in provenance if row.key != "checklist"],
            simulated=terms.routers.simulated,
            unmetered=_uncovered(terms),
            reused=reused,
            tasks_per_month=spec.volume.tasks_per_month if spec.volume else None,
            usd_per_month=spec.volume.usd_per_month if spec.volume else None,
            to_watch=spec.model_dump(mode="json", include=_TO_WATCH, exclude_unset=True, exclude_none=True),
            task_labels=_task_labels(inspections),
        ),
        approval_timeout_sec=spec.approval_timeout_sec,
    )
    return estimated.add(made, likely.dollars, likely.seconds, likely.basis, headroom=headroom(terms).cost)


def _as_it_would_run(
    terms: HarborTerms, reused: list[Reused], stored: list[stored_trials.Choice]
) -> HarborTerms:
    narrowed = {choice.job.name: choice.job for choice in stored}
    jobs = [narrowed.get(job.name, job) for job in rotation.sampled(terms.less(reused), 0)]
    for number, job in enumerate(jobs):
        cell = terms.cell(job.cell)
        if cell.rounds:  # at the most, every round runs
            kept = [trial for choice in stored if choice.job.name == job.name for trial in choice.trials]
            wanted = [task.name for task in cell.benchmark.tasks] * cell.attempts
            jobs[number] = job.with_tasks(designs.missing(wanted, kept))
    return terms.model_copy(update={"jobs": [job for job in jobs if job.trials]})


def _title(terms: HarborTerms) -> str:
    kinds = {"private": "Private score", "comparison": "Comparison", "official": "Official run"}
    trials = count(sum(job.trials for job in terms.jobs), "trial")
    at_most, routes = "up to " if terms.cells[0].rounds else "", len({job.route for job in terms.jobs})
    text = f"{kinds[terms.intent]}: {at_most}{trials} on {count(routes, 'route')}"
    if terms.until:
        text += ", and more until it is settled"
    return text + (" (simulated models)" if terms.routers.simulated else "")


def _failing_rules(terms: HarborTerms) -> list[str]:
    return [
        f"{item.name}: {item.detail}"
        for cell in terms.cells
        if cell.rules
        for item in official.blocking(terms, cell)
    ]


def _task_labels(inspections: list[harbor_cells.CellInspection]) -> dict[str, dict[str, str]]:
    labels = {
        pairs.short_name(task.name): {
            key: str(value)
            for key in ("difficulty", "category")
            if (value := trees.dig(task.settings, "metadata", key))
        }
        for inspection in inspections
        for task in inspection.tasks
    }
    return {name: own for name, own in labels.items() if own}


def _money_rows(terms: HarborTerms, budget: Budget) -> Iterator[Row]:
    room, ceiling = headroom(terms), budget.in_words(simulated=terms.routers.simulated)
    if terms.metering == "meter":
        yield Row("ceiling", "Ceiling", f"{ceiling}. The run stops before a call could pass it.")
        assumed = not all(t.context_tokens for route in terms.routers.routes for t in route.reach.serving)
        yield Row(
            "detail",
            "Headroom",
            "The meter reserves each call's worst case, which grows with the size of the request. "
            f"Leave {money.show(room.cost)} as headroom: that fits one call with a full context, at "
            f"{money.show(room.largest)}, beside others of {admission.ORDINARY_BODY_BYTES // 1000} kB."
            + (" Where a context is only assumed, a larger request reserves more." if assumed else ""),
        )
    elif terms.routers.has_records:
        yield Row(
            "ceiling",
            "Ceiling",
            f"{ceiling}. With direct metering it is checked against the router's records each second, so it "
            f"can be passed by the calls then under way: about {money.show(room.cost)} for one call of "
            "each running trial.",
        )
    else:
        yield Row(
            "ceiling",
            "Ceiling",
            f"{ceiling}. With direct metering it is NOT enforced, "
            "since the router has no records that we can read.",
        )
    check = terms.cells[0].smoke
    yield Row(
        "detail",
        "Smoke",
        f'First, each route runs one unscored task: "{smoke.TASK.instruction}" It is stopped after '
        f"{check.timeout_sec} s, {money.show(smoke.share(terms, budget))} inside the ceiling, or "
        f"{check.requests} requests. Up to {SMOKE_RETRIES} more that fail at no cost are not counted.",
    )
    if uncovered := _uncovered(terms):
        yield Row("uncovered", "Not covered", "\n".join(uncovered))


def _uncovered(terms: HarborTerms) -> list[str]:
    lines = routes.unrecorded(terms.routers)
    lines += dict.fromkeys(api.uncovered for api in upstreams.apis(terms.routers) if api.uncovered)
    if variables := sorted({name for cell in terms.variants for name in cell.host_variables}):
        lines.append(
            f"Harbor and the tasks get {', '.join(variables)}. "
            "Whatever they buy with these, such as a judge, is unmetered."
        )
    if paid := sorted({cell.environment for cell in terms.cells} - set(sandbox.ON_THIS_MACHINE)):
        lines.append(f"Sandboxes on {', '.join(paid)} are billed by their provider.")
    if any(cell.config.get("user_agent") for cell in terms.cells):
        lines.append("The simulated user's model calls are unmetered.")
    return lines


def _cell_rows(terms: HarborTerms, inspection: harbor_cells.CellInspection) -> Iterator[Row]:
    cell = inspection.cell
    tasks = len(cell.benchmark.tasks)
    status = (
        "meant for submission; only a board's acceptance makes it official"
        if terms.intent == "official" and not terms.deviations
        else "unofficial"
    )
    listed = (
        f"revision {cell.benchmark.revision}, {count(tasks, 'task')}"
        if tasks
        else "tasks unknown until Harbor is installed"
    )
    yield Row(
        "setup", "Benchmark", f"{cell.benchmark.name}, {listed} x {count(cell.attempts, 'attempt')}; {status}"
    )
    yield Row("setup", "Agent", _agents(terms, cell))
    yield Row(
        "setup",
        "Sandbox",
        f"{cell.environment}: {inspection.sandbox}. "
        f"Concurrency {cell.concurrency} for each route, from {cell.concurrency_source}.",
    )
    own = {key: value for key, value in cell.config.items() if key not in _SHOWN_ELSEWHERE}
    own["environment"] = {
        key: value for key, value in own["environment"].items() if key not in ("type", "import_path")
    }
    own["agent"] = {
        k: v
        for k, v in cell.config["agents"][0]["kwargs"].items()
        if k not in ("version", "session_id_headers")
    }
    settings = [f"{trees.dotted(place)}={value}" for place, value in trees.leaves(own)]
    yield Row(
        "setup" if settings else "detail",
        "Settings",
        (some(settings, 12) + "; all else" if settings else "Timeouts, resources and verifiers")
        + " as the tasks set them",
    )
    yield from differences.rows(terms, cell)
    yield from fitting.rows(cell)
    if inspection.diff:
        yield Row(
            "setup",
            "Job config",
            "\n".join(["The benchmark's own, with each route's model and these changes:", *inspection.diff]),
        )
    if cell.rules:
        yield Row("checklist", "Checklist", official.in_words(official.before(terms, cell)))
    yield from design_plan.of_rounds(cell)


def _agents(terms: HarborTerms, cell: Cell) -> str:
    users: dict[str, list[str]] = {}
    for route in terms.routers.routes:
        agent = cell.as_run_by(route.name).agent
        words = f"{agent.name} {agent.version}, on {differences.PROTOCOLS[agent.protocol]}"
        users.setdefault(words, []).append(route.name)
    if len(users) == 1:
        return next(iter(users))
    return "\n".join(f"{some(names, 12)}: {words}" for words, names in users.items())


def _supplied(agent: Agent) -> str:
    text = f"{agent.name} {agent.version}, once, from the package {agent_packages.PACKAGES[agent.name]}"
    if agent.supply == "preferred":
        text += "; if that cannot be had, Harbor installs it in each sandbox"
    return text


def _effect_rows(spec: HarborSpec, terms: HarborTerms) -> Iterator[Row]:
    yield Row("detail", "Harbor", f"{terms.harbor.version}, {terms.harbor.source}")
    if spec.chosen:
        yield Row("setup", "We chose", "; ".join(spec.chosen))
    if terms.notify:
        yield Row("effects", "Notifies", f"{terms.notify}, with the headline and a link")
    if terms.deviations:
        yield Row("setup", "Deviations", ", ".join(terms.deviations))
    installs = [f"{install.what}, into {install.folder}" for install in terms.installs]
    installs += dict.fromkeys(_supplied(cell.agent) for cell in terms.variants if cell.agent.supply)
    if any(cell.environment != "local" for cell in terms.cells):
        installs.append(
            "Harbor gets each task's image, and adds the agent's tools inside it, where they are missing"
        )
    if to := terms.publish:
        shared = (
            f", shared with {', '.join([*to.share, *to.share_users])}" if to.share or to.share_users else ""
        )
        yield Row(
            "effects",
            "Upload",
            (
                "When you run `benchgate publish`, and if the audit is clean: "
                f"{to.visibility}, to {terms.hub} under {to.org or 'your own account'}{shared}. "
                "It holds prompts, model output, logs and artifacts."
            ),
        )
    yield Row("installs", "Installs", "\n".join(installs) or "Nothing")
    meters = (
        [f"the meter on {host}" for host in sorted({cell.address.listen for cell in terms.variants})]
        if terms.metering == "meter"
        else []
    )
    starts = [
        *meters,
        *upstreams.starts(terms.routers),
        f"{count(len(terms.jobs), 'Harbor job')}, "
        f"routes {'side by side' if terms.order == 'parallel' else 'in turn'}",
    ]
    yield Row("detail", "Starts", "; ".join(starts) + ". All are stopped afterwards.")
    yield Row(
        "output",
        "Keeps",
        f"Jobs, ledger, evidence and report, in a new folder under {spec.output}."
        + (" Nothing is published." if not terms.publish else ""),
    )


def _warnings(terms: HarborTerms) -> Iterator[str]:
    if terms.metering == "direct":
        yield (
            "Direct metering: calls are not on disk before they leave, "
            "neither the entry model nor the smoke's limit is enforced, "
            "no savings claim can be made, and the router's inbound key "
            "is visible in the sandbox and in this machine's process list."
        )
    for cell in terms.cells:
        yield from checklist.warnings(checklist.Rules.model_validate(cell.rules)) if cell.rules else ()
        running = at_once(cell) * (len(terms.routers.routes) if terms.order == "parallel" else 1)
        if cell.environment == "docker" and running > DOCKER_NETWORKS:
            yield f"{running} trials at once need a network each, and Docker's default pools hold about 30."
    if terms.order == "sequential" and len(terms.routers.routes) > 1:
        yield "The routes run in turn, so a provider's bad hour or an early stop falls on one of them alone."
