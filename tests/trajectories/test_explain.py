"""Reading trajectories, pairing their steps with requests, and what `explain` says of them."""

import io
import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from benchgate.cli.explain import explain
from benchgate.errors import BadInput
from benchgate.meter.ledger import Call
from benchgate.meter.pricing import Reach, Usage
from benchgate.operations import sources
from benchgate.report import excerpts, explanation, render
from benchgate.results import summary
from benchgate.results.outcomes import Cost, Outcome, Request, Study
from benchgate.trajectories import atif, facts, losses, pairing, view
from benchgate.trajectories.steps import Step
from benchgate.util import secrets
from support import jobs
from support.bench import cli
from support.trajectories import BIG, LITTLE, answered, document, failed, joined, step, write

KEY = "sk-ant-" + "A1b2" * 10


def printed(renderable):
    Console(file=(text := io.StringIO()), width=200).print(renderable)
    return text.getvalue()


def commands(trajectory):
    return [call.arguments["cmd"] for made in trajectory.own_steps for call in made.tool_calls]


def only(study, task="task", *chosen):
    (found,) = view.explain(study, task, chosen)["views"]
    return found


def pair_of_jobs(folder, first, second):
    for name, steps, reward in (("a", first, 1), ("b", second, 0)):
        write(jobs.trial(folder / name, "org/task", reward), steps)
    return sources.side_by_side([str(folder / "a"), str(folder / "b")])


def excerpts_page(study, folder):
    render.write(study, summary.summarize(study), folder, excerpts=True)
    return (folder / "excerpts.html").read_text()


def test_continuations_and_subagents_are_followed_and_copied_steps_are_not_the_agents_own(tmp_path):
    summarized = {"results": [{"subagent_trajectory_ref": [{"trajectory_path": "trajectory.summary.json"}]}]}
    compaction = {"context_management": {"type": "compaction"}}
    first = ["one", {"source": "system", "message": "", "observation": summarized, "extra": compaction}]
    write(tmp_path, first, continued_trajectory_ref="trajectory.cont-1.json")
    write(tmp_path, ["summarize"], "trajectory.summary.json")
    side = step("aside", extra={"is_sidechain": True, "agent_id": "x"})
    embedded = [document(["embedded"], trajectory_id="e")]
    then = [step("one", is_copied_context=True), side, "two"]
    write(tmp_path, then, "trajectory.cont-1.json", subagent_trajectories=embedded)

    found = atif.read(tmp_path)

    assert commands(found) == ["one", "two"] and not found.gaps and found.was_compacted
    assert [commands(subagent) for subagent in found.subagents.values()] == [
        ["summarize"],
        ["aside"],
        ["embedded"],
    ]
    assert (found.own_steps[1].file, found.own_steps[1].step_id) == ("agent/trajectory.cont-1.json", 4)


def test_a_multi_step_task_is_read_in_the_order_that_it_ran_and_no_step_twice(tmp_path):
    trial = jobs.trial(tmp_path, "task", 1, step_results=[{"step_name": "write"}, {"step_name": "check"}])
    first = step("one", timestamp="2026-01-01T00:00:01Z")
    write(trial / "steps/write", [first])
    write(trial / "steps/check", [first, step("two", timestamp="2026-01-01T00:00:02Z")])
    assert commands(atif.read(trial)) == ["one", "two"]


