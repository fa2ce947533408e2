"""The life cycle of all that an approved run has in AWS."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

from benchgate.aws import describe, journal
from benchgate.aws.terms import NAME_TAG, RUN_TAG, SANDBOX, AwsTerms, Host, Sandboxes
from benchgate.errors import BadInput, BenchgateError, NotApproved
from benchgate.halt import StopSignal
from benchgate.infra.aws import cleanup, hosting, janitor, resources
from benchgate.infra.aws.cleanup import Left
from benchgate.infra.aws.cloud import Cloud, explained
from benchgate.router import evidence
from benchgate.router.terms import Routers, routers_of
from benchgate.router.upstream import Connection
from benchgate.runs import approval
from benchgate.runs.approval import Approval
from benchgate.runs.events import Canary, RouterNotice
from benchgate.runs.folder import Run
from benchgate.util import files, money
from benchgate.util.logs import log
from benchgate.util.markup import some

STOP_AHEAD = timedelta(minutes=3)
"""A run stops this long before a deadline, so that it can cancel its trials and copy the last records."""
LOGINS_END_AHEAD = timedelta(minutes=6)
"""systemd refuses logins in the five minutes before a timed shutdown, whose timer counts whole minutes."""
CANARY_SECONDS = 120


@contextmanager
def deployed(
    granted: Approval, routers: Routers, listen: str, hold: list[int], stop_signal: StopSignal
) -> Iterator[dict[str, Connection]]:
    """Deploy what the plan has in AWS, and yield where each route's requests go, if the router is on AWS.

    However the block ends, clean-up follows.
    """
    run, terms = granted.run, AwsTerms.of(granted.plan)
    host, sandboxes, upstreams = terms.host, terms.sandboxes, {}
    limits: dict[str, datetime] = {}
    with explained(), ExitStack() as stack:
        clouds = {type(part): _as_approved(part) for part in (host, sandboxes) if part}
        if (host and host.rule) or sandboxes or journal.unremoved(run):
            stack.enter_context(janitor.watching(run, hold))
        if left := _remove_all(run, hold, stop_signal)[1]:
            raise BenchgateError(f"What this run left in AWS before could not be removed: {in_words(left)}")
        files.write_json(run.aws / "policies.json", describe.documents(terms))
        stack.callback(_clean_up, run, list(clouds.values()))
        if host:
            cloud = clouds[type(host)]
            id, deadline = (
                (host.kept.instance, datetime.fromisoformat(host.kept.deadline))
                if host.kept
                else hosting.launched(cloud, run, host, routers, stop_signal)
            )
            limits["The router's host ends itself"] = deadline
            upstreams = stack.enter_context(
                hosting.serving(cloud, run, host, id, routers, listen, hold, stop_signal)
            )
            if host.asked.keep:
                journal.keep(run)
        if sandboxes:
            deadline = _admit(clouds[type(sandboxes)], run, sandboxes)
            limits["The sandboxes begin to shut down"] = deadline - LOGINS_END_AHEAD
        stack.enter_context(hosting.repeating(_keeping_time(run, limits, stop_signal), stop_signal))
        yield upstreams


def _as_approved(part: Host | Sandboxes) -> Cloud:
    if (cloud := Cloud(part.asked)).principal != part.principal:
        raise NotApproved(f"The plan was approved for {part.principal}, not {cloud.principal}. Plan again.")
    return cloud


def _admit(cloud: Cloud, run: Run, sandboxes: Sandboxes) -> datetime:
    """Journal the sandboxes, and open their rule.

    Harbor launches the sandboxes. This entry is the intent by which their tags make them ours.

    Returns the time by which each will have ended itself.
    """
    deadline = datetime.now(UTC) + timedelta(hours=sandboxes.asked.hours)
    ends = deadline.isoformat(timespec="seconds")
    journal.intend(run, "sandboxes", sandboxes.asked, hourly=sandboxes.price.hourly, deadline=ends)
    resources.rule(cloud, run, sandboxes.rule, str(sandboxes.rule.group), ends)
    return deadline


def _keeping_time(run: Run, limits: dict[str, datetime], stop_signal: StopSignal) -> Callable[[], None]:
    """Revoke each rule when it expires. A wide rule goes at its time even if the run is slow to stop."""
    wide = [
        (entry, datetime.fromisoformat(entry.at) + timedelta(minutes=entry.facts["minutes"]))
        for entry in journal.unremoved(run, "rule")
        if entry.facts["minutes"]
    ]
    limits = limits | {f"The wide rule for {entry.facts['source']} ends": end for entry, end in wide}

    def look() -> None:
        now = datetime.now(UTC)
        for what in [what for what, end in limits.items() if now >= end - STOP_AHEAD]:
            stop_signal.request(
                "ceiling", f"{what} at {limits.pop(what):%H:%M} UTC. A resume asks for more time."
            )
        for item in [item for item in wide if now >= item[1]]:
            if not cleanup.remove(run, [item[0]])[1]:
                wide.remove(item)

    return look


def _clean_up(run: Run, clouds: list[Cloud]) -> None:
    entries = [entry for entry in journal.unremoved(run) if not entry.kept]
    removed, left = cleanup.remove(run, entries, *clouds)
    log.info("Cleaned up in AWS", removed=some(removed, 12) or "nothing")
    for entry in (entry for entry in journal.unremoved(run, "instance") if entry.kept):
        text = (
            f"The router's host {entry.id} stays, at {money.show(entry.hourly)} an hour, until it ends "
            f"itself at {entry.facts['deadline']}. `benchgate aws destroy {run.id}` removes it with its "
            "group, role and parameter, which cost nothing."
        )
        run.events.append(RouterNotice(text=text))
        log.warning(text)
    if left:
        text = (
            f"Clean-up in AWS failed. Finish it with `benchgate aws destroy {run.id}`. Left: {in_words(left)}"
        )
        run.events.append(RouterNotice(text=text))
        log.error(text)


def in_words(left: list[Left]) -> str:
    return "; ".join(
        f"{item.entry.kind} {', '.join(item.ids) or item.entry.name}, at {money.show(item.hourly)} an hour"
        + (f" ({item.error})" if item.error else "")
        for item in left
    )


def _remove_all(run: Run, hold: list[int], stop_signal: StopSignal) -> tuple[list[str], list[Left]]:
    """Remove all that the run made.

    Rules and sandboxes go first, so that a host that will not answer cannot keep them.
    """
    removed, _ = cleanup.remove(run, journal.unremoved(run, "rule", "sandboxes"))
    try:
        hosting.rescue(run, hold, stop_signal)
    except BaseException:
        cleanup.remove(run, journal.unremoved(run, "rule"))
        raise
    more, left = cleanup.remove(run, journal.unremoved(run))
    return [*removed, *more], left


def finish(run: Run, *, with_records: bool = True) -> tuple[list[str], list[Left]]:
    """Finish the clean-up of a run that the caller owns. Returns the ids removed, and what is left."""
    with run.children_gone() as hold, janitor.watching(run, [hold]):
        if not with_records:
            hosting.abandon(run)
        outcome = _remove_all(run, [hold], StopSignal())
        with suppress(BadInput):
            if routers := routers_of(approval.latest_plan(run)):
                evidence.keep(run, routers)
        return outcome


def canary(granted: Approval) -> str | None:
    """Check that the smoke's EC2 sandbox came and went. Return what was wrong, if anything was."""
    run, sandboxes = granted.run, AwsTerms.of(granted.plan).sandboxes
    assert sandboxes
    [entry], limit = journal.unremoved(run, "sandboxes"), time.monotonic() + CANARY_SECONDS
    with explained():
        cloud = Cloud(sandboxes.asked)
        while True:  # the listing may lag behind the launch, and behind the removal
            launched = cloud.instances({f"tag:{RUN_TAG}": [run.id], f"tag:{NAME_TAG}": [SANDBOX]})
            left = cleanup.find(cloud, run.id, entry)
            if (launched and not left) or time.monotonic() >= limit:
                break
            time.sleep(cleanup.PAUSE_SECONDS)
    if not launched:
        return "no instance carries this run's tags, so one that a kill orphaned could not be found"
    if left:
        return f"Harbor did not remove {some(left)} after the smoke"
    ids = [instance["InstanceId"] for instance in launched]
    text = f"Harbor launched {some(ids)}, and removed it with its volume."
    run.events.append(Canary(text=text, instances=ids))
    return None
