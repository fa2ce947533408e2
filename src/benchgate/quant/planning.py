"""From a quant spec to a plan. It reads the in-sample prices, and never the holdout."""

import json
from collections.abc import Iterator
from contextlib import suppress

from benchgate import upstreams
from benchgate.errors import BadInput, Problems
from benchgate.lifecycle import estimated
from benchgate.meter import admission
from benchgate.profiles import planning as profiles
from benchgate.profiles import runner
from benchgate.profiles.spec import Actor
from benchgate.quant import audits, contract, data, prompts, sandbox
from benchgate.quant.notebook import Notebook
from benchgate.quant.scoring import Arena
from benchgate.quant.spec import AUDITOR, SHIPPED, QuantSpec
from benchgate.quant.terms import QuantNotes, QuantTerms
from benchgate.runs import portable, registry
from benchgate.runs.plan import Budget, Plan, Row, effect_rows
from benchgate.util import files, money
from benchgate.util.files import Json
from benchgate.util.markup import count

AUTHOR_TOKENS, AUDIT_TOKENS = 16_000, 4_000
LONGEST_QUESTION = len(json.dumps(audits.question("", again=True))) + contract.MAX_SOURCE_BYTES


def plan(spec: QuantSpec, *, dry_run: bool = True) -> Plan[QuantTerms, QuantNotes]:
    problems = Problems()
    with problems.collecting():
        market, remarks = data.in_sample(spec.data)
        arena = Arena(market, spec.scoring)
    with problems.collecting():
        box = sandbox.find(spec.sandbox)
        for path in filter(None, [spec.data.csv, spec.data.holdout, spec.output]):
            sandbox.refuse_if_visible(box, path)
    with problems.collecting():
        inspection = profiles.inspect(spec, _actors(spec))
    problems += admission.output_problems(spec.output)
    problems.check()

    skipped = spec.skip_model_audit
    terms = QuantTerms(
        **dict(inspection.terms),
        authors=list(spec.authors),
        audit_skipped="The spec gives no reason." if skipped is True else skipped or None,
        data=spec.data,
        market=market.digest,
        prompts=files.digest([prompts.brief(arena, 1), audits.question("")]),
        scoring=spec.scoring,
        sandbox=box,
        **spec.model_dump(include={"candidates", "tried_before", "author_timeout_sec", "audit_timeout_sec"}),
    )
    terms.portable = portable.stand_ins(terms, spec, covered=["data.csv"])
    budget = Budget.of(money.micro(spec.ceiling_usd), spec.limits)
    Problems(profiles.problems(terms, budget, LONGEST_QUESTION)).check()

    calls, worst = _worst_case(terms, arena)
    # A campaign claims no saving.
    routing = (row for row in profiles.rows(inspection) if row.key != "evidence")
    provenance = [*_campaign_rows(terms, arena), *routing]
    remarks += _warnings(spec, terms)
    warnings = [*remarks, *profiles.warnings(spec, inspection)]
    if worst is not None and worst > budget.ceiling:
        warnings.append("The worst case is above the ceiling, so the campaign may stop before it ends.")
    starts = ["the meter", *upstreams.starts(terms.routers), "a sandbox for each pass of a strategy"]
    effects = effect_rows(terms.notify, terms.installs, starts)
    kept = f"The notebook, every source, the in-sample prices and the report, under {spec.output}."
    tries = len(terms.slots())
    made = Plan[QuantTerms, QuantNotes](
        workload="quant",
        budget=budget,
        terms=terms,
        title=f"Quant campaign: {count(tries, 'candidate')} from {count(len(terms.authors), 'author')}"
        + (" on the synthetic market" if not spec.data.csv else "")
        + (" (simulated models)" if terms.simulated else ""),
        output=spec.output,
        trials=tries,
        reachable=terms.reachable,
        rows=[*_money_rows(terms, budget, calls, worst), *provenance, *effects, Row("output", "Keeps", kept)],
        warnings=warnings,
        notes=QuantNotes(
            calls=calls,
            worst_case_usd=money.usd(worst),
            health=inspection.router.health,
            provenance=[row[1:] for row in provenance],
            simulated=terms.simulated,
            unmetered=profiles.uncovered(terms),
            remarks=remarks,
        ),
        approval_timeout_sec=spec.approval_timeout_sec,
    )
    brief = len(prompts.brief(arena, 1)) // 4
    writing = [(terms.seats[name].reach, terms.candidates, brief) for name in terms.authors]
    dollars = estimated.of_calls(writing, worst)
    seconds = estimated.CALL_SECONDS * sum(calls.values())
    return estimated.add(made, dollars, seconds, profiles.ESTIMATE_BASIS)


