"""One task's trials, step by step, as the JSON from which the terminal and the report's page are drawn."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import cast

from benchgate.errors import BadInput, suggest
from benchgate.results import pairs, summary
from benchgate.results.figures import Amount
from benchgate.results.outcomes import Cost, Outcome, Request, Study
from benchgate.trajectories import atif, facts, pairing
from benchgate.trajectories.atif import Trajectory
from benchgate.trajectories.redaction import Redactor
from benchgate.trajectories.steps import Metrics, Step, ToolCall, text_of
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.markup import count, some

VERIFIER_LINES = 8
_INCIDENTAL = ("duration", "description", "justification", "timeout", "timeout_ms", "yield_time_ms")
"""Arguments that say how long to wait, or why, and not what to do."""
_COMMANDS = ("keystrokes", "command", "cmd")

type Routes = dict[str, list[Outcome]]
"""One task's trials for each route, the baseline first."""
type Reader = Callable[[Outcome], Trajectory]


def explain(study: Study, task: str, chosen: Sequence[str] = ()) -> Json:
    """Lay one task's trials side by side.

    `task` may also be a trial's name. `chosen` are trials to show in place of the usual ones.
    """
    matches = list(_find(study, task.strip()))
    names = [outcome.trial for _, _, routes in matches for own in routes.values() for outcome in every(own)]
    for name in chosen:
        if name not in names:
            raise BadInput(f"`{name}` is not a trial of {matches[0][1]}. There are {some(names, 12)}.")
    redact, read = Redactor(study), reader(study, [routes for _, _, routes in matches])
    views = []
    for group, name, routes in matches:
        trials = trials_of(routes, read, redact)
        first, *others = shown = [trials[n] for n in usual(trials, [task.strip(), *chosen])]
        views.append(
            {
                "group": group,
                "task": name,
                "shown": [{"route": trial["route"], "trial": trial["trial"]} for trial in shown],
                "differences": [difference(first, other) for other in others],
                "notes": notes(routes),
                "trials": trials,
            }
        )
    return {
        "title": study.title,
        "simulated": study.simulated,
        "views": views,
        "unsearched": redact.unchecked,
    }


def _find(study: Study, wanted: str) -> Iterator[tuple[str, str, Routes]]:
    groups = [(arms, [pairs.by_task(arm, *arms) for arm in arms]) for arms in summary.groups(study)]
    aliases = {
        alias: task
        for _, columns in groups
        for column in columns
        for task, outcomes in column.items()
        for outcome in every(outcomes)
        for alias in (outcome.trial, outcome.task)
    }
    tasks = sorted(set(aliases.values()))
    alike = [task for task in tasks if task.lower() == wanted.lower()]
    name = wanted if wanted in tasks else aliases.get(wanted) or (alike[0] if len(alike) == 1 else None)
    if name is None:
        there = suggest(wanted, tasks) or f" There are {some(tasks) or 'none'}."
        raise BadInput(f"`{wanted}` is not a task with a finished trial here.{there}")
    for arms, columns in groups:
        if any(name in column for column in columns):
            routes = {arm.name: column.get(name, []) for arm, column in zip(arms, columns, strict=True)}
            yield arms[0].group, name, routes


def every(outcomes: list[Outcome]) -> Iterator[Outcome]:
    """Yield the trials, each followed by its reruns."""
    for outcome in outcomes:
        yield outcome
        yield from every([outcome.rerun] if outcome.rerun else [])


def notes(routes: Routes) -> list[str]:
    checksums = {outcome.checksum for own in routes.values() for outcome in own} - {None}
    lines = [f"{route} has no finished trial of this task." for route, own in routes.items() if not own]
    if len(checksums) > 1:
        lines.append("The trials' checksums differ, so they ran different versions of this task.")
    return lines


def trials_of(routes: Routes, read: Reader, redact: Redactor) -> list[Json]:
    return [
        {"route": route, "rerun": outcome is not counted, **_trial(outcome, read(outcome), redact)}
        for route, own in routes.items()
        for counted in own
        for outcome in every([counted])
    ]


