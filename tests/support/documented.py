"""The commands that the docs and the help show."""

import re

from benchgate.cli.commands import COMMANDS, load
from support.bench import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TEXT = "\n".join(page.read_text() for page in PAGES)


def topic(name):
    """Return a topic's guide, followed by its reference."""
    return "\n".join(
        page.read_text() for page in sorted(PAGES, key=lambda p: len(p.parts)) if page.stem == name
    )


def commands():
    top = {name: load(name) for name in COMMANDS}
    return top | {
        f"{name} {inner}": command
        for name in top
        for inner, command in getattr(top[name], "commands", {}).items()
    }


def lines():
    """Each once, without its comment or redirection."""
    shown = re.findall(r"(?m)^benchgate [^#>\n]*", "\n".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)))
    examples = [
        re.search(r"Example: (benchgate [^>\n]*)", command.help)[1] for command in commands().values()
    ]
    return list(dict.fromkeys(line.strip() for line in (*shown, *examples)))
