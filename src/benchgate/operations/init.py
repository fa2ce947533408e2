"""The questions of `benchgate init`, and the commented spec that their answers make."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import yaml

from benchgate.benchmark.spec import HarborSpec
from benchgate.operations import init_answers as answers
from benchgate.operations.init_answers import Ask, checked
from benchgate.operations.init_routes import Routes
from benchgate.util import money
from benchgate.util.files import Json
from benchgate.util.trees import dig

_THIS_REPOSITORY = "repository"
_HINTS = {
    "intent": HarborSpec.CHOICES["intent"],
    "dataset": HarborSpec.CHOICES["dataset"],
    "environment": "tasks from a repository run in Docker",
    "agent": HarborSpec.CHOICES["agent"],
    "endpoint": "for the routes with none of their own: " + HarborSpec.CHOICES["endpoint"],
    "routing": "{template: auto-router}, {config: FILE}, {custom: ...} or {declared: [MODELS]}",
    "routes": "a name for each entry model; the first is the baseline",
    "candidates": "routes that benchgate writes, and races against the baseline",
    "ceiling_usd": HarborSpec.CHOICES["ceiling_usd"],
}
"""In the order of the spec."""
_UNTIL = """\
# Repeat the tasks until each route has a verdict. The plan shows what that costs, also at other margins.
until: settled
"""
_OPTIONAL = """
# Wait out an outage and continue, and rerun once the trials that a fault decided. The plan shows the cost.
recover: {wait_minutes: 60, times: 5}

# volume: {usd_per_month: 40000}     # today's bill, for the saving in dollars a month
# tasks: {sample: 20, seed: 1}    # or a list of names and globs
# attempts: 1
# concurrency: 4                  # for each route
# margin_points: 5                # how much worse still counts as no worse
# environment: docker             # or ec2, for sandboxes on AWS, or another that Harbor lists
# prices:                         # dollars per million tokens, where the known ones are missing or wrong
#   vendor/model: {input: 3, output: 15}
"""


@dataclass(frozen=True)
class Draft:
    text: str
    missing: list[str]
    """The choices that are still open."""
    mining: str | None
    """The command that makes the spec's tasks, if they are to come from a repository."""


def interview(ask: Ask, base: Path, job: Path | None) -> Draft:
    """Ask the questions, and return the spec. Its paths are relative to `base`."""
    file = job / "config.json" if job and job.is_dir() else job
    agent = dig(answers.job_config(file), "agents", 0) if file else None
    routes = Routes(ask, base)
    routes.today(dig(agent, "name"), dig(agent, "model_name"))
    routes.others()
    chosen = routes.chosen | {"routes": routes.routes}
    mining = None
    if file:
        chosen["dataset"] = {"job_config": answers.relative(file, base)}
    else:
        mining = _dataset(ask, base, chosen)
    if len(routes.routes) > 1 or "candidates" in chosen:
        chosen["intent"] = "comparison"
    else:
        chosen["intent"] = checked(ask, "Intent of the score: private or official", answers.intent)
    chosen["ceiling_usd"] = checked(ask, "Ceiling, in dollars", money.parse_dollars)

    missing = [key for key, value in chosen.items() if value in (None, {})]
    if any(isinstance(route, dict) and not route["model"] for route in routes.routes.values()):
        missing.append("today's model")
    return Draft(_text(chosen), missing, mining)


def _dataset(ask: Ask, base: Path, chosen: Json) -> str | None:
    """Choose the dataset, offering the repository that we stand in. Returns the command that mines that."""
    here = Path.cwd()
    repository = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
    question = "Dataset: name@version, a folder of tasks, a Git URL or a job config"
    if repository:
        question += f". Or {_THIS_REPOSITORY}, for tasks from the history of {repository.name}"

    def check(answer: str) -> Json | str:
        if repository and answer.lower() == _THIS_REPOSITORY:
            return _THIS_REPOSITORY
        return answers.dataset(answer, base)

    chosen["dataset"] = checked(ask, question, check, _THIS_REPOSITORY if repository else None)
    if not repository or chosen["dataset"] != _THIS_REPOSITORY:
        return None
    folder = base / "tasks"
    if folder.exists() and not (folder / "review.html").exists():  # the project has its own use for the name
        folder = base / "benchgate-tasks"
    chosen["dataset"] = {"path": answers.relative(folder, base)}
    chosen["environment"] = "docker"
    places = [answers.relative(path, here).removeprefix("./") for path in (repository, folder)]
    return shlex.join(["benchgate", "tasks", places[0], "--output", places[1]])


def _text(chosen: Json) -> str:
    parts = ["# A benchgate spec. Relative paths start from this file. `benchgate plan` checks it.\n"]
    for key, hint in _HINTS.items():
        if key not in chosen:
            continue
        value = chosen[key]
        if value in (None, {}):
            written = ""
        elif key == "routes":
            written = "".join(f"\n  {_flow(name)}: {_flow(route)}" for name, route in value.items())
        else:
            written = f" {_flow(value)}"
        parts.append(f"# {hint}\n{key}:{written}\n")
    if chosen["intent"] == "comparison":
        parts.append(_UNTIL)
    return "\n".join(parts) + _OPTIONAL


def _flow(value: object) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1000, allow_unicode=True)
    return text.strip()[1:-1]
