"""A scripted model, to rehearse a run for nothing. It takes the first 50 rules, and finds no bug."""

import json
import re
import shlex

from benchgate.meter.pricing import Usage
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.top50.submission import EPISODES
from benchgate.util.files import Json


def answer(model: str, body: Json) -> ScriptedAnswer:
    messages = body.get("messages") or []
    text = "\n".join(str(message.get("content")) for message in messages)
    usage = Usage(input=max(len(text) // 4, 1), output=20)
    command = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    if inventory := re.search(r"rule inventory: (\[.*\])", text):
        rules = shlex.quote(json.dumps(json.loads(inventory[1])[:EPISODES]))
        written = any(message.get("role") == "assistant" for message in messages)
        command = "commit-top50 shortlist.json" if written else f"echo {rules} > shortlist.json"
    return ScriptedAnswer(model, usage, tool=("bash", {"command": command}))
