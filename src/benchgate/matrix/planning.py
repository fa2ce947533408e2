"""From a matrix spec to a plan. Reads only, so it is safe to run again at any time."""

import json
from collections.abc import Iterator
from itertools import product
from operator import itemgetter

from benchgate import upstreams
from benchgate.errors import BadInput, Problems
from benchgate.lifecycle import estimated
from benchgate.matrix import adapters, collect, grading, spec
from benchgate.matrix.records import MODEL_LABELLED
from benchgate.matrix.spec import ANALYST, JUDGE, MatrixSpec
from benchgate.matrix.spec import Cell as CellSection
from benchgate.matrix.suite import Suite
from benchgate.matrix.terms import Benchmark, Cell, MatrixTerms
from benchgate.meter import admission
from benchgate.profiles import planning as profiles
from benchgate.profiles import runner
from benchgate.profiles.spec import Actor
from benchgate.results import estimates, observations, stats
from benchgate.results.estimates import Range
from benchgate.runs import portable
from benchgate.runs.plan import Budget, Notes, Plan, Row, effect_rows
from benchgate.util import money
from benchgate.util.markup import count, plain, some

SHOWN_CHARS = 800


def plan(spec: MatrixSpec, *, dry_run: bool = True) -> Plan[MatrixTerms]:
    problems = Problems()
    suites, unavailable = _suites(spec, problems)
    judged = [name for name, suite in suites.items() if suite.needs_judge]
    with problems.collecting():
        router = profiles.inspect_router(spec)
        routes = [route.name for route in router.terms.routes]
        cells = spec.cells or {name: CellSection() for name in routes if name not in (JUDGE, ANALYST)}
        if not cells and not spec.endpoint:
            raise BadInput(profiles.NO_ENDPOINT)
        if not cells:
            raise BadInput("cells is missing: no route is left to answer the questions.")
        actors = _actors(spec, cells, routes, judged, problems)
        inspection = profiles.inspect(spec, actors, router)
    problems.check()

    terms = MatrixTerms(
        **dict(inspection.terms),
        benchmarks=[_benchmark(name, spec.benchmarks[name], suite) for name, suite in suites.items()],
        unavailable=unavailable,
        cells=[
            Cell(name=name, best_of=cell.best_of or spec.best_of, rounds=cell.rounds or spec.rounds)
            for name, cell in cells.items()
        ],
        **spec.model_dump(include={"repetitions", "concurrency", "timeout_sec", "margin_points"}),
    )
    terms.portable = portable.stand_ins(terms, spec, covered=["benchmarks.*.source.path"])
    budget = Budget.of(money.micro(spec.ceiling_usd), spec.limits)
    longest = max(len(json.dumps(task.prompt)) for suite in suites.values() for task in suite.tasks)
    problems += profiles.problems(terms, budget, longest, min(terms.concurrency, terms.trials))
    problems += admission.output_problems(spec.output)
    problems.check()
    return _described(spec, terms, budget, inspection, suites, longest)


def _actors(
    spec: MatrixSpec, cells: dict[str, CellSection], routes: list[str], judged: list[str], problems: Problems
) -> dict[str, Actor]:
    """List the cells, the judge of the `judged` benchmarks and the analyst. Each must have a route."""
    shared = {"instructions": [grading.COMMIT]} | spec.profile.given()
    actors: dict[str, Actor] = {name: cell.over(shared) for name, cell in cells.items()}
    if judged and not spec.judge and JUDGE not in routes:
        problems.append(f"judge is missing: the route whose model grades {', '.join(judged)}")
    elif judged:
        judge = spec.judge or Actor()
        actors[JUDGE] = judge.over({} if judge.backend == "sandbox" else {"temperature": 0})
    if spec.analyst:
        actors[ANALYST] = spec.analyst
    problems += [
        f"{name}: `route` is missing: one of {', '.join(routes)}"
        for name, actor in actors.items()
        if len(routes) > 1
        and name not in routes
        and actor.backend != "bridge"
        and not (actor.route or actor.profile.model)
    ]
    return actors


def _suites(spec: MatrixSpec, problems: Problems) -> tuple[dict[str, Suite], dict[str, str]]:
    suites, unavailable = {}, {}
    for name, source in spec.benchmarks.items():
        try:
            suite = adapters.load(source)
            if not suite.needs_judge and (objection := adapters.objection(suite, _no_judge)):
                raise adapters.Unavailable(objection)
            suites[name] = suite
        except adapters.Unavailable as error:
            unavailable[name] = str(error)
        except BadInput as error:
            problems.append(f"{name}: {error}")
    problems += [] if suites else [f"{name}: {why}" for name, why in unavailable.items()]
    return suites, unavailable


