"""The parts of a quant spec that say what is measured, and where strategies run."""

import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from benchgate.spec.fields import Count, LocalPath, Section, Text, Word, not_bool

SEED = 20260722
WIN_SHARE = 0.75

Bps = Annotated[float, Field(ge=0, le=1000, allow_inf_nan=False), BeforeValidator(not_bool)]
Whole = Annotated[int, Field(ge=0, lt=2**32), BeforeValidator(not_bool)]


class Data(Section):
    csv: LocalPath | None = None
    """A folder of daily bars, a file for each symbol. Without it, the market is synthetic."""
    holdout: LocalPath | None = None
    """The days that follow, in a folder of their own. Only certification reads it."""
    index: Text | None = None
    """The symbol that stands for the market. By default IDX."""
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], Word] | None = None
    """For files whose dates can be read in more than one way."""
    decimal: Annotated[Literal["point", "comma"], Word] | None = None
    """For files whose prices can be read in more than one way."""
    adjust: bool = False
    """Scale each day's prices to its `Adj Close`."""
    gaps: Annotated[Literal["refuse", "skip"], Word] = "refuse"
    """With `skip`, only the days that all symbols share are used."""
    seed: Whole = SEED
    """Of the synthetic market."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {} if str(value).lower() == "synthetic" else {"csv": value}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys()
        if self.csv and "seed" in given:
            raise ValueError("`seed` is for the synthetic market, so it does not go with `csv`")
        if not self.csv and (extra := sorted(given - {"seed"})):
            raise ValueError(f"`{extra[0]}` goes with `csv`")
        if self.holdout and self.csv in (self.holdout, self.holdout.suffix and self.holdout.parent):
            raise ValueError("`holdout` must be a folder of its own, or the campaign would read it")
        return self


class Rules(Section):
    fee_bps: Bps = 10
    """Of the value traded."""
    slippage_bps: Bps = 5
    """Of the value traded."""
    windows: Annotated[Count, Field(le=100)] = 8
    """How many in-sample windows are scored. They may overlap."""
    window_days: Annotated[int, Field(ge=20)] = 504
    """Trading days in each."""
    warmup_days: Whole = 120
    """No window starts earlier."""
    seed: Whole = SEED
    """Places the windows."""

    @property
    def cost_bps(self) -> float:
        return self.fee_bps + self.slippage_bps

    @property
    def wins_needed(self) -> int:
        return math.ceil(WIN_SHARE * self.windows)


class Sandbox(Section):
    kind: Annotated[Literal["auto", "bubblewrap", "docker"], Word] = "auto"
    """`auto` takes the first of the two that starts."""
    image: Annotated[Text, Field(pattern=r"^\w[\w./:@-]*$")] = "python:3.12-slim"
    """For Docker: an image on this machine with python3, env and timeout."""
    cpu_seconds: Annotated[Count, Field(le=3600)] = 20
    """For one pass over the market."""
    memory_mb: Annotated[int, Field(ge=64, le=65_536)] = 512
    """The most that the strategy's process may map."""
    output_kb: Annotated[Count, Field(le=65_536)] = 256
    """The most that it may print in one pass."""

    @classmethod
    def shorthand(cls, value: object) -> object:
        return {"kind": value}

    @property
    def wall_seconds(self) -> int:
        """Loose, so that a busy machine does not decide a verdict. It ends a strategy that sleeps."""
        return 4 * self.cpu_seconds + 10
