"""`run --detach`: the flow runs in a session of its own, and this process only gets it approved."""

import subprocess
import sys
import time
from pathlib import Path

import typer

from benchgate.cli import asking, output, run_flow
from benchgate.lifecycle import run_status
from benchgate.runs.folder import Run
from benchgate.runs.registry import new_id
from benchgate.util import files


def run(spec: Path, folder: Path, how: run_flow.Answering, *, as_json: bool) -> None:
    run = Run(folder / new_id())
    log = files.home() / "logs" / f"{run.id}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "benchgate", "run", str(spec), "--json", "--run-id", run.id]
    command += ["--approve", how.digest, *(["--again"] if how.again else [])] if how.digest else ["--wait"]
    with log.open("wb") as errors, log.with_suffix(".json").open("wb") as ending:
        flow = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=ending, stderr=errors, start_new_session=True
        )
    requested = None
    try:
        while flow.poll() is None and not (run.approvals.exists() and run.state()["state"] != "waiting"):
            if (question := run.question()) and how.wait:
                break
            if question and not how.digest and question["key"] != requested:
                requested = question["key"]
                asking.ask(run, question)
            time.sleep(0.1)
    except KeyboardInterrupt:
        flow.terminate()
        raise
    if flow.returncode:
        output.say(files.tail(log).strip())
        if as_json:
            output.result(log.with_suffix(".json").read_text())
        raise typer.Exit(flow.returncode)
    if as_json:
        output.emit({**run_status.of(run), "log": str(log)})
    else:
        output.result(
            f"Run {run.id} goes on in the background.\nFollow it: benchgate status {run.id}\nIts log: {log}"
        )
