"""What a person approves. The digest covers the terms; the notes may drift."""

import hmac
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Self, TypedDict, cast

from pydantic import BaseModel, Field, SerializeAsAny, model_validator
from typing_extensions import TypeVar

from benchgate.errors import GuardStop
from benchgate.spec.common import Output
from benchgate.util import files, money, trees
from benchgate.util.files import Json
from benchgate.util.markup import count

if TYPE_CHECKING:
    from benchgate.runs.installs import Install

CODE_LENGTH = 6

type RowKey = Literal[
    "ceiling",
    "estimate",
    "cost",  # calls, worst cases, smokes, and what a resume has left
    "uncovered",  # spending that the ceiling does not hold
    "recovery",
    "reuse",
    "scope",  # what this approval is for
    "setup",  # benchmark, agent, sandbox and settings
    "actor",  # profiles, and the services that they call
    "endpoint",
    "route",
    "routing",  # configs, models and prices
    "evidence",
    "power",
    "checklist",
    "image",
    "installs",
    "effects",  # what is started, sent and announced
    "output",
    "aws",
    "detail",  # what few approvers need, such as how a limit is held
]


def when_set() -> Any:
    """Return the default of an optional term.

    Unset, it stays out of the digest, so that no approval is voided.
    """
    return Field(default=None, exclude_if=lambda value: value is None)


class Budget(BaseModel, frozen=True):
    ceiling: int
    """Micro-dollars."""
    requests: int | None = None
    tokens: int | None = None

    @property
    def limits_in_words(self) -> str:
        """The limits besides dollars. A spec sets both or neither, but a resume may add just one."""
        limits = ((self.requests, "request"), (self.tokens, "token"))
        return " and ".join(count(most, unit) for most, unit in limits if most)

    def in_words(self, *, simulated: bool) -> str:
        limits = f", {self.limits_in_words}" if self.limits_in_words else ""
        return money.show(self.ceiling) + (" of simulated money" if simulated else "") + limits

    @classmethod
    def of(cls, ceiling: int, limits: BaseModel | None) -> "Budget":
        """Make a budget with a spec's `limits`."""
        return cls(ceiling=ceiling, **(limits.model_dump() if limits else {}))


class Row(NamedTuple):
    """One line of a plan as a person reads it. Code goes by the key, so a label may be reworded freely."""

    key: RowKey
    label: str
    text: str


def effect_rows(notify: str | None, installs: Iterable["Install"], starts: Iterable[str]) -> Iterator[Row]:
    """Say whom a run notifies, what it installs, and what it starts on this machine."""
    if notify:
        yield Row("effects", "Notifies", f"{notify}, with the headline and a link")
    installed = "\n".join(f"{install.what}, into {install.folder}" for install in installs)
    yield Row("installs", "Installs", installed or "Nothing")
    yield Row("detail", "Starts", f"{'; '.join(starts)}. All are stopped afterwards.")


class Estimate(BaseModel):
    """What a run will probably cost and take. The dollars are None where a model has no price."""

    low_usd: float | None
    high_usd: float | None
    low_minutes: float
    high_minutes: float
    basis: str


class Resume(BaseModel):
    run: str
    approvals: int
    """How many the run has had, so that each resume has a digest of its own."""
    remaining: dict[str, int]
    """The trials that are left of each unfinished job."""


class Terms(BaseModel, extra="allow"):
    """The base of every workload's terms. It keeps the fields that it does not know, for the digest."""

    resume: Resume | None = when_set()
    aws: Json | None = when_set()
    store: str | None = when_set()
    """The bucket and prefix that the run is uploaded to."""
    portable: dict[str, str] | None = when_set()
    """For each term that holds only on this machine, such as a path: what the digest takes in its place.

    Releases up to 0.3.1 had none, and digested the paths.
    """

    @classmethod
    def of(cls, plan: "Plan") -> Self:
        """Read a copy of the plan's terms as this type."""
        return cls.model_validate(plan.terms.as_json())

    def as_json(self) -> Json:
        return self.model_dump(mode="json")


class Notes(BaseModel, extra="allow"):
    """What a plan shows besides its terms. Notes may drift, so nothing is decided from one."""

    simulated: bool = False
    estimate_usd: float | None = None
    headroom_usd: float | None = None
    worst_case_usd: float | None = None
    health: str | None = None
    provenance: list[tuple[str, str]] = []
    """The labels and texts that the report repeats."""
    unmetered: list[str] = []
    """The spending that the ceiling does not cover."""

    @classmethod
    def of(cls, plan: "Plan") -> Self:
        """Read a copy of the plan's notes as this type."""
        return cls.model_validate(plan.notes.model_dump(mode="json"))


