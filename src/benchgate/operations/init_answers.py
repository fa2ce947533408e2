"""How `benchgate init` asks a question, and the checks on each kind of answer."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from benchgate.errors import BadInput, suggest
from benchgate.harbor import agents, datasets, jobconfig, launcher
from benchgate.router import config
from benchgate.spec.fields import as_word
from benchgate.util.files import Json

type Ask = Callable[[str, str | None], str | None]
"""Given a question and its default, the answer; None when there is none."""

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_HOST_KEY = re.compile(r"\s*([A-Za-z_]\w*)\s*=\s*(aws-(?:secret|ssm):\S+)\s*")


def checked[T](ask: Ask, question: str, check: Callable[[str], T], default: str | None = None) -> T | None:
    """Ask until an answer passes the check, or there is none."""
    answer = ask(question, default)
    while answer is not None:
        try:
            return check(answer)
        except (ValueError, BadInput) as error:
            reason = str(error).removesuffix(".")
            answer = ask(f"{reason[:1].upper()}{reason[1:]}. Try again", None)
    return None


def listed(answer: str | None) -> list[str]:
    return [name.strip() for name in (answer or "").split(",") if name.strip()]


def relative(path: str | Path, base: Path) -> str:
    return os.path.join(".", os.path.relpath(Path(path).expanduser().resolve(), base.resolve()))  # noqa: PTH118


def agent(answer: str) -> str:
    if len(listed(answer)) != 1:
        raise ValueError("name one agent here. You can try another against it later")
    name = str(as_word(listed(answer)[0]))
    if name in (*agents.TESTED, "any"):
        return name
    known = launcher.ask(launcher.find(None), "agent", "list", "--json")
    if name not in known:
        raise ValueError(f"Harbor has no agent called `{name}`.{suggest(name, known)}")
    return name


def version(answer: str) -> str:
    """Find the version in an answer, which may be all that `--version` printed."""
    found = re.search(r"\d+(\.\d+)+\S*", answer)
    if not found:
        raise ValueError("expected a version such as 2.1.358")
    return found[0]


def models(answer: str) -> list[str]:
    names = list(dict.fromkeys(listed(answer)))
    if not names or any(" " in name for name in names):
        raise ValueError("a model's name has no spaces, and commas separate several")
    return names


def dataset(answer: str, base: Path) -> Json | str:
    if answer.lower() == "any":
        return "any"
    path = Path(answer).expanduser()
    if path.is_file():
        job_config(path)
        return {"job_config": relative(path, base)}
    if path.is_dir() or answer[0] in "./~":
        is_one_task = (path / "task.toml").exists()
        datasets.listing({"tasks" if is_one_task else "datasets": [{"path": str(path.absolute())}]}, None)
        return {"path": relative(path, base)}
    if "://" in answer:
        return {"repo": answer}
    if answer.partition("@")[2] in ("", "latest", "head"):
        raise ValueError(
            f"there is no folder {answer}, and a registry's dataset needs a version: name@version"
        )
    return {"name": answer}


def job_config(path: Path) -> Json:
    data = jobconfig.shaped(path).data
    if not (data.get("datasets") or data.get("tasks")):
        raise BadInput(f"{path} names no datasets or tasks, so it is not a Harbor job config.")
    return data


def routing(answer: str, base: Path, *, is_running: bool) -> Json:
    if answer.endswith(CONFIG_SUFFIXES):
        config.load(Path(answer).expanduser())
        return {"config": relative(answer, base)}
    is_template = answer.lower() in ("template", "any")
    if is_running and is_template:
        raise ValueError("a template says nothing of what a running router does")
    if not is_running and not is_template:
        raise ValueError("expected a YAML file, or template")
    return {"declared": models(answer)} if is_running else {"template": "auto-router"}


def host_keys(answer: str) -> dict[str, str]:
    matches = [_HOST_KEY.fullmatch(item) for item in answer.split(",")]
    if not all(matches):
        raise ValueError("name where each key is kept, never the key: VARIABLE=aws-secret:NAME")
    return {item[1]: item[2] for item in matches if item}


def intent(answer: str) -> str:
    if answer.lower() not in ("private", "official"):
        raise ValueError("one route gives a score, which is private or official")
    return answer.lower()
