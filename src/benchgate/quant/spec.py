"""The spec of a quant campaign."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from benchgate.profiles.spec import Actor, Profiled
from benchgate.quant.settings import Data, Rules, Sandbox, Whole
from benchgate.spec.fields import Count, Dollars, Text, Word

AUDITOR = "auditor"
SHIPPED = ("researcher", "plain")


class Author(Actor):
    persona: Annotated[Literal["plain", "researcher"], Word] | None = None
    """The shipped profile to start from. By default the one of the author's name, or else `plain`."""
    lens: Text | None = None
    """Where to look for an edge. The researcher has one of its own."""


class QuantSpec(Profiled):
    """A campaign: models write trading strategies, which are audited for leaks and held to a rising bar."""

    CHOICES: ClassVar[dict[str, str]] = {"ceiling_usd": "the most that the run may spend, in dollars"}

    workload: Annotated[Literal["quant"], Word]
    ceiling_usd: Dollars
    authors: Annotated[dict[Text, Author], Field(min_length=1)] = Field(
        default_factory=lambda: {name: Author() for name in SHIPPED}
    )
    """Each is a route's name, or a mapping. By default the two shipped profiles, on the first route."""
    candidates: Annotated[Count, Field(le=1000)] = 2
    """For each author."""
    auditor: Actor | None = None
    """The model that reads each source for leaks. By default, the first route."""
    skip_model_audit: Text | bool = False
    """True, or the reason. The plan, the notebook and the report all say so."""
    tried_before: Whole = 0
    """Candidates that earlier campaigns tried on the same market. They raise the bar."""
    data: Data = Field(default_factory=Data)
    """`synthetic`, or a folder of CSV files."""
    scoring: Rules = Field(default_factory=Rules)
    sandbox: Sandbox = Field(default_factory=Sandbox)
    author_timeout_sec: Count = 480
    audit_timeout_sec: Count = 240

    @model_validator(mode="after")
    def _closed_book(self) -> Self:
        if AUDITOR in self.authors:
            raise ValueError(f"`{AUDITOR}` cannot be an author's name")
        if self.auditor and self.skip_model_audit:
            raise ValueError("give `auditor` or `skip_model_audit`, not both")
        actors = filter(None, [*self.authors.values(), self.auditor])
        if self.search or any(one.search or one.backend not in ("router", "bridge") for one in actors):
            raise ValueError(
                "authors and the auditor use `backend: router` or `bridge`, with no search: "
                "a model that can look things up can look up the prices"
            )
        return self
