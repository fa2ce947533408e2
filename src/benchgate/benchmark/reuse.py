"""Take a route's results from an earlier run or job, but only where nothing else differed."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchgate.benchmark import reused_results, study
from benchgate.benchmark.spec import LAST, HarborSpec, Side
from benchgate.benchmark.terms import HarborTerms, Reused, reused_by
from benchgate.errors import BadInput, NotApproved, Problems, suggest
from benchgate.harbor import agents, datasets, fitting
from benchgate.harbor.terms import Cell
from benchgate.results import harbor_jobs, harbor_trials
from benchgate.results.outcomes import RouteResults
from benchgate.runs import approval, registry
from benchgate.runs.approval import Approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Row
from benchgate.util import files, trees
from benchgate.util.files import Json
from benchgate.util.markup import count, some
from benchgate.util.trees import dig

_OF_THE_ROUTE = ("version", "session_id_headers", "model_info")
"""Agent options that are compared elsewhere, or that only describe the model and the way to it."""


@dataclass
class _Earlier:
    folder: Path
    arm: RouteResults
    terms: HarborTerms | None = None
    """Known for our own runs."""

    @property
    def ended(self) -> datetime | None:
        return max((outcome.ended for outcome in self.arm.outcomes if outcome.ended), default=None)

    @property
    def digest(self) -> str:
        latest = (outcome.latest for outcome in self.arm.outcomes)
        return files.digest(sorted([o.trial, o.task, o.checksum, o.reward, o.error] for o in latest))


def inspect(spec: HarborSpec, terms: HarborTerms) -> tuple[list[Reused], list[Row]]:
    """Return the results that will be reused, and the plan's rows about them."""
    problems, reused, rows = Problems(), [], []
    for position, (name, route) in enumerate(spec.routes.items()):
        for cell in terms.cells if route.source else ():
            lead = name + (f" ({cell.name})" if len(terms.cells) > 1 else "")
            with problems.collecting():
                if route.source == LAST:
                    earlier, why_not = _last(spec.output, name, route, cell, terms)
                    if not earlier:
                        rows.append(Row("reuse", "Reuses", f"{lead}: nothing, so it runs. {why_not}"))
                        continue
                else:
                    earlier = _named(str(route.source), cell)
                    if different := _differences(earlier, cell, terms, route.max_age_days):
                        raise BadInput("\n    ".join([f"{lead} cannot reuse {route.source}:", *different]))
                item = Reused(
                    cell=cell.name,
                    route=name,
                    position=position,
                    folder=earlier.folder,
                    arm=(earlier.arm.group, earlier.arm.name) if earlier.terms else None,
                    digest=earlier.digest,
                    ended=earlier.ended,
                )
                reused.append(item)
                otherwise = (
                    " This digest also lets it run, once they are too old." if route.source == LAST else ""
                )
                what = reused_results.in_words(item, datetime.now(UTC))
                text = f"{lead}: {what} It gets no request and no budget."
                rows.append(Row("reuse", "Reuses", text + otherwise))
    problems.check()
    return reused, rows


def as_terms(spec: HarborSpec, reused: list[Reused]) -> dict[str, Json] | None:
    return {
        name: {"position": position, "max_age_days": route.max_age_days}
        | ({} if route.source == LAST else {"results": [r.digest for r in reused if r.route == name]})
        for position, (name, route) in enumerate(spec.routes.items())
        if route.source
    } or None


def _named(source: str, cell: Cell) -> _Earlier:
    path = Path(source)
    if path.is_absolute() and path.parent.name == "jobs" and (run := Run(path.parents[1])).exists:
        jobs = {job.name: job.route for job in _terms(run).jobs}
        return _of_run(run, jobs.get(path.name, path.name), cell)
    if not path.is_absolute():
        run_id, _, route = source.partition("/")
        return _of_run(registry.find(run_id), route, cell)
    for folder in (path, *path.parents):  # a route's name may hold a slash
        if (run := Run(folder)).exists and (folder == path or not path.exists()):
            return _of_run(run, "/".join(path.relative_to(folder).parts), cell)
    if not path.is_dir() or not harbor_jobs.is_job(path):
        raise BadInput(f"`from`: {path} is neither RUN/ROUTE nor a Harbor job's folder.")
    first, *others = harbor_jobs.read(path)
    if others:
        raise BadInput(f"`from`: {path} has several agents or models, so it is not one route.")
    return _Earlier(path, first)