def usual(trials: list[Json], chosen: Sequence[str] = ()) -> list[int]:
    """Return the trials to lay side by side: the first route's best, and each other route's worst.

    A route that is alone has its best beside its worst.
    """
    by_route: dict[str, list[int]] = {}
    for n, trial in enumerate(trials):
        by_route.setdefault(trial["route"], []).append(n)
    shown: list[int] = []
    for own in by_route.values():
        ranked = sorted((n for n in own if not trials[n]["rerun"]), key=lambda n: -(trials[n]["reward"] or 0))
        selected = [n for n in own if trials[n]["trial"] in chosen]
        shown += selected or [ranked[-1 if shown else 0]]
    if len(shown) == 1 and (rest := [n for n in ranked if n not in shown]):
        shown.append(rest[-1] if shown[0] == ranked[0] else rest[0])
    return shown


def difference(first: Json, other: Json) -> Json:
    """Find the first step at which two trials differ.

    Steps are compared by their tool calls, or by their words where neither trial has any.
    """
    key = "trial" if first["route"] == other["route"] else "route"
    both = f"{first[key]} and {other[key]}"
    result = {"baseline_trial": first["trial"], "route": other["route"], "trial": other["trial"]}
    if not first["steps"] or not other["steps"]:
        message = f"Where {both} first differ is unknown: steps are missing."
        return result | {"step": None, "sentence": message}
    by = "actions" if any(step["actions"] for trial in (first, other) for step in trial["steps"]) else "text"
    verb = "did" if by == "actions" else "said"
    for n, (ours, theirs) in enumerate(zip_longest(first["steps"], other["steps"]), 1):
        if ours is None or theirs is None:
            longer = first if ours else other
            message = f"{both} {verb} the same for {count(n - 1, 'step')}; then only {longer[key]} went on."
            return result | {"step": n, "sentence": message}
        if ours[by] != theirs[by]:
            return result | {"step": n, "sentence": f"{both} first {verb} different things at step {n}."}
    return result | {"step": None, "sentence": f"{both} {verb} the same at every step."}


def reader(study: Study, tasks: list[Routes]) -> Reader:
    """Choose how trajectories are read. Those that share one file are read once, for all of `tasks`."""
    if not tasks or not study.trajectories:
        return trajectory_of
    wanted = {outcome.trial for routes in tasks for own in routes.values() for outcome in every(own)}
    result = study.trajectories(wanted)
    return lambda outcome: cast(Trajectory, result[outcome.trial])


def trajectory_of(outcome: Outcome) -> Trajectory:
    if outcome.link and os.path.isdir(outcome.link):  # noqa: PTH112 (never raises)
        return atif.read(Path(outcome.link))
    return Trajectory(gaps=["The trial's files are not at hand, so its steps are unknown."])


def cost_json(cost: Cost) -> Amount:
    low = None if cost.high is None else cost.low
    return Amount(
        usd=money.usd(cost.value), low_usd=money.usd(low), high_usd=money.usd(cost.high), kind=cost.kind
    )


def _trial(outcome: Outcome, trajectory: Trajectory, redact: Redactor) -> Json:
    paired, after = pairing.pair(trajectory.own_steps, outcome.calls or [])
    steps = [_step(n, item, redact) for n, item in enumerate(paired, 1)]
    return {
        "trial": outcome.trial,
        "folder": outcome.link,
        "reward": outcome.reward,
        "passed": outcome.passed,
        "facts": facts.of(outcome, trajectory),
        "error": outcome.error,
        "message": redact(outcome.message),
        "verifier_output": _verifier(outcome, redact),
        "cost": cost_json(outcome.cost),
        "seconds": None if outcome.seconds is None else round(outcome.seconds, 1),
        "steps": steps,
        "requests_after": [_request(request, redact) for request in after],
        "unknown": [*map(redact, trajectory.gaps), *_unknown(outcome, paired)],
    }


