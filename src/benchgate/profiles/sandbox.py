"""An answer from a coding agent in a sandbox: one Harbor job, with one task that holds only the prompt."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from benchgate.errors import BadInput
from benchgate.halt import Halt
from benchgate.harbor import agent_mount, agents, jobconfig, launcher, leftovers
from benchgate.harbor import cells as harbor_cells
from benchgate.harbor.spec import Agent, Dataset, JobSpec
from benchgate.harbor.terms import Cell, Launcher
from benchgate.meter.ledger import Call
from benchgate.meter.relay import Meter
from benchgate.profiles.answer import Answer, TurnFailed
from benchgate.profiles.backends import PendingTurn
from benchgate.profiles.client import MeteredClient
from benchgate.profiles.profile import ROUTER_HARNESS, ROUTER_PROVIDER, Profile
from benchgate.profiles.spec import Sandbox
from benchgate.results import harbor_jobs
from benchgate.router.spec import Endpoint
from benchgate.simulator import tasks
from benchgate.util import files, processes, secrets, trees

ANSWER_FILE = "/app/answer.txt"
MAX_ANSWER_BYTES = 1 << 20
_KEEP = f"head -c {MAX_ANSWER_BYTES} {ANSWER_FILE} > /logs/verifier/answer.txt"
_AS_KWARGS = {
    "terminus-2": ("temperature", "max_turns", "reasoning_effort"),
    "claude-code": ("max_turns", "reasoning_effort"),
    "codex": ("reasoning_effort",),
}


def inspect(profile: Profile, spec: Sandbox, endpoint: Endpoint) -> tuple[Launcher, Cell, str]:
    """Return Harbor, the job that it will be given, and the state of the sandbox in words."""
    if profile.harness == ROUTER_HARNESS or profile.provider != ROUTER_PROVIDER:
        raise BadInput(
            f"In a sandbox, `harness` names a Harbor agent, and `provider` is `{ROUTER_PROVIDER}`."
        )
    carried = _AS_KWARGS.get(profile.harness, ())
    profile.check_carried(f"{profile.harness} in a sandbox", ("instructions", *carried))
    harbor = launcher.find(spec.command)
    given = {name: profile.behaviour[name] for name in carried if name in profile.behaviour}
    kwargs = {name: value for name, value in given.items() if (name, value) != ("max_turns", 0)}
    agent = Agent(name=profile.harness, version=spec.agent_version, kwargs=kwargs)
    dataset = Dataset(bundled="demo", image=spec.image)  # it stands in for the tasks to come
    like = JobSpec(workload="harbor", intent="private", endpoint=endpoint, environment=spec.environment)
    inspection = harbor_cells.inspect(like, dataset, agent, harbor, agents.Needs())
    cell = inspection.cell
    agents.check_entry(cell.agent, profile.model)
    job = cell.model_copy(
        update={
            "name": cell.agent.name,
            "benchmark": cell.benchmark.model_copy(update={"name": "", "revision": "", "tasks": []}),
            "config": {key: cell.config[key] for key in ("agents", "environment")},
            "smoke": cell.smoke.model_copy(update={"environment_of": None}),
        }
    )
    return harbor, job, inspection.sandbox


def by_sandbox(pending: PendingTurn, prompt: str) -> Answer:
    told = [*(pending.actor.profile.instructions or []), f"Write your reply into the file {ANSWER_FILE}."]
    instruction = "\n\n".join([prompt, "\n".join(told)])
    pending.messages = [{"role": "user", "content": instruction}]
    return pending.turn("", instruction, lambda line: _run(pending, line, instruction))


def _run(pending: PendingTurn, line: MeteredClient, instruction: str) -> Answer:
    actor, run, calls = pending.actor, pending.session.run, list[Call]()
    assert actor.job
    folder = run.folder / "sandbox" / files.digest(pending.key)[:16]
    if folder.exists():  # an earlier process was stopped before its agent made a call
        folder.rename(folder.with_name(f"{folder.name}.{files.now().replace(':', '-')}"))
    image, local = actor.job.smoke.image, actor.job.environment == "local"
    tasks.write(
        folder / "task",
        tasks.Task("answer", instruction, "true", _KEEP),
        image=image,
        dockerfile=None if image or local else tasks.DOCKERFILE,
        timeout_sec=round(line.timeout_sec),
    )
    config = actor.job.config | {"tasks": [{"path": str(folder / "task")}]}
    if actor.job.agent.name == "terminus-2":  # a recording would install asciinema anew for each question
        config["agents"] = [trees.merge(config["agents"][0], {"kwargs": {"record_terminal_session": False}})]
    overlay = leftovers.overlay(run) if actor.job.environment == "docker" else None
    mount = agent_mount.prepare(run, actor.job.agent, actor.job.environment)
    job = mount.added_to(jobconfig.for_job(config, actor.profile.model, folder / "job", overlay))
    files.write_text(folder / "job.json", json.dumps(job, indent=2))
    child = _harbor(pending, line, folder, calls, mount.variables)

    outcomes = [finished for trial in folder.glob("job/*/") if (finished := harbor_jobs.finished(trial))]
    if not outcomes:
        line.account.stop_signal.check()
        raise Halt("harness", f"Harbor gave no result: {launcher.cause_of_exit(child.log)} (see {child.log})")
    outcome, answer = outcomes[0], Answer(finish="stop", profile=actor.digest).charged(calls)
    written = Path(outcome.link or "", "verifier", "answer.txt")
    with suppress(OSError):
        if written.resolve().is_relative_to(folder.resolve()):  # the agent may have left a link there
            answer = replace(answer, text=written.read_text(errors="replace").strip())
    fault = (calls[-1].fault if calls else "ours") or outcome.fault
    if outcome.error or (fault and not answer.text):
        message = outcome.message or (calls[-1].error if calls else "The agent made no call")
        raise TurnFailed(outcome.error or "AgentError", f"{message} (see {folder})", fault, answer)
    return answer


def _harbor(
    pending: PendingTurn, line: MeteredClient, folder: Path, calls: list[Call], variables: dict[str, str]
) -> processes.Child:
    """Run the job to its end, behind a meter of its own that files each call under this step."""
    harbor, job = pending.actor.harbor, pending.actor.job
    assert harbor and job

    def settled(call: Call) -> None:
        calls.append(call)
        line.account.on_settled(call)

    settings = replace(line.account.settings, session=line.label)
    account = replace(line.account, protocol=job.agent.protocol, on_settled=settled, settings=settings)
    with ExitStack() as stack:
        meter = stack.enter_context(closing(Meter(job.address.listen)))
        stack.enter_context(meter.serving(account))
        env = variables | {name: secrets.remember(os.environ[name]) for name in job.host_variables}
        url = f"http://{job.address.host}:{meter.port}"
        env |= launcher.environment(harbor)
        env |= agents.variables(job.agent, url, account.token, os.environ.get("NO_PROXY", ""))
        if job.environment == "local":
            env["TMPDIR"] = tempfile.mkdtemp(prefix="benchgate-")
            stack.callback(shutil.rmtree, env["TMPDIR"], ignore_errors=True)
        child = processes.Child(
            [*launcher.command(harbor), "run", "--config", folder / "job.json", "--yes"],
            env=env,
            log=folder / "harbor.log",
            grace=launcher.GRACE_SECONDS,
            hold=pending.session.hold,
        )
        stack.callback(child.stop)
        child.wait_until(lambda: account.stop_signal.halt)
    return child
