"""How a simulated model drives a terminal agent. It knows the tasks, and its commands really run."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from benchgate.meter import wire
from benchgate.simulator import shop
from benchgate.simulator.models import Habits, Model
from benchgate.simulator.replies import CODE_TOOL, ScriptedAnswer
from benchgate.simulator.tasks import DEMO, Task
from benchgate.util.files import Json

_SHELL_TOOLS = {"exec_command": "cmd", "Bash": "command", "bash": "command", CODE_TOOL: "input"}
_TOOL_RESULT = re.compile(r'"type": "(?:(?:function|custom_tool)_call_output|tool_result)"|"role": "tool"')
KNOWN_TASKS = (*DEMO, *shop.TASKS)
_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
"""How a model tells mini-swe-agent that it is done."""
_FAILS = "cat /app/README.md"


def next_step(
    model: Model,
    name: str,
    body: Json,
    tasks: Sequence[Task],
    habits: Habits,
    seed: int,
    asked: Counter[tuple[str, str]],
) -> ScriptedAnswer | None:
    """Take the agent's next step.

    The reply depends on the history, so that another model can take over at any turn. `asked` counts each
    model's requests at each task, for their luck.
    """
    text = json.dumps(body)
    task = next((task for task in tasks if json.dumps(task.instruction)[1:-1] in text), None)
    if task and task.name in model.overloaded_on:
        return None
    attempt = None
    if task:
        if habits.luck:
            attempt = asked[name, task.name] = asked[name, task.name] + 1
        is_solved = model.solves(task.name, seed, attempt)
        if task.solved_by is not None:
            is_solved = model.name in task.solved_by
        last = task.solution if is_solved else task.mistake
        commands = [*_detours(task, habits), last]
        if task.opens:
            commands.insert(0, f"head -c 4 {task.opens} | od -c")
    else:
        command_match = re.search(r"Run this command: `([^`]+)`", text)
        commands = [command_match[1] if command_match else "true"]
    history = body.get("messages") or body.get("input") or []
    if '"type": "compaction_trigger"' in text:
        return ScriptedAnswer(name, text="A summary.", compacts=True)
    tools = json.dumps(wire.tools(body))
    if tool := next((tool for tool in _SHELL_TOOLS if f'"name": "{tool}"' in tools), None):
        done = len(_TOOL_RESULT.findall(json.dumps(history)))
        if task and task.opens and not done and (viewing := _viewer(task.opens, tools)):
            return ScriptedAnswer(name, tool=viewing)
        if tool == "bash":
            commands.append(_SUBMIT)
        if done < len(commands) and tool == CODE_TOOL:
            return ScriptedAnswer(name, tool=_in_code("exec_command", {"cmd": commands[done]}))
        if done < len(commands):
            return ScriptedAnswer(name, tool=(tool, {_SHELL_TOOLS[tool]: commands[done]}))
        return ScriptedAnswer(name, text="Done.")
    left = commands[json.dumps(history).count('"role": "assistant"') :]
    turn = {
        "analysis": "Simulated." if attempt is None else f"Simulated, take {attempt}.",
        "plan": "Run one command.",
        "commands": [{"keystrokes": command + "\n", "duration": 0.5} for command in left[:1]],
        "task_complete": len(left) <= 1,
    }
    return ScriptedAnswer(name, text=json.dumps(turn))


def _viewer(path: str, tools: str) -> tuple[str, Json] | None:
    if '"name": "Read"' in tools:
        return "Read", {"file_path": path}
    if '"name": "view_image"' in tools and not path.endswith(".pdf"):
        return "view_image", {"path": path}
    if f'"name": "{CODE_TOOL}"' in tools and "view_image" in tools and not path.endswith(".pdf"):
        return _in_code("view_image", {"path": path}, show="image")
    return None


def _in_code(tool: str, arguments: Json, show: str = "text") -> tuple[str, Json]:
    return CODE_TOOL, {"input": f"{show}(await tools.{tool}({json.dumps(arguments)}))"}


def _detours(task: Task, habits: Habits) -> list[str]:
    """Return the commands that come before the one that counts."""
    if habits.turns > 1:
        return [task.first_try or _FAILS, *(f"ls /app # look {n}" for n in range(1, habits.turns - 1))]
    return [task.first_try] if task.first_try and habits.failed_commands else []