class EstimateJson(TypedDict):
    low_usd: float | None
    high_usd: float | None
    low_minutes: float
    high_minutes: float
    basis: str


class PlanJson(TypedDict):
    """A plan as `plan --json` prints it and `plan.json` stores it."""

    digest: str
    ceiling_usd: float
    workload: str
    action: Literal["run", "resume", "publish"]
    budget: dict[str, int | None]
    terms: Json
    title: str
    output: str
    trials: int
    reachable: list[str]
    rows: list[list[str]]
    row_keys: list[RowKey]
    warnings: list[str]
    estimate: EstimateJson | None
    suggested_ceiling_usd: float | None
    failing_rules: list[str]
    notes: Json
    approval_timeout_sec: int


T = TypeVar("T", bound=Terms, default=Terms, covariant=True)
N = TypeVar("N", bound=Notes, default=Notes, covariant=True)


class Plan(BaseModel, Generic[T, N]):
    workload: str
    action: Literal["run", "resume", "publish"] = "run"
    budget: Budget
    terms: SerializeAsAny[T]
    """All else that decides what is run, reached, spent or published. The workload runs from these alone."""

    title: str
    output: Output
    trials: int
    reachable: list[str]
    rows: list[Row]
    """Money comes first."""
    warnings: list[str] = []
    estimate: Estimate | None = None
    suggested_ceiling_usd: float | None = None
    failing_rules: list[str] = []
    """The rules that keep an official run from being approved."""
    notes: SerializeAsAny[N] = Field(default={}, validate_default=True)
    approval_timeout_sec: int = 3600

    @model_validator(mode="before")
    @classmethod
    def _from_json(cls, data: Json) -> Json:
        """Join the stored rows with their keys. The first releases stored none."""
        if "digest" not in data:
            return data
        keys = data.get("row_keys") or repeat("setup")
        return data | {"rows": [(key, *row) for key, row in zip(keys, data["rows"], strict=False)]}

    def _binding(self, *, portable: bool = True) -> Json:
        terms = self.terms.as_json()
        stand_ins = terms.pop("portable", None)
        if stand_ins and portable:
            terms = trees.rewrite(terms, lambda place, value: stand_ins.get(trees.dotted(place), value))
        return {"workload": self.workload, "action": self.action, **self.budget.model_dump(), **terms}

    @property
    def digest(self) -> str:
        return files.digest(self._binding())

    @property
    def code(self) -> str:
        return self.digest[:CODE_LENGTH]

    def answers_to(self, code: str) -> bool:
        """Say whether `code` is the digest, or at least its first six characters."""
        code = code.strip().lower().removeprefix("sha256:")
        return len(code) >= CODE_LENGTH and hmac.compare_digest(
            code.encode(), self.digest[: len(code)].encode()
        )

    def changes_since(self, earlier: "Plan", *, ignore: tuple[str, ...] = ()) -> list[str]:
        """List the terms that differ.

        `ignore` holds dotted paths into the terms, in which `*` stands for any key or position.
        """
        is_ignored = trees.matcher(ignore)

        def blank(place: trees.Place, value: object) -> object:
            return None if is_ignored(place) else value

        portable = earlier.terms.portable is not None
        before = trees.rewrite(earlier._binding(), blank)
        return trees.difference(before, trees.rewrite(self._binding(portable=portable), blank), most=12)

    def as_json(self) -> PlanJson:
        shown = {
            "digest": self.digest,
            "ceiling_usd": money.usd(self.budget.ceiling),
            **self.model_dump(mode="json"),
            "rows": [[row.label, row.text] for row in self.rows],
            "row_keys": [row.key for row in self.rows],
        }
        return cast(PlanJson, shown)

    def refuse_if_failing(self) -> None:
        """Raise a `GuardStop` for an official run that breaks its board's rules."""
        if self.failing_rules:
            lead = "This run cannot be official, so nothing was spent."
            remedy = "Correct these, or say `intent: private`:"
            raise GuardStop("\n  ".join([f"{lead} {remedy}", *self.failing_rules]))

    @classmethod
    def read(cls, path: Path) -> "Plan":
        return cls.model_validate(files.read_json(path))
