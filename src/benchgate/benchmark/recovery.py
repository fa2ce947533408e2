"""Carry out `recover`: wait for an outage to end, continue, and rerun the trials that a fault decided."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import httpx

from benchgate.benchmark import outages, resume
from benchgate.benchmark.events import RerunsAdded
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.terms import HarborTerms
from benchgate.halt import Halt
from benchgate.harbor.terms import Cell
from benchgate.meter import stops, wire
from benchgate.meter.account import AccountSettings
from benchgate.runs.events import RouterNotice
from benchgate.session.live import Session
from benchgate.util import secrets
from benchgate.util.files import Json
from benchgate.util.logs import log
from benchgate.util.markup import count

PROBE_PROMPT = "Reply with OK."
PROBE_TOKENS = 16
PROBE_SECONDS = (10, 60)
"""A probe waits as long as a blip may last, within these bounds."""
LONGEST_PAUSE_SECONDS = 300
_POLL_SECONDS = 0.1


def through_outages(session: Session, cell: Cell, work: Callable[[], None]) -> None:
    """Do `work`, which must continue where it was stopped. Wait out each outage that the approval covers."""
    terms = HarborTerms.of(session.approval.plan, session.run)
    while True:
        try:
            return work()
        except Halt as halt:
            if not (halt.is_outage and terms.recover):
                raise
            session.stop_signal.release_outages()
            session.stop_signal.check()
            if session.outages == terms.recover.times:
                used = f"`recover` has already continued {count(session.outages, 'time')}."
                raise Halt(halt.cause, f"{halt}\n{used}", job=halt.job) from None
            session.outages += 1
            _wait_out(session, terms, cell, halt)


def add_reruns(session: Session, cell: Cell) -> bool:
    """Add jobs that repeat the cell's trials that a fault decided. A rerun is never repeated in its turn."""
    terms = HarborTerms.of(session.approval.plan, session.run)
    if not (terms.recover or terms.until) or terms.intent == "official":
        return False
    jobs = resume.reruns(session.run, terms, lambda job: job.cell == cell.name and not job.reruns)
    for job in jobs:
        text = f"{job.name} reruns {count(job.trials, 'trial')} that a fault decided."
        session.run.events.append(RerunsAdded(text=text, jobs=[job]))
        session.add_job(job.name, job.route)
        log.info(text)
    return bool(jobs)


def _wait_out(session: Session, terms: HarborTerms, cell: Cell, halt: Halt) -> None:
    """Return when every route answers again.

    Each outage starts with a longer pause than the last, since a probe may pass where trials still fail.
    """
    assert terms.recover
    began, limit = time.monotonic(), 60 * terms.recover.wait_minutes
    pause = outages.blip_seconds(terms) / 6 * 2 ** (session.outages - 1)
    session.progress.begin("Waiting out an outage")
    log.warning(f"{halt} Waiting up to {terms.recover.wait_minutes:g} min for it to end.")
    jobs = {job.route: job for job in terms.jobs_of(cell) if resume.remaining(session.run, job)}
    while True:
        _sleep(session, min(pause, LONGEST_PAUSE_SECONDS, began + limit - time.monotonic()))
        problem = next(filter(None, (probe_route(session, terms, cell, job) for job in jobs.values())), None)
        if not problem:
            break
        if time.monotonic() - began >= limit:
            ending = f"It had not ended after {terms.recover.wait_minutes:g} min: {problem}."
            raise Halt(halt.cause, f"{halt}\n{ending}", job=halt.job)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
    seconds = round(time.monotonic() - began)
    text = f"The run continued by itself, {seconds} s after an outage stopped it. {halt}"
    session.run.events.append(RouterNotice(text=text, waited_seconds=seconds))
    log.info("The outage is over", waited_seconds=seconds)


def _sleep(session: Session, seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end and not session.stop_signal.halt:
        time.sleep(_POLL_SECONDS)
    session.stop_signal.check()


def probe_route(session: Session, terms: HarborTerms, cell: Cell, job: Job) -> str | None:
    """Probe a route, and return what is still wrong with the job's route, if anything is.

    Raises what waiting cannot cure.
    """
    connection = session.upstreams[job.route]
    if not connection.is_up():
        return f"nothing answers at {connection.url}"
    if terms.metering == "direct":  # the router's record of a metered call would be booked a second time
        return None
    settings = AccountSettings(session="probe", hold_on_stop=False, client_retries=True)
    account = session.account(job.name, "smoke", cell.as_run_by(job.route).agent.protocol, settings)
    seconds = min(max(outages.blip_seconds(terms), PROBE_SECONDS[0]), PROBE_SECONDS[1])
    with ThreadPoolExecutor(1) as pool, session.serving(account, "127.0.0.1") as port:
        sent = pool.submit(
            httpx.post,
            f"http://127.0.0.1:{port}{wire.PATHS[account.protocol]}",
            json=_probe_body(account.protocol, account.entry),
            headers={"x-api-key": account.token, "anthropic-version": "2023-06-01"},
            timeout=seconds,
            trust_env=False,
            verify=False,
        )
        while not (wait([sent], _POLL_SECONDS).done or session.stop_signal.halt):
            pass
    session.stop_signal.check()
    try:
        reply = sent.result()
    except httpx.HTTPError:
        return f"{job.route} gave no answer to a probe"
    message = f"status {reply.status_code}: {secrets.redact(' '.join(reply.text.split()))[:300]}"
    if stops.is_provider_refusal(reply.status_code, reply.text):
        raise Halt(
            "router",
            f"The provider of {job.route} refuses even a one-line probe, so waiting will not help. "
            f"Check its key, its account and the model's name. The router answered {message}.",
        )
    if reply.is_error and stops.is_fault(reply.status_code, reply.text):
        return f"{job.route} answered a probe with {message}"
    return None


def _probe_body(protocol: str, entry: str) -> Json:
    if protocol == "responses":
        return {"model": entry, "input": PROBE_PROMPT, "max_output_tokens": PROBE_TOKENS}
    messages = [{"role": "user", "content": PROBE_PROMPT}]
    cap = "max_completion_tokens" if protocol == "chat" and entry.startswith("gpt-") else "max_tokens"
    return {"model": entry, "messages": messages, cap: PROBE_TOKENS}
