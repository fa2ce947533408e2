"""From a spec to the first of its two plans. Reads only."""

import itertools
import re
from pathlib import Path

from benchgate.errors import BadInput, Problems
from benchgate.meter import admission
from benchgate.meter.pricing import Bounds
from benchgate.runs import portable
from benchgate.runs.plan import Budget, Plan
from benchgate.top50 import checkout, describe, endpoint, engine
from benchgate.top50.spec import Top50Spec
from benchgate.top50.terms import JOB, Checkout, Engine, Image, Top50Notes, Top50Terms
from benchgate.util import money

RANKABLE_MODEL = re.compile(r"[A-Za-z0-9._:/-]+")
"""The validator refuses any other id, but only once the run is paid for."""


def plan(spec: Top50Spec, *, dry_run: bool = True) -> Plan[Top50Terms, Top50Notes]:
    """Plan a Top50 run.

    A plan that is resolved again skips the check of its stamp, which by then may be the run's own.
    """
    problems = Problems()
    with problems.collecting():
        source = checkout.inspect(spec.checkout)
        version = checkout.version(source.version)
    with problems.collecting():
        containers = engine.detect(spec.engine, spec.meter)
    with problems.collecting():
        result = endpoint.resolve(spec)
    problems.check()

    with problems.collecting():
        image = _image(spec, source, containers)
    problems.check()
    terms = Top50Terms(
        checkout=source,
        stamp=spec.stamp or _free_stamp(source.path, result.model.name),
        engine=containers,
        image=image,
        model=result.model,
        routers=result.router.terms,
        installs=result.router.installs,
        **spec.model_dump(include={"intent", "metering", "notify"}),
    )
    addresses = [] if spec.meter else ["engine.listen", "engine.host"]
    terms.portable = portable.stand_ins(terms, spec, covered=["checkout.path"], detected=addresses)
    tokens, cost = one_call(terms)
    worst = cost * source.counters.all_generations
    budget = Budget.of(worst if spec.ceiling_usd is None else money.micro(spec.ceiling_usd), spec.limits)
    reach = terms.routers.route(JOB).reach
    problems += admission.problems([reach], budget, (tokens, cost) if terms.metering == "meter" else (0, 0))
    if spec.ceiling_usd is not None:
        problems += admission.direct_problems(terms.metering, terms.routers.has_records, spec.deviations)
    if spec.limits and spec.ceiling_usd is None and not all(target.rates for target in reach.serving):
        problems.append("ceiling_usd is missing: without prices there is no worst case to take for it.")
    problems += [*admission.output_problems(spec.output), *_reach_problems(terms)]
    if dry_run:
        problems += _stamp_problems(terms.submission.parent)
    problems.check()
    return describe.plan(spec, terms, budget, result, version, cost, _unofficial(terms, version))


def one_call(terms: Top50Terms) -> tuple[int, int]:
    """Return the tokens and micro-dollars of a generation that fills the context and its cap on output."""
    return terms.routers.route(JOB).reach.worst(Bounds(output=terms.checkout.counters.max_tokens))


def _image(spec: Top50Spec, source: Checkout, containers: Engine) -> Image:
    if spec.image and (name := spec.image.name):
        if not (id := engine.image_id(containers, name)):
            raise BadInput(
                f"`image`: {containers.name} has no image {name}. Say `pull` for the published one."
            )
        return Image(source="local", name=name, id=id)
    chosen = spec.image and spec.image.source
    return Image(
        source=chosen or ("pull" if spec.intent == "official" else "pull or build"),
        name=source.published_image,
    )


def _free_stamp(folder: Path, model: str) -> str:
    """Choose a stamp. No clock is in it, so the plan's digest holds from one minute to the next."""
    name = re.sub(r"[^A-Za-z0-9.]+", "-", model.partition("/")[2]).strip("-.")[:80] or "run"
    stamps = (f"{name}-{number}" for number in itertools.count(1))
    return next(stamp for stamp in stamps if not (folder / "out" / stamp).exists(follow_symlinks=False))


def _stamp_problems(folder: Path) -> list[str]:
    if folder.exists(follow_symlinks=False):
        return [f"`stamp`: {folder} exists, and an earlier stamp is never overwritten. Choose another."]
    if admission.output_problems(folder):
        return [f"Cannot write under {folder.parent}. If Docker left it to root, `sudo chown $USER` it."]
    return []


def _reach_problems(terms: Top50Terms) -> list[str]:
    if terms.metering == "meter" or not (terms.model.provider or terms.upstream.url):
        if terms.engine.listen:
            return []
        lost = f"A container of this {terms.engine.name} has no known way to reach this machine. "
        return [lost + "Name one of its addresses as `meter: {listen: ADDRESS}`."]
    if re.match(r"(?i)https?://(127\.|localhost|\[::1\])", terms.upstream.url or ""):
        return [
            "With `metering: direct` the container itself calls the endpoint, and there a loopback "
            "address means the container. Give an address that it can reach."
        ]
    return []


def _unofficial(terms: Top50Terms, version: checkout.Version) -> list[str]:
    """Return what would waste an official run."""
    reasons = {
        f"version: the checkout is outdated, at {version.own} where the latest is {version.latest}. "
        f"Update {terms.checkout.path}.": version.state == "mismatch",
        "image: only the published image's results can be uploaded.": "pull" not in terms.image.source,
        f"model: the validator refuses the id {terms.model.name}. Use a name made of "
        "letters, digits and . _ : / - only.": not RANKABLE_MODEL.fullmatch(terms.model.name),
        "endpoint: its models are simulated.": terms.routers.simulated,
    }
    return [reason for reason, holds in reasons.items() if holds]
