"""Trajectories, and the requests behind them, written by hand."""

import json

from benchgate.meter.ledger import Call
from benchgate.meter.pricing import Reach, Usage
from benchgate.results import harbor_jobs, joins
from benchgate.router.records import Reading
from support.provider import LARGE, RATES, SMALL

BIG, LITTLE = (target.model_copy(update={"rates": (RATES[target.model],)}) for target in (LARGE, SMALL))
SMALL_FIRST = Reach(chains=((LITTLE, BIG),))


def step(command=None, *, tokens=None, output="ok", **more):
    made = {"source": "agent", "message": "Thinking."}
    if command:
        made["tool_calls"] = [{"tool_call_id": "c1", "function_name": "bash", "arguments": {"cmd": command}}]
        made["observation"] = {"results": [{"source_call_id": "c1", "content": output}]}
    if tokens:
        made["metrics"] = {"prompt_tokens": tokens, "completion_tokens": 10}
    return made | more


def document(steps, **more):
    """A plain string is an agent's step with that command. The user's prompt comes first."""
    steps = [{"source": "user", "message": "Do it."}, *(step(s) if isinstance(s, str) else s for s in steps)]
    return {
        "schema_version": "ATIF-v1.8",
        "agent": {"name": "agent", "version": "1", "model_name": "asked-for"},
        "steps": [{"step_id": n, **made} for n, made in enumerate(steps, 1)],
    } | more


def write(trial, steps, name="trajectory.json", **more):
    (path := trial / "agent" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document(steps, **more)))
    return trial


def answered(model, tokens, tier=None):
    return {"model": model, "tokens": tokens, "tier": tier}


def failed(error="status 503: overloaded"):
    return {"error": error}


def joined(job, requests, reach=SMALL_FIRST, *, with_records=True):
    """The job's arm, joined as a run's is. `requests` has a list for each trial, in order."""
    (arm,) = harbor_jobs.read(job)
    by_trial, records, decisions = {}, {}, {}
    for outcome, own in zip(arm.outcomes, requests, strict=True):
        by_trial[outcome.trial] = calls = []
        for made in own:
            if "error" in made:
                calls.append(Call("j", "run", "@e", 9, kind="released", cost=0, status=503, **made))
                continue
            model, usage = made["model"], Usage(input=made["tokens"], output=10)
            settled = {"cost": RATES[model].cost(usage), "usage": usage, "served": model, "status": 200}
            calls.append(call := Call("j", "run", "@e", 9_000, kind="computed", **settled))
            records[call.id] = Reading(model, "sim", usage, None, call.cost, False, None, None, ())
            if made["tier"]:
                tier, selected = made["tier"]
                decisions[call.id] = {"selected_tier": tier, "selected_model": selected, "reason": "a rule"}
    joins.attach(arm, by_trial, [], reach, records if with_records else None, decisions)
    return arm
