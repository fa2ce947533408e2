"""Run the benchmark's container, for its preflight and for its episodes, with its calls through the meter."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchgate.errors import BadInput, BenchgateError
from benchgate.halt import Halt
from benchgate.meter import ledger
from benchgate.meter.account import AccountSettings
from benchgate.runs.events import Invocation
from benchgate.runs.folder import Run
from benchgate.session.execution import Execution
from benchgate.session.live import Session
from benchgate.top50 import engine, result, simulated, submission
from benchgate.top50.events import EpisodesStarted, ImageReady, Preflight, RunnerEnded
from benchgate.top50.terms import JOB, Top50Terms, private_folder
from benchgate.util import files, processes, secrets
from benchgate.util.logs import log

PREFLIGHT_REQUESTS = 5
"""Its one call, and the client's own retries of it."""
WIND_DOWN_SECONDS = 60
"""For the runner to meet a refusal and write its last checkpoint."""


def prepare(execution: Execution) -> Session:
    terms = Top50Terms.of(execution.approval.plan)
    direct = terms.metering == "direct"
    host = terms.engine.listen if direct and terms.engine.listen else "127.0.0.1"
    return Session(
        execution, terms.routers, {JOB: JOB}, router_host=host, direct=direct, script=simulated.answer
    )


@contextmanager
def stamp_taken(terms: Top50Terms) -> Iterator[None]:
    """Take the stamp, which only one run can get. It is given back if the block fails."""
    folder = terms.submission.parent
    folder.parent.mkdir(exist_ok=True)
    try:
        folder.mkdir(mode=0o700)
    except FileExistsError:
        raise Halt("policy", f"{folder} exists now, and a stamp is never overwritten. Plan again.") from None
    try:
        yield
    except BaseException:
        with suppress(OSError):
            folder.rmdir()
        raise


def preflight(session: Session) -> None:
    run, terms = session.run, Top50Terms.of(session.approval.plan)
    session.progress.begin("Preflight")
    with _runner(session, terms, "preflight") as child:
        _wait(session, child, lambda: None)
    if terms.metering == "direct":
        time.sleep(0.2)  # for the call's record to land
    session.watch.reconcile()
    halt, printed = session.stop_signal.halt, files.tail(child.log, 1 << 20)
    if halt and halt.is_urgent:
        raise halt
    failures = [line.strip()[:400] for line in re.findall(r"(?m)^\s*FAIL\s.*", printed)]
    if halt:
        failures.append(f"The meter saw that {halt.detail}." if halt.cause == "smoke" else str(halt))
    if child.poll() and not failures:
        failures.append(f"It exited with {child.poll()}: {child.output_tail()}")
    if not failures and not terms.spend_is_unseen and not ledger.read(run.ledger):
        failures.append("It made no call that we could see, so the ceiling would not hold this runner.")
    passes = ", ".join(re.findall(r"(?m)^\s*PASS\s+([^:\n]+)", printed))
    text = "\n  ".join(["failed:", *failures]) if failures else f"passed: {passes or 'it exited with 0'}"
    run.events.append(Preflight(text=text, passed=not failures))
    if failures:
        cause = session.stop_signal.smoke_cause()
        raise Halt(cause, f"The preflight {text}\nThat ends this run. Its log is {child.log}.")
    log.info("Preflight passed")


def episodes(session: Session) -> None:
    """Run the episodes. This never raises for what the runner did: `conclude` keeps its checkpoint first."""
    terms = Top50Terms.of(session.approval.plan)
    session.stop_signal.check()
    refuse_to_overwrite(terms)
    terms.submission.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    session.progress.begin("Triage")
    session.run.events.append(EpisodesStarted(text="The episodes started."))
    watch = _Checkpoints(session, terms.submission)
    with _runner(session, terms, "run") as child:
        _wait(session, child, watch.look)
    watch.look()
    session.run.events.append(RunnerEnded(text="The runner ended."))
    if child.poll():
        reason = f"The runner exited with {child.poll()}: {child.output_tail()}"
        session.stop_signal.request("harness", reason)


def refuse_to_overwrite(terms: Top50Terms) -> None:
    if terms.submission.exists(follow_symlinks=False):
        raise BadInput(f"{terms.submission} has appeared, and is never overwritten. Start a new run.")


def keep(run: Run, terms: Top50Terms) -> result.Top50Result | None:
    try:
        return result.keep(run, terms.submission, terms.checkout.path) if terms.submission.exists() else None
    except BadInput as error:
        raise BenchgateError(f"The runner's file is left as it is, but cannot be read. {error}") from None