def _terms(run: Run) -> HarborTerms:
    if (plan := approval.latest_plan(run)).workload != "harbor":
        raise BadInput(f"`from`: {run.id} is a {plan.workload} run, and has no Harbor jobs.")
    return HarborTerms.of(plan, run)


def _of_run(run: Run, route: str, cell: Cell) -> _Earlier:
    terms, arms = _terms(run), study.of(run).arms
    names = list(dict.fromkeys(arm.name for arm in arms))
    route = names[0] if not route and len(names) == 1 else route
    if not (found := [arm for arm in arms if arm.name == route]):
        raise BadInput(
            f"`from`: name one of the routes of {run.id} as RUN/ROUTE: {some(names)}.{suggest(route, names)}"
        )
    arm = next((arm for arm in found if arm.group == cell.name), found[0])
    if arm.reused:
        raise BadInput(f"`from`: {run.id} did not run {route} itself. Name {arm.reused['source']}.")
    return _Earlier(run.folder, arm, terms)


def _last(
    output: Path, name: str, route: Side, cell: Cell, terms: HarborTerms
) -> tuple[_Earlier | None, str]:
    """Return the newest equal results of this very route; or else what is wrong with the newest that there
    are.
    """
    why_not = ""
    for run in sorted(
        registry.under(output), key=lambda run: run.recorded().get("created_at", ""), reverse=True
    ):
        with suppress(BadInput):
            if not any(job.route == name and job.cell == cell.name for job in _terms(run).jobs):
                continue
            earlier = _of_run(run, name, cell)
            assert earlier.terms
            different = _differences(earlier, cell, terms, route.max_age_days)
            different += trees.difference(_routing(earlier.terms, name), _routing(terms, name), most=3)
            if faulted := sum(bool(outcome.latest.fault) for outcome in earlier.arm.outcomes):
                different.append(f"faults decided {count(faulted, 'trial')}")
            if not different:
                return earlier, ""
            why_not = why_not or f"Its last results, in {run.id}, differ: {'; '.join(different)}."
            if _too_old(earlier, route.max_age_days) and earlier.ended:
                break
    return None, why_not or "It has no earlier results in the output folder."


def _routing(terms: HarborTerms, name: str) -> Json:
    route = terms.routers.route(name)
    config = terms.routers.routings[route.routing].config
    return route.model_dump(mode="json", include={"entry", "reach"}) | {
        "routing config": config and config.digest[:12],
        "router": terms.routers.model_dump(mode="json", include={"kind", "url", "version"}),
    }


def _too_old(earlier: _Earlier, days: float | None) -> bool:
    return bool(days) and (
        not earlier.ended or (datetime.now(UTC) - earlier.ended) / timedelta(days=1) > (days or 0)
    )


def _differences(earlier: _Earlier, cell: Cell, terms: HarborTerms, max_age_days: float | None) -> list[str]:
    """Return each way in which the earlier results are not what this cell would give.

    What is unknown differs.
    """
    if earlier.terms:
        then = earlier.terms.cell(earlier.arm.group)
        config, agent = then.config, f"{then.agent.name} {then.agent.version}"
    else:
        config, agent = _job_file(earlier.folder, "config.json"), earlier.arm.settings.get("agent", "unknown")
        if not cell.agent.in_sandbox:  # such an agent is part of Harbor, and has that version
            version = dig(_job_file(earlier.folder, "lock.json"), "harbor", "version")
            agent = f"{earlier.arm.agent} of Harbor {version or 'of unknown version'}"
    theirs = _conditions(config) | {"agent": agent}
    ours = _conditions(cell.config) | {"agent": f"{cell.agent.name} {cell.agent.version}"}
    fitted = {f"agent.kwargs.{trees.dotted(place)}" for place in fitting.places(dig(config, "agents", 0))}
    theirs = {name: value for name, value in theirs.items() if name in ours or name not in fitted}
    if earlier.terms:  # on another protocol, Claude is not cached
        theirs["protocol"], ours["protocol"] = then.agent.protocol, cell.agent.protocol
    if earlier.terms or terms.routers.simulated:
        theirs["models"], ours["models"] = (
            "simulated" if side and side.routers.simulated else "not simulated"
            for side in (earlier.terms, terms)
        )
    result = list(_task_differences(earlier, cell, terms))
    result += [
        f"{name}: {theirs.get(name, 'unset')} then, {ours.get(name, 'unset')} now"
        for name in theirs | ours
        if theirs.get(name) != ours.get(name)
    ]
    if not config:
        result.append("settings: the job has no readable config.json")
    if _too_old(earlier, max_age_days):
        age = reused_results.age_in_words(datetime.now(UTC) - earlier.ended) if earlier.ended else "unknown"
        result.append(f"age: {age}, and `max_age_days` is {max_age_days:g}")
    return result