def _actors(spec: QuantSpec) -> dict[str, Actor]:
    def shipped(actor: Actor, tokens: int, **fields: object) -> Actor:
        return actor.over(fields | ({"max_tokens": tokens} if actor.backend == "router" else {}))

    actors = {}
    for name, author in spec.authors.items():
        persona = author.persona or (name if name in SHIPPED else "plain")
        lens = author.lens or (prompts.LENS if persona == "researcher" else None)
        actors[name] = shipped(author, AUTHOR_TOKENS, name=name, system_prompt=prompts.PERSONAS[persona])
        if lens:
            lines = [lens, *(author.profile.instructions or [])]
            actors[name].profile = actors[name].profile.model_copy(update={"instructions": lines})
    if not spec.skip_model_audit:
        auditor = spec.auditor or Actor()
        actors[AUDITOR] = shipped(auditor, AUDIT_TOKENS, name=AUDITOR, system_prompt=prompts.AUDITOR)
    return actors


def _worst_case(terms: QuantTerms, arena: Arena) -> tuple[Json, int | None]:
    """Return the most calls of each kind, and what they would cost if each were as long as it may be."""
    slots = terms.slots()
    brief = len(json.dumps(prompts.brief(arena, slots[-1].tried)))
    asks = [("smoke", name, len(runner.SMOKE_PROMPT)) for name in terms.seats]
    asks += [("author", slot.author, brief) for slot in slots]
    if not terms.audit_skipped:
        asks += [("audit", AUDITOR, LONGEST_QUESTION)] * (audits.READINGS * len(slots))
    calls, cost = {"author": 0, "audit": 0, "smoke": 0}, 0
    for kind, name, size in asks:
        actor = terms.seats[name]
        attempts = actor.profile.retry.max_attempts if actor.profile.retry else 1
        calls[kind] += attempts
        cost += attempts * actor.worst(size)[1]
    return calls, cost if terms.is_priced else None


def _money_rows(terms: QuantTerms, budget: Budget, calls: Json, worst: int | None) -> Iterator[Row]:
    ceiling = budget.in_words(simulated=terms.simulated)
    yield Row("ceiling", "Ceiling", f"{ceiling}. The meter holds it.{profiles.overrun(terms, 1)}")
    yield Row(
        "cost",
        "Calls",
        f"At most {sum(calls.values()):,}: {calls['author']:,} to write, {calls['audit']:,} to audit, "
        f"and {calls['smoke']:,} first to prove each profile.",
    )
    basis = (
        "since a model has no price" if worst is None else "if every call is made and is as long as it may be"
    )
    yield Row("cost", "Worst case", f"{money.show(worst)}, {basis}.")
    if uncovered := profiles.uncovered(terms):
        yield Row("uncovered", "Not covered", "\n".join(uncovered))


def _campaign_rows(terms: QuantTerms, arena: Arena) -> list[Row]:
    rules, box, slots = terms.scoring, terms.sandbox, terms.slots()
    source = terms.data.csv or f"Synthetic, seed {terms.data.seed}"
    kept = terms.data.holdout if terms.data.csv else "The synthetic market's last two years"
    ends = [f"{arena.bar(n):.3f} at try {n}" for n in sorted({slots[0].tried, slots[-1].tried})]
    reading = f"SKIPPED. {terms.audit_skipped}" if terms.audit_skipped else f"by {terms.route_of(AUDITOR)}."
    kind = f"docker ({box.image})" if box.kind == "docker" else box.kind
    texts = {
        "Market": f"{source}: {arena.market.summary}.",
        "Holdout": f"{kept}, which only `benchgate quant certify` reads." if kept else "None is named.",
        "Authors": f"{', '.join(terms.authors)}: {count(terms.candidates, 'candidate')} each, in turns.",
        "Scoring": f"Fills at the next open, with {rules.fee_bps:g} + {rules.slippage_bps:g} bps of fees "
        f"and slippage. {count(rules.windows, 'window')} of {rules.window_days:,} days (seed {rules.seed}), "
        f"each against the best of {', '.join(arena.baselines)}.",
        "Bar": f"Positive excess Sharpe in {rules.wins_needed} of them, "
        f"and a mean of {', rising to '.join(ends)}. "
        "Failures count. Random weights clear it at most one time in 20 on these prices.",
        "Audits": f"Reruns on data cut at {audits.CUTS} days. A model's reading of the source: {reading}",
        "Sandbox": f"{kind}, with no network, secrets or data files; "
        f"{box.cpu_seconds} s of CPU, {box.memory_mb:,} MB and {box.output_kb:,} KB of output a pass.",
    }
    return [Row("setup", label, text) for label, text in texts.items()]


def _warnings(spec: QuantSpec, terms: QuantTerms) -> Iterator[str]:
    if (earlier := _tried_elsewhere(spec, terms)) > terms.tried_before:
        yield (
            f"Earlier campaigns under {spec.output} tried {count(earlier, 'candidate')} on this market, "
            f"and the bar counts {terms.tried_before}. To pick among them all, set `tried_before: {earlier}`."
        )
    if terms.data.csv:
        yield "The models may remember how these symbols did. Only days after their training test them."
    if terms.data.csv and terms.bridge:
        yield "A bridge's CLI can read files on its host. Keep the prices and the holdout off that host."


def _tried_elsewhere(spec: QuantSpec, terms: QuantTerms) -> int:
    tried = 0
    for run in registry.under(spec.output):
        with suppress(BadInput):
            book = Notebook.of(run)
            tried += len(book.candidates) if book.baselines and book.baselines.market == terms.market else 0
    return tried
