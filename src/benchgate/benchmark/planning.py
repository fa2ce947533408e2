"""From a spec to a plan. Reads only, so it is safe to run again at any time."""

import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from benchgate import upstreams
from benchgate.benchmark import candidates, describe, estimate, payback, routes, setups
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.reuse import stored as stored_trials
from benchgate.benchmark.reuse import whole
from benchgate.benchmark.spec import HarborSpec, Rounds
from benchgate.benchmark.terms import HarborNotes, HarborTerms, Settle
from benchgate.errors import BadInput, Problems
from benchgate.harbor import agents, inputs, jobconfig, launcher
from benchgate.harbor import cells as harbor_cells
from benchgate.harbor.spec import Agent
from benchgate.harbor.terms import Cell, Launcher
from benchgate.meter import admission
from benchgate.results import designs
from benchgate.router import choices, guards
from benchgate.router import inspect as routers
from benchgate.router.terms import Route
from benchgate.runs import portable
from benchgate.runs.plan import Budget, Plan
from benchgate.upstreams import inspect as apis
from benchgate.util import money, trees
from benchgate.util.markup import count


def plan(spec: HarborSpec, *, dry_run: bool = True) -> Plan[HarborTerms, HarborNotes]:
    """Inspect the spec, and plan it. Harbor's dry run adds nothing to the terms, so it can be skipped."""
    spec = candidates.with_routed_baseline(spec)
    harbor, pairings, router = _inspect(spec)
    written = candidates.add(spec, router, pairings)
    router.warnings += apis.one_price_for_each_model(router)
    inspections = [pairing.cell(router.terms) for pairing in pairings]
    cells = [inspection.cell for inspection in inspections]
    for cell, name in zip(cells, _distinct([cell.name for cell in cells], " "), strict=True):
        cell.name = name
        cell.rounds = _deal(cell, spec.rounds) if spec.rounds else None
    problems = Problems(routes.mixed_money(router.terms))
    problems += setups.router_problems(spec, pairings, cells, router.terms)
    terms = HarborTerms(
        harbor=harbor,
        routers=router.terms,
        cells=cells,
        jobs=_jobs(cells, [route.name for route in router.terms.routes]),
        publish=spec.publish,
        recover=spec.recover,
        until=_until(spec),
        rotate=spec.rotate,
        reward=spec.reward,
        task_value_usd=spec.task_value_usd,
        hub=launcher.hub() if spec.publish else None,
        installs=router.installs,
        intent=spec.intent,
        metering=spec.metering,
        order=spec.order,
        margin_points=spec.margin_points,
        deviations=spec.deviations,
        notify=spec.notify,
    )
    budget = Budget.of(money.micro(spec.ceiling_usd), spec.limits)

    with problems.collecting():
        reused = whole.inspect(spec, terms)
        terms.reuse = whole.as_terms(spec, reused)
        stored = stored_trials.choose(terms, spec.output, terms.jobs)
        if spec.task_value_usd:
            forecast = estimate.of(terms, inspections, spec.output)
            terms.margin_points = payback.margin_points(terms, forecast, spec.task_value_usd)
    problems += _ambiguous_tasks(terms)
    if terms.until or any(cell.attempts > 1 for cell in cells):
        problems += guards.refusals(terms.routers, metered=terms.metering == "meter")
    problems += _admission_problems(terms, budget)
    if choices.SAME_ROUTES not in terms.deviations:
        problems += choices.problems(router.choices)
    problems += [*_leaked_keys(terms, inspections), *_unreachable_router(terms)]
    problems += admission.output_problems(spec.output)
    if dry_run:
        with problems.collecting():
            _check_with_harbor(terms)
    problems.check()
    terms.portable = _portable(spec, terms)
    return describe.plan(spec, terms, budget, inspections, router, reused, stored, written)


def _portable(spec: HarborSpec, terms: HarborTerms) -> dict[str, str]:
    covered = ["cells.*.config.datasets.*.path", "cells.*.config.tasks.*.path"]
    covered += [
        ".".join(map(str, ("cells", number, "config", *place)))
        for number, cell in enumerate(terms.cells)
        for place, _ in inputs.paths(cell.config)
        if trees.dotted(place) in (cell.inputs or {})
    ]
    return portable.stand_ins(
        terms,
        spec,
        covered=covered,
        detected=[] if spec.meter else ["cells.*.address", "cells.*.setups.*.address"],
    )


def _until(spec: HarborSpec) -> Settle | None:
    """Fix the terms of `until`. A lock may have learned from stored trials, so none is used to judge it."""
    if not spec.until:
        return None
    has_locks = spec.candidates and spec.candidates.locks
    return Settle(reuse_days=0 if has_locks else spec.until.reuse_days, race=bool(spec.candidates))


def _inspect(spec: HarborSpec) -> tuple[Launcher, list[setups.Pairing], routers.RouterInspection]:
    """Inspect Harbor, each dataset with its agents, and the upstreams. Raise all their problems together."""
    problems = Problems()
    uses_own_agents = all(side.agent for side in spec.routes.values() if side.model) and spec.routes
    shared: list[Agent | None] = [None] if uses_own_agents else [*spec.agent]
    with ThreadPoolExecutor() as pool:
        inspecting = pool.submit(routes.inspect, spec)
        with problems.collecting():
            harbor = launcher.find(spec.harbor.command)
            flags = pool.submit(launcher.check_flags, harbor)
            pairings = [
                setups.Pairing(spec, dataset, agent, harbor) for dataset in spec.dataset for agent in shared
            ]
            for pairing in pairings:
                with problems.collecting():
                    pairing.check_early()
            flags.result()
        with problems.collecting():
            router = inspecting.result()
    problems.check()
    return harbor, pairings, router


