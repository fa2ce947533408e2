"""The questions of `benchgate init`, and the commented spec that their answers make."""

import os
from collections.abc import Callable
from pathlib import Path

import yaml

from benchgate.benchmark.spec import HarborSpec
from benchgate.errors import BadInput
from benchgate.operations import init_aws as aws
from benchgate.util import money, secrets
from benchgate.util.trees import dig
from benchgate.util.userfiles import read_yaml

type Ask = Callable[[str, str | None], str | None]
"""Given a question and its default, the answer; None when there is none."""

_OPTIONAL = """
# Wait out an outage and continue, and rerun once the trials that a fault decided. The plan shows the cost.
recover: {wait_minutes: 60, times: 5}

# tasks: {sample: 20, seed: 1}    # or a list of names and globs
# attempts: 1
# concurrency: 4                  # for each route
# margin_points: 5                # how much worse still counts as no worse
# environment: docker             # or ec2, for sandboxes on AWS, or another that Harbor lists
# prices:                         # dollars per million tokens, where the router's are missing or wrong
#   vendor/model: {input: 3, output: 15}
"""


def interview(ask: Ask, base: Path, job: Path | None) -> tuple[str, list[str]]:
    """The spec's text, and the choices that are still open. Paths are made relative to `base`."""

    def relative(path: str | Path) -> str:
        return os.path.join(".", os.path.relpath(Path(path).expanduser().resolve(), base.resolve()))  # noqa: PTH118

    def checked[T](question: str, check: Callable[[str], T]) -> T | None:
        while (answer := ask(question, None)) is not None:
            try:
                return check(answer)
            except ValueError as error:
                question = f"{str(error).capitalize()}. Try again"
        return None

    chosen: dict[str, object] = {}
    model = None
    if job:
        config = job / "config.json" if job.is_dir() else job
        data = read_yaml(config).data
        if not (data.get("datasets") or data.get("tasks")):
            raise BadInput(f"{config} names no datasets or tasks, so it is not a Harbor job config.")
        chosen = {"dataset": {"job_config": relative(config)}, "agent": dig(data, "agents", 0, "name")}
        model = dig(data, "agents", 0, "model_name")
    elif answer := ask("Dataset: org/name@version, a folder of tasks, a Git URL, a job config, or any", None):
        path = Path(answer).expanduser()
        kind = (
            "job_config"
            if path.is_file()
            else "path"
            if path.is_dir() or answer[0] in "./~"
            else "repo"
            if "://" in answer
            else "name"
        )
        chosen["dataset"] = (
            answer
            if answer == "any"
            else {kind: relative(answer) if kind in ("job_config", "path") else answer}
        )
    chosen["agent"] = chosen.get("agent") or ask(f"Agent: {HarborSpec.CHOICES['agent']}, or any", None)

    answer = ask(
        "Endpoint: the URL of your BitRouter, local to start a private one, aws to deploy one, or any", None
    )
    chosen["endpoint"] = {"launch": answer} if answer in ("local", "simulated") else answer
    if answer and answer.lower() == "aws":
        chosen["endpoint"] = aws.endpoint(ask)
    elif answer and "://" in answer:
        key = checked(
            "Where its key is kept, as env:NAME or file:PATH (empty for none)", secrets.check_reference
        )
        records = ask("Its database, for savings claims (empty for none)", None)
        records = records and (records if ":" in records else relative(records))
        chosen["endpoint"] = {
            name: value for name, value in {"url": answer, "key": key, "records": records}.items() if value
        }

    own_router = dig(chosen, "endpoint", "url")
    if own_router:  # a template says nothing of what a running router does
        question = "Routing: your router's config file, or the models that it can reach (with commas)"
        answer = ask(question, _found_config())
    else:
        answer = ask("Routing: a config file, or the official template", _found_config() or "template")
    if answer and answer.endswith((".yaml", ".yml", ".json")):
        chosen["routing"] = {"config": relative(answer)}
    elif answer in ("template", "any"):
        chosen["routing"] = None if own_router else {"template": "auto-router"}
    else:
        declared = [name.strip() for name in (answer or "").split(",") if name.strip()]
        chosen["routing"] = {"declared": declared} if declared else None

    chosen["intent"] = checked(f"Intent: {HarborSpec.CHOICES['intent']}", _intent)
    several = chosen["intent"] == "comparison"
    answer = ask(
        "Entry models, with commas, the baseline first" if several else "Entry model",
        None if several else model or "bitrouter/auto",
    )
    entries = [entry.strip() for entry in (answer or "").split(",") if entry.strip()]
    names = [entry.rpartition("/")[2].lstrip("@") for entry in entries]
    chosen["routes"] = dict(zip(names if len(set(names)) == len(names) else entries, entries, strict=True))
    chosen["ceiling_usd"] = checked("Ceiling, in dollars", money.parse_dollars)

    hints = HarborSpec.CHOICES | {
        "routing": "{template: auto-router}, {config: FILE}, {custom: ...} or {declared: [MODELS]}",
        "routes": "a name for each entry model; the first is the baseline",
    }
    missing = [key for key, value in chosen.items() if not value and value != 0] + (
        ["dataset"] if "dataset" not in chosen else []
    )
    order = ("intent", "dataset", "agent", "endpoint", "routing", "routes", "ceiling_usd")
    lines = [f"# {hints[key]}\n{key}:{'' if key in missing else ' ' + _flow(chosen[key])}\n" for key in order]
    return "\n".join(
        ["# A benchgate spec. Relative paths start from this file. `benchgate plan` checks it.\n", *lines]
    ) + _OPTIONAL, missing


def _found_config() -> str | None:
    """The config that BitRouter itself would take."""
    folders = (Path(), Path(os.environ.get("BITROUTER_HOME") or Path.home() / ".bitrouter"))
    return next((str(path) for folder in folders if (path := folder / "bitrouter.yaml").is_file()), None)


def _intent(answer: str) -> str:
    if answer.lower() not in ("private", "comparison", "official", "any"):
        raise ValueError(f"expected {HarborSpec.CHOICES['intent']}")
    return answer.lower()


def _flow(value: object) -> str:
    return yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, width=1000, allow_unicode=True
    ).strip()[1:-1]
