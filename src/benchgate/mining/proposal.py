"""Decide which changes to try and how, and say so before anything is built."""

import textwrap
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from benchgate.errors import BadInput
from benchgate.mining import candidates, recipes
from benchgate.mining.candidates import Candidate
from benchgate.mining.checks import REPEATS
from benchgate.mining.folder import TaskFolder
from benchgate.mining.git import Repository
from benchgate.mining.history import Change
from benchgate.mining.recipes import Overrides, Recipe
from benchgate.mining.records import Finding, Outcome, Reason, Rejected
from benchgate.util import files, secrets
from benchgate.util.markup import count, some

_PASSING_TROUBLES = (Reason.BUILD_FAILED, Reason.SANDBOX_FAILED)


@dataclass(frozen=True)
class Work:
    candidate: Candidate
    recipe: Recipe
    settings: str

    @property
    def commit(self) -> str:
        return self.candidate.change.commit


@dataclass
class Proposal:
    work: list[Work] = field(default_factory=list)
    """The oldest change is first."""
    screened_out: dict[str, Finding] = field(default_factory=dict)

    @property
    def groups(self) -> list[list[Work]]:
        """The work by environment, the newest environment first."""
        by_key = defaultdict(list)
        for work in self.work:
            by_key[work.recipe.environment.key].append(work)
        return list(by_key.values())[::-1]


def propose(
    repository: Repository, changes: list[Change], folder: TaskFolder, overrides: Overrides, timeout: int
) -> Proposal:
    proposal = Proposal()
    made = [outcome for outcome in folder.outcomes.values() if outcome.task]
    originals = {fingerprint: outcome.commit for outcome in made for fingerprint in outcome.fingerprints}
    for change in reversed(changes):
        earlier = folder.outcomes.get(change.commit)
        if earlier and earlier.task:
            continue
        try:
            candidate = _read_original(repository, change, originals)
            recipe = recipes.propose(repository, candidate, overrides)
        except Rejected as rejection:
            proposal.screened_out[change.commit] = rejection.finding
            continue
        work = Work(candidate, recipe, files.digest([recipe.digest, timeout]))
        if _is_worth_trying(work, earlier):
            proposal.work.append(work)
    reasons = {finding.reason for finding in proposal.screened_out.values()}
    if Reason.NO_TEST_COMMAND in reasons and not proposal.work and not folder.outcomes:
        raise BadInput(
            f"{repository.name} is not an ordinary Python, Rust, Go or Node project. "
            "Give its environment as --image or --dockerfile, and its test command as --test."
        )
    return proposal


def _read_original(repository: Repository, change: Change, originals: dict[str, str]) -> Candidate:
    """Read a candidate, and note its fingerprints, unless an earlier change has one of them."""
    reason = candidates.screen(change)
    if reason:
        raise Rejected(reason)
    candidate = candidates.read_candidate(repository, change)
    for fingerprint in candidate.fingerprints:
        if fingerprint in originals:
            raise Rejected(Reason.BACKPORT, f"it repeats {originals[fingerprint][:8]}")
    originals |= dict.fromkeys(candidate.fingerprints, change.commit)
    return candidate


def _is_worth_trying(work: Work, earlier: Outcome | None) -> bool:
    if not earlier or not earlier.rejection:
        return True
    return earlier.settings != work.settings or earlier.rejection.reason in _PASSING_TROUBLES


def describe(repository: Repository, changes: list[Change], proposal: Proposal) -> str:
    opening = f"{repository.name}: of the newest {count(len(changes), 'change')}"
    if not proposal.work:
        return f"{opening}, none is left to try."
    newest = proposal.work[-1].recipe
    environment = newest.environment
    bases = Counter(group[0].recipe.environment.base or "your Dockerfile" for group in proposal.groups)
    inputs = {name: ", ".join(text.splitlines()) for name, text in environment.inputs.items()}
    lines = [
        f"{opening}, {len(proposal.work):,} will be tried, in {count(bases.total(), 'environment')} "
        f"from {some(list(bases))}.",
        "The newest is set up like this. Only that step has a network.",
        _indented(environment.dockerfile or f"FROM {environment.base}"),
        *(_indented(f"{name}: {listed}") for name, listed in inputs.items() if listed),
        _indented((environment.tools or "") + environment.setup),
        f"Its tests run up to {REPEATS} times with the change, and as often without:",
        _indented(newest.command),
        "To choose otherwise, give --image or --dockerfile, and --test.",
    ]
    return secrets.redact("\n".join(filter(None, lines)))


def _indented(text: str) -> str:
    return textwrap.indent(text.strip(), "    ")
