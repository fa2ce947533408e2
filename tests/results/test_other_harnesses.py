"""Results in the forms that Inspect, Terminal-Bench and SWE-bench write, and files that are none of these."""

import gzip
import json
import resource
import struct
import subprocess
import sys

import pytest

from benchgate import api
from benchgate.errors import BadInput
from benchgate.results.readers.archives import zipfile
from support.bench import COMMAND
from support.inspect_logs import ended_log, header, log, sample


def route_of(source, **options):
    (route,) = api.report(source, **options)["routes"]
    return route


def saved(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(data))
    return path


SAMPLES = [sample(1, "C"), sample(1, "P", 2), sample(2, "I"), sample(2, True, 2)]


@pytest.mark.parametrize(
    "write",
    [
        lambda path: ended_log(path / "a.eval", SAMPLES),
        lambda path: log(
            path / "a.eval",
            {"header.json": header()} | {f"samples/{n}.json": s for n, s in enumerate(SAMPLES)},
        ),
        lambda path: saved(path / "a.json", header() | {"samples": SAMPLES}),
    ],
    ids=["summaries", "samples alone", "json"],
)
def test_an_inspect_logs_epochs_are_attempts(tmp_path, write):
    route = route_of(write(tmp_path))
    assert (route["tasks"], route["score"]["by_task"], route["cost"]["usd"]) == (2, 0.625, 1)


def test_an_inspect_log_that_is_still_running_is_incomplete(tmp_path):
    start = header(dataset={"sample_ids": [1, 2]}, config={"epochs": 2})
    path = log(tmp_path / "a.eval", {"_journal/start.json": start, "_journal/summaries/1.json": SAMPLES[:3]})
    trials = route_of(path)["trials"]
    assert (trials["finished"], trials["unfinished"]) == (3, 1)


@pytest.mark.parametrize(
    ("more", "errors"),
    [
        ({"error": "RateLimitError('slow down')"}, {"RateLimitError (router or provider fault)": 1}),
        ({"error": {"message": "RuntimeError('no sandbox')"}}, {"RuntimeError (host or meter fault)": 1}),
        ({"scores": {"check": {"value": float("nan")}}}, {"(never graded)": 1}),
    ],
)
def test_an_inspect_sample_with_no_score_is_unknown(tmp_path, more, errors):
    assert (
        route_of(ended_log(tmp_path / "a.eval", [sample(1, "C") | {"scores": {}} | more]))["errors"] == errors
    )


def test_one_of_an_inspect_logs_scorers_must_be_chosen(tmp_path):
    scores = {"exact": {"value": "I"}, "judge": {"value": {"right": 1, "words": 80}}}
    path = ended_log(tmp_path / "a.eval", [sample(1, "C", scores=scores)])
    assert "exact, judge.right, judge.words" in route_of(path)["unscored"]
    assert route_of(path, reward="judge.right")["score"]["by_task"] == 1


def test_an_inspect_samples_retries_leave_a_lower_bound(tmp_path):
    cost = route_of(ended_log(tmp_path / "a.eval", [sample(1, "C", retries=2)]))["cost"]
    assert (cost["usd"], cost["low_usd"]) == (None, 0.25)


def test_the_samples_of_different_inspect_tasks_are_not_paired_by_their_numbers(tmp_path):
    logs = [ended_log(tmp_path / f"{task}.eval", SAMPLES, task=task) for task in ("sums", "poems")]
    assert api.compare(*logs)["comparisons"][0]["verdict"] == "not-comparable"


def test_inspect_logs_name_the_limits_that_differ(tmp_path):
    logs = [ended_log(tmp_path / f"{n}.eval", SAMPLES, config={"message_limit": n}) for n in (5, 200)]
    assert api.compare(*logs)["comparisons"][0]["unequal_settings"] == ["message_limit: 5 against 200"]


def test_a_folder_of_inspect_logs_has_each_task_once_by_its_last_try(tmp_path):
    ended_log(tmp_path / "1.eval", [sample(1, "I")], status="error", task="sums", task_id="s")
    ended_log(tmp_path / "2.eval", [sample(1, "C"), sample(2, "C")], task="sums", task_id="s")
    ended_log(tmp_path / "3.eval", [sample(1, "C")], task="poems", task_id="p")
    route = route_of(tmp_path)
    assert (route["tasks"], route["score"]["by_task"], route["complete"]) == (3, 1, True)


