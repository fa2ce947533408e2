"""What a person approves. The digest covers the terms; the notes may drift."""

import hmac
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from benchgate.util import files, money, trees
from benchgate.util.files import Json

CODE_LENGTH = 6


def when_set() -> Any:
    """The default of an optional term. Unset, it stays out of the digest, so that no approval is voided."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Budget(BaseModel, frozen=True):
    ceiling: int
    """Micro-dollars."""
    requests: int | None = None
    tokens: int | None = None

    def in_words(self, *, simulated: bool) -> str:
        limits = (
            f", {self.requests:,} requests and {self.tokens:,} tokens"
            if self.requests and self.tokens
            else ""
        )
        return money.show(self.ceiling) + " of simulated money" * simulated + limits

    @classmethod
    def of(cls, ceiling: int, limits: BaseModel | None) -> "Budget":
        """With a spec's `limits`."""
        return cls(ceiling=ceiling, **(limits.model_dump() if limits else {}))


class Plan(BaseModel):
    workload: str
    action: str = "run"
    """What the approval is for: to run, to resume or to publish."""
    budget: Budget
    terms: Json
    """All else that decides what is run, reached, spent or published. The workload runs from these alone."""

    title: str
    output: Path
    trials: int
    reachable: list[str]
    rows: list[tuple[str, str]]
    """The plan as a person reads it: a label and its text, money first."""
    warnings: list[str] = []
    notes: Json = {}
    approval_timeout_sec: int = 3600

    def _binding(self) -> Json:
        return {"workload": self.workload, "action": self.action, **self.budget.model_dump(), **self.terms}

    @property
    def digest(self) -> str:
        return files.digest(self._binding())

    @property
    def code(self) -> str:
        return self.digest[:CODE_LENGTH]

    def answers_to(self, code: str) -> bool:
        """Whether `code` is the digest, or at least its first six characters."""
        code = code.strip().lower().removeprefix("sha256:")
        return len(code) >= CODE_LENGTH and hmac.compare_digest(
            code.encode(), self.digest[: len(code)].encode()
        )

    def changes_since(self, earlier: "Plan", *, ignore: tuple[str, ...] = ()) -> list[str]:
        """`ignore` holds dotted paths into the terms, in which `*` stands for any key or position."""
        paths = [tuple(path.split(".")) for path in ignore]

        def is_under(place: trees.Place, path: tuple[str, ...]) -> bool:
            parts = zip(path, place, strict=False)
            return len(place) >= len(path) and all(wanted in ("*", str(part)) for wanted, part in parts)

        def blank(place: trees.Place, value: object) -> object:
            return None if any(is_under(place, path) for path in paths) else value

        return trees.difference(*(trees.rewrite(plan._binding(), blank) for plan in (earlier, self)), most=12)

    def as_json(self) -> Json:
        return {
            "digest": self.digest,
            "ceiling_usd": money.usd(self.budget.ceiling),
            **self.model_dump(mode="json"),
        }

    @classmethod
    def read(cls, path: Path) -> "Plan":
        return cls.model_validate(files.read_json(path))
