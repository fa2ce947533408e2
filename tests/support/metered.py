"""A live session with its meter and router, and no Harbor, for tests that send their own requests."""

import json
import threading
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from benchgate.benchmark import routes
from benchgate.meter import ledger, wire
from benchgate.meter.account import AccountSettings
from benchgate.operations.specs import load
from benchgate.results import joins
from benchgate.results.outcomes import Outcome, RouteResults
from benchgate.router import evidence
from benchgate.runs import approval, folder
from benchgate.runs.plan import Budget, Plan
from benchgate.session.execution import Execution
from benchgate.session.live import Session


class Metered:
    def __init__(self, bench, ceiling):
        self.routers = routes.inspect(load(bench.path)).terms
        self.run = folder.Run(bench.output / uuid.uuid4().hex)
        notes = {"title": "", "output": bench.output, "trials": 0, "reachable": [], "rows": []}
        plan = Plan(workload="harbor", budget=Budget(ceiling=ceiling), terms={}, **notes)
        self.execution = Execution(approval.claim(self.run, plan, flow_run="one", approver="the test"))
        self.stop_signal = self.execution.stop_signal
        self.lines = {}

    def post(self, route, protocol="chat", text="Say hello.", **body):
        port, token = self.lines[route, protocol]
        prompt = {"input" if protocol == "responses" else "messages": [{"role": "user", "content": text}]}
        cap = {"max_tokens": 2_000} if protocol == "messages" else {}
        return httpx.post(
            f"http://127.0.0.1:{port}{wire.PATHS[protocol]}",
            json={"model": self.routers.route(route).entry} | prompt | cap | body,
            headers={"x-api-key": token, "x-session-id": route},
            timeout=60,
            verify=False,
        )

    def calls(self, route=None):
        return [call for call in ledger.read(self.run.ledger) if route in (None, call.job)]

    def arm(self, route):
        """The route as a report sees it, once the session is over."""
        arm, records = RouteResults(route, [Outcome("task", "trial", 1)]), evidence.readings(self.run)
        by_trial = defaultdict(list, trial=self.calls(route))
        kept = records if self.routers.has_records else None
        if self.routers.route(route).api:
            joins.attach_replies(arm, by_trial, [], self.routers.route(route).reach)
        else:
            joins.attach(arm, by_trial, [], self.routers.route(route).reach, kept, {})
        return arm


@contextmanager
def metered(bench, ceiling=10**9):
    """Open the routes of the bench's spec."""
    live = Metered(bench, ceiling)
    with ExitStack() as stack:
        stack.callback(live.execution.close)
        live.session = Session(
            live.execution, live.routers, {route.name: route.name for route in live.routers.routes}
        )
        for route in live.routers.routes:
            for protocol in wire.PATHS:
                account = live.session.account(
                    route.name, "run", protocol, AccountSettings(hold_on_stop=False)
                )
                port = stack.enter_context(live.session.serving(account, "127.0.0.1"))
                live.lines[route.name, protocol] = port, account.token
        yield live


@contextmanager
def decision_model(input_tokens, output_tokens):
    """Gives each of the router's questions its first label. Yields its URL and the keys that it was sent."""
    keys = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            keys.append(self.headers["authorization"])
            questions = json.loads(self.rfile.read(int(self.headers["content-length"])))["questions"]
            answers = {}
            for name, question in questions.items():
                first, *others = question["criteria"]
                chances = {first: 1.0} | dict.fromkeys(others, 0.0)
                answers[name] = {
                    "type": "choice",
                    "choice": first,
                    "confidence": 1.0,
                    "probabilities": chances,
                }
            usage = {"input_tokens": input_tokens, "output_tokens": output_tokens}
            body = json.dumps({"model": "judge-v1", "usage": usage, "answers": answers}).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", keys
        server.shutdown()
