"""Load what needs Prefect or boto3, which the library does not import."""

import functools
from typing import Any

from benchgate.errors import BadInput


@functools.cache
def load(group: str, name: str) -> Any:
    from importlib.metadata import entry_points  # it is slow to import, and most commands need none

    for entry in entry_points(group=group, name=name):
        return entry.load()
    raise BadInput(f"This installation lacks the entry point `{name}` of {group}. Install benchgate again.")
