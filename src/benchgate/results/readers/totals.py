"""The last step of every reader, once all of a route's trials are together."""

import shlex
from collections import defaultdict

from benchgate.results import duplicates, unrecorded
from benchgate.results.outcomes import Cost, RouteResults


def finish(route: RouteResults) -> RouteResults:
    """Count each trial once, find what its zeros mean, and add up the cost."""
    duplicates.drop_repeated_trials(route)
    unrecorded.mark_idle(route.outcomes)
    unrecorded.doubt_costs(route)
    if not route.traffic:  # otherwise its requests gave the total
        route.cost = Cost.total([outcome.cost for outcome in route.outcomes])
    route.cost_by_task = any(outcome.cost.high is not None for outcome in route.outcomes)
    route.rerun_command = _rerun_command(route)
    return route


def _rerun_command(route: RouteResults) -> str | None:
    """Make the command that repeats faulted trials. Harbor repeats trials by the type of their error."""
    errors_by_job = defaultdict(set)
    for outcome in route.outcomes:
        if outcome.fault and outcome.error and outcome.link:
            errors_by_job[outcome.link.rpartition("/")[0]].add(outcome.error)
    commands = []
    for job, errors in errors_by_job.items():
        filters = [word for error in (*sorted(errors), "CancelledError") for word in ("-f", error)]
        commands.append(shlex.join(["harbor", "job", "resume", "-p", job, *filters]))
    return " && ".join(commands) or None
