"""Put the route to ship in the run's folder: its config, a diff, how to apply it, and a spec to watch it."""

import difflib
import shlex
import shutil
from pathlib import Path

import yaml

from benchgate.benchmark.events import HandedOver, HandOverWithdrawn
from benchgate.benchmark.terms import HarborNotes, HarborTerms
from benchgate.errors import BadInput
from benchgate.results import economics, pairs
from benchgate.results.outcomes import HandOver, RouteResults
from benchgate.router import binary, lenient, shipping, variants
from benchgate.router.config import CONFIG_NAME, LOCK_NAME
from benchgate.router.terms import Route, Routers, Routing
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.util import files, money, trees

WATCH_HEADROOM = 2
"""A night's ceiling is this many times what one attempt at each task would cost, by this run's trials."""


def written(run: Run) -> dict[str, HandOver]:
    """Return the hand-over that the run's folder holds, by its route."""
    events = run.events.of(HandedOver, HandOverWithdrawn)
    if not events or not isinstance(event := events[-1], HandedOver):
        return {}
    return {event.route: HandOver(str(run.ship / CONFIG_NAME) if event.is_written else None, event.text)}


def write(run: Run, arms: list[RouteResults]) -> HandOver:
    """Hand over the route whose results these are, one for each cell."""
    name = arms[0].name
    shutil.rmtree(run.ship, ignore_errors=True)
    try:
        _write(run, name, sum((economics.per_new_task(arm) or 0) * len(pairs.by_task(arm)) for arm in arms))
        event = HandedOver(
            route=name,
            is_written=True,
            text="Its config, and how to apply it, are in the run's ship/ folder.",
        )
    except BadInput as error:
        shutil.rmtree(run.ship, ignore_errors=True)
        event = HandedOver(route=name, is_written=False, text=f"No config is handed over: {error}.")
    run.events.append(event)
    return written(run)[name]


def withdraw(run: Run) -> None:
    """Remove the config of a route that is no longer the one to ship, so that nobody applies it."""
    shutil.rmtree(run.ship, ignore_errors=True)
    run.events.append(HandOverWithdrawn(text="The recommendation changed, so ship/ was removed."))


def _write(run: Run, name: str, usd_a_night: float) -> None:
    plan = approval.latest_plan(run)
    routers, notes = HarborTerms.of(plan).routers, HarborNotes.of(plan)
    route = routers.route(name)
    if not route.routing:
        raise BadInput("it needs no router")
    baseline = routers.routed[0]
    old, new = routers.routing_of(baseline), routers.routing_of(route)
    assert old.config and new.config
    if not (program := routers.binary or binary.find(release=routers.version)):
        raise BadInput("there is no BitRouter executable to check it")
    frozen = variants.frozen(new.config)
    before = shipping.texts(_path(old), old.config)[0]
    after, has_comments = shipping.texts(_path(new), frozen)
    for file, text in after.items():
        files.write_text(run.ship / file, text)
    shipping.check(program, run.ship, new.config, route.entry)
    diff = "".join(
        line
        for file in after
        for line in difflib.unified_diff(
            before.get(file, "").splitlines(True), after[file].splitlines(True), f"a/{file}", f"b/{file}"
        )
    )
    files.write_text(run.ship / "change.diff", diff)
    watch = notes.to_watch | {
        "name": f"watch-{run.id}",
        "reference": run.id,
        "intent": "private",
        "routing": {"config": f"./{CONFIG_NAME}", "template": False},
        "routes": {name: route.entry},
        "recover": {"wait_minutes": 60, "times": 5},
        "ceiling_usd": money.rounded_up(WATCH_HEADROOM * usd_a_night + (notes.headroom_usd or 0)),
        "output": str(run.folder.parent),
    }
    files.write_text(run.ship / "watch.yaml", yaml.safe_dump(watch, sort_keys=False))
    steps = (
        _steps(run, old, list(after))
        if diff and old.path
        else [
            "Your router's config needs no change." if not diff else f"Start BitRouter with `{CONFIG_NAME}`."
        ]
    )
    files.write_text(
        run.ship / "README.md",
        "\n\n".join(
            [
                *_remarks(baseline, route, new, has_comments=has_comments),
                *_release(routers),
                *steps,
                *_watching(run),
            ]
        )
        + "\n",
    )


def _release(routers: Routers) -> list[str]:
    if not routers.is_lenient:
        return []
    return [
        f"The route was measured through BitRouter {routers.version}, and needs that release. {lenient.DROPS}"
    ]


def _path(routing: Routing) -> Path | None:
    return Path(routing.path) if routing.path else None


def _remarks(baseline: Route, route: Route, routing: Routing, *, has_comments: bool) -> list[str]:
    assert routing.config
    remarks = [
        "# The route to ship",
        f"BitRouter resolves `{route.entry}` in `{CONFIG_NAME}` as it did in the run. `change.diff` shows "
        f"what differs from the baseline's config.",
    ]
    if route.entry != baseline.entry:
        remarks.append(f"Your agents must ask for `{route.entry}`, in place of `{baseline.entry}`.")
    if routing.path and not has_comments:
        remarks.append(
            "Your own file could not be edited in place, so this one lacks its comments and layout."
        )
    for place, variable in shipping.stand_ins(routing.config.main).items():
        remarks.append(
            f"Your file holds a key at `{trees.dotted(place)}`. Here it is `{variable}`: set that "
            "variable, or put the key back."
        )
    return remarks


def _steps(run: Run, old: Routing, names: list[str]) -> list[str]:
    assert old.path and old.config
    theirs, apply, undo = Path(old.path), [], []
    for name in names:
        target = theirs if name == CONFIG_NAME else theirs.with_name(LOCK_NAME)
        kept = f"{target}.before-{run.id}"
        if target.exists():
            apply.append(["cp", "-pn", str(target), kept])  # -n, so that applying twice keeps the original
        apply.append(["cp", str(run.ship / name), str(target)])
        undo.append(["mv", kept, str(target)] if target.exists() else ["rm", str(target)])

    def block(commands: list[list[str]]) -> str:
        return "\n".join(
            ["```sh", *map(shlex.join, [*commands, ["bro", "reload", "-c", str(theirs)]]), "```"]
        )

    return ["To apply it:", block(apply), "To go back:", block(undo)]


def _watching(run: Run) -> list[str]:
    command = shlex.join(
        ["benchgate", "serve", "--sweep", str(run.ship / "watch.yaml"), "--cron", "0 2 * * *"]
    )
    return ["To watch the route every night:", f"```sh\n{command}\n```"]
