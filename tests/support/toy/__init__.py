"""A whole workload in one small package: it asks each route to echo some words."""

from benchgate.lifecycle.workload import Batch, Part, Workload
from benchgate.meter import ledger
from benchgate.profiles.client import MeteredClient, client
from benchgate.profiles.profile import ROUTER_HARNESS, ROUTER_PROVIDER, Profile
from benchgate.profiles.turn import turn
from benchgate.results import accounting
from benchgate.results.outcomes import Outcome, RouteResults, Study
from benchgate.router import inspect
from benchgate.router.spec import Routed
from benchgate.router.terms import Routers
from benchgate.runs import approval
from benchgate.runs.events import Event
from benchgate.runs.plan import Budget, Plan, Row, Terms
from benchgate.session.live import Session
from benchgate.simulator.replies import ScriptedAnswer
from benchgate.util import money


class ToySpec(Routed):
    words: list[str]
    ceiling_usd: float


class ToyTerms(Terms):
    routers: Routers
    words: list[str]


class Echoed(Event):
    kind: str = "echoed"
    route: str
    word: str


def plan(spec, *, dry_run):
    terms = ToyTerms(routers=inspect.inspect(spec).terms, words=spec.words)
    budget = Budget(ceiling=money.micro(spec.ceiling_usd))
    rows = [Row("ceiling", "Ceiling", budget.in_words(simulated=True))]
    trials = len(spec.words) * len(spec.routes)
    return Plan(
        workload="toy",
        budget=budget,
        terms=terms,
        title="Echo",
        output=spec.output,
        trials=trials,
        reachable=[],
        rows=rows,
    )


def prepare(execution):
    terms = ToyTerms.of(execution.approval.plan)
    names = {route.name: route.name for route in terms.routers.routes}

    def script(model, body):
        return ScriptedAnswer(model, text=body["messages"][-1]["content"])

    session = Session(execution, terms.routers, names, script=script)

    def ask():
        with client() as http:
            for route in terms.routers.routes:
                metered = MeteredClient(session.account(route.name, "run", "chat"), http)
                for word in terms.words:
                    answer = turn(
                        metered,
                        Profile(harness=ROUTER_HARNESS, provider=ROUTER_PROVIDER, model=route.entry),
                        word,
                    )
                    session.run.events.append(Echoed(text=answer.text, route=route.name, word=word))

    return [Part(lambda: None, [Batch("Echo", ask)])]


def collect(run):
    approved = approval.latest_plan(run)
    terms, echoes = ToyTerms.of(approved), run.events.of(Echoed)
    routes = [
        RouteResults(
            route.name,
            [Outcome(e.word, e.word, float(e.text == e.word)) for e in echoes if e.route == route.name],
            planned=len(terms.words),
        )
        for route in terms.routers.routes
    ]
    return Study("Echo", routes, spend=accounting.spend(approved, ledger.read(run.ledger)), root=run.folder)


WORKLOAD = Workload(
    spec=ToySpec, plan=plan, prepare=prepare, collect=collect, plan_resume=None, resumable=False
)
