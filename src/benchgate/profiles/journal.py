"""The result of every paid step, so that a resumed run replays it and does not pay for it again."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from benchgate.halt import StopSignal
from benchgate.meter import ledger
from benchgate.profiles.answer import Answer, TurnFailed
from benchgate.runs.folder import Run
from benchgate.util import files
from benchgate.util.files import Json
from benchgate.util.jsonl import AppendLog


def append(log: AppendLog, row: Json, stop_signal: StopSignal) -> None:
    """Append a result that was paid for, or stop the run if the disk refuses it."""
    try:
        log.append(row)
    except OSError as error:
        stop_signal.request("disk", f"Cannot write {log.path}: {error.strerror}.")
        stop_signal.check()


class Journal:
    """It remembers where earlier processes' steps are, and nothing of its own, so its memory stays flat.

    A step that was under way when the run stopped has no line, so a resume takes it again.
    """

    def __init__(self, run: Run, stop_signal: StopSignal) -> None:
        path = _path(run)
        self._log, self._stop_signal = AppendLog(path), stop_signal
        keys = (row["key"] for _, row in files.read_lines(path))
        self._earlier = dict(zip(keys, self._log.spans(), strict=True))

    def once(self, key: str, request: object, step: Callable[[], Answer]) -> Answer:
        """Take the step, unless it was taken before. Its calls must carry `key` in the ledger."""
        request_digest = files.digest(request)[:16]
        if key in self._earlier:
            row = self._log.read(*self._earlier[key])
            answer = Answer.from_json(row["answer"])
            if row["request"] != request_digest:
                raise TurnFailed("Lost", "Its journalled answer is to another request", "ours", answer)
            if row["failure"]:
                raise TurnFailed(**row["failure"], answer=answer)
            return answer

        def record(answer: Answer, failure: Json | None) -> None:
            row = {"key": key, "request": request_digest, "answer": asdict(answer), "failure": failure}
            append(self._log, row, self._stop_signal)

        try:
            answer = step()
        except TurnFailed as error:
            record(error.answer, {"kind": error.kind, "message": str(error), "fault": error.fault})
            raise
        record(answer, None)
        return answer

    def close(self) -> None:
        self._log.close()


def abandoned(run: Run, calls: list[ledger.Call]) -> set[str]:
    """Return the ids of the calls that a stop cut short, and whose step a resume took again."""
    by_step = defaultdict(set)
    for call in calls:
        if call.kind != "released":
            by_step[call.session].add(call.id)
    repeated = {key: ids for key, ids in by_step.items() if len(ids) > 1}
    rows = files.read_lines(_path(run)) if repeated else ()
    return {id for _, row in rows for id in repeated.get(row["key"], set()) - set(row["answer"]["calls"])}


def _path(run: Run) -> Path:
    return run.folder / "turns.jsonl"
