"""Decide which keys a router that benchgate starts is given. It gets no others."""

import os

from benchgate.errors import Problems
from benchgate.meter.pricing import Target
from benchgate.router import providers
from benchgate.router.config import LITERAL, SIMULATED_URL
from benchgate.router.spec import Endpoint
from benchgate.router.terms import Routing
from benchgate.util import secrets


def _variables(targets: list[Target], scheme: str) -> set[str]:
    sources = (target.credential or "" for target in targets)
    return {source.removeprefix(scheme) for source in sources if source.startswith(scheme)}


def _logins(targets: list[Target]) -> list[str]:
    return sorted({str(target.provider) for target in targets if providers.uses_login(target)})


def grant_locally(routing: Routing, targets: list[Target], endpoint: Endpoint) -> None:
    """Give a launched router the variables that its config or the spec names."""
    assert routing.config
    ambient = _variables(targets, "ambient:")
    named = [
        name for name in routing.config.variables if name != SIMULATED_URL and not name.startswith(LITERAL)
    ]
    wanted = _variables(targets, "env:") | {name for name in (*named, *ambient) if name in os.environ}
    routing.credentials = {name: f"env:{name}" for name in sorted(wanted)} | endpoint.credentials
    routing.logins = _logins(targets)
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
    for reference in routing.credentials.values():
        with problems.collecting():
            secrets.resolve(reference)
    problems.check()


def grant_on_aws(routing: Routing, targets: list[Target], endpoint: Endpoint) -> None:
    """Name the secrets that a host on AWS reads itself. Nothing secret travels there from this machine."""
    assert routing.config
    problems = Problems(
        f"`endpoint.credentials.{name}` must say where in AWS the host reads this key: "
        "aws-secret:NAME or aws-ssm:NAME."
        for name in sorted(_variables(targets, "env:") | set(endpoint.credentials))
        if not endpoint.credentials.get(name, "").startswith(("aws-secret:", "aws-ssm:"))
    )
    if any(name.startswith(LITERAL) for name in routing.config.variables):
        problems.append(
            f"{routing.origin} has a key or a header's value written in it, which would travel in user data. "
            "Write ${NAME}, and give NAME under `endpoint.credentials`."
        )
    if logins := _logins(targets):
        problems.append(f"A host on AWS has none of this machine's logins, which {', '.join(logins)} needs.")
    if SIMULATED_URL in routing.config.variables:
        problems.append("A host on AWS cannot reach the simulated provider. Use `endpoint: {launch: local}`.")
    problems.check()
    routing.host_secrets = dict(sorted(endpoint.credentials.items()))
