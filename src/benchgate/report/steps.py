"""A trial and its steps as lines of text. The terminal and the report's page show these same lines."""

import re
from collections.abc import Iterator

from benchgate.report.tables import cost_text
from benchgate.results.figures import Amount
from benchgate.trajectories import facts
from benchgate.util.files import Json
from benchgate.util.markup import count, plain

OBSERVED = "This is what was recorded. It shows no cause."
MOST_CHARACTERS, MOST_LINES, MOST_ACTIONS, MOST_REQUESTS = 320, 6, 6, 4
_SOURCES = {"router": "", "reply": " (by the reply)", "agent": " (by the agent)"}
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\r(?=\n)")

type StyledLine = tuple[str, str]
"""A style (`model`, `flag`, `note`, `said`, `did`, `saw`, `pass` or `fail`) and its text."""


def _excerpt(text: str, *, full: bool) -> str:
    """Return the start and the end, which for a command's output is where the news usually is."""
    if full:
        return _COLOURS.sub("", text).strip()
    half, text = MOST_CHARACTERS // 2, text.strip()
    if len(text) > 2 * MOST_CHARACTERS:
        text = f"{text[:MOST_CHARACTERS]} … {text[-MOST_CHARACTERS:]}"
    lines = [line.rstrip() for line in _COLOURS.sub("", text).splitlines() if line.strip()]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES // 2 : -MOST_LINES // 2] = ["…"]
    text = "\n".join(lines)
    return text if len(text) <= MOST_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def cost(amount: Amount) -> str:
    return cost_text(amount) + (" (the agent's estimate)" if amount["kind"] == "agent-estimate" else "")


def _model(request: Json) -> str:
    if not request["model"]:
        return "model unknown"
    return ":".join(filter(None, (request["provider"], request["model"]))) + _SOURCES[request["model_source"]]


def _usage(request: Json) -> str:
    tokens = request["tokens"] or {}
    counts = [f"{tokens['input']:,} in" if tokens else "tokens unknown"]
    counts[0] += f" ({tokens['cached']:,} cached)" if tokens.get("cached") else ""
    counts += [f"{tokens['output']:,} out"] if tokens.get("output") is not None else []
    return ", ".join([*counts, _spent(request["cost"])])


def _spent(amount: Amount) -> str:
    return "cost unknown" if amount["kind"] == "unknown" else cost(amount)


def _routing(request: Json) -> Iterator[StyledLine]:
    if policy := request["policy"]:
        why = f" ({policy['reason']})" if policy["reason"] else ""
        yield "note", f"policy: tier {policy['selected_tier']}, {policy['selected_model']}{why}"
    if request["fallback"]:
        yield "flag", f"fallback from {', '.join(request['passed_over'])}"
    elif request["fallback"] is None and request["model_source"] == "router":
        yield "note", "whether it was a fallback is unknown"


def _others(requests: list[Json], *, full: bool) -> Iterator[StyledLine]:
    """Yield requests that made no step."""
    shown = requests if full else requests[-MOST_REQUESTS:]
    if len(shown) < len(requests):
        yield "note", f"{count(len(requests) - len(shown), 'earlier request')} with no step"
    for request in shown:
        if request["error"]:
            yield "flag", f"failed request: {_excerpt(request['error'], full=full)}"
        else:
            fallback = f", a fallback from {', '.join(request['passed_over'])}" if request["fallback"] else ""
            yield "note", f"request with no step: {_model(request)}{fallback}, {_usage(request)}"


def step(turn: Json, *, full: bool = False) -> list[StyledLine]:
    actions = turn["actions"] if full else turn["actions"][:MOST_ACTIONS]
    more = len(turn["actions"]) - len(actions)
    lines = [
        *_others(turn["requests_before"], full=full),
        ("model", _model(turn)),
        *_routing(turn),
        ("note", _usage(turn)),
        ("said", _excerpt(turn["text"], full=full)),
        *(("did", _excerpt(action, full=full)) for action in actions),
        ("note", f"and {more} more" if more else ""),
        ("saw", _excerpt(turn["output"], full=full)),
    ]
    return [(style, plain(text)) for style, text in lines if text]


def result(trial: Json) -> str:
    if trial["reward"] is None:
        return "no reward"
    return f"{'passed' if trial['passed'] else 'did not pass'}, reward {trial['reward']:g}"


def ending(trial: Json, *, full: bool = False) -> list[StyledLine]:
    totals = ([count(len(trial["steps"]), "step")] if trial["steps"] else []) + [_spent(trial["cost"])]
    totals += [f"{trial['seconds']:,.0f} s"] if trial["seconds"] is not None else []
    fallbacks = [str(turn["step"]) for turn in trial["steps"] if turn["fallback"]]
    remarks = {name: facts.WORDS[name] for name in trial["facts"]}
    if fallbacks:
        remarks["fallback"] = (
            f"a fallback served step{'s' if len(fallbacks) > 1 else ''} {', '.join(fallbacks)}"
        )
    lines = [
        ("pass" if trial["passed"] else "fail", result(trial)),
        ("note", ", ".join(totals)),
        *(("flag", _excerpt(remark, full=full)) for remark in remarks.values()),
        ("saw", ": ".join(filter(None, (trial["error"], trial["message"])))),
        *_others(trial["requests_after"], full=full),
        ("note", ("the verifier's last lines:" if trial["verifier_output"] else "")),
        ("saw", _excerpt(trial["verifier_output"], full=full)),
    ]
    return [(style, plain(text)) for style, text in lines if text]


def unsearched(references: list[str]) -> list[str]:
    return [
        f"The secret at {name} cannot be read here, so only patterns could hide it." for name in references
    ]