def _unknown(outcome: Outcome, paired: list[pairing.Paired]) -> Iterator[str]:
    if outcome.calls is None:
        if paired:
            yield (
                "No requests are joined to this trial, so policy decisions and fallbacks are unknown. "
                "Models, tokens and costs are the agent's own word; it may name the model that it asked for."
            )
        return
    if any(item.request and not item.request.recorded for item in paired):
        yield "Where a request has no record from the router, its provider and any fallback are unknown."
    if loose := sum(not item.request and item.step.llm_call_count != 0 for item in paired):
        yield f"{count(loose, 'step')} could not be paired with a request."
    if guessed := sum(item.by == "order" for item in paired):
        yield f"For {count(guessed, 'step')}, order alone gave the request: no token counts confirm it."


def _step(number: int, item: pairing.Paired, redact: Redactor) -> Json:
    step = item.step
    return {
        "step": number,
        "file": step.file,
        "step_id": step.step_id,
        **(_request(item.request, redact) if item.request else _claimed(step)),
        "paired_by": item.by,
        "requests_before": [_request(request, redact) for request in item.before],
        "text": redact(text_of(step.message)),
        "actions": [redact(_action(call)) for call in step.tool_calls],
        "output": redact("\n".join(text_of(result.content) for result in step.results)),
    }


def _request(request: Request, redact: Redactor) -> Json:
    call, decision = request.call, request.decision
    return {
        "request_id": call.id,
        "model": call.served,
        "provider": call.provider,
        "model_source": call.served and ("router" if request.recorded else "reply"),
        "fallback": None if request.passed_over is None else bool(request.passed_over),
        "passed_over": list(request.passed_over or ()),
        "policy": decision
        and {name: decision.get(name) for name in ("selected_tier", "selected_model", "reason")},
        "tokens": call.usage
        and {
            "input": call.usage.prompt,
            "cached": call.usage.cache_read,
            "output": call.usage.output + call.usage.reasoning,
        },
        "cost": cost_json(request.cost),
        "error": call.error and redact(call.error),
    }


def _claimed(step: Step) -> Json:
    """Describe a request as `_request`, from the agent's own account."""
    metrics = step.metrics or Metrics()
    tokens = {
        "input": metrics.prompt_tokens,
        "cached": metrics.cached_tokens,
        "output": metrics.completion_tokens,
    }
    estimate = money.micro(metrics.cost_usd) if metrics.cost_usd else None
    model = step.model_name if step.llm_call_count != 0 else None
    return dict.fromkeys(("request_id", "provider", "fallback", "policy", "error")) | {
        "model": model,
        "model_source": model and "agent",
        "passed_over": [],
        "tokens": tokens if metrics.prompt_tokens else None,
        "cost": cost_json(Cost() if estimate is None else Cost(estimate, estimate, "agent-estimate")),
    }


def _action(call: ToolCall) -> str:
    arguments = {name: value for name, value in call.arguments.items() if name not in _INCIDENTAL}
    command = next((name for name in _COMMANDS if isinstance(arguments.get(name), str)), None)
    words = [arguments.pop(command).removesuffix("\n")] if command else []
    words += [json.dumps(arguments, ensure_ascii=False, sort_keys=True)] if arguments else []
    return f"{call.function_name}: {' '.join(words)}" if words else call.function_name


def _verifier(outcome: Outcome, redact: Redactor) -> str:
    """Return the end of what the last verifier printed, for a trial that did not pass."""
    if outcome.passed or not outcome.link:
        return ""
    trial = Path(outcome.link)
    path = atif.parts(trial)[-1] / "verifier" / "test-stdout.txt"
    if not atif.is_inside(trial, path) or not os.access(path, os.R_OK):
        return ""
    text = redact(files.tail(path))
    return "\n".join(text.strip().splitlines()[-VERIFIER_LINES:])
