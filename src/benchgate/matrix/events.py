"""The events of a matrix run."""

from typing import Literal

from benchgate.runs.events import Event


class JudgeChecked(Event):
    """The model judge graded a right and a wrong answer."""

    kind: Literal["gold"] = "gold"
    benchmark: str
    passed: bool


class AllWrong(Event):
    """The run was stopped once, since no cell had passed anything on this benchmark."""

    kind: Literal["all-wrong"] = "all-wrong"
    benchmark: str
