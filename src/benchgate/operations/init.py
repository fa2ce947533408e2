"""The questions of `benchgate init`, and the commented spec that their answers make."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import yaml

from benchgate.benchmark.spec import HarborSpec
from benchgate.errors import BadInput
from benchgate.operations import init_aws as aws
from benchgate.router import config
from benchgate.util import money, secrets
from benchgate.util.trees import dig
from benchgate.util.userfiles import read_yaml

type Ask = Callable[[str, str | None], str | None]
"""Given a question and its default, the answer; None when there is none."""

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
# prices:                         # dollars per million tokens, where the router's are missing or wrong
#   vendor/model: {input: 3, output: 15}
"""


def interview(ask: Ask, base: Path, job: Path | None) -> tuple[str, list[str]]:
    """Ask the questions, and return the spec's text and the choices that are still open.

    Paths are made relative to `base`.
    """
    chosen, model = _from_job(job, base) if job else ({"dataset": _dataset(ask, base)}, None)
    chosen["agent"] = chosen.get("agent") or ask(f"Agent: {HarborSpec.CHOICES['agent']}, or any", None)
    chosen["endpoint"] = _endpoint(ask, base)
    chosen["routing"] = _routing(ask, base, is_running=bool(dig(chosen, "endpoint", "url")))
    chosen["intent"] = _checked(ask, f"Intent: {HarborSpec.CHOICES['intent']}", _intent)
    chosen["routes"] = _routes(ask, model, several=chosen["intent"] == "comparison")
    tried = _candidates(ask, chosen, base)
    chosen["ceiling_usd"] = _checked(ask, "Ceiling, in dollars", money.parse_dollars)

    hints = HarborSpec.CHOICES | {
        "routing": "{template: auto-router}, {config: FILE}, {custom: ...} or {declared: [MODELS]}",
        "routes": "a name for each entry model; the first is the baseline",
    }
    missing = [key for key, value in chosen.items() if not value and value != 0]
    order = ("intent", "dataset", "agent", "endpoint", "routing", "routes", "ceiling_usd")
    lines = [f"# {hints[key]}\n{key}:{'' if key in missing else ' ' + _flow(chosen[key])}\n" for key in order]
    lead = "# A benchgate spec. Relative paths start from this file. `benchgate plan` checks it.\n"
    if tried:
        lines.append(
            f"# Routes that benchgate writes, and races against the baseline.\ncandidates: {_flow(tried)}\n"
        )
    if chosen["intent"] == "comparison":
        lines.append(_UNTIL)
    return "\n".join([lead, *lines]) + _OPTIONAL, missing


def _relative(path: str | Path, base: Path) -> str:
    return os.path.join(".", os.path.relpath(Path(path).expanduser().resolve(), base.resolve()))  # noqa: PTH118


def _checked[T](ask: Ask, question: str, check: Callable[[str], T]) -> T | None:
    while (answer := ask(question, None)) is not None:
        try:
            return check(answer)
        except ValueError as error:
            reason = str(error)
            question = f"{reason[:1].upper()}{reason[1:]}. Try again"
    return None


def _from_job(job: Path, base: Path) -> tuple[dict[str, object], str | None]:
    """Take the dataset and the agent from a Harbor job, and return them with its model."""
    file = job / "config.json" if job.is_dir() else job
    data = read_yaml(file).data
    if not (data.get("datasets") or data.get("tasks")):
        raise BadInput(f"{file} names no datasets or tasks, so it is not a Harbor job config.")
    chosen = {"dataset": {"job_config": _relative(file, base)}, "agent": dig(data, "agents", 0, "name")}
    return chosen, dig(data, "agents", 0, "model_name")


def _dataset(ask: Ask, base: Path) -> object:
    answer = ask("Dataset: org/name@version, a folder of tasks, a Git URL, a job config, or any", None)
    if not answer or answer == "any":
        return answer
    if (path := Path(answer).expanduser()).is_file():
        return {"job_config": _relative(path, base)}
    if path.is_dir() or answer[0] in "./~":
        return {"path": _relative(path, base)}
    return {"repo" if "://" in answer else "name": answer}


def _endpoint(ask: Ask, base: Path) -> object:
    answer = ask(
        "Endpoint: the URL of your BitRouter, local to start a private one, aws to deploy one, or any", None
    )
    if answer in ("local", "simulated"):
        return {"launch": answer}
    if answer and answer.lower() == "aws":
        return aws.endpoint(ask)
    if not answer or "://" not in answer:
        return answer
    key = _checked(
        ask, "Where its key is kept, as env:NAME or file:PATH (empty for none)", secrets.check_reference
    )
    records = ask("Its database, for savings claims (empty for none)", None)
    records = records and (records if ":" in records else _relative(records, base))
    return {name: value for name, value in {"url": answer, "key": key, "records": records}.items() if value}


def _routing(ask: Ask, base: Path, *, is_running: bool) -> object:
    if is_running:  # a template says nothing of what a running router does
        question = "Routing: your router's config file, or the models that it can reach (with commas)"
        answer = ask(question, _found_config())
    else:
        answer = ask("Routing: a config file, or the official template", _found_config() or "template")
    if answer and answer.endswith((".yaml", ".yml", ".json")):
        return {"config": _relative(answer, base)}
    if answer in ("template", "any"):
        return None if is_running else {"template": "auto-router"}
    return {"declared": declared} if (declared := _listed(answer)) else None


def _routes(ask: Ask, model: str | None, *, several: bool) -> dict[str, str]:
    if several:
        entries = _listed(
            ask(
                "Entry models, with commas, the baseline first (give only that, to have routes written for "
                "you)",
                None,
            )
        )
    else:
        entries = _listed(ask("Entry model", model or "bitrouter/auto"))
    names = [entry.rpartition("/")[2].lstrip("@") for entry in entries]
    return dict(zip(names if len(set(names)) == len(names) else entries, entries, strict=True))


def _candidates(ask: Ask, chosen: dict[str, object], base: Path) -> dict[str, object] | None:
    """Offer the config's models, where a comparison has only its baseline."""
    routes, file = chosen["routes"], dig(chosen, "routing", "config")
    is_launched = dig(chosen, "endpoint", "launch") == "local"
    if not (
        chosen["intent"] == "comparison"
        and isinstance(routes, dict)
        and len(routes) == 1
        and file
        and is_launched
    ):
        return None
    offered = []
    with suppress(BadInput):
        providers = config.load(base / file).main.get("providers") or {}
        offered = [
            f"{name}:{model['id']}" for name in providers for model in dig(providers, name, "models") or []
        ]
    models = _listed(ask("Models to try against it, with commas", ", ".join(offered) or None))
    return {"models": models, "escalate_after": [3]} if models else None


def _listed(answer: str | None) -> list[str]:
    return [name.strip() for name in (answer or "").split(",") if name.strip()]


def _found_config() -> str | None:
    """Return the config that BitRouter itself would take."""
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
