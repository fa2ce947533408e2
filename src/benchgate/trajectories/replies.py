"""Make each of the model's replies one step, with its own words and its tools' results.

Harbor's converters differ. Some split a reply over several steps, some put a result in a later step, and
some write a message such as `Executed Bash c1` that the model never wrote.
"""

from collections import defaultdict

from benchgate.trajectories.steps import Step
from benchgate.util.trees import dig

_CALL_ID_KEYS = ("source_call_id", "tool_call_id", "tool_use_id", "call_id")


def whole(steps: list[Step], agent: str | None) -> list[Step]:
    """Join the steps of each reply, and return the steps that are left, in order.

    They are changed in place.
    """
    threads = defaultdict(list)
    for step in steps:
        threads[step.sidechain].append(step)
    kept = set()
    for thread in threads.values():
        is_split = agent == "claude-code" or any(_names_its_call(step) for step in thread)
        for step in thread:
            if _is_placeholder(step):
                step.message = ""
        thread = _without_bare_results(_without_named_results(thread))
        kept |= {id(step) for step in (_joined(thread) if is_split else thread)}
    return [step for step in steps if id(step) in kept]


def _names_its_call(step: Step) -> bool:
    return any(step.message == f"Executed {c.function_name} {c.tool_call_id}" for c in step.tool_calls)


def _is_placeholder(step: Step) -> bool:
    names = ", ".join(call.function_name for call in step.tool_calls)
    known = (f"Executed {names}", f"Executed {names} (no result)", f"[tool call: {names}]")
    return bool(names) and (
        step.message in (*known, "[tool call]", "(tool use)", "Tool call") or _names_its_call(step)
    )


def _without_named_results(steps: list[Step]) -> list[Step]:
    """Fold results into the calls that they answer.

    A later step may name the call that it answers, in its observation or in its `extra`.
    """
    waiting: dict[object, Step] = {}
    kept = []
    for step in steps:
        own = {call.tool_call_id for call in step.tool_calls}
        late = [r for r in step.results if r.source_call_id in waiting and r.source_call_id not in own]
        for result in late:
            waiting[result.source_call_id].attach(result.source_call_id, result.content)
            step.results.remove(result)
        named = next((str(id) for key in _CALL_ID_KEYS if (id := dig(step.extra, key))), None)
        if named in waiting and not (own or late):
            waiting.pop(named).attach(named, step.output)
        elif not late or own or not _adds_nothing(step, [r.content for r in late]):
            kept.append(step)
        answered = {result.source_call_id for result in step.results}
        waiting |= dict.fromkeys(own - answered, step)
    return kept


def _adds_nothing(step: Step, contents: list[object]) -> bool:
    if step.results or step.metrics or step.reasoning_content:
        return False
    return not step.message or step.message in contents


def _without_bare_results(steps: list[Step]) -> list[Step]:
    """Fold bare results into their calls.

    An agent may follow every call with a step that holds just its output, and names no call.

    Such a step could also be the model's next reply, so it counts as a result only if no call has a result
    of its own, and if the step shows that no model wrote it.
    """
    callers = [(n, step) for n, step in enumerate(steps) if step.tool_calls]
    if any(step.results for _, step in callers):
        return steps
    taken = set()
    for n, caller in callers:
        following = steps[n + 1 : n + 1 + len(caller.tool_calls)]
        if len(following) == len(caller.tool_calls) and all(_is_output(step, caller) for step in following):
            for call, step in zip(caller.tool_calls, following, strict=True):
                caller.attach(call.tool_call_id, step.output)
                taken.add(id(step))
    return [step for step in steps if id(step) not in taken]


def _is_output(step: Step, caller: Step) -> bool:
    if step.tool_calls or step.reasoning_content or step.metrics or step.llm_call_count:
        return False
    if step.results:
        return not step.message
    lacks_model = bool(caller.metrics or (caller.model_name and not step.model_name))
    return step.source == "agent" and (step.llm_call_count == 0 or lacks_model)


def _joined(steps: list[Step]) -> list[Step]:
    """Older converters gave a reply's reasoning, its words and each of its calls a step of their own."""
    replies: list[Step] = []
    for step in steps:
        if not replies or not _continues(replies[-1], step):
            replies.append(step)
            continue
        reply = replies[-1]
        reply.message = _paragraphs(reply.message, step.message)
        reply.reasoning_content = _paragraphs(reply.reasoning_content, step.reasoning_content) or None
        reply.tool_calls += step.tool_calls
        if reply.observation:
            reply.observation.results += step.results
        else:
            reply.observation = step.observation
    return replies


def _continues(reply: Step, step: Step) -> bool:
    """Say whether a step continues the reply before it.

    Only a reply's first step has its tokens, unless each repeats them.
    """
    if {reply.source, step.source} != {"agent"} or reply.is_copied_context != step.is_copied_context:
        return False
    if isinstance(reply.message, list) or isinstance(step.message, list) or step.llm_call_count is not None:
        return False
    if step.metrics and (step.metrics != reply.metrics or (reply.tool_calls and step.message)):
        return False
    return not reply.tool_calls or bool(reply.metrics and step.tool_calls)


def _paragraphs(*texts: object) -> str:
    return "\n\n".join(str(text) for text in texts if text)
