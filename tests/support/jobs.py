"""Harbor job folders, written by hand."""

import json


def trial(job, task, reward, *, error=None, cost=None, attempt=0, **more):
    folder = job / f"t{len(list(job.glob('*/')))}__{attempt}"
    folder.mkdir(parents=True)
    result = {
        "task_name": task,
        "trial_name": folder.name,
        "task_checksum": f"sum-{task}",
        "agent_info": {"name": "agent", "version": "1"},
        "agent_result": {"cost_usd": cost},
        "verifier_result": None
        if reward is None
        else {"rewards": reward if isinstance(reward, dict) else {"reward": reward}},
        "exception_info": error and {"exception_type": error, "exception_message": "it broke"},
    } | more
    (folder / "result.json").write_text(json.dumps(result))
    return folder


def job(folder, rewards, *, cost=None, planned=None, **summary):
    """`rewards` is a list, or a mapping from task names."""
    named = (
        rewards if isinstance(rewards, dict) else {f"task-{n}": reward for n, reward in enumerate(rewards)}
    )
    folder.mkdir(parents=True)
    for n, (task, reward) in enumerate(named.items()):
        trial(folder, task, reward, cost=cost and cost * (1 + n % 3))
    (folder / "result.json").write_text(json.dumps({"n_total_trials": planned or len(named), **summary}))
    return folder
