"""Say what a file seems to be when no reader knows it, and what its owner can do."""

import re
import shlex
from collections import Counter

from benchgate.errors import BadInput
from benchgate.results import harbor_jobs
from benchgate.results.readers import grids
from benchgate.results.readers.source import Source
from benchgate.util.headers import WITHIN_LINES
from benchgate.util.markup import some

_KNOWN = (
    "benchgate reads its own runs, Harbor jobs, BitRouter evidence folders, Inspect logs, SWE-bench and "
    "Terminal-Bench results, and tables in CSV or JSON."
)
_AS_CSV = "Save it as CSV."
_UNPACK = "Unpack it, and name what it holds."
_BY_CONTENT = (
    (rb"PK.*(xl/|\[Content_Types\]|opendocument\.spreadsheet)", "a spreadsheet's workbook", _AS_CSV),
    (rb"\xd0\xcf\x11\xe0", "a spreadsheet's workbook", _AS_CSV),
    (rb"PAR1|ARROW1", "a Parquet or Arrow table", _AS_CSV),
    (rb"SQLite format", "an SQLite database", "Export its table of trials as CSV."),
    (rb"PK[\x03\x05]", "a zip archive", _UNPACK),
    (rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d|.{257}ustar", "a compressed file or an archive", _UNPACK),
    (rb"%PDF", "a PDF document", _KNOWN),
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to get the file itself."),
    (rb"(?i:\s*<(!doctype|html|\?xml))", "a web page or XML", _KNOWN),
)
_BY_KEYS = (
    ({"routes", "comparisons"}, "a report of benchgate's", "Name its run, or the trials.csv beside it."),
    ({"steps", "agent"}, "an agent's trajectory", "Name the job that holds it."),
    ({"task_name", "trial_name"}, "one trial of a Harbor job", "Name the job's folder."),
    ({"task_id", "failure_mode"}, "one trial of a Terminal-Bench run", "Name the run's folder."),
    ({"results", "n-shot"}, "the totals of lm-evaluation-harness", "Name a file from --log_samples."),
)


def refusal(source: Source) -> BadInput:
    path = source.path
    if (path.is_dir() or path.suffix == ".json") and (job := harbor_jobs.job_around(path)):
        return BadInput(f"{path} is a part of a Harbor job. Name the job itself: {shlex.quote(str(job))}")
    what, remedy = _folder(source) if path.is_dir() else _file(source)
    return BadInput(f"{path} {what}. {remedy}")


def _folder(source: Source) -> tuple[str, str]:
    what = "is a folder that holds no results of one run"
    inside = sorted(path for path in source.path.glob("[!.]*"))
    if candidates := [path for path in inside if path.is_dir() or path.suffix in (".csv", ".json", ".jsonl")]:
        return what, f"Name one of the folders or files in it, such as {candidates[-1]}."
    return what, _KNOWN


def _file(source: Source) -> tuple[str, str]:
    if not source.path.is_file():
        return "is neither a file nor a folder", "Save what it gives as a file."
    if not source.start:
        return "is empty", _KNOWN
    for pattern, what, remedy in _BY_CONTENT:
        if re.match(pattern, source.head, re.DOTALL):
            return f"seems to be {what}", remedy
    if source.path.suffix in (".json", ".jsonl") and not source.is_json:
        return "does not start as JSON results do", "Remove whatever comes before the first object."
    return _by_structure(source)


def _by_structure(source: Source) -> tuple[str, str]:
    if isinstance(source.document, dict):
        for keys, what, remedy in _BY_KEYS:
            if keys <= source.document.keys():
                return f"seems to be {what}", remedy
    if source.is_json and b'"model_patch"' in source.start:
        return "seems to hold SWE-bench predictions", "Grade them, and name the evaluation's report."
    if header := _likeliest_header(source):
        columns = some([f"`{title[:40]}`" for title in header.titles], 12)
        remedy = "Name the task's and the reward's, as in --column task=NAME --column reward=NAME."
        return f"seems to be a table with the columns {columns}", remedy
    if isinstance(source.document, dict):
        return f"is JSON with the keys {some([f'`{key[:40]}`' for key in source.document], 12)}", _KNOWN
    return "is binary" if source.is_binary else "is text, and no table", _KNOWN


def _likeliest_header(source: Source) -> grids.Header | None:
    """Find the first line with as many cells as most of those near it."""
    headers = [header for header in grids.possible_headers(source) if len(set(header.titles) - {""}) > 1]
    shapes = Counter((header.delimiter, len(header.titles)) for header in headers)
    for shape, lines in shapes.most_common(1):
        if source.is_json or 2 * lines > sum(map(bool, source.lines[:WITHIN_LINES])):
            return next(header for header in headers if (header.delimiter, len(header.titles)) == shape)
    return None
