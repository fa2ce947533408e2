"""Keep a finished or broken run's submission, and what the benchmark's validator says of it."""

import shutil
from pathlib import Path

from pydantic import BaseModel

from benchgate import files
from benchgate.errors import BenchgateError
from benchgate.runs import Run
from benchgate.top50 import submission
from benchgate.top50.checkout import Verdict, validate
from benchgate.top50.terms import kept_file, private_folder, result_file


class Result(BaseModel):
    path: Path
    summary: submission.Summary
    verdict: Verdict | None = None
    """None where no validator has run."""
    checkout: Path | None = None
    sha256: str | None = None

    @property
    def unrankable(self) -> list[str]:
        return self.summary.unrankable or (self.verdict.reasons if self.verdict else [])


def keep(run: Run, source: Path, folder: Path) -> Result:
    """The copy is what gets validated, and later uploaded. The benchmark's own file is left as it is."""
    draft = Path(shutil.copyfile(source, private_folder(run) / "draft.json"))
    copy = draft.replace(kept_file(run))
    result = Result(
        path=source,
        summary=submission.read(source),
        verdict=validate(folder, copy),
        checkout=folder,
        sha256=files.file_digest(copy),
    )
    files.write_json(result_file(run), result.model_dump(mode="json"))
    return result


def of(run: Run) -> Result | None:
    return Result.model_validate(files.read_json(path)) if (path := result_file(run)).exists() else None


def failure(result: Result | None, *, official: bool) -> BenchgateError | None:
    """The runner exits 0 on run_error, so only its file can say whether it succeeded."""
    if not result:
        return BenchgateError("The runner ended before its first checkpoint, so there is no result.")
    if not result.summary.whole:
        return BenchgateError(
            f"The run is incomplete: {result.summary.run_error or result.unrankable[0]}\n"
            f"Its checkpoint is kept at {result.path}. The benchmark cannot continue a run; start a new one."
        )
    if official and result.unrankable:
        return BenchgateError(f"The run ended, but cannot be ranked: {'; '.join(result.unrankable)}.")
    return None
