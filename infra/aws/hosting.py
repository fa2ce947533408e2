"""Launch or reuse the router's host, connect to it, and bring its records back."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from secrets import token_urlsafe

from benchgate.aws import bootstrap
from benchgate.aws.link import Link, Mirror, Unreachable
from benchgate.aws.terms import DEADLINE_TAG, Host
from benchgate.errors import BenchgateError
from benchgate.halt import Cause, Halt, StopSignal
from benchgate.infra.aws import resources
from benchgate.infra.aws.cloud import Cloud, explained, group_of, tags_of
from benchgate.infra.aws.tunnel import Tunnel
from benchgate.meter import ledger
from benchgate.router import launch, probe
from benchgate.router.terms import Routers
from benchgate.router.upstream import Connection
from benchgate.runs import background
from benchgate.runs.events import RouterNotice
from benchgate.runs.folder import Run
from benchgate.util import files, secrets
from benchgate.util.files import Json
from benchgate.util.logs import log

BOOT_SECONDS = 900
CONNECT_SECONDS = 180
SILENCE_SECONDS = 60
LAST_COPY_SECONDS = 15
POLL_SECONDS = 1.0
HEALTH_TRIES = 3
"""A host that has just booted may miss the probe's short timeout."""


def _unfetched(run: Run) -> Path:
    """Name the marker of unfetched records.

    It exists from the first connection until the host's last records are here.
    """
    return run.aws / "connection.json"


def launched(
    cloud: Cloud, run: Run, host: Host, routers: Routers, stop_signal: StopSignal
) -> tuple[str, datetime]:
    """Launch a host, and wait for its certificate. Return its id, and the time at which it ends itself."""
    token = secrets.remember(token_urlsafe(32))
    profile, group = resources.instance_profile(cloud, run, host), resources.group(cloud, run, host)
    stop_signal.check()
    deadline = datetime.now(UTC) + timedelta(hours=host.asked.hours)
    settings = bootstrap.settings(host.asked, host.archive, host.secrets, routers)
    user_data = bootstrap.user_data(settings, token, deadline)
    id = resources.instance(
        cloud, run, host, group=group, profile=profile, user_data=user_data, deadline=deadline
    )
    log.info("Launched the router's host", instance=id, ends=f"{deadline:%Y-%m-%d %H:%M} UTC")
    resources.keep_access(cloud, run, id, _announced(cloud, run, id, stop_signal), token)
    return id, deadline


def _announced(cloud: Cloud, run: Run, id: str, stop_signal: StopSignal) -> str:
    console, limit = run.log("aws-console"), time.monotonic() + BOOT_SECONDS
    while time.monotonic() < limit:
        stop_signal.check()
        instance = cloud.instance(id) or {"State": {"Name": "pending"}}
        if instance["State"]["Name"] not in ("pending", "running"):
            reason = instance.get("StateReason", {}).get("Message") or "no reason given"
            raise BenchgateError(f"The host {id} ended while it was starting: {reason}.")
        if instance["State"]["Name"] == "running":
            message = cloud.ec2.get_console_output(InstanceId=id, Latest=True).get("Output") or ""
            files.write_text(console, bootstrap.without_certificate(message))
            if certificate := bootstrap.certificate(message):
                return certificate
        time.sleep(POLL_SECONDS)
    raise BenchgateError(f"The host {id} was not ready after {BOOT_SECONDS} s. Its console is in {console}.")


@contextmanager
def _connected(
    cloud: Cloud, run: Run, host: Host, id: str, routing: str, hold: list[int], stop_signal: StopSignal
) -> Iterator[tuple[Tunnel, Link]]:
    """Open a way to the host, and connect.

    The caller revokes the rule, with all else that the journal holds.
    """
    if not (instance := cloud.instance(id)):
        raise BenchgateError(f"The host {id} is gone.")
    access = resources.read_access(cloud, id)
    if host.rule:
        group = host.rule.group or str(group_of(instance))
        resources.rule(cloud, run, host.rule, group, tags_of(instance)[DEADLINE_TAG])
    with (
        closing(Tunnel(cloud, run, host.asked, instance, hold)) as tunnel,
        closing(Link(tunnel.address, *access)) as link,
    ):
        limit = time.monotonic() + CONNECT_SECONDS
        while True:
            stop_signal.check()
            tunnel.keep_open()
            try:
                link.call(routing, "hello")
                break
            except Unreachable as error:
                if time.monotonic() > limit:
                    admitted = f" Its rule admits {host.rule.source} alone." if host.rule else ""
                    raise Unreachable(f"{error}.{tunnel.complaint()}{admitted}") from None
                time.sleep(POLL_SECONDS)
        yield tunnel, link


