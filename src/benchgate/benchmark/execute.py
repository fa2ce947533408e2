"""Run approved Harbor jobs, and stop them so that what is unfinished is cancelled and not scored."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchgate.benchmark import collect, outages, resume, rotation, smoke, steering
from benchgate.benchmark.input_guard import InputGuard
from benchgate.benchmark.jobs import Job
from benchgate.benchmark.reuse import stored, whole
from benchgate.benchmark.terms import HarborTerms
from benchgate.halt import Halt
from benchgate.harbor import (
    agent_mount,
    agents,
    datasets,
    ec2,
    jobconfig,
    launcher,
    leftovers,
    mined_tasks,
    sandbox,
)
from benchgate.harbor.terms import Cell
from benchgate.meter import ledger, stops
from benchgate.meter.account import AccountSettings
from benchgate.results import harbor_jobs, rewards
from benchgate.results.outcomes import Outcome
from benchgate.runs.events import Invocation
from benchgate.session import smokes
from benchgate.session.execution import Execution
from benchgate.session.live import Session
from benchgate.util import files, processes, secrets
from benchgate.util.files import Json
from benchgate.util.logs import log
from benchgate.util.markup import some

DOCKER_DISK_BYTES = 256 << 20
"""With less room than this, sandboxes fail in ways that look like their agents' failures."""


@dataclass(frozen=True)
class _Launch:
    job: Job
    folder: Path
    config: Json
    phase: str


class HarborSession(Session):
    """A session that also starts Harbor."""

    def __init__(self, execution: Execution, terms: HarborTerms) -> None:
        direct = terms.metering == "direct"
        host = terms.cells[0].address.listen if direct else "127.0.0.1"
        routes = {job.name: job.route for job in terms.jobs}
        super().__init__(execution, terms.routers, routes, router_host=host, direct=direct)
        self.mounts = {
            (agent, environment): agent_mount.prepare(self.run, agent, environment)
            for agent, environment in dict.fromkeys((own.agent, own.environment) for own in terms.variants)
        }
        if any(cell.environment == "docker" for cell in terms.cells) and (folder := sandbox.docker_folder()):
            self.watch.disks[folder] = DOCKER_DISK_BYTES


def prepare(execution: Execution) -> HarborSession:
    rotation.begin(execution.approval)
    whole.keep(execution.approval)
    stored.keep(execution.approval)
    steering.keep(execution.approval)
    terms = HarborTerms.of(execution.approval.plan, execution.run)
    for cell in terms.cells:
        datasets.fill_cache(cell.config, terms.harbor, cell.host_variables)
    session = HarborSession(execution, terms)
    if removed := leftovers.remove(session.run):
        log.info("Removed sandboxes that were left behind", count=len(removed))
    return session


def run_smokes(session: HarborSession, cell: Cell) -> None:
    """Run the smoke of each route that has trials left, and has not passed one."""
    run, terms = session.run, HarborTerms.of(session.approval.plan, session.run)
    first: dict[str, Job] = {}
    for job in terms.jobs_of(cell):
        of_route = [other.name for other in terms.jobs_of(cell) if other.route == job.route]
        if smokes.still_needed(run, of_route) == of_route and resume.remaining(run, job):
            first.setdefault(job.route, job)
    if not first:
        return
    attempt = run.smoke / str(1 + len(list(run.smoke.glob("*"))))
    config, before = smoke.config(cell, terms.harbor, attempt / "task"), len(ledger.read(run.ledger))
    launches = [
        _Launch(job, attempt / "jobs" / job.name, smoke.with_agent(config, cell.as_run_by(route)), "smoke")
        for route, job in first.items()
    ]
    session.progress.begin("Smoke")
    for batch in _batches(terms, launches):
        _supervise(session, terms, cell, batch)
    if terms.metering == "direct":
        time.sleep(0.2)  # for the last record to land
    session.watch.reconcile()

    if (halt := session.stop_signal.halt) and (halt.is_urgent or halt.cause == "ceiling"):
        raise halt
    calls = ledger.read(run.ledger)[before:]
    for launch in launches:
        made = [call for call in calls if call.job == launch.job.name or terms.metering == "direct"]
        _judge_smoke(
            session, terms, launch, made, check_cloud=launch is launches[0] and cell.environment == "ec2"
        )


