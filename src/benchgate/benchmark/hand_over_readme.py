"""The words of `ship/README.md`: what to do with the router, the agents and the watch."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor.clients import INSTRUCTIONS, SCRIPT, Client, Endpoint
from benchgate.router import lenient
from benchgate.router.change import Change
from benchgate.router.config import CONFIG_NAME, Config
from benchgate.router.terms import Route
from benchgate.runs.folder import Run
from benchgate.util import trees
from benchgate.util.markup import markdown


@dataclass(frozen=True)
class RouterSide:
    shipped: Config
    own_file: Path | None
    """The user's file that the route's config is, or was made from."""
    change: Change | None
    current: Config | None

    @property
    def watches_own_file(self) -> bool:
        """Whether only the user's file can be run, since the shipped one withholds some of its values."""
        return bool(self.own_file and self.shipped.stand_ins)


def text(
    run: Run,
    terms: HarborTerms,
    route: Route,
    router: RouterSide | None,
    endpoint: Endpoint,
    agents: dict[str, Client],
) -> str:
    paragraphs = [f"# Shipping {markdown(route.name)}"]
    if route.routing:
        paragraphs += ["## The router", *_router(run, terms, router)]
    paragraphs += ["## The agents", *_agents(run, endpoint, agents)]
    paragraphs += ["## The watch", *_watch(run, router)]
    return "\n\n".join(paragraphs) + "\n"


def _commands(*commands: list[str]) -> str:
    return "\n".join(["```sh", *map(shlex.join, commands), "```"])


def _router(run: Run, terms: HarborTerms, router: RouterSide | None) -> Iterator[str]:
    if terms.routers.is_lenient:
        yield f"The route was measured through this release, and needs it. {lenient.DROPS}"
    if not router:
        yield "Use the router and the config with which the route was measured."
        return
    if not router.change:
        file = markdown(router.own_file or run.ship / CONFIG_NAME)
        yield f"Start BitRouter with {file}, and keep its policy frozen."
    elif router.change.is_empty:
        yield "Your router's config needs no change."
    else:
        yield from _applying(run, router.change)
    yield (
        f"`{CONFIG_NAME}` is the whole config, which BitRouter resolves as it did in the run. "
        "It was generated, and has none of your comments."
    )
    if places := [markdown(trees.dotted(place)) for place in router.shipped.stand_ins]:
        yield f"It has a variable in place of each value of yours that may hold a key: {', '.join(places)}."


def _applying(run: Run, change: Change) -> Iterator[str]:
    apply = ["benchgate", "apply", str(run.ship)]
    then = ["bro", change.then, "-c", str(change.config)]
    yield "These commands make the change of `change.diff` in your own config, and keep your other edits:"
    yield _commands(apply, then)
    yield "These take it back:"
    yield _commands([*apply, "--undo"], then)
    if change.then == "restart":
        yield (
            "A reload is not enough for this change. A restart cuts the calls under way, and needs the "
            "router's variables in your shell. If a service manager runs the router, restart it there."
        )


def _agents(run: Run, endpoint: Endpoint, agents: dict[str, Client]) -> Iterator[str]:
    yield (
        f"The result holds for an agent that asks {markdown(endpoint.url)} for {markdown(endpoint.model)}, "
        f"with the settings of the run. Export the key as `{endpoint.key_variable}`, and start it like this:"
    )
    yield _commands(*([str(run.ship / name / SCRIPT)] for name in agents))
    yield (
        "The files beside each script hold the settings, for you to merge into your own. Change the address "
        "in them if your engineers reach it under another. The agent asks for permissions as it usually does."
    )
    for name, client in agents.items():
        yield f"The run measured {name} {markdown(client.agent.version)}."
        if INSTRUCTIONS in client.files:
            yield f"Each prompt ended with the text of `{name}/{INSTRUCTIONS}`. Add it to your own prompts."
        if client.left_out:
            settings = markdown(", ".join(client.left_out))
            yield f"It also had these settings of your spec, which you must add: {settings}."


def _watch(run: Run, router: RouterSide | None) -> Iterator[str]:
    if router and router.watches_own_file and router.change and not router.change.is_empty:
        yield "The watch reads your own config, so apply the change first."
    yield "This runs the route every night:"
    yield _commands(["benchgate", "serve", "--sweep", str(run.ship / "watch.yaml"), "--cron", "0 2 * * *"])