def terminal_bench(folder, *endings, **metadata):
    results = [
        {"task_id": f"t{n}", "is_resolved": resolved, "failure_mode": mode, "total_input_tokens": 0}
        for n, (resolved, mode) in enumerate(endings)
    ]
    saved(folder / "results.json", {"results": results})
    if metadata:
        saved(folder / "run_metadata.json", metadata)
    return folder


@pytest.mark.parametrize(
    ("resolved", "mode", "faults"),
    [
        (False, "unset", 0),
        (False, "agent_timeout", 0),
        (None, "test_timeout", 0),
        (None, "parse_error", 0),
        (None, "unknown_agent_error", 1),
        (False, "agent_installation_failed", 1),
    ],
)
def test_a_terminal_bench_trial_is_a_fault_only_if_it_was_not_tried_or_tested(
    tmp_path, resolved, mode, faults
):
    route = route_of(terminal_bench(tmp_path, (True, "unset"), (resolved, mode)))
    assert (route["score"]["by_task"], route["faults"]["decided_trials"]) == (0.5, faults)


def test_a_terminal_bench_run_that_was_cut_short_is_incomplete(tmp_path):
    assert (
        route_of(terminal_bench(tmp_path, (True, "unset"), dataset_size=2, n_attempts=3))["trials"]["planned"]
        == 6
    )


def test_terminal_bench_runs_of_one_agent_are_repeats(tmp_path):
    for name in "ab":
        terminal_bench(tmp_path / name, (name == "a", "unset"), agent_name="terminus", model_name="lab/m")
    assert route_of(tmp_path)["score"]["pass_at_k"] == {"1": 0.5, "2": 1}


def test_results_that_do_not_say_what_they_ran_are_not_pooled(tmp_path):
    for name in "ab":
        terminal_bench(tmp_path / name, (True, "unset"))
    with pytest.raises(BadInput, match="cannot be shown to be one route"):
        api.report(tmp_path)


def test_swe_benchs_report_counts_empty_patches_as_failures_and_errors_as_unknown(tmp_path):
    lists = {"resolved_ids": ["a"], "unresolved_ids": ["b"], "empty_patch_ids": ["c"], "error_ids": ["d"]}
    route = route_of(
        saved(tmp_path / "model.run.json", lists | {"incomplete_ids": ["e"], "schema_version": 2})
    )
    assert (route["tasks"], route["score"]["by_task"], route["score"]["at_most"]) == (4, 0.25, 0.5)


def test_a_swe_bench_entry_has_its_costs_and_its_folders_name(tmp_path):
    details = {"a": {"resolved": True, "cost": 1.5}, "b": {"resolved": False, "cost": 0.25}}
    route = route_of(saved(tmp_path / "entry/per_instance_details.json", details).parent)
    assert (route["name"], route["score"]["by_task"], route["cost"]["usd"]) == ("entry", 0.5, 1.75)


def test_a_list_of_only_the_resolved_instances_is_refused(tmp_path):
    with pytest.raises(BadInput, match="lists the resolved instances and not the others"):
        api.report(saved(tmp_path / "results.json", {"resolved": ["a"], "no_generation": [], "no_logs": []}))


def test_an_evidence_folders_request_with_tokens_and_no_charge_has_no_cost(tmp_path):
    saved(tmp_path / "benchmark-outcomes.jsonl", {"task_id": "a", "reward": 1})
    saved(tmp_path / "cloud-usage.jsonl", {"prompt_tokens": 900, "final_charge_micro_usd": 0})
    assert route_of(tmp_path)["cost"]["usd"] is None


