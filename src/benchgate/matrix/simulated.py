"""Scripted models for a matrix with no key. They can do sums, and know nothing else.

Each gets a fixed share of sums wrong at the first try, and a model with `small` in its name gets more wrong
and is overloaded on a few, so that a route has something to fall back from.
"""

import json
import operator
import re
import zlib

from benchgate.matrix.grading import JUDGE_BRIEF
from benchgate.matrix.trial import ANALYST_BRIEF
from benchgate.meter.pricing import Usage
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.util.files import Json

_OPERATIONS = {"plus": operator.add, "minus": operator.sub, "times": operator.mul}
_SUM = re.compile(r"(\d{1,9}) (plus|minus|times) (\d{1,9})")
_WRONG_IN_100 = {"small": 25, "large": 5}
_OVERLOADED_IN_100 = 8


def answer(model: str, body: Json) -> ScriptedAnswer | None:
    """Return what `model` says to a request. None means that it is overloaded."""
    size = "small" if "small" in model else "large"
    prompt = next(message["content"] for message in body["messages"] if message["role"] == "user")
    if prompt.startswith(JUDGE_BRIEF):
        case = json.loads(prompt.removeprefix(JUDGE_BRIEF))
        is_right = any(gold.lower() == case["reply"].lower() for gold in case["gold_answers"])
        text = "CORRECT" if is_right else "INCORRECT"
    elif prompt.startswith(ANALYST_BRIEF):
        text = "Work the last digit out again."
    elif match := _SUM.search(prompt):
        luck = zlib.crc32(f"{size} {match[0]}".encode()) % 100
        if size == "small" and luck >= 100 - _OVERLOADED_IN_100:
            return None
        slip = luck < _WRONG_IN_100[size] and "was not accepted" not in prompt
        text = f"I work it out.\nFINAL ANSWER: {_OPERATIONS[match[2]](int(match[1]), int(match[3])) + slip}"
    else:
        text = "FINAL ANSWER: I do not know"
    return ScriptedAnswer(
        model, Usage(input=len(json.dumps(body["messages"])) // 4, output=1 + len(text) // 4), text
    )