def _task_differences(earlier: _Earlier, cell: Cell, terms: HarborTerms) -> Iterator[str]:
    """Say how the tasks differ.

    Our own runs recorded a digest of each task. Any other job has Harbor's checksums.
    """

    def short(name: str) -> str:
        return name.rpartition("/")[2]

    outcomes = earlier.arm.outcomes
    attempts = Counter(short(outcome.selector) for outcome in outcomes)
    ours: dict[str, str | None] = {short(task.name): task.digest for task in cell.benchmark.tasks}
    theirs: list[tuple[str, str | None]]
    if earlier.terms:
        theirs = [
            (short(task.name), task.digest) for task in earlier.terms.cell(earlier.arm.group).benchmark.tasks
        ]
    else:
        theirs = [(short(outcome.selector), outcome.checksum) for outcome in outcomes]
        ours = {
            short(task.name): task.checksum
            for task in datasets.listing(
                cell.config, terms.harbor, checksums=True, variables=cell.host_variables
            )
        }
    for what, names in {
        "tasks: no result for": ours.keys() - attempts.keys(),
        "tasks: this run lacks": attempts.keys() - ours.keys(),
        "task checksums: these differ:": {
            name for name, digest in theirs if ours.get(name, digest) != digest
        },
    }.items():
        if names:
            yield f"{what} {some(sorted(names))}"
    if (counts := sorted(set(attempts.values()))) and counts != [cell.attempts]:
        yield f"attempts: {' or '.join(map(str, counts))} then, {cell.attempts} now"


def _conditions(config: Json) -> Json:
    """Return what a job config sets, besides its tasks and its model, that can change a score."""
    agent, environment = dig(config, "agents", 0) or {}, config.get("environment") or {}
    parts = {
        "": config,
        "agent.": agent,
        "environment.": environment,
        "verifier.": config.get("verifier") or {},
    }
    result = {"environment": harbor_trials.environment_name(environment) or "docker"}
    result |= {
        prefix + key: value
        for prefix, part in parts.items()
        for key, value in part.items()
        if ("timeout" in key or key.startswith("override_")) and value not in (None, {}, [])
        if not (key == "timeout_multiplier" and value == 1)
    }
    options = agent.get("kwargs") or {}
    return result | {
        f"agent.kwargs.{trees.dotted(place)}": value
        for place, value in trees.leaves(options)
        if place[0] not in _OF_THE_ROUTE
        and place not in agents.endpoint_settings(options)
        and value is not None
    }


def _job_file(job: Path, name: str) -> Json:
    with suppress(OSError, ValueError):
        if isinstance(data := json.loads((job / name).read_bytes()), dict):
            return data
    return {}


def keep(granted: Approval) -> None:
    """Copy the results into the run, so that its report no longer needs their source."""
    terms = HarborTerms.of(granted.plan)
    for item in reused_by(granted.plan):
        if reused_results.is_kept(granted.run, item):
            continue
        cell = terms.cell(item.cell)
        earlier = _of_run(Run(item.folder), item.arm[1], cell) if item.arm else _named(str(item.folder), cell)
        if earlier.digest != item.digest:
            raise NotApproved(
                f"The results of {item.source} changed after the plan was shown. Nothing was spent."
            )
        reused_results.keep(granted.run, item, earlier.arm)