def _jobs(cells: list[Cell], routes: list[str]) -> list[Job]:
    pairs = list(product(cells, routes))
    names = _distinct(
        [_slug(route if len(cells) == 1 else f"{cell.name} {route}") for cell, route in pairs], "-"
    )
    jobs = []
    for name, (cell, route) in zip(names, pairs, strict=True):
        job = Job(name=name, cell=cell.name, route=route, trials=len(cell.benchmark.tasks) * cell.attempts)
        jobs.append(job.for_look("round", 1, cell.rounds[0] * cell.attempts) if cell.rounds else job)
    return jobs


def _deal(cell: Cell, rounds: Rounds) -> list[list[str]]:
    names = [task.name for task in cell.benchmark.tasks]
    if len(set(names)) < max(rounds.count, len(names)):
        raise BadInput(
            f"{rounds.count} rounds need at least as many tasks, each with a name of its own. "
            f"{cell.benchmark.name} has {count(len(set(names)), 'such task')}."
        )
    return designs.deal(names, rounds.count, rounds.seed)


def _admission_problems(terms: HarborTerms, budget: Budget) -> list[str]:
    room = describe.headroom(terms) if terms.metering == "meter" else admission.Headroom(0, 0, 0)
    reaches = (route.reach for route in terms.routers.routes)
    problems = admission.problems(reaches, budget, (room.tokens, room.cost))
    return problems + admission.direct_problems(terms.metering, terms.routers.has_records, terms.deviations)


def _ambiguous_tasks(terms: HarborTerms) -> list[str]:
    """Refuse tasks that share a name, where some must be run without the others."""
    reuses_trials = any(reuse.results is None for reuse in (terms.reuse or {}).values())
    return [
        f"{cell.benchmark.name} has two tasks called {name}, so neither can be repeated or reused alone."
        for cell in terms.cells
        if terms.until or terms.rotate or cell.rounds or reuses_trials
        for name, times in Counter(designs.bare_name(task.name) for task in cell.benchmark.tasks).items()
        if times > 1
    ]


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60] or "route"


def _distinct(names: list[str], separator: str) -> list[str]:
    """Number the names that repeat, also where only letter case differs, as on macOS's file system."""
    lowered = [name.lower() for name in names]
    return [
        name if lowered.count(name.lower()) == 1 else f"{name}{separator}{n}"
        for n, name in enumerate(names, 1)
    ]


def _leaked_keys(terms: HarborTerms, inspections: list[harbor_cells.CellInspection]) -> list[str]:
    sources = [
        *(upstream.key or "" for upstream in upstreams.every(terms.routers)),
        *(t.credential or "" for route in terms.routers.routes for t in route.reach.targets),
    ]
    sources += [
        reference for routing in terms.routers.routings.values() for reference in routing.credentials.values()
    ]
    keys = {source.partition(":")[2] for source in sources if source.startswith(("env:", "ambient:"))}
    problems = [
        f"The task {task.name} would put {name}, a key of a route, "
        "into the agent's sandbox. Give the route its key under another name."
        for inspection in inspections
        for task in inspection.tasks
        for name in task.sandbox_variables
        if name in keys and name in os.environ
    ]
    problems += [
        f"Harbor's settings would put {name}, a key of a route, into the agent's sandbox. Remove it."
        for cell in terms.variants
        for name in keys
        if f"${{{name}" in str([cell.config["agents"][0]["env"], cell.config["environment"].get("env")])
    ]
    return problems


def _unreachable_router(terms: HarborTerms) -> list[str]:
    if terms.metering != "direct":
        return []
    problems = []
    loopback = re.match(r"(?i)https?://(127\.|localhost|\[::1\])", terms.routers.url or "")
    if loopback and any(cell.agent.in_sandbox and cell.environment != "local" for cell in terms.variants):
        problems.append(
            f"With `metering: direct` the sandbox itself calls {terms.routers.url}, "
            "which there means the sandbox. Give an address that it can reach."
        )
    if not terms.routers.url and len({cell.address for cell in terms.variants}) > 1:
        problems.append(
            "With `metering: direct`, a launched router has one address, "
            "and these agents need different ones. Set `meter.listen`."
        )
    return problems


def _check_with_harbor(terms: HarborTerms) -> None:
    """Have Harbor check the plan.

    Harbor must accept each job config, and count the trials that we counted.
    """

    def check(cell: Cell, route: Route) -> None:
        env = agents.variables(cell.agent, "http://127.0.0.1:9", "placeholder")
        env |= {name: os.environ[name] for name in cell.host_variables}
        config = jobconfig.for_job(cell.for_route(cell.config, route.name), route.entry, Path("dry-run"))
        counted = launcher.dry_run(terms.harbor, config, env)
        expected = len(cell.benchmark.tasks) * cell.attempts
        if counted not in (None, expected):
            raise BadInput(
                f"Harbor finds {counted} trials in {cell.benchmark.name}, "
                f"where the task folders make {expected}. It drops a task "
                "that lacks instruction.md, tests/test.sh or an environment, "
                "or whose task.toml it does not accept."
            )

    with ThreadPoolExecutor(2) as pool:
        checks = [
            pool.submit(check, cell.as_run_by(route.name), route)
            for cell in terms.cells
            for route in _one_for_each_setup(cell, terms.routers.routes)
        ]
        for done in checks:
            done.result()


def _one_for_each_setup(cell: Cell, routes: list[Route]) -> list[Route]:
    by_entry: dict[str, Route] = {}
    for route in routes:
        by_entry.setdefault(str(cell.as_run_by(route.name).config["agents"]), route)
    return list(by_entry.values())
