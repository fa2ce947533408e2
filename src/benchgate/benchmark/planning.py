"""From a spec to a plan. Reads only, so it is safe to run again at any time."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from benchgate.benchmark import describe, reuse, rounds
from benchgate.benchmark.spec import HarborSpec
from benchgate.benchmark.terms import HarborNotes, HarborTerms, Job
from benchgate.errors import BadInput, Problems
from benchgate.harbor import agents, compatibility, fitting, jobconfig, launcher
from benchgate.harbor import cells as harbor_cells
from benchgate.harbor.terms import Cell
from benchgate.meter import admission
from benchgate.router import choices
from benchgate.router import inspect as routers
from benchgate.runs.plan import Budget, Plan
from benchgate.util import money


def plan(spec: HarborSpec, *, dry_run: bool = True) -> Plan[HarborTerms, HarborNotes]:
    """Harbor's dry run adds nothing to the terms, so resolving them a second time can skip it."""
    problems = Problems()
    found: list[harbor_cells.CellInspection] = []
    running = {name: route for name, route in spec.routes.items() if route.model}
    with ThreadPoolExecutor() as pool:
        router_findings = pool.submit(routers.inspect, spec.model_copy(update={"routes": running}))
        with problems.collecting():
            harbor, install = launcher.find(spec.harbor.command)
            flags = None if install else pool.submit(launcher.check_flags, harbor)
            for dataset, agent in product(spec.dataset, spec.agent):
                with problems.collecting():
                    found.append(harbor_cells.inspect(spec, dataset, agent, harbor, installed=not install))
            if flags:
                flags.result()
        with problems.collecting():
            router = router_findings.result()
    problems.check()

    routes = router.terms.routes
    for n, (dataset, agent) in enumerate(product(spec.dataset, spec.agent)):
        cell = found[n].cell
        if not agent.protocol and (protocol := fitting.protocol(cell, routes)) != cell.agent.protocol:
            agent = agent.model_copy(update={"name": cell.agent.name, "protocol": protocol})
            found[n] = harbor_cells.inspect(spec, dataset, agent, harbor, installed=not install)
    for findings, name in zip(found, _distinct([findings.cell.name for findings in found], " "), strict=True):
        findings.cell.name = name
        findings.cell.rounds = rounds.deal(findings.cell, spec.rounds) if spec.rounds else None
        findings.cell.route_settings = fitting.settings(findings.cell, routes)
        findings.warnings += compatibility.warnings(findings.cell, routes)
        problems += compatibility.problems(findings.cell, routes, spec.deviations)
    pairs = list(product((findings.cell for findings in found), router.terms.routes))
    names = _distinct(
        [_slug(route.name if len(found) == 1 else f"{cell.name} {route.name}") for cell, route in pairs], "-"
    )
    terms = HarborTerms(
        harbor=harbor,
        routers=router.terms,
        cells=[findings.cell for findings in found],
        jobs=[
            job
            for name, (cell, route) in zip(names, pairs, strict=True)
            for job in rounds.split(
                Job(
                    name=name,
                    cell=cell.name,
                    route=route.name,
                    trials=len(cell.benchmark.tasks) * cell.attempts,
                ),
                cell,
            )
        ],
        publish=spec.publish,
        recover=spec.recover,
        reward=spec.reward,
        hub=launcher.hub() if spec.publish else None,
        installs=[*filter(None, [install]), *router.installs],
        **spec.model_dump(include={"intent", "metering", "order", "margin_points", "deviations", "notify"}),
    )
    budget = Budget.of(money.micro(spec.ceiling_usd), spec.limits)

    with problems.collecting():
        reused, reuse_rows = reuse.inspect(spec, terms)
        terms.reuse = reuse.as_terms(spec, reused)
    for cell, route in pairs:
        with problems.collecting():
            agents.check_entry(cell.agent, route.entry)
    reserved = describe.headroom(terms) if terms.metering == "meter" else (0, 0)
    problems += admission.problems((route.reach for route in terms.routers.routes), budget, reserved)
    problems += admission.direct_problems(terms.metering, terms.routers.has_records, terms.deviations)
    if choices.SAME_ROUTES not in terms.deviations:
        problems += choices.problems(router.choices)
    problems += _exposure_problems(terms, found)
    problems += admission.output_problems(spec.output)
    if dry_run and not install:
        with problems.collecting():
            check_with_harbor(terms)
    problems.check()
    return describe.plan(spec, terms, budget, found, router, reused, reuse_rows)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60] or "route"


def _distinct(names: list[str], separator: str) -> list[str]:
    """Also where only letter case differs, as on macOS's file system."""
    lowered = [name.lower() for name in names]
    return [
        name if lowered.count(name.lower()) == 1 else f"{name}{separator}{n}"
        for n, name in enumerate(names, 1)
    ]


def _exposure_problems(terms: HarborTerms, found: list[harbor_cells.CellInspection]) -> list[str]:
    sources = [
        terms.routers.key or "",
        *(t.credential or "" for route in terms.routers.routes for t in route.reach.targets),
    ]
    sources += [
        reference for routing in terms.routers.routings.values() for reference in routing.credentials.values()
    ]
    keys = {source.partition(":")[2] for source in sources if source.startswith(("env:", "ambient:"))}
    problems = [
        f"The task {task.name} would put {name}, a key of the router, "
        "into the agent's sandbox. Give the router its key under another name."
        for findings in found
        for task in findings.tasks
        for name in task.sandbox_variables
        if name in keys and name in os.environ
    ]
    problems += [
        f"Harbor's settings would put {name}, a key of the router, into the agent's sandbox. Remove it."
        for cell in terms.cells
        for name in keys
        if f"${{{name}" in str([cell.config["agents"][0]["env"], cell.config["environment"].get("env")])
    ]
    loopback = re.match(r"(?i)https?://(127\.|localhost|\[::1\])", terms.routers.url or "")
    if (
        terms.metering == "direct"
        and loopback
        and any(c.agent.in_sandbox and c.environment != "local" for c in terms.cells)
    ):
        problems.append(
            f"With `metering: direct` the sandbox itself calls {terms.routers.url}, "
            "which there means the sandbox. Give an address that it can reach."
        )
    if (
        terms.metering == "direct"
        and terms.routers.kind != "existing"
        and len({cell.address for cell in terms.cells}) > 1
    ):
        problems.append(
            "With `metering: direct`, a launched router has one address, "
            "and these agents need different ones. Set `meter.listen`."
        )
    return problems


def check_with_harbor(terms: HarborTerms) -> None:
    """Harbor must accept each job config, and count the trials that we counted."""

    def check(cell: Cell) -> None:
        env = agents.variables(cell.agent, "http://127.0.0.1:9", "placeholder")
        env |= {name: os.environ[name] for name in cell.host_variables}
        route = terms.routers.routes[0]
        config = jobconfig.for_job(cell.for_route(cell.config, route.name), route.entry, Path("dry-run"))
        counted, expected = (
            launcher.dry_run(terms.harbor, config, env),
            len(cell.benchmark.tasks) * cell.attempts,
        )
        if counted not in (None, expected):
            raise BadInput(
                f"Harbor finds {counted} trials in {cell.benchmark.name}, "
                f"where the task folders make {expected}. It drops a task "
                "that lacks instruction.md, tests/test.sh or an environment, "
                "or whose task.toml it does not accept."
            )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, terms.cells))