@contextmanager
def serving(
    cloud: Cloud,
    run: Run,
    host: Host,
    id: str,
    routers: Routers,
    listen: str,
    hold: list[int],
    stop_signal: StopSignal,
) -> Iterator[dict[str, Connection]]:
    """Yield each route's way to the host, after its router has proved healthy, locked and as planned."""
    with ExitStack() as stack:
        first = next(iter(routers.routings))
        tunnel, link = stack.enter_context(_connected(cloud, run, host, id, first, hold, stop_signal))
        greetings = {key: link.call(key, "hello") for key in routers.routings}
        cursors = {key: greeting["cursor"] for key, greeting in greetings.items()}
        files.write_json(_unfetched(run), {"instance": id, "host": host.model_dump(), "cursors": cursors})
        mirrors = [Mirror(run, key, cursor) for key, cursor in cursors.items()]
        stack.callback(_last_copy, run, tunnel, link, mirrors)
        upstreams = {}
        on_loss = partial(stop_signal.request, "router")
        for key, greeting in greetings.items():
            url = stack.enter_context(link.bridge(key, listen, on_loss))
            for route, secret in greeting["keys"].items():
                sign = partial(link.sign, key, route) if routers.routings[key].follows_sessions else None
                upstreams[route] = Connection(url, secrets.remember(secret), sign=sign)
                if not any(probe.is_healthy_and_locked(url, secret) for _ in range(HEALTH_TRIES)):
                    raise Halt(
                        "smoke", f"The router on {id} is not healthy, or is not locked. Nothing was spent."
                    )
            launch.check_reach(routers, key, partial(link.ask, key))
        stack.enter_context(repeating(_copying(tunnel, link, mirrors, stop_signal), stop_signal))
        log.info("The router is healthy, over TLS and with authentication on", instance=id)
        yield upstreams


def _copying(
    tunnel: Tunnel, link: Link, mirrors: list[Mirror], stop_signal: StopSignal
) -> Callable[[], None]:
    heard = time.monotonic()

    def copy() -> None:
        nonlocal heard
        try:
            with explained():
                tunnel.keep_open()
            for mirror in mirrors:
                if not mirror.update(link):
                    stop_signal.request("router", "BitRouter exited on its host. Its log will be in logs/.")
            heard = time.monotonic()
        except BenchgateError as error:
            if time.monotonic() - heard > SILENCE_SECONDS:
                stop_signal.request("router", f"{error}.{tunnel.complaint()}")

    return copy


def repeating(step: Callable[[], None], stop_signal: StopSignal) -> AbstractContextManager[None]:
    def step_or_stop() -> None:
        try:
            step()
        except Exception as error:  # a run that nobody watches must not go on
            cause: Cause = "disk" if isinstance(error, OSError) else "router"
            stop_signal.request(cause, f"Cannot watch AWS: {error!r}.")

    return background.every(POLL_SECONDS / 2, step_or_stop)


def _missing(run: Run, mirrors: list[Mirror]) -> int:
    held = set().union(*(mirror.ids for mirror in mirrors))
    return sum(call.kind != "released" and call.id not in held for call in ledger.read(run.ledger))


def _last_copy(run: Run, tunnel: Tunnel, link: Link, mirrors: list[Mirror]) -> None:
    """Copy the host's last records. A streamed request's record lands just after its reply."""
    limit = time.monotonic() + LAST_COPY_SECONDS
    while time.monotonic() < limit:
        time.sleep(0.25)
        with suppress(BenchgateError), explained():
            tunnel.keep_open()
            for mirror in mirrors:
                mirror.finish(link)
            _unfetched(run).unlink()
            return
    if missing := _missing(run, mirrors):
        text = f"The router's host fell silent with the records of {missing} calls."
        run.events.append(RouterNotice(text=text))


def rescue(run: Run, hold: list[int], stop_signal: StopSignal) -> None:
    """Fetch what a killed run had not yet copied, if its host is still there. It may reopen the rule."""
    if not _unfetched(run).exists():
        return
    held: Json = files.read_json(_unfetched(run))
    host, id = Host.model_validate(held["host"]), held["instance"]
    mirrors = [Mirror(run, key, cursor) for key, cursor in held["cursors"].items()]
    try:
        with explained():
            cloud = Cloud(host.asked)
            if (cloud.instance(id) or {}).get("State", {}).get("Name") == "running":
                if host.rule and host.rule.minutes:
                    raise Unreachable("Its wide rule was approved for that run's time alone.")
                first = next(iter(held["cursors"]))
                with _connected(cloud, run, host, id, first, hold, stop_signal) as (_, link):
                    for mirror in mirrors:
                        mirror.finish(link)
    except BenchgateError as error:
        if missing := _missing(run, mirrors):
            raise BenchgateError(
                f"The host {id} may hold the only records of {missing} calls, so it was left running. "
                f"{error} To give them up: `benchgate aws destroy {run.id} --without-records`."
            ) from None
    abandon(run)


def abandon(run: Run) -> None:
    _unfetched(run).unlink(missing_ok=True)
