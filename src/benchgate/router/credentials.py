"""Decide which keys a router that benchgate starts is given. It gets no others."""

import os
from pathlib import Path

from benchgate.errors import Problems
from benchgate.meter.pricing import Target
from benchgate.router import config as configs
from benchgate.router import references
from benchgate.router.config import Config
from benchgate.router.references import SIMULATED_URL, Lookup
from benchgate.router.spec import Endpoint
from benchgate.router.terms import Routing
from benchgate.util import secrets, trees
from benchgate.util.markup import some


def _variables(targets: list[Target], scheme: str) -> set[str]:
    sources = (target.credential or "" for target in targets)
    return {source.removeprefix(scheme) for source in sources if source.startswith(scheme)}


def lookup(endpoint: Endpoint) -> Lookup:
    """Return how the endpoint's router finds a variable. Only a host on AWS knows what it will read."""

    def value_of(name: str) -> str | None:
        if name not in endpoint.credentials:
            return os.environ.get(name)
        return f"${{{name}}}" if endpoint.aws else secrets.resolve(endpoint.credentials[name])

    return value_of


def placeholders(config: Config) -> dict[str, str]:
    """Return values with which a config loads. A variable that has a default is left to it."""
    defaulted = {variable[1] for _, variable in config.uses() if variable[2] is not None}
    values = {name: "placeholder" for name in config.variables if name not in defaulted}
    for place, variable in config.uses():
        if variable[2] is None:
            is_url = references.role(place, variable.string) == "url"
            values.setdefault(variable[1], "placeholder")
            if is_url and variable.start() == 0:
                values[variable[1]] = "http://127.0.0.1:9"
    return values


def for_checks(config: Config) -> dict[str, str]:
    """Return an environment in which the binary reads a config as the router will, but finds no key."""
    return placeholders(config) | _from_this_shell(config.settings)


def for_running_router(config: Config) -> dict[str, str]:
    """Return an environment in which the user's own file loads, with the values that this shell has."""
    keys = _from_this_shell(config.secret_variables)
    return for_checks(config) | {name: secrets.remember(value) for name, value in keys.items()}


def for_launch(routing: Routing) -> dict[str, str]:
    """Read the values that a launched router is given."""
    assert routing.config
    given = _from_this_shell(routing.config.settings)
    given |= {name: secrets.resolve(reference) for name, reference in routing.credentials.items()}
    if routing.path:
        given |= configs.literals(Path(routing.path), routing.config, (os.environ | given).get)
    return placeholders(routing.config) | given


def _from_this_shell(names: list[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _needed(config: Config) -> list[str]:
    return config.withheld.needed if config.withheld else []


def grant_locally(routing: Routing, targets: list[Target], endpoint: Endpoint) -> None:
    """Give a launched router the variables that its config or the spec names."""
    assert routing.config
    ambient = _variables(targets, "ambient:")
    named = routing.config.secret_variables
    wanted = _variables(targets, "env:") | {name for name in (*named, *ambient) if name in os.environ}
    routing.credentials = {name: f"env:{name}" for name in sorted(wanted)} | endpoint.credentials
    routing.logins = sorted(_variables(targets, "login:"))
    keyless = {
        variable: target.provider
        for target in targets
        if target.catalog_id
        and (variable := (target.credential or "").removeprefix("ambient:")) in ambient
        and variable not in routing.credentials
    }
    problems = Problems(
        f"The provider {provider} has no key. Export {variable}, or give it under `endpoint.credentials`."
        for variable, provider in keyless.items()
    )
    problems += [
        f"{routing.origin} uses the variable {name}, which is not set. "
        "Export it, or give it under `endpoint.credentials`."
        for name in _needed(routing.config)
        if name not in os.environ and name not in routing.credentials
    ]
    for reference in routing.credentials.values():
        with problems.collecting():
            secrets.resolve(reference)
    problems.check()


def grant_on_aws(routing: Routing, targets: list[Target], endpoint: Endpoint) -> None:
    """Name the secrets that a host on AWS reads itself. Nothing secret travels there from this machine."""
    assert routing.config
    overridden = {  # the host would take the default, where this shell does not
        variable[1]
        for place, variable in routing.config.uses()
        if variable[2] is not None and variable[1] in os.environ and not configs.is_replaced(place)
    }
    wanted = _variables(targets, "env:") | {*_needed(routing.config), *overridden, *endpoint.credentials}
    problems = Problems(
        f"`endpoint.credentials.{name}` must say where in AWS the host reads this variable: "
        "aws-secret:NAME or aws-ssm:NAME."
        for name in sorted(wanted)
        if not endpoint.credentials.get(name, "").startswith(("aws-secret:", "aws-ssm:"))
    )
    if written := [
        trees.dotted(place) for place in routing.config.stand_ins if not configs.is_replaced(place)
    ]:
        problems.append(
            f"{routing.origin} has what may be a key written in it, at {some(written)}, "
            "which would travel in user data. "
            "Write ${NAME}, and give NAME under `endpoint.credentials`."
        )
    if logins := sorted(_variables(targets, "login:")):
        problems.append(f"A host on AWS has none of this machine's logins, which {', '.join(logins)} needs.")
    if SIMULATED_URL in routing.config.variables:
        problems.append("A host on AWS cannot reach the simulated provider. Use `endpoint: {launch: local}`.")
    problems.check()
    routing.host_secrets = dict(sorted(endpoint.credentials.items()))