def _no_judge(_: str) -> str:
    raise RuntimeError("it asks a model, and its suite does not say `needs_judge`")


def _benchmark(name: str, source: spec.Benchmark, suite: Suite) -> Benchmark:
    entry = adapters.plugin(source.adapter)
    return Benchmark(
        name=name,
        source=source,
        tasks=len(suite.tasks),
        digest=adapters.digest(suite),
        grading=suite.grading,
        needs_judge=suite.needs_judge,
        official=suite.official,
        plugin=f"{entry.dist.name} {entry.dist.version}" if entry and entry.dist else None,
    )


def _described(
    spec: MatrixSpec,
    terms: MatrixTerms,
    budget: Budget,
    inspection: profiles.ActorInspection,
    suites: dict[str, Suite],
    longest: int,
) -> Plan[MatrixTerms]:
    room = profiles.headroom(terms, longest)[1]
    provenance = [*_matrix_rows(terms), *profiles.rows(inspection)]
    rows = [*_money_rows(terms, budget, room), *provenance]
    for name, suite in suites.items():
        rows.append(Row("scope", "First task", _first_task(name, suite, spec.benchmarks[name])))
    rows += _power_rows(terms)
    rows += effect_rows(terms.notify, terms.installs, ["the meter", *upstreams.starts(terms.routers)])
    kept = f"Replies, ledger and report, in a new folder under {spec.output}. Nothing is published."
    rows.append(Row("output", "Keeps", kept))
    warnings = [*_warnings(spec, terms), *profiles.warnings(spec, inspection)]
    dollars, seconds, basis, is_measured = _estimate(spec, terms, longest)
    plan = Plan[MatrixTerms, Notes](
        workload="matrix",
        budget=budget,
        terms=terms,
        title=f"Matrix: {count(terms.trials, 'trial')} on {count(len(terms.cells), 'cell')}"
        + (" (simulated models)" if terms.simulated else ""),
        output=spec.output,
        trials=terms.trials,
        reachable=terms.reachable,
        rows=rows,
        warnings=warnings,
        notes=Notes(
            estimate_usd=dollars.likely if dollars and is_measured else None,
            headroom_usd=money.usd(room),
            health=inspection.router.health,
            provenance=[row[1:] for row in provenance],
            simulated=terms.simulated,
            unmetered=profiles.uncovered(terms),
        ),
        approval_timeout_sec=spec.approval_timeout_sec,
    )
    return estimated.add(plan, dollars, seconds, basis, headroom=room)


def _money_rows(terms: MatrixTerms, budget: Budget, room: int) -> Iterator[Row]:
    for_nothing = terms.simulated and not profiles.real_money(terms)
    overrun = profiles.overrun(terms, min(terms.concurrency, terms.trials))
    yield Row(
        "ceiling",
        "Ceiling",
        f"{budget.in_words(simulated=for_nothing)}. The meter holds it: each call is reserved at its "
        f"worst case, about {money.show(room)} for the dearest, and waits for room.{overrun}",
    )
    yield Row("cost", "Calls", _calls(terms))
    searches = ", a search where it has a provider," if terms.search else ""
    smoke = f'First, for each profile{searches} one unscored question: "{runner.SMOKE_PROMPT}"'
    if JUDGE in terms.seats:
        smoke += " Then the judge grades one right and one wrong answer for each benchmark."
    yield Row("cost", "Smoke", f"{smoke} All inside the ceiling.")
    if uncovered := profiles.uncovered(terms):
        yield Row("uncovered", "Not covered", "\n".join(uncovered))


