"""Compare a routing config with one that a release up to 0.3.1 approved, which held its variables' values."""

import os
from collections.abc import Iterator
from pathlib import Path

from benchgate.router import references
from benchgate.router.terms import routers_of
from benchgate.runs.plan import Plan
from benchgate.util import trees
from benchgate.util.userfiles import read_yaml


def same_though_withheld(earlier: Plan, fresh: Plan) -> Iterator[str]:
    """Yield the terms that differ only because `fresh` withholds what `earlier` held."""
    then = routers_of(earlier)
    now = routers_of(fresh)
    for key, routing in now.routings.items() if now else ():
        approved = then.routings.get(key) if then else None
        if not (routing.path and routing.config and approved and approved.config):
            continue
        yield from (f"routers.routings.{key}.{term}" for term in ("config.withheld", "credentials"))
        written = read_yaml(Path(routing.path)).data
        for place, _ in routing.config.uses():
            value = trees.dig(written, *place)
            forms = (value, references.filled(str(value), os.environ.get))
            if trees.dig(approved.config.main, *place) in forms:
                parts = ("*" if "." in str(part) else str(part) for part in place)
                yield f"routers.routings.{key}.config.main.{'.'.join(parts)}"