@pytest.mark.parametrize(
    ("content", "gap"),
    [
        (None, "is not there"),
        ('{"steps": [', "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("[]", "is not an ATIF trajectory"),
        ('{"steps": [{"step_id": 1, "source": "robot"}]}', "steps[0].source"),
        ('{"steps": []}', "has no steps"),
        ('{"steps": [], "continued_trajectory_ref": "trajectory.json"}', "leads back"),
        ('{"steps": [], "continued_trajectory_ref": "../../outside.json"}', "was not read"),
        ('{"steps": [], "continued_trajectory_ref": "a\\u0000b"}', "is not there"),
        ("link", "was not read"),
        ("pipe", "was not read"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_cannot_be_read_is_a_gap_and_nothing_outside_the_trial_is_read(tmp_path, content, gap):
    (outside := tmp_path / "outside.json").write_text(json.dumps(document(["private"])))
    (path := tmp_path / "trial/agent/trajectory.json").parent.mkdir(parents=True)
    if content == "link":
        path.symlink_to(outside)
    elif content == "pipe":
        os.mkfifo(path)
    elif content:
        path.write_text(content)
    found = atif.read(tmp_path / "trial")
    assert not found.steps and gap in found.gaps[0]


def request(tokens, error=None):
    usage = tokens and Usage(input=tokens, output=10)
    return Request(Call("j", "run", "@e", 1, kind="computed", usage=usage, status=200, error=error), Cost())


@given(st.lists(st.sampled_from(["step", "failure", "summary", "retried"]), max_size=25))
def test_each_step_gets_its_own_request_among_failures_retries_and_other_calls(events):
    steps, requests, expected = [], [], []
    for n, event in enumerate(events, 100):
        requests += [request(None, "503") if event == "failure" else request(n)]
        if event == "retried":
            requests.append(request(n))
        if event in ("step", "retried"):
            steps.append(Step(step_id=n, **step(tokens=n)))
            expected.append(requests[-1])

    paired, after = pairing.pair(steps, requests)

    assert [item.request for item in paired] == expected
    assert [*(made for item in paired for made in (*item.before, item.request)), *after] == requests


def test_steps_without_counts_are_paired_by_order_only_when_that_is_the_one_way():
    steps = [Step(step_id=1, **step()), Step(step_id=2, **step(llm_call_count=0))]
    assert [item.by for item in pairing.pair(steps, [request(5)])[0]] == ["order", None]
    paired, after = pairing.pair(steps, [request(5), request(6)])
    assert not any(item.request for item in paired) and len(after) == 2


def test_a_step_shows_its_model_policy_fallback_tokens_and_cost(tmp_path):
    write(jobs.trial(tmp_path, "task", 0), [step("a", tokens=100), step("b", tokens=200)])
    economy = ("economy", "small-first")
    calls = [answered("small", 100, economy), failed(), answered("large", 200, economy), failed("status 429")]
    study = Study("s", [joined(tmp_path, [calls])])

    (trial,) = only(study)["trials"]

    first, second = trial["steps"]
    assert (first["model"], first["fallback"], first["cost"]["usd"]) == ("small", False, 0.000056)
    assert (second["model"], second["passed_over"], second["cost"]["usd"]) == (
        "large",
        ["sim:small"],
        0.00075,
    )
    assert second["tokens"] == {"input": 200, "cached": 0, "output": 10} and trial["unknown"] == []
    text = printed(explanation.task(view.explain(study, "task"), full=False))
    in_order = "tier economy, small-first.*failed request: status 503.*sim:large.*fallback from sim:small"
    assert re.search(f"{in_order}.*a fallback served step 2.*status 429", text, re.DOTALL)


@pytest.mark.parametrize(
    ("reach", "tier", "with_records", "fallback"),
    [
        (Reach(chains=((LITTLE, BIG), (BIG,))), ("strong", "sim:large"), True, False),
        (Reach(chains=((LITTLE, BIG), (BIG,))), ("economy", "small-first"), True, None),
        (Reach(chains=((LITTLE, BIG),), ordered=False), None, True, None),
        (Reach(chains=((LITTLE, BIG),)), None, False, None),
    ],
)
def test_a_fallback_is_unknown_where_the_records_leave_it_open(tmp_path, reach, tier, with_records, fallback):
    write(jobs.trial(tmp_path, "task", 1), [step("a", tokens=100)])
    arm = joined(tmp_path, [[answered("large", 100, tier)]], reach, with_records=with_records)
    (made,) = only(Study("s", [arm]))["trials"][0]["steps"]
    assert made["fallback"] is fallback and made["model_source"] == ("router" if with_records else "reply")


def waiting(command, seconds):
    call = {"tool_call_id": "c", "function_name": "bash", "arguments": {"cmd": command, "duration": seconds}}
    return step(tool_calls=[call], message=f"I will wait {seconds} s.")


@pytest.mark.parametrize(
    ("first", "second", "number", "words"),
    [
        (["ls", "make", "test"], ["ls", "make -j", "test"], 2, "first did different things at step 2"),
        ([waiting("ls", 1)], [waiting("ls", 5)], None, "did the same at every step"),
        (["ls"], ["ls", "make"], 2, "did the same for 1 step; then only b went on"),
        ([step(), step(message="yes")], [step(), step(message="no")], 2, "first said different things"),
        (["ls"], [], None, "is unknown"),
    ],
)
def test_the_first_difference_is_in_what_was_done(tmp_path, first, second, number, words):
    (found,) = only(pair_of_jobs(tmp_path, first, second))["differences"]
    assert found["step"] == number and words in found["sentence"]


def test_the_baselines_best_attempt_stands_beside_the_routes_worst_unless_another_is_named(tmp_path):
    for name, rewards in (("a", (0, 1)), ("b", (1, 0, 1))):
        for reward in rewards:
            jobs.trial(tmp_path / name, "org/task", reward, attempt=name)
    study = sources.side_by_side([str(tmp_path / "a"), str(tmp_path / "b")])

    def shown(study, *names):
        return [item["trial"] for item in only(study, *names)["shown"]]

    assert shown(study, "task") == shown(study, "org/task") == shown(study, " TASK") == ["t1__a", "t1__b"]
    assert shown(study, "task", "t2__b") == shown(study, "t2__b") == ["t1__a", "t2__b"]
    assert shown(sources.read(str(tmp_path / "b")), "task") == ["t0__b", "t1__b"]
    with pytest.raises(BadInput, match="Did you mean `task`"):
        view.explain(study, "tusk")
    with pytest.raises(BadInput, match="There are t0__a"):
        view.explain(study, "task", ["t9"])


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ({"reward": 1}, []),
        ({"reward": 0.5}, ["verifier-failure"]),
        ({"error": "AgentTimeoutError", "fault": "route"}, ["timeout", "provider-fault"]),
        ({"error": "ContextWindowExceededError"}, ["context-limit"]),
        ({"error": "APIError", "message": "prompt is too long", "fault": "route"}, ["context-limit"]),
        ({"error": "OutputTokenExceededError"}, ["output-limit"]),
        ({"error": "VerifierTimeoutError"}, ["verifier-error"]),
        ({"reward": None}, ["verifier-error"]),
        ({"error": "EnvironmentStartTimeoutError", "fault": "ours"}, ["host-fault"]),
        ({"error": "NonZeroAgentExitCodeError"}, ["agent-error"]),
        (
            {"calls": [request(None, "status 400: maximum context length is 8k"), request(5)]},
            ["context-limit", "verifier-failure", "failed-request"],
        ),
    ],
)
def test_a_trials_facts_are_those_on_record(outcome, expected):
    assert facts.of(Outcome("task", "trial", **{"reward": 0} | outcome), atif.Trajectory()) == expected


def test_losses_are_grouped_by_facts_and_tiers_and_the_dearest_tasks_are_listed(tmp_path):
    ends = {
        "both-fail": (0, 0, None),
        "changed": (1, 0, None),
        "fine": (1, 1, None),
        "slow": (1, 0, "AgentTimeoutError"),
        "wrong": (1, 0, None),
    }
    for task, (baseline, reward, error) in ends.items():
        jobs.trial(
            tmp_path / "a", task, baseline, cost=1.0, **{"task_checksum": "v2"} if task == "changed" else {}
        )
        write(jobs.trial(tmp_path / "b", task, reward, error=error), [step(tokens=1), step(tokens=2)])
    small, large = ("economy", "sim:small"), ("strong", "sim:large")
    cheap, dear = ([answered(tier[1][4:], n, tier) for n in (1, 2)] for tier in (small, large))
    summary_call, tiers = answered("large", 9_000, large), Reach(chains=((LITTLE,), (BIG,)))
    arm = joined(tmp_path / "b", [dear, dear, dear, [cheap[0], summary_call, dear[1]], cheap], tiers)
    study = Study("s", [*sources.read(str(tmp_path / "a")).arms, arm])

    first, route = losses.explain(study)["routes"]

    assert (first["baseline"], first["lost_tasks"], first["joined"]) == (None, ["both-fail"], False)
    assert (route["baseline"], route["lost_tasks"], route["tasks"]) == ("a", ["slow", "wrong"], 4)
    assert summary.summarize(study)["comparisons"][0]["losses"] == 2
    assert {row["fact"]: (row["tasks"], row["other_trials"]) for row in route["by_fact"]} == {
        "timeout": (["slow"], 0),
        "verifier-failure": (["wrong"], 2),
    }
    assert [(r["name"], r["share_in_lost"], r["share_in_other"], r["tasks"]) for r in route["by_tier"]] == [
        ("strong", 0.25, 1, []),
        ("economy", 0.75, 0, ["wrong"]),
    ]
    assert [row["task"] for row in route["dearest"]] == ["slow", "both-fail", "changed", "fine", "wrong"]
    assert route["dearest"][0]["cost"]["usd"] == 0.027322 and route["dearest"][0]["baseline_cost"]["usd"] == 1
    assert "b scored below a on 2 of 4 shared tasks" in printed(explanation.losses(losses.explain(study)))


def test_real_jobs_and_tables_say_what_is_unknown(shared):
    job = sources.read(str(shared / "harbor-jobs/errored"))
    (trial,) = only(job, "raman-fitting")["trials"]
    assert trial["error"] and trial["unknown"] == ["agent/trajectory.json is not there."]
    evidence = sources.side_by_side([str(shared / "experiment-001" / name) for name in ("control", "r2")])
    route = losses.explain(evidence)["routes"][1]
    assert (len(route["lost_tasks"]), route["dearest"], route["tasks_of_unknown_cost"]) == (7, [], 88)


def test_a_result_that_is_not_scored_task_by_task_is_refused(shared):
    with pytest.raises(BadInput, match="not scored task by task"):
        explain(str(shared / "top50/valid.json"))


def test_secrets_are_hidden_before_a_text_is_shortened(tmp_path):
    held = secrets.remember("a-secret-that-this-process-holds")
    pem = "-----BEGIN RSA PRIVATE KEY-----\nMIIEbody\n-----END RSA PRIVATE KEY-----"
    leaky = step(
        f"export K={KEY}", message=f"{'x' * 140} {KEY} {'y' * 400}", output=f"{held} \ud800 {pem} end"
    )
    study = pair_of_jobs(tmp_path, ["ls"], [leaky])
    (log := tmp_path / "b/t0__0/verifier/test-stdout.txt").parent.mkdir()
    log.write_text(f"FAILED with {KEY}")

    found = view.explain(study, "task")
    html = excerpts_page(study, tmp_path / "out")

    for text in (json.dumps(found), printed(explanation.task(found, full=False)), html):
        assert "export K=[REDACTED]" in text and "FAILED with [REDACTED]" in text and "[REDACTED] end" in text
        assert not [secret for secret in (KEY[:11], held, "MIIEbody") if secret in text]


def test_only_the_page_of_excerpts_holds_what_an_agent_typed_or_read(tmp_path):
    failure = {"exception_type": "NonZeroAgentExitCodeError", "exception_message": "stdout: pw-raised"}
    trial = jobs.trial(tmp_path / "job", "task", 0, exception_info=failure)
    write(trial, [step("login pw-typed", output="pw-read")])

    def holders(word, *flags):
        assert cli("report", tmp_path / "job", "--output", tmp_path / "out", *flags).code == 0
        return [path.name for path in (tmp_path / "out").iterdir() if word in path.read_text()]

    assert holders("pw-") == []
    assert holders("pw-", "--excerpts") == ["excerpts.html"]
    write(trial, ["echo changed-since"])
    assert holders("changed-since") == ["excerpts.html"]


def test_a_large_report_reads_few_trajectories_and_those_of_the_widest_gaps(tmp_path, monkeypatch):
    for n in range(20):
        write(jobs.trial(tmp_path / "a", f"task-{n:02}", 1), ["ls"])
        write(jobs.trial(tmp_path / "b", f"task-{n:02}", int(n < 18)), ["ls"])
    study, read, original = sources.side_by_side([str(tmp_path / "a"), str(tmp_path / "b")]), [], atif.read
    monkeypatch.setattr(atif, "read", lambda trial: read.append(trial) or original(trial))

    def embedded():
        read.clear()
        html = excerpts_page(study, tmp_path / "out")
        return re.findall(r'id="view-\d+">\{"task":"(.*?)"', html), "has room for" in html

    assert embedded() == ([f"task-{n:02}" for n in (18, 19, *range(18))], False)
    monkeypatch.setattr(excerpts, "WHOLE_UP_TO", 18)
    assert embedded() == (["task-18", "task-19"], True) and len(read) == 4
    monkeypatch.setattr(excerpts, "MOST_BYTES", 1)
    assert embedded() == (["task-18"], True)


def test_the_command_takes_plain_jobs_and_keeps_their_text_as_text(tmp_path):
    pair_of_jobs(tmp_path, ["ls"], [step("echo [bold]x \x1b]0;title\x07", tokens=7)])
    shown = cli("explain", tmp_path / "b", "task", "--baseline", tmp_path / "a")
    assert shown.code == 0 and "echo [bold]x" in shown.out and "\x1b" not in shown.out
    words = " ".join(shown.out.split())
    assert "asked-for (by the agent)" in words and "7 in, 10 out, cost unknown" in words
    assert "policy decisions and fallbacks are unknown" in words
    assert cli("explain", tmp_path / "b", "--json").json["routes"][0]["lost_tasks"] == ["task"]
