"""Print measured figures beside their targets, as a Markdown table."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    case: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    form: str = "{:.1%}"

    @property
    def is_met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    @property
    def row(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        target = ", ".join(f"{word} {self.form.format(bound)}" for word, bound in bounds if bound is not None)
        return f"| {self.case} | {self.form.format(self.value)} | {target} |"


type Study = Callable[[Path, float], Iterator[Figure]]
"""Given the folder of tables and the share of its runs to make, yields its figures."""


def _listed(folder: Path, study: Study) -> list[Figure]:
    return list(study(folder, 1))


def main(studies: Iterable[Study], usage: str | None) -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(usage)
    print("| Case | Measured | Target |\n|---|---|---|")
    missed = []
    with ProcessPoolExecutor(2) as pool:
        for figures in pool.map(partial(_listed, Path(sys.argv[1])), studies):
            print("\n".join(figure.row for figure in figures), flush=True)
            missed += [figure.case for figure in figures if not figure.is_met]
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}.")
