"""Open a run's session, make one call and close it: `python -m support.aws_driver FOLDER SETTLE_SECONDS`."""

import sys
from pathlib import Path

import httpx

from benchgate.aws.terms import AwsTerms
from benchgate.benchmark.terms import HarborTerms
from benchgate.harbor import ec2
from benchgate.infra.aws import cleanup, cloud, hosting, janitor, planning
from benchgate.runs import approval
from benchgate.runs.folder import Run
from benchgate.runs.plan import Plan
from benchgate.session.execution import Execution
from benchgate.session.live import Session


def launch_sandbox(client, plan, run_id):
    """An instance with the tags that a job config of this run gives Harbor."""
    options = ec2.tagged(HarborTerms.of(plan).cells[0].config, plan, run_id)["environment"]["kwargs"]
    tags = [{"Key": key, "Value": value} for key, value in options["tags"].items()]
    shape = {"ImageId": options["ami_id"], "SubnetId": options["subnet_id"], "MinCount": 1, "MaxCount": 1}
    shape["TagSpecifications"] = [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")]
    return client.run_instances(**shape)["Instances"][0]["InstanceId"]


if __name__ == "__main__":
    hosting.token_urlsafe = lambda _: "one token for the one container"
    hosting.POLL_SECONDS, cleanup.PAUSE_SECONDS = 0.4, 0.05
    cleanup.SETTLE_SECONDS, janitor.HARBOR_EXIT_SECONDS = float(sys.argv[2]), 0
    run = Run(Path(sys.argv[1]))
    plan = Plan.read(run.plan)
    granted = approval.claim(run, plan, flow_run="driven", approver="the test")
    execution = Execution(granted, planning.cloud_of(plan))
    session = Session(execution, HarborTerms.of(plan).routers, {"strong": "strong"})
    with session.serving(account := session.account("strong", "run", "chat"), "127.0.0.1") as port:
        token = account.token
        body = {"model": "@strong", "messages": [{"role": "user", "content": "hi"}]}
        headers = {"authorization": f"Bearer {token}"}
        httpx.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body, headers=headers, timeout=60)
    if boxes := AwsTerms.of(plan).sandboxes:  # as Harbor would, but with no trial
        client = cloud.session(boxes.asked.region, boxes.options["aws_profile"], None).client("ec2")
        client.terminate_instances(InstanceIds=[launch_sandbox(client, plan, run.id)])
    execution.close()