def _judge_smoke(
    session: Session, terms: HarborTerms, launch: _Launch, calls: list[ledger.Call], *, check_cloud: bool
) -> None:
    halt, visible = session.stop_signal.halt, terms.metering == "meter" or terms.routers.has_records
    failure = halt.detail if halt else smoke.failure(launch.folder, calls if visible else None)
    if not failure and check_cloud and session.cloud:
        failure = session.cloud.canary(session.approval)
    text = smokes.record(session.run, launch.job.name, failure, len(calls))
    if failure:
        text = str(halt) if halt and halt.cause == "smoke" else text  # it names the job that failed
        raise Halt(
            session.stop_signal.smoke_cause(),
            f"{text}\nIts logs are in {launch.folder}.",
            outage=halt.is_outage if halt else _ended_in_a_blip(calls),
            job=halt.job if halt else launch.job.name,
        )


def _ended_in_a_blip(calls: list[ledger.Call]) -> bool:
    if not calls or calls[-1].fault != "route":
        return False
    status, text = calls[-1].status or 200, calls[-1].error or ""
    return status == 200 or (stops.is_transient(status) and not stops.is_provider_refusal(status, text))


def run_jobs(session: HarborSession, cell: Cell) -> None:
    """Run the cell's jobs that have trials left."""
    run, terms = session.run, HarborTerms.of(session.approval.plan, session.run)
    launches = []
    for job in terms.jobs_of(cell):
        if resume.remaining(run, job):
            resume.set_aside(run, job)
            config = _config_of(job, cell.as_run_by(job.route))
            launches.append(_Launch(job, run.jobs / job.name, config, "run"))
    stage = "Trials"
    if look := max((launch.job.look or 0 for launch in launches), default=0):
        routes = list(dict.fromkeys(launch.job.route for launch in launches))
        stage = f"{'Round' if cell.rounds else 'Look'} {look}, with {some(routes, 9)}"
    session.progress.begin(stage)
    for supplementary in (False, True):  # never both at once, which would double the concurrency
        for batch in _batches(
            terms, [launch for launch in launches if bool(launch.job.reruns) == supplementary]
        ):
            _supervise(session, terms, cell, batch)
    finished = not any(resume.remaining(run, launch.job) for launch in launches)
    if halt := session.stop_signal.after_work(finished=finished):
        raise halt


def _config_of(job: Job, cell: Cell) -> Json:
    if job.reruns:
        return datasets.narrowed(cell.config, list(job.reruns.values())) | {"n_attempts": 1}
    if job.tasks:
        return datasets.in_order(cell.config, job.tasks) | {"n_attempts": 1}
    return cell.config


def _batches(terms: HarborTerms, launches: list[_Launch]) -> list[list[_Launch]]:
    return [launches] if terms.order == "parallel" and launches else [[launch] for launch in launches]


def _supervise(session: HarborSession, terms: HarborTerms, cell: Cell, launches: list[_Launch]) -> None:
    guard = InputGuard(session, cell)
    guard.check()
    if session.stop_signal.halt:
        return
    session.watch.direct_phase = launches[0].phase
    tally = _Tally(session, terms, launches)
    with ExitStack() as everything:
        everything.callback(guard.finish)
        everything.callback(tally.update)
        everything.callback(leftovers.remove, session.run)
        connections = [session.upstreams[launch.job.route] for launch in launches]
        everything.enter_context(outages.watching_routers(session, connections, outages.blip_seconds(terms)))
        running = []
        for launch in launches:
            own = everything.enter_context(ExitStack())
            running.append((launch, own.enter_context(_harbor(session, terms, cell, launch)), own))
        try:
            while running and not session.stop_signal.halt:
                time.sleep(0.1)
                tally.update(every=1.0)
                guard.check_if_due()
                for item in [item for item in running if item[1].poll() is not None]:
                    running.remove(item)
                    launch, child, own = item
                    own.close()
                    if launch.phase == "run" and resume.remaining(session.run, launch.job):
                        message = f"Harbor exited with {child.poll()} before {launch.job.name} was done"
                        session.stop_signal.request(
                            "harness", f"{message}: {launcher.cause_of_exit(child.log)} (see {child.log})"
                        )
                    elif launch.phase == "smoke" and child.poll():
                        session.stop_signal.request(
                            "harness",
                            f"Harbor exited with {child.poll()}: {launcher.cause_of_exit(child.log)}",
                        )
        finally:
            for _, child, _ in running:
                child.interrupt()