@pytest.mark.parametrize(
    ("name", "write", "problem"),
    [
        (
            "a.xlsx",
            lambda path: log(path, {"xl/workbook.xml": ""}),
            "a spreadsheet's workbook. Save it as CSV",
        ),
        ("a.zip", lambda path: log(path, {"job/result.json": {}}), "a zip archive. Unpack it"),
        ("a.csv.gz", lambda path: path.write_bytes(gzip.compress(b"task,reward")), "a compressed file"),
        ("a.parquet", lambda path: path.write_bytes(b"PAR1\x15\x04\xff"), "a Parquet or Arrow table"),
        (
            "a.eval",
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
            "Git LFS pointer",
        ),
        ("a.eval", lambda path: path.write_bytes(b"PK\x03\x04 and no more"), "damaged or cut short"),
        ("a.eval", lambda path: log(path, {"other.json": {}}), "has no header"),
        ("a.eval", lambda path: ended_log(path, []), "with no samples"),
        ("a.eval", lambda path: ended_log(path, 7), "is not a list"),
        ("a.json", lambda path: saved(path, [{"instance_id": "a", "model_patch": "diff"}]), "predictions"),
        (
            "a.json",
            lambda path: saved(path, {"accuracy": 0.7, "f1": 0.8}),
            "JSON with the keys `accuracy`, `f1`",
        ),
        ("a.json", lambda path: path.write_text('{"a": true,\n"b": fal'), "as JSON: .*line 2"),
        ("a.txt", lambda path: path.write_text("It went well, I think.\nMostly.\n"), "is text, and no table"),
        ("a.csv", lambda path: path.touch(), "is empty"),
    ],
)
def test_a_file_that_cannot_be_read_is_called_what_it_seems_to_be(tmp_path, name, write, problem):
    write(tmp_path / name)
    with pytest.raises(BadInput, match=problem):
        api.report(tmp_path / name)


def endless(method, *, stated=None):
    """Write a log whose summaries unpack to 800 MB. With `stated`, its index gives that size instead."""

    def write(path):
        with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
            archive.writestr("header.json", json.dumps(header()))
            with archive.open("summaries.json", "w") as member:
                for _ in range(800):
                    member.write(b" " * (1 << 20))
            if stated:
                archive.getinfo("summaries.json").file_size = stated

    return write


def sparse(path, start):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(1 << 30)


def huge_index(path):
    sparse(path, b"PK\x03\x04")
    with path.open("ab") as file:
        file.write(struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, 1 << 30, 0, 0))


PAST_A_LIMIT = {
    "zstd.eval": (endless(zipfile.ZIP_ZSTANDARD), "unpacks past the limit"),
    "zstd-that-lies.eval": (endless(zipfile.ZIP_ZSTANDARD, stated=100), "damaged"),
    "deflate-that-lies.eval": (endless(zipfile.ZIP_DEFLATED, stated=100), "damaged"),
    "bzip2.eval": (
        lambda path: log(path, {"header.json": header()}, zipfile.ZIP_BZIP2),
        "neither stored nor",
    ),
    "index.eval": (huge_index, "its index is past the limit"),
    "1-GB.json": (lambda path: sparse(path, b'{"a": "'), "larger than the limit"),
    "1-GB.csv": (lambda path: sparse(path, b"task,reward\n"), "larger than the limit"),
    "deep.json": (lambda path: path.write_text('{"a":' * 100_000), "nested deeper than the limit"),
    "objects.json": (lambda path: path.write_text("[" + "{}," * 10**7 + "{}]"), "past the limit"),
    "objects.jsonl": (
        lambda path: path.write_text(('{"a": [' + "{}," * 10**5 + "{}]}\n") * 100),
        "past the limit",
    ),
    "rows.csv": (lambda path: path.write_text("task,reward\n" + "a,1\n" * 10**7), "past the limit"),
    "cells.csv": (lambda path: path.write_text("task,reward" + ",ab" * 3 * 10**7), "past the limit"),
    "routes.csv": (
        lambda path: path.write_text("route,task,reward\n" + "".join(f"{n},a,1\n" for n in range(10**4))),
        "past the limit of 200 routes",
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_within_500_mb_and_10_seconds_of_cpu(tmp_path, name):
    write, problem = PAST_A_LIMIT[name]
    write(path := tmp_path / name)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    done = subprocess.run(
        [*COMMAND, "report", path, "--json"], preexec_fn=cap, capture_output=True, text=True
    )
    path.unlink()
    assert done.returncode == 2, done.stderr
    assert problem in done.stderr