def _estimate(spec: MatrixSpec, terms: MatrixTerms, longest: int) -> tuple[Range | None, Range, str, bool]:
    """Estimate the dollars and seconds, and give their basis and whether that is an earlier run."""
    questions = terms.questions(terms.benchmarks)
    asked = {cell.name: questions * cell.best_of * cell.rounds for cell in terms.cells}
    # The other seats are the judge and the analyst.
    asked |= dict.fromkeys(terms.seats.keys() - asked.keys(), sum(asked.values()))
    seconds = estimated.CALL_SECONDS * max(sum(asked.values()) / terms.concurrency, 1)
    seen = list(observations.recent(spec.output, "matrix", collect.study))
    setup_of = itemgetter("benchmark", "agent", "entry", "simulated")
    total = estimates.NOTHING
    for benchmark, cell in product(terms.benchmarks, terms.cells):
        wanted = benchmark.name, terms.method(cell), terms.seats[cell.name].profile.model, terms.simulated
        alike = (one for one in seen if setup_of(one) == wanted)
        if not (costs := estimates.by_task(alike, "costs")):
            break
        tasks = [*costs, *map(str, range(benchmark.tasks))][: benchmark.tasks]
        total += estimates.of_history(costs, dict.fromkeys(tasks, terms.repetitions))
    else:
        besides = ", besides the judge" if JUDGE in terms.seats else ""
        return total, seconds, f"your earlier runs of these cells and benchmarks{besides}", True
    worst = sum(number * terms.seats[name].worst(longest)[1] for name, number in asked.items())
    calls = [(terms.seats[cell.name].reach, questions, longest // 8) for cell in terms.cells]
    dollars = estimated.of_calls(calls, worst if terms.is_priced else None)
    return dollars, seconds, profiles.ESTIMATE_BASIS, False


def _calls(terms: MatrixTerms) -> str:
    each = terms.questions(terms.benchmarks)
    judged = terms.questions(benchmark for benchmark in terms.benchmarks if benchmark.needs_judge)
    samples = sum(cell.best_of for cell in terms.cells)
    shots = sum(cell.best_of * cell.rounds for cell in terms.cells)
    parts = [f"{'Up to ' if shots > samples else ''}{count(each * shots, 'answer')}"]
    if judged:
        parts.append(count(judged * shots, "grade") + " by the judge")
    if ANALYST in terms.seats:
        parts.append(count(each * (shots - samples), "reading") + " by the analyst")
    at_once = count(terms.concurrency, "trial")
    text = f"{', '.join(parts)}. {at_once} at once, and {terms.timeout_sec} s for each call."
    if any(actor.search or actor.job or actor.profile.retry for actor in terms.seats.values()):
        text += " Searches, tool loops, sandboxes and retries make several calls for one answer."
    return text


def _matrix_rows(terms: MatrixTerms) -> Iterator[Row]:
    for benchmark in terms.benchmarks:
        source, plugin = benchmark.source, (f" of {benchmark.plugin}" if benchmark.plugin else "")
        grades = (
            f"{MODEL_LABELLED} by the judge" if benchmark.needs_judge else f"graded by {benchmark.grading}"
        )
        drawn = f" (a sample, seed {source.seed or 0})" if source.sample else ""
        yield Row(
            "setup",
            "Benchmark",
            f"{benchmark.name}: {source.path or 'no file'} ({source.adapter}{plugin}), "
            f"revision {benchmark.digest[:12]}, {count(benchmark.tasks, 'task')}{drawn} x "
            f"{count(terms.repetitions, 'repetition')}, {grades}; unofficial",
        )
    for name, why in terms.unavailable.items():
        yield Row("setup", "Unavailable", f"{name}: {why}")
    yield Row("setup", "Cells", "\n".join(f"{cell.name}: {terms.method(cell)}" for cell in terms.cells))


def _first_task(name: str, suite: Suite, source: spec.Benchmark) -> str:
    """Show the first task, so that a person sees how the file was read before paying for it."""
    task = suite.tasks[0]
    gold = _shortened(" | ".join(task.gold))
    lines = [f"{name}, task {task.id}:", _shortened(task.prompt), f"Gold: {gold}"]
    if suite.unread:
        lines.append(f"Columns that no cell is shown: {some(list(suite.unread), 12)}.")
    if task.split == "holdout" and (why := adapters.why_held_out(suite, source)):
        lines.append(f"Held out of training exports, since {why}.")
    return plain("\n".join(lines))


def _shortened(text: str) -> str:
    """Shorten a prompt. This keeps both ends, since the options come last."""
    half = SHOWN_CHARS // 2
    return text if len(text) <= SHOWN_CHARS else f"{text[:half]} [...] {text[-half:]}"


def _power_rows(terms: MatrixTerms) -> Iterator[Row]:
    if len(terms.cells) > 1:
        sizes = ", ".join(
            f"{min(100 * stats.detectable(benchmark.tasks, terms.repetitions), 100):.0f} points "
            f"on {benchmark.name}"
            for benchmark in terms.benchmarks
        )
        yield Row(
            "power", "Power", f"Margin {terms.margin_points:g} points. This run can detect about {sizes}."
        )


def _warnings(spec: MatrixSpec, terms: MatrixTerms) -> Iterator[str]:
    for name, why in terms.unavailable.items():
        yield f"{name} is unavailable, and will not run. {why}"
    for benchmark in terms.benchmarks:
        if benchmark.tasks == benchmark.source.limit and not benchmark.source.ids:
            yield f"{benchmark.name}: `limit` takes the first tasks, which may be alike. Consider `sample`."
    if spec.judge and JUDGE not in terms.seats:
        yield "No benchmark is graded by a model, so `judge` is not used."
    for cell in terms.cells:
        profile = terms.seats[cell.name].profile
        if (profile.seed is not None or profile.temperature == 0) and cell.best_of * terms.repetitions > 1:
            yield f"{cell.name} has a `seed` or a `temperature` of 0, so its samples may all be the same."
