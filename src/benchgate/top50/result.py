"""Keep a finished or broken run's submission, and what the benchmark's validator says of it."""

import shutil
from pathlib import Path

from pydantic import BaseModel, ValidationError

from benchgate.errors import BadInput, BenchgateError
from benchgate.runs.folder import Run
from benchgate.top50 import submission
from benchgate.top50.checkout import Verdict, validate
from benchgate.top50.terms import kept_file, private_folder, result_file
from benchgate.util import files


class Top50Result(BaseModel):
    path: Path
    summary: submission.Summary
    verdict: Verdict | None = None
    """None where no validator has run."""
    checkout: Path | None = None
    sha256: str | None = None

    @property
    def unrankable(self) -> list[str]:
        return self.summary.unrankable or (self.verdict.reasons if self.verdict else [])


def keep(run: Run, source: Path, folder: Path) -> Top50Result:
    """Keep a copy of the result.

    The copy is what gets validated, and later uploaded. The benchmark's own file is left as it is.
    """
    draft = Path(shutil.copyfile(source, private_folder(run) / "draft.json"))
    copy = draft.replace(kept_file(run))
    result = Top50Result(
        path=source,
        summary=submission.read(source),
        verdict=validate(folder, copy),
        checkout=folder,
        sha256=files.file_digest(copy),
    )
    files.write_json(result_file(run), result.model_dump(mode="json"))
    return result


def of(run: Run) -> Top50Result | None:
    path = result_file(run)
    try:
        return Top50Result.model_validate(files.read_json(path)) if path.exists() else None
    except ValidationError:
        raise BadInput(f"{path} is damaged. Restore the file from a copy.") from None


def what_is_left(result: Top50Result | None) -> str:
    kept = f"The checkpoint is kept at {result.path}. " if result else ""
    return f"{kept}The benchmark cannot continue a run, so start a new one."


def failure(result: Top50Result | None, *, official: bool) -> BenchgateError | None:
    """Say why the run failed, if it did.

    The runner exits 0 on run_error, so only its file can say whether it succeeded.
    """
    if not result:
        return BenchgateError("The runner ended before its first checkpoint, so there is no result.")
    if not result.summary.whole:
        why = result.summary.run_error or result.unrankable[0]
        return BenchgateError(f"The run is incomplete: {why}\n{what_is_left(result)}")
    if official and result.unrankable:
        return BenchgateError(f"The run ended, but cannot be ranked: {'; '.join(result.unrankable)}.")
    return None
