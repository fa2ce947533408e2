"""Write docs/reference/commands.md from the command line's own definitions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchgate.cli.commands import COMMANDS, load

_SHARED = ("--json", "--help", "--trust-commands")
_LEAD = """\
# Commands

Every command has `--help`, with an example. Most take `--json`, and those that plan take
[`--trust-commands`](../gate.md#a-specs-own-commands). `--debug` and `--json-logs` are allowed anywhere.
`scripts/command_reference.py` writes this page.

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


def _options(command: Any, explained: set[str]) -> Iterator[str]:
    """Explain each option once. One that an earlier command has too is only named."""
    repeated = []
    for option in command.params:
        if option.param_type_name != "option" or option.hidden or option.opts[0] in _SHARED:
            continue
        names = ", ".join(f"`{name}`" for name in (*option.opts, *option.secondary_opts))
        line = f"- {names}: {option.help}"
        if line in explained:
            repeated.append(names)
        else:
            explained.add(line)
            yield line
    if repeated:
        yield f"- As above: {', '.join(repeated)}."


def _sections(commands: dict[str, Any], lead: str, explained: set[str]) -> Iterator[str]:
    for name, command in commands.items():
        if hasattr(command, "commands"):
            yield from _sections(command.commands, f"{lead} {name}".strip(), explained)
            continue
        arguments = [p.metavar or p.name.upper() for p in command.params if p.param_type_name == "argument"]
        summary = " ".join(command.help.partition("Example:")[0].split())
        title = " ".join([lead, name, *arguments]).strip()
        options = "\n".join(_options(command, explained))
        yield "\n\n".join(filter(None, [f"## `{title}`", summary, options])) + "\n"


def page() -> str:
    return "\n".join([_LEAD, *_sections({name: load(name) for name in COMMANDS}, "", set())])


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/reference/commands.md").write_text(page())
