"""A matrix in a folder, and its stages run in this process without Prefect."""

import csv
import uuid
from types import SimpleNamespace

import yaml

from benchgate.matrix import collect, planning, records, resume, shots, simulated
from benchgate.matrix.terms import MatrixTerms
from benchgate.meter import ledger
from benchgate.operations.specs import load
from benchgate.profiles.runner import SMOKE_PROMPT
from benchgate.results import summary
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.session.execution import Execution
from benchgate.simulator.server import Simulator
from benchgate.util import files
from support import flow
from support.bench import PRICES
from support.provider import LARGE, SMALL


def prompt_of(body):
    return next(message["content"] for message in body["messages"] if message["role"] == "user")


def write_sums(path, count):
    with path.open("w", newline="") as file:
        sums = ((f"q{n}", f"What is {1000 + n} plus 7000?", 8000 + n) for n in range(1, count + 1))
        csv.writer(file).writerows([("id", "question", "answer"), *sums])
    return path


class Models(Simulator):
    """The matrix's simulated models. `override(body)` may block, or give a status, a text or an `Answer`."""

    def __init__(self, records=None):
        chains = {"@strong": [LARGE], "@thrifty": [SMALL, LARGE]}
        super().__init__(chains=chains, records=records, script=self._answer)
        self.bodies, self.override = [], lambda body: None

    def respond(self, handler, protocol, body):
        self.bodies.append(body)
        said = None if prompt_of(body).startswith(SMOKE_PROMPT) else self.override(body)
        if isinstance(said, int):
            handler.send(said, b'{"error": {"message": "scripted failure"}}')
        else:
            super().respond(handler, protocol, body | {"said": said})

    def _answer(self, model, body):
        if body["said"] is None:
            return simulated.answer(model, body)
        if isinstance(body["said"], str):
            return simulated.ScriptedAnswer(model, simulated.Usage(input=100, output=10), body["said"])
        return body["said"]

    @property
    def asked(self):
        """The requests that are not a smoke's."""
        return [body for body in self.bodies if not prompt_of(body).startswith(SMOKE_PROMPT)]


class Matrix:
    def __init__(self, folder, models):
        self.folder, self.models, self.path = folder, models, folder / "spec.yaml"
        self.run = Run(folder / "runs" / "only")
        self.execution = None

    def spec(self, questions=4, **changes):
        """A value of None removes a key."""
        spec = {
            "workload": "matrix",
            "benchmarks": str(write_sums(self.folder / "sums.csv", questions)),
            "endpoint": {"url": self.models.url, "records": str(self.models.records)},
            "routing": {"declared": ["sim:large", "sim:small"]},
            "routes": {"strong": "@strong"},
            "prices": PRICES,
            "ceiling_usd": 2,
        } | changes
        kept = {key: value for key, value in spec.items() if value is not None}
        files.write_text(self.path, yaml.safe_dump(kept, sort_keys=False))
        return self

    def plan(self):
        return planning.plan(load(self.path))

    def go(self, plan=None):
        """Carry the plan out, and give the error that ended it, if one did."""
        self.run.update(state="running", spec=str(self.path))
        approved = approval.claim(self.run, plan or self.plan(), flow_run=uuid.uuid4().hex, approver="test")
        self.execution = Execution(approved)
        flow.run_trials(self.execution)
        return self.execution.failure

    def rest(self, **options):
        return resume.plan(self.run, self.plan(), **options)

    @property
    def report(self):
        return summary.summarize(collect.study(self.run))

    @property
    def calls(self):
        return ledger.read(self.run.ledger)

    @property
    def shots(self):
        """Each attempt, with what its exported rollout says of it."""
        seats = MatrixTerms.of(approval.latest_plan(self.run)).seats
        attempts = [attempt for trial in records.trials(self.run) for attempt in trial.attempts]
        prefix = f"{self.run.id}/"
        return [
            SimpleNamespace(
                id=line.rollout_id.removeprefix(prefix),
                parent=line.parent_rollout_id and line.parent_rollout_id.removeprefix(prefix),
                benchmark=line.task.suite,
                task=line.task.instance_id,
                round=line.outcome.metrics["round"],
                reward=line.outcome.reward,
                reward_source=line.outcome.reward_source,
                error=line.outcome.error,
                cost=None if line.cost.usd is None else round(line.cost.usd * 1e6),
                profile=seats[line.candidate_id].profile,
                served=attempt.reply.served,
                messages=attempt.reply.messages,
                tools=attempt.reply.tools,
                usage=attempt.reply.usage,
            )
            for attempt, line in zip(attempts, shots.of_run(self.run), strict=True)
        ]
