"""Run each command that the docs and the help show, in a folder that has the files that they name."""

import re
import shlex
import shutil

import pytest

from benchgate.infra import plans
from benchgate.quant import data, synthetic
from benchgate.simulator import tasks
from support import documented, inspect_logs
from support.bench import ROOT, cli, copy_examples
from support.hooks import listening

ELSEWHERE = {
    r"demo": "test_packaging.py",
    r"serve": "test_deployed.py",
    r"\w+ s3://": "test_bucket_runs.py",
    r"tasks": "test_mining.py",
    r"apply": "test_hand_over.py",
    r"publish": "test_publish.py",
    r"top50|report submission": "test_top50.py",
    r"aws (status|destroy) spec\.yaml": "test_aws_sandboxes.py",
    r"aws policy|(plan|run) spec\.yaml": "test_aws_plan.py",
}
"""What needs a server or a stand-in of its own, and the tests that run it with one."""
REFUSED = {
    r"approve \d|reject": (3, "is not waiting for an answer"),
    r"compare .*--require": (1, "Required no-worse"),
    r"settle": (3, "To approve this, add: --approve"),
    r"export .*--evals": (1, "no policy"),
    r"quant certify": (1, "does not beat"),
    r"checklist job": (4, "fail"),
    r"checklist RUN": (2, "rules"),
}
"""Where another exit code is right for these small, finished runs."""


def matching(table, line):
    return next((value for pattern, value in table.items() if re.match(f"benchgate ({pattern})", line)), None)


@pytest.fixture
def webhook(monkeypatch):
    with listening() as running:
        monkeypatch.setenv("TEAM_WEBHOOK", running.url)
        yield


@pytest.mark.usefixtures("warmed", "webhook")
def test_the_documented_commands_work(prefect, bench, provider, monkeypatch):
    here = bench.folder
    monkeypatch.chdir(here)
    monkeypatch.setenv("BENCHGATE_HOME", str(here / "home"))  # `status` and `aws status` read every known run
    for name in ("OPENAI_API_KEY", "BITROUTER_API_KEY"):
        monkeypatch.setenv(name, "a-value-that-is-in-no-file")
    copy_examples(here / "examples", bench.harbor)
    shutil.copytree(ROOT / "deployments", here / "deployments", ignore=shutil.ignore_patterns("runs"))
    bench.output.mkdir()
    (here / "examples/runs").symlink_to(bench.output)
    chosen = [
        tasks.TASKS[1],
        tasks.Task("fix-git", tasks.TASKS[0].instruction, "true", "true"),
        tasks.TASKS[2],
    ]
    bench.spec(chosen, intent="comparison", routes={"strong": "@strong", "auto": "@thrifty"})
    for name in ("benchgate.yaml", "nightly.yaml"):
        shutil.copy(bench.path, here / name)

    def started(line):
        digest = plans.for_run(here / line.split()[-1], dry_run=False).digest
        result = cli(*shlex.split(line)[1:], stdin=digest[:6] + "\n")
        assert result.code == 0, (line, result.err)
        return bench.last.id

    lines = [line for line in documented.lines() if not matching(ELSEWHERE, line)]
    ran = {line.split()[-1]: started(line) for line in lines if line.startswith("benchgate run ")}
    harbor, quant = ran["benchgate.yaml"], ran["examples/quant.yaml"]
    for name in ("strong", "auto", "other", "2026-12-01__09-30-00"):
        job = bench.output / harbor / "jobs" / ("auto" if name == "auto" else "strong")
        shutil.copytree(job, here / "jobs" / name)
    shutil.copy(here / "jobs/strong/config.json", here / "job.yaml")
    (here / "logs").mkdir()
    for name, grade in (("big", "C"), ("small", "I")):
        inspect_logs.ended_log(here / f"logs/{name}.eval", [inspect_logs.sample(n, grade) for n in range(3)])
    (here / "trials.csv").write_text("problem,grade\nsums,1\npoems,0\n")
    assert cli("export", harbor, "--rollouts", "--output", "records.jsonl").code == 0
    data.write(synthetic.in_sample(1).followed_by(synthetic.holdout(1)), here / "exports")
    (here / "exports/IDX.csv").rename(here / "exports/SPY.csv")
    nightly = plans.for_run(here / "deployments/nightly.yaml", dry_run=False).digest

    failures = {}
    for line in (line for line in lines if not line.startswith("benchgate run ")):
        typed = re.sub(r"RUN|20261225-120000-3f9a1c", quant if " quant " in line else harbor, line)
        typed = re.sub(r"DIGEST|(?<=--revoke )\w+", nightly, typed).replace("2027-03-31", "2999-03-31")
        for written in here.glob(f"{harbor}.*"):
            written.unlink()
        if line.startswith("benchgate init"):
            (here / "benchgate.yaml").unlink()
        result = cli(*shlex.split(typed)[1:])
        shutil.copy(bench.path, here / "benchgate.yaml")
        code, said = matching(REFUSED, line) or (0, "")
        if result.code != code or said not in result.out + result.err:
            failures[line] = (result.code, result.err[-400:] or result.out[-400:])
    assert not failures, "\n".join(f"{line}: {failure}" for line, failure in failures.items())
    assert len(lines) > 35
