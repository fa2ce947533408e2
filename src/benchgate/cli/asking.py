"""Ask in the terminal, and pass the answer to the flow's pause."""

import os
import select
import sys
from typing import Protocol

from benchgate.cli import output
from benchgate.errors import NotApproved
from benchgate.infra.prefect import server
from benchgate.runs import plan_view
from benchgate.runs.folder import Question
from benchgate.runs.plan import Plan
from benchgate.util.users import user

WRONG_ANSWERS = 20
"""After this many, the input is a program and not a person."""


class Asker(Protocol):
    """A run, as its folder or as Prefect shows it."""

    @property
    def id(self) -> str: ...

    def is_asking(self, question: Question) -> bool: ...


def is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def send(question: Question, *, code: str | None, approver: str) -> None:
    """Approve with `code`, or with none reject."""
    server.as_client(question["api_url"])
    from benchgate.infra.prefect import gate as prefect_gate

    prefect_gate.answer(
        question,
        prefect_gate.GateAnswer(
            decision="reject" if code is None else "approve", code=code or "", approver=approver
        ),
    )


def approve(run: Asker, question: Question, *, code: str | None, approver: str, plan_place: str) -> None:
    """Approve with `code`, or else ask in the terminal. `plan_place` is where the plan can be read."""
    if code:
        send(question, code=code, approver=approver)
    elif not is_terminal():
        raise NotApproved(f"There is no terminal to ask in. Read {plan_place}, and give its digest.")
    elif not ask(run, question | {"number": 0}, approver=approver):
        raise NotApproved("Not approved here.")


def ask(run: Asker, question: Question, *, approver: str | None = None) -> bool | None:
    """Show the plan and send what the user decides. None means that an answer came from elsewhere first.

    Only a terminal may say `yes`. A pipe must give the code, so that `yes |` approves nothing.
    """
    plan, name = Plan.model_validate(question["plan"]), approver or user()
    for remark in question["remarks"]:
        output.say(remark)
    if not question["number"]:
        output.show(plan_view.terminal(plan), stderr=True)
        output.say(f"From another terminal: benchgate approve {run.id} {plan.digest[:12]}")
    for _ in range(WRONG_ANSWERS):
        output.say(f"Approve this plan? [{'yes' if is_terminal() else plan.code}/no] ", end="")
        line = _read_line(run, question)
        if line is None:
            output.say("")
            return None
        word = line.strip().lower()
        if not line or word in ("n", "no", "reject"):
            name = name if line else "the end of standard input"
            break
        if plan.answers_to(word) or (is_terminal() and word in ("y", "yes", "approve")):
            send(question, code=plan.digest, approver=name)
            return True
    output.say("")
    send(question, code=None, approver=name)
    return False


def _read_line(run: Asker, question: Question) -> str | None:
    """Read a line, "" at the end of input, or None once the question is closed."""
    line = b""
    while not line.endswith(b"\n"):
        if not run.is_asking(question):
            return None
        try:
            if sys.stdin is None:
                break
            if select.select([sys.stdin], [], [], 0.2)[0]:
                if not (byte := os.read(sys.stdin.fileno(), 1)):
                    break
                line += byte
        except (OSError, ValueError):
            break
    return line.decode(errors="replace")