@contextmanager
def _harbor(
    session: HarborSession, terms: HarborTerms, cell: Cell, launch: _Launch
) -> Iterator[processes.Child]:
    """Run Harbor on one job, behind the meter.

    Harbor is stopped before its token is withdrawn, so no trial ever sees a refusal of ours.
    """
    run = session.run
    route = terms.routers.route(launch.job.route)
    cell = cell.as_run_by(route.name)
    mount = session.mounts[cell.agent, cell.environment]
    name = f"{launch.phase}-{launch.job.name}"
    args = ["job", "resume", "--job-path", str(launch.folder)]
    if not launch.folder.exists():
        overlay = leftovers.overlay(run) if cell.environment == "docker" else None
        path = run.harbor / f"{name}.json"
        config = jobconfig.for_job(
            cell.for_route(launch.config, route.name), route.entry, launch.folder, overlay
        )
        config = mount.added_to(config)
        config = mined_tasks.with_relay(config, run, cell.address.relay)
        files.write_text(path, json.dumps(ec2.tagged(config, session.approval.plan, run.id), indent=2))
        args = ["run", "--config", str(path), "--yes"]  # the plan has named the variables that --yes admits

    with ExitStack() as stack:
        if terms.metering == "direct":
            upstream = session.upstreams[route.name]
            url, token = upstream.url, upstream.key or "none"
            if not terms.upstream(route).url:
                url = url.replace(cell.address.listen, cell.address.host)
        else:
            is_smoke = launch.phase == "smoke"
            blip = outages.blip_seconds(terms)
            if is_smoke or launch.job.reruns:  # stop before the agent gives up its only try
                blip = min(blip, stops.OUTAGE_SECONDS)
            settings = AccountSettings(
                request_limit=cell.smoke.requests if is_smoke else None,
                spend_limit=smoke.share(terms, session.approval.plan.budget) if is_smoke else None,
                blip_seconds=blip,
            )
            account = session.account(launch.job.name, launch.phase, cell.agent.protocol, settings)
            port = stack.enter_context(session.serving(account, cell.address.listen, cell.address.port or 0))
            token = account.token
            url = cell.address.url or f"http://{cell.address.host}:{port}"
        env = {variable: secrets.remember(os.environ[variable]) for variable in cell.host_variables}
        env |= launcher.environment(terms.harbor) | agents.variables(
            cell.agent, url, token, os.environ.get("NO_PROXY", "")
        )
        env |= mount.variables
        env |= ec2.environment(session.approval.plan) | ec2.deadline(run) if cell.environment == "ec2" else {}
        if cell.environment == "local":  # so that a killed Harbor's sandboxes go with this folder
            env["TMPDIR"] = tempfile.mkdtemp(prefix="benchgate-")
            stack.callback(shutil.rmtree, env["TMPDIR"], ignore_errors=True)
        shown = [*(terms.harbor.command or ["harbor"]), *args]
        run.events.append(
            Invocation(text=" ".join(shown), job=launch.job.name, phase=launch.phase, variables=sorted(env))
        )
        log.info("Starting Harbor", job=launch.job.name, phase=launch.phase)
        command = [*launcher.command(terms.harbor), *args]
        child = processes.Child(
            command, env=env, log=run.log(name), grace=launcher.GRACE_SECONDS, hold=session.hold
        )
        stack.callback(child.stop)
        yield child


class _Tally:
    """Counts finished trials for the progress line, and notices a run of broken ones."""

    def __init__(self, session: Session, terms: HarborTerms, launches: list[_Launch]) -> None:
        self._session = session
        self._planned = sum(job.trials for job in terms.jobs)
        self._active = launches[0].phase == "run"
        self._seen: dict[Path, Outcome] = {}
        self._broken = outages.BrokenTrials(session, outages.blip_seconds(terms))
        self._reward, self._told_of_rewards = terms.reward, False
        self._updated = time.monotonic()
        self._has_read_earlier_trials = False
        self.update()

    def update(self, every: float = 0) -> None:
        if not self._active or time.monotonic() - self._updated < every:
            return
        self._updated = time.monotonic()
        for trial in self._session.run.jobs.glob("*/*/"):
            if trial not in self._seen and (outcome := harbor_jobs.finished(trial)):
                self._seen[trial] = outcome
                self._score(outcome)
                if self._has_read_earlier_trials:
                    self._broken.add(trial.parent.name, outcome, collect.sessions(trial))
        self._has_read_earlier_trials = True
        self._session.progress.count(
            planned=self._planned,
            finished=len(self._seen),
            passed=sum(outcome.passed and not outcome.error for outcome in self._seen.values()),
            errored=sum(bool(outcome.error) for outcome in self._seen.values()),
        )

    def _score(self, outcome: Outcome) -> None:
        """Score a trial, and warn once if it lacks the reward.

        The first trial shows the rewards' keys, long before the report does.
        """
        rewards.score([outcome], self._reward)
        if outcome.rewards and outcome.reward is None and not self._told_of_rewards:
            self._told_of_rewards = True
            log.warning(
                f"{outcome.task} has no reward called `{self._reward or rewards.DEFAULT}`, only "
                f"{some(sorted(outcome.rewards), 12)}. All are kept, but there is no verdict and no round "
                "can stop a route until one is chosen, with `reward` in the spec or `report --reward KEY`."
            )