def conclude(session: Session) -> None:
    """Keep and validate whatever the runner wrote, and then raise why it is not a whole run."""
    terms = Top50Terms.of(session.approval.plan)
    kept = keep(session.run, terms)
    failure = result.failure(kept, official=terms.intent == "official")
    if halt := session.stop_signal.after_work(finished=not failure):
        raise Halt(halt.cause, f"{halt}\n{result.what_is_left(kept)}")
    if failure:
        raise failure


def _wait(session: Session, child: processes.Child, look: Callable[[], None]) -> None:
    """Wait for the runner. The meter refuses the next call of a stopping run, and the runner then ends."""
    stop_signal = session.stop_signal

    def halt_after_a_look() -> Halt | None:
        look()
        return stop_signal.halt

    if child.wait_until(halt_after_a_look) and Top50Terms.of(session.approval.plan).metering == "meter":
        child.wait_until(lambda: stop_signal.urgent, WIND_DOWN_SECONDS)


@contextmanager
def _runner(session: Session, terms: Top50Terms, phase: str) -> Iterator[processes.Child]:
    """Run the runner behind the meter. The container is gone before its token is withdrawn."""
    run, image = session.run, session.run.events.last(ImageReady)
    assert image
    session.watch.direct_phase = phase
    with ExitStack() as stack:
        api_base, key, port = stack.enter_context(connection(session, terms, phase))
        argv = engine.command(terms.engine, run, _env_file(run, terms, api_base), port)
        if phase == "preflight":
            argv += [image.id, "--preflight"]
        else:
            argv += [*engine.output_flags(terms.engine, terms.submission.parent), image.id]
        run.events.append(Invocation(text=" ".join(argv), job=JOB, phase=phase))
        log.info("Starting the runner", phase=phase)
        path = run.log(phase)
        child = processes.Child(argv, env={"API_KEY": key}, log=path, grace=5, hold=session.hold)
        stack.callback(secrets.redact_file, path)  # a provider's error can quote the key that it refused
        stack.callback(engine.remove_containers, terms.engine, run)
        stack.callback(child.stop)
        yield child


@contextmanager
def connection(
    session: Session, terms: Top50Terms, phase: str
) -> Iterator[tuple[str | None, str, int | None]]:
    """Yield the runner's API_BASE and key, and the port on this machine that it must reach."""
    model, host = terms.model, terms.engine.host
    if terms.metering == "meter":
        assert terms.engine.listen
        settings = AccountSettings(
            request_limit=PREFLIGHT_REQUESTS if phase == "preflight" else None,
            client_retries=True,
            hold_on_stop=False,
            stop_status=401,  # the one status that the client retries for no provider
        )
        account = session.account(JOB, phase, model.protocol, settings)
        with session.serving(account, terms.engine.listen) as port:
            version = "" if model.protocol == "messages" else "/v1"
            yield f"http://{host}:{port}{version}", account.token, port
        return
    key = session.upstreams[JOB].key or "none"
    if model.provider:
        yield model.api_base, key, None
    elif terms.upstream.url:
        yield f"{terms.upstream.url}/v1", key, None
    else:
        port = int(session.upstreams[JOB].url.rpartition(":")[2])
        yield f"http://{host}:{port}/v1", key, port


def _env_file(run: Run, terms: Top50Terms, api_base: str | None) -> Path:
    """Write a file of the benchmark's documented keys.

    API_KEY has no value here, so the engine takes it from its own.
    """
    lines = [f"MODEL_NAME={terms.model.name}", *([f"API_BASE={api_base}"] if api_base else []), "API_KEY"]
    path = private_folder(run) / "submission.env"
    files.write_text(path, "\n".join([*lines, "MSWEA_COST_TRACKING=ignore_errors", ""]))
    path.chmod(0o600)
    return path


class _Checkpoints:
    """The runner replaces its file after each episode. Until the last, each says run_error."""

    def __init__(self, session: Session, path: Path) -> None:
        self._session, self._path = session, path
        self._seen: tuple[int, int] | None = None

    def look(self) -> None:
        with suppress(OSError, BadInput):
            stat = self._path.stat()
            if (now := (stat.st_mtime_ns, stat.st_size)) == self._seen:
                return
            summary, progress = submission.read(self._path), self._session.progress
            if progress.current.stage != "Episodes":
                progress.begin("Episodes")
            progress.count(finished=summary.completed, passed=len(summary.claims))
            self._seen = now
