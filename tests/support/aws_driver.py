"""Open a run's session, make one call and close it: `python -m support.aws_driver FOLDER`."""

import sys
from pathlib import Path

import httpx

from benchgate import approval
from benchgate.halt import Brake
from benchgate.infra.aws import cleanup, hosting
from benchgate.plan import Plan
from benchgate.router.terms import Routers
from benchgate.runs import Run
from benchgate.session import Session
from benchgate.tasks import aws

if __name__ == "__main__":
    hosting.token_urlsafe = lambda _: "one token for the one container"
    hosting.POLL_SECONDS, cleanup.PAUSE_SECONDS = 0.4, 0.05
    run = Run(Path(sys.argv[1]))
    plan = Plan.read(run.plan)
    session = Session(approval.claim(run, plan, flow_run="driven", approver="the test"), Brake())
    aws.attach(session)
    session.open(Routers.model_validate(plan.terms["routers"]), {"strong": "strong"})
    with session.line("strong", "run", "chat", "127.0.0.1") as (port, token):
        body = {"model": "@strong", "messages": [{"role": "user", "content": "hi"}]}
        headers = {"authorization": f"Bearer {token}"}
        httpx.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body, headers=headers, timeout=60)
    session.close()
