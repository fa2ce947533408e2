"""Create the bucket and the Docker work pool of deployments/compose.yaml, and deploy the flows."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import boto3
from botocore.config import Config
from prefect_docker import DockerWorker

BUCKET = "benchgate"
CREDENTIALS = Path("/run/credentials/aws")


def create_bucket() -> None:
    s3 = boto3.client("s3", config=Config(retries={"mode": "standard", "max_attempts": 10}))
    with suppress(s3.exceptions.BucketAlreadyOwnedByYou, s3.exceptions.BucketAlreadyExists):
        s3.create_bucket(Bucket=BUCKET)


def write_credentials() -> None:
    """Give the jobs their key in a volume. Prefect would store a job's variables in clear."""
    CREDENTIALS.touch(mode=0o600)
    shutil.chown(CREDENTIALS, "benchgate")
    CREDENTIALS.write_text(
        "[default]\n"
        f"aws_access_key_id = {os.environ['AWS_ACCESS_KEY_ID']}\n"
        f"aws_secret_access_key = {os.environ['AWS_SECRET_ACCESS_KEY']}\n"
    )


def create_pool() -> None:
    defaults = {
        "image": os.environ.get("JOB_IMAGE", "benchgate-worker"),
        "image_pull_policy": "Never",
        "auto_remove": True,
        "network_mode": os.environ["JOB_NETWORK"],
        "privileged": True,  # only bubblewrap needs it, for `environment: local`
        "volumes": [f"{os.environ['JOB_CREDENTIALS']}:{CREDENTIALS.parent}:ro"],
        "env": {
            "AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"],
            "AWS_SHARED_CREDENTIALS_FILE": str(CREDENTIALS),
            "AWS_EC2_METADATA_DISABLED": "true",
            "PREFECT_UI_URL": os.environ["PREFECT_UI_URL"],
        },
    }
    template = DockerWorker.get_default_base_job_template()
    for name, value in defaults.items():
        template["variables"]["properties"][name]["default"] = value
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(template, file)
        file.flush()
        prefect(
            "work-pool",
            "create",
            "benchgate",
            "--type=docker",
            "--overwrite",
            f"--base-job-template={file.name}",
        )


def prefect(*arguments: str) -> None:
    subprocess.run(["prefect", "--no-prompt", *arguments], check=True)


if __name__ == "__main__":
    create_bucket()
    write_credentials()
    create_pool()
    prefect("deploy", "--all")
