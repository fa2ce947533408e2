"""Write docs/reference/commands.md from the command line's own definitions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchgate.cli.commands import COMMANDS, load

_SHARED = ("--json", "--help", "--trust-commands")
_PAGE = """\
# Commands

`benchgate COMMAND --help` explains each option, with an example. Most commands take `--json`, and those that
plan take [`--trust-commands`](../gate.md#a-specs-own-commands). `--debug` and `--json-logs` are allowed
anywhere. `scripts/command_reference.py` writes this page.

| Command | Does | Options |
|---|---|---|
{rows}

## Exit codes

| Code | State | Meaning |
|---|---|---|
| 0 | `completed`, `ready` | done; or, for [Top50](../top50.md), waiting for its next approval |
| 1 | `failed`, `crashed` | failed or incomplete, or every trial errored |
| 2 | `failed`, for a deployed run | bad input, missing choices, or a command that is not trusted |
| 3 | `declined` | not approved |
| 4 | `stopped` | a guard: the ceiling, a quota, the smoke, an unapproved model, a rule, or a secret found |
| 130 | `interrupted` | Ctrl-C, a closed terminal, `benchgate stop`, or Cancel or Pause in Prefect |

Results go to stdout, and progress to stderr. With `--json`, exits 0, 1, 3 and 4 all print the object.
`--debug` adds tracebacks and Prefect's own log.
"""


def _options(command: Any) -> Iterator[str]:
    for option in command.params:
        if option.param_type_name == "option" and not option.hidden and option.opts[0] not in _SHARED:
            yield from (*option.opts, *option.secondary_opts)


def _rows(commands: dict[str, Any], group: str = "") -> Iterator[str]:
    for name, command in commands.items():
        if hasattr(command, "commands"):
            yield from _rows(command.commands, name)
            continue
        arguments = [p.metavar or p.name.upper() for p in command.params if p.param_type_name == "argument"]
        usage = " ".join([group, name, *arguments]).strip().replace("|", r"\|")
        summary = " ".join(command.help.partition("Example:")[0].split())
        options = ", ".join(f"`{option}`" for option in _options(command))
        yield f"| `{usage}` | {summary} | {options} |"


def page() -> str:
    return _PAGE.format(rows="\n".join(_rows({name: load(name) for name in COMMANDS})))


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference/commands.md").write_text(page())
