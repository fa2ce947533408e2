"""Read a submission.json as counts. Its certificates, transcripts and rule names are the answer key.

None of them gets past this module.
"""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, NonNegativeInt, StrictBool, ValidationError

from benchgate.errors import BadInput
from benchgate.util import files, secrets, trees
from benchgate.util.markup import plain
from benchgate.util.userfiles import read_text

EPISODES = 50
MAX_BYTES = 512 << 20
CAPS = ("model_generations", "shell_actions", "pred_calls", "solve_calls")
BUCKETS = ("input", "output", "cache_read", "cache_write")
_OWN_KEYS = re.compile(rb'"(shortlist|rankable|library_commit|episodes)"\s*:')


class _Counter(BaseModel):
    used: NonNegativeInt
    limit: NonNegativeInt


class _Ledger(BaseModel):
    status: dict[str, _Counter] = {}


class _Phase(BaseModel):
    usage: dict[str, NonNegativeInt | None] | None = None


class _Episode(_Phase):
    status: Literal["completed", "bug_found", "run_error"]
    ledger: _Ledger | None = None


class Contract(BaseModel):
    library_commit: str | None = None
    runner_version: str | None = None
    pred_version: str | None = None
    prompt_id: str | None = None


class _File(Contract):
    model: str
    status: Literal["completed", "run_error"]
    rankable: StrictBool = False
    run_error: str | None = None
    created_at: str | None = None
    triage: _Phase | None = None
    episodes: list[_Episode]


class Summary(BaseModel):
    model: str
    contract: Contract
    created_at: str | None = None
    run_error: str | None
    completed: int
    claims: list[int]
    """The positions of the episodes that claim a bug."""
    certified: bool
    """What the runner says of its own rankability."""
    cap_hits: dict[str, int]
    tokens: dict[str, int] | None
    digest: str
    """Of its meaning, as the benchmark's scorer computes it."""
    upload_bytes: int

    @property
    def whole(self) -> bool:
        return not self.run_error and self.completed == EPISODES

    @property
    def claimed_bugs(self) -> int | None:
        """A run that broke has no count, and least of all zero."""
        return len(self.claims) if self.whole else None

    @property
    def unrankable(self) -> list[str]:
        if not self.whole:
            return [f"it {'ended in run_error after' if self.run_error else 'has'} {self.completed} episodes"]
        return ["the runner did not certify it"] if not self.certified else []


def looks_like_one(path: Path) -> bool:
    """Recognise a submission by its first bytes.

    A cut-off file then gets its own error, and a large table is not read.
    """
    try:
        with path.open("rb") as file:
            head = file.read(1 << 16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    except OSError:
        return False
    return path.name == "submission.json" or (head.startswith(b"{") and bool(_OWN_KEYS.search(head)))


def _parsed(path: Path) -> tuple[object, _File]:
    try:
        data = json.loads(read_text(path, limit=MAX_BYTES))
        return data, _File.model_validate(data)
    except ValidationError as error:  # its own text would quote the file
        first = error.errors()[0]
        reworded = {"missing": "it is missing", "model_type": "expected a JSON object"}
        problem = reworded.get(first["type"]) or first["msg"].replace("Input should be", "expected")
        place = f"`{trees.dotted(first['loc'])[:80]}`: " if first["loc"] else ""
        raise BadInput(f"{path} is not a Top50 submission: {place}{problem}.") from None
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}, line {error.lineno} is not JSON ({error.msg}). Is the file whole?") from None
    except (RecursionError, ValueError):
        raise BadInput(
            f"{path} is not a Top50 submission: it is nested too deep, or a number is too long."
        ) from None


def read(path: Path) -> Summary:
    data, file = _parsed(path)
    tokens, hits = Counter[str](), dict.fromkeys(CAPS, 0)
    for phase in (file.triage, *file.episodes):
        usage = (phase and phase.usage) or {}
        tokens.update({bucket: n for bucket in BUCKETS if (n := usage.get(bucket)) is not None})
    for episode in file.episodes:
        for name, counter in (episode.ledger.status if episode.ledger else {}).items():
            if name in hits and counter.used == counter.limit > 0:
                hits[name] += 1
    broken = file.run_error or "run_error" in (file.status, *(episode.status for episode in file.episodes))
    return Summary(
        model=file.model[:200],
        contract=Contract(**file.model_dump(include=set(Contract.model_fields))),
        created_at=file.created_at,
        run_error=_error(file.run_error or "the file gives no reason") if broken else None,
        completed=sum(episode.status != "run_error" for episode in file.episodes),
        claims=[n for n, episode in enumerate(file.episodes, 1) if episode.status == "bug_found"],
        certified=file.rankable,
        cap_hits=hits,
        tokens=dict(tokens) | {"total": tokens.total()} if tokens else None,
        digest=files.digest(data),
        upload_bytes=len(json.dumps(data)),
    )


def _error(text: str) -> str:
    """Shorten an error. A provider's error may go on to quote the request, so only its start is kept."""
    line = plain(secrets.redact(text).strip().partition("\n")[0])
    if refusal := re.search(r"benchgate: (.*?)(?: You can permanently set|$)", line):
        # The client takes the meter's 401 for a bad key, and gives advice to match.
        line = f"{line.partition(':')[0]}: benchgate: {refusal[1]}"
    return re.sub(r"^(episode \d+) \(.*?\)", r"\1", line)[:300]
