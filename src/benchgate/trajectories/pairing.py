"""Pair a trial's steps with its requests.

No agent keeps a request's id, but both sides count its tokens. Steps and answers with equal counts are paired
first, in order. Between two such pairs, the rest are paired only if there are as many steps as answers.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from benchgate.results.outcomes import Request
from benchgate.trajectories.steps import Step


@dataclass
class Paired:
    step: Step
    request: Request | None = None
    by: str | None = None
    """`tokens` or `order`."""
    before: list[Request] = field(default_factory=list)
    """The requests since the last paired one: failures, retries, summaries and subagents."""


def is_answered(request: Request) -> bool:
    call = request.call
    return not call.error and call.kind != "released" and bool(call.status or call.usage)


def pair(steps: list[Step], requests: list[Request]) -> tuple[list[Paired], list[Request]]:
    """Return each step with its request, and the requests that came after the last one that was paired."""
    paired = [Paired(step) for step in steps]
    pending = [item for item in paired if item.step.llm_call_count != 0]
    answers = [n for n, request in enumerate(requests) if is_answered(request)]
    sure = _by_tokens([item.step for item in pending], [requests[n] for n in answers])
    owners: dict[int, Paired] = {}
    for step, answer in sure:
        owners[answers[answer]], pending[step].by = pending[step], "tokens"
    for (step, answer), (next_step, next_answer) in pairwise([(-1, -1), *sure, (len(pending), len(answers))]):
        if next_step - step == next_answer - answer:
            for item, n in zip(pending[step + 1 : next_step], answers[answer + 1 : next_answer], strict=True):
                owners[n], item.by = item, "order"
    loose: list[Request] = []
    for n, request in enumerate(requests):
        if n in owners:
            owners[n].request, owners[n].before, loose = request, loose, []
        else:
            loose.append(request)
    return paired, loose


def _by_tokens(steps: list[Step], answers: list[Request]) -> list[tuple[int, int]]:
    """Matched from the end, so that of a request and its retry, the answer that the agent kept is taken."""
    places = defaultdict(list)
    for n, answer in enumerate(answers):
        places[_request_tokens(answer)].append(n)
    places.pop(None, None)
    result, limit = [], len(answers)
    for n in reversed(range(len(steps))):
        alike = places[_step_tokens(steps[n])]
        if earlier := bisect_left(alike, limit):
            result.append((n, limit := alike[earlier - 1]))
    return result[::-1]


def _step_tokens(step: Step) -> tuple[int, int] | None:
    metrics = step.metrics
    if not metrics or not metrics.prompt_tokens:
        return None
    return metrics.prompt_tokens, metrics.completion_tokens or 0


def _request_tokens(request: Request) -> tuple[int, int] | None:
    usage = request.call.usage
    return (usage.prompt, usage.output + usage.reasoning) if usage else None
