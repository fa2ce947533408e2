"""`compare` of 100,000 trials in each format that benchgate reads, through the command and the API."""

import csv
import json
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import BENCHGATE, Row, in_turns, scaled, timed
from reading import ATTEMPTS, PARSE, write_job

from benchgate.results.readers.archives import zipfile

API = "import json, sys; from benchgate import api; print(json.dumps(api.compare(*sys.argv[1:])))"
_EACH = "import csv, json, pathlib, sys\nfor path in map(pathlib.Path, sys.argv[1:]):\n    "
_ZIPFILE = "import zipfile\n" if sys.version_info >= (3, 14) else "from backports.zstd import zipfile\n"
_TIMES = "2026-12-25T14:56:24.448038+00:00", "2026-12-25T14:58:29.824708+00:00"


def _trials(number: int, draw: random.Random) -> Iterator[tuple[str, int, bool, float]]:
    """Yield each trial's task, its attempt, whether it passed, and its cost."""
    for n in range(number):
        yield f"task-{n // ATTEMPTS}", n % ATTEMPTS + 1, draw.random() < 0.7, draw.lognormvariate(0, 1)


def _table(path: Path, number: int, draw: random.Random) -> Path:
    with (path := path.with_suffix(".csv")).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["task_name", "trial_name", "reward", "cost_usd"])
        for task, attempt, passed, cost in _trials(number, draw):
            writer.writerow([task, f"{task}__{attempt}", int(passed), f"{cost:.6f}"])
    return path


def _evidence(path: Path, number: int, draw: random.Random) -> Path:
    """One request for each trial. Real folders have some twenty."""
    outcomes = []
    usage = []
    for task, attempt, passed, cost in _trials(number, draw):
        trial = f"{task}__{attempt}"
        times = {"agent_started_at": _TIMES[0], "agent_finished_at": _TIMES[1]}
        outcomes.append({"task_id": task, "trial_name": trial, "reward": float(passed), **times})
        tokens = {"prompt_tokens": round(cost * 1e5), "completion_tokens": draw.randint(100, 900)}
        charge = 5 * tokens["prompt_tokens"] + 30 * tokens["completion_tokens"]
        usage.append({"request_id": trial, "model_id": "m", "final_charge_micro_usd": charge, **tokens})
    path.mkdir()
    for name, rows in (("benchmark-outcomes", outcomes), ("cloud-usage", usage)):
        (path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _inspect(path: Path, number: int, draw: random.Random) -> Path:
    """Samples with no transcript, which is never read."""
    samples = [
        {
            "id": task,
            "epoch": attempt,
            "input": "Mend the failing test in this repository. " * 5,
            "target": "done",
            "metadata": {},
            "scores": {"check": {"value": "C" if passed else "I", "answer": "done", "history": []}},
            "model_usage": {"m": {"input_tokens": 900, "total_tokens": 990, "total_cost": cost}},
            "started_at": _TIMES[0],
            "completed_at": _TIMES[1],
            "uuid": f"{draw.getrandbits(88):x}",
            "retries": 0,
            "completed": True,
        }
        for task, attempt, passed, cost in _trials(number, draw)
    ]
    header = {"status": "success", "eval": {"task": "t", "model": "m"}, "results": {"total_samples": number}}
    with zipfile.ZipFile(path := path.with_suffix(".eval"), "w", zipfile.ZIP_ZSTANDARD) as log:
        for sample in samples:
            log.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
        log.writestr("summaries.json", json.dumps(samples))
        log.writestr("header.json", json.dumps(header))
    return path


def _terminal_bench(path: Path, number: int, draw: random.Random) -> Path:
    results = [
        {
            "id": f"{draw.getrandbits(128):x}",
            "trial_name": f"{task}.{attempt}-of-{ATTEMPTS}.{path.name}",
            "task_id": task,
            "instruction": "Mend the failing test in this repository. " * 10,
            "is_resolved": passed,
            "failure_mode": "unset",
            "parser_results": {f"test_{n}": "passed" for n in range(4)},
            "total_input_tokens": round(cost * 1e5),
            "total_output_tokens": 200,
            **{f"{part}_started_at": _TIMES[0] for part in ("trial", "agent", "test")},
            **{f"{part}_ended_at": _TIMES[1] for part in ("trial", "agent", "test")},
        }
        for task, attempt, passed, cost in _trials(number, draw)
    ]
    path.mkdir()
    (path / "results.json").write_text(json.dumps({"results": results}, indent=4))
    return path


def _swe_bench(path: Path, number: int, draw: random.Random) -> Path:
    resolved = {f"instance_{task}-{attempt}": passed for task, attempt, passed, _ in _trials(number, draw)}
    (path := path.with_suffix(".json")).write_text(json.dumps(resolved))
    return path


@dataclass(frozen=True)
class Format:
    write: Callable[[Path, int, random.Random], Path]
    parse: str
    """A program that only parses the files that its arguments name."""


FORMATS = {
    "Harbor jobs": Format(write_job, PARSE),
    "Inspect logs": Format(
        _inspect, _ZIPFILE + _EACH + "json.loads(zipfile.ZipFile(path).read('summaries.json'))"
    ),
    "Terminal-Bench runs": Format(
        _terminal_bench, _EACH + "json.loads((path / 'results.json').read_bytes())"
    ),
    "evidence folders": Format(
        _evidence, _EACH + "[json.loads(line) for file in path.iterdir() for line in file.open()]"
    ),
    "SWE-bench results": Format(_swe_bench, _EACH + "json.loads(path.read_bytes())"),
    "CSV tables": Format(_table, _EACH + "list(csv.DictReader(path.open(newline='')))"),
}


def rows(folder: Path) -> Iterator[Row]:
    each = scaled(50_000)
    for number, (name, form) in enumerate(FORMATS.items()):
        draw = random.Random(number)
        large = [form.write(folder / f"{side}-{number}", each, draw) for side in "ab"]
        tiny = [form.write(folder / f"{side}-{number}-start", 1, draw) for side in "ab"]
        programs = [
            [BENCHGATE, "compare", "--json", *large],
            [BENCHGATE, "compare", "--json", *tiny],
            [sys.executable, "-c", API, *large],
            [sys.executable, "-c", API, *tiny],
            [sys.executable, "-c", form.parse, *large],
            [BENCHGATE, "compare", "--output", folder / "report", *large],
        ]
        command, command_start, api, api_start, parse, with_files = in_turns(
            *(partial(timed, program) for program in programs), times=3
        )
        figures = json.loads(command.output)
        assert [route["trials"]["finished"] for route in figures["routes"]] == [each, each]
        assert figures["comparisons"] == json.loads(api.output)["comparisons"]
        by_command = command.seconds / (parse.seconds + command_start.seconds)
        by_api = api.seconds / (parse.seconds + api_start.seconds)
        yield Row(
            f"`compare` of {2 * each:,} trials in {name}",
            "at most 2x",
            f"command {command.seconds:.2f} s ({by_command:.1f}x), API {api.seconds:.2f} s ({by_api:.1f}x), "
            f"{max(command.peak_mb, api.peak_mb):.0f} MB; {with_files.seconds:.2f} s with the report's files",
            f"parsing {parse.seconds:.2f} s, plus start-up {command_start.seconds:.2f} s "
            f"or {api_start.seconds:.2f} s",
            max(by_command, by_api) <= 2,
        )
