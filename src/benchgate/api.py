"""The Python API. Each function returns what its command prints with `--json`."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from benchgate.errors import BadInput, BenchgateError
from benchgate.infra import plans
from benchgate.lifecycle import finish_run, run_status
from benchgate.lifecycle.run_status import Ending, Status
from benchgate.operations import history as histories
from benchgate.operations import sources
from benchgate.results.figures import Rule, Scope, WrittenReport
from benchgate.results.history_figures import History
from benchgate.results.outcomes import Study
from benchgate.results.readers.source import ReadOptions
from benchgate.runs import registry
from benchgate.runs.plan import PlanJson

__all__ = ["BadInput", "BenchgateError", "compare", "history", "plan", "report", "run", "status"]

type Source = str | PathLike[str]
type Columns = Mapping[str, str | Sequence[str]]


def plan(spec: Source, *, trust_commands: bool = False) -> PlanJson:
    """Inspect a spec, and write only benchgate's cache. The result's `digest` is what `run` takes.

    A spec's own commands run only with `trust_commands`, or once they have been trusted in a terminal.
    """
    return plans.for_run(Path(spec).expanduser().absolute(), trusted=trust_commands).as_json()


def run(spec: Source, *, approve: str, again: bool = False, trust_commands: bool = False) -> Ending:
    """Run the plan whose digest is `approve`, and wait for it. See `exit_code` for how it ended.

    The run has a process of its own, since it takes over signals and Prefect's settings.
    """
    command = [sys.executable, "-m", "benchgate", "run", "--json", f"--approve={approve}"]
    if again:
        command.append("--again")
    if trust_commands:
        command.append("--trust-commands")
    plans.load(path := Path(spec).expanduser().absolute(), trusted=trust_commands)
    with subprocess.Popen([*command, path], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        try:
            printed = child.communicate()[0]
        except BaseException:
            child.terminate()  # a notebook's interrupt does not reach it, and it must not go on spending
            child.communicate()
            raise
    if not printed:
        kind = BadInput if child.returncode == BadInput.exit_code else BenchgateError
        raise kind(f"The run ended with exit code {child.returncode}. Its reason is on stderr.")
    ending: Ending = json.loads(printed)
    return ending


def status(run: Source) -> Status:
    """Read a run's state and spend, by its id or folder."""
    return run_status.of(registry.find(str(run)))


def report(
    source: Source,
    *,
    rule: Rule = "reward-kept",
    reward: str | None = None,
    baseline: str | None = None,
    scope: Scope | None = None,
    tasks_per_month: int | None = None,
    usd_per_month: float | None = None,
    prices: Source | None = None,
    columns: Columns | None = None,
    one_route: bool = False,
    output: Source | None = None,
    excerpts: bool = False,
) -> WrittenReport:
    """Return the figures of a run, a Harbor job, another harness's results or a table.

    `columns` names a table's columns by their role, as in `{"task": "problem", "reward": "grade"}`.
    """
    choices = sources.Choices(
        reward=reward,
        baseline=baseline,
        scope=scope,
        tasks_per_month=tasks_per_month,
        usd_per_month=usd_per_month,
        prices=Path(prices) if prices else None,
    )
    study = sources.chosen(sources.read(str(source), options=_read_options(columns, one_route)), choices)
    return _figures(study, [str(source)], rule, output, excerpts=excerpts)


def compare(
    *results: Source,
    margin_points: float | None = None,
    rule: Rule = "reward-kept",
    reward: str | None = None,
    baseline: str | None = None,
    scope: Scope | None = None,
    tasks_per_month: int | None = None,
    usd_per_month: float | None = None,
    prices: Source | None = None,
    pair_by_name: bool = False,
    columns: Columns | None = None,
    one_route: bool = False,
    output: Source | None = None,
    excerpts: bool = False,
) -> WrittenReport:
    """Compare routes against the first, or the one that `baseline` names.

    A later margin is marked post hoc.
    """
    if not results:
        raise BadInput('Give the results to compare, as in compare("jobs/strong", "jobs/auto").')
    names = [str(source) for source in results]
    choices = sources.Choices(
        reward=reward,
        baseline=baseline,
        margin_points=margin_points,
        scope=scope,
        tasks_per_month=tasks_per_month,
        usd_per_month=usd_per_month,
        prices=Path(prices) if prices else None,
        pair_by_name=pair_by_name,
    )
    study = sources.comparison(names, choices, _read_options(columns, one_route))
    return _figures(study, names, rule, output, excerpts=excerpts)


def history(*results: Source, output: Source | None = None, accept: bool = False) -> History:
    """Return the history and alarms of a spec, of a folder of runs, or of results in the order given."""
    return histories.read(
        list(map(str, results)), page_folder=Path(output) if output else None, accept=accept
    )


def _read_options(columns: Columns | None, one_route: bool) -> ReadOptions:
    named = {role: [names] if isinstance(names, str) else names for role, names in (columns or {}).items()}
    return ReadOptions(named, one_route)


def _figures(
    study: Study, names: list[str], rule: Rule, output: Source | None, *, excerpts: bool
) -> WrittenReport:
    if excerpts and not output:
        raise BadInput("`excerpts` writes a file, so it needs `output`.")
    folder = Path(output) if output else None
    return finish_run.report_on(study, sources.of_run, rule, folder, read_from=names, excerpts=excerpts)
