"""The way from this machine to the host's port: SSM port forwarding, a bastion, or the network itself."""

import json
import os
from contextlib import suppress

from botocore.exceptions import BotoCoreError, ClientError

from benchgate.aws.policies import PORT_FORWARDING
from benchgate.errors import BenchgateError
from benchgate.infra.aws.cloud import Cloud, ignoring
from benchgate.runs.folder import Run
from benchgate.spec.aws import Aws
from benchgate.util import files, processes, secrets
from benchgate.util.files import Json

PLUGIN = "session-manager-plugin"
_SESSION_VARIABLE = "AWS_SSM_START_SESSION_RESPONSE"
"""The plug-in reads its session from this variable, so that the token is in no process list."""


class Tunnel:
    def __init__(self, cloud: Cloud, run: Run, spec: Aws, instance: Json, hold: list[int]) -> None:
        self._cloud, self._asked, self._instance, self._hold = cloud, spec, instance, hold
        self._log = run.log("aws-tunnel")
        self._child: processes.Child | None = None
        self._session: str | None = None
        self.address = ("127.0.0.1", processes.free_port())
        if spec.access in ("vpn", "public"):
            name = "PublicIpAddress" if spec.access == "public" else "PrivateIpAddress"
            if not instance.get(name):
                raise BenchgateError(f"The host {instance['InstanceId']} has no address for `{spec.access}`.")
            self.address = (instance[name], spec.port)

    def keep_open(self) -> None:
        """Start the forwarder if it is not running. It keeps its port, so those who use it need not know."""
        if self._asked.access not in ("ssm", "bastion") or (self._child and self._child.poll() is None):
            return
        self.close()
        with ignoring("TargetNotConnected"):  # its agent has not registered yet
            command, env = self._by_ssm() if self._asked.access == "ssm" else self._by_bastion()
            self._child = processes.Child(command, env=env, log=self._log, grace=3, hold=self._hold)

    def complaint(self) -> str:
        if self._log.exists():
            return f" The tunnel said: {processes.output_tail(files.tail(self._log))}"
        return " Its SSM agent has not connected." if self._asked.access == "ssm" else ""

    def close(self) -> None:
        if self._child:
            self._child.stop()
        if self._session:
            with suppress(BotoCoreError, ClientError):  # the plug-in ends it too, and so does idleness
                self._cloud.client("ssm").terminate_session(SessionId=self._session)
        self._child = self._session = None

    def _by_ssm(self) -> tuple[list[str], dict[str, str]]:
        ssm = self._cloud.client("ssm")
        request = {
            "Target": self._instance["InstanceId"],
            "DocumentName": PORT_FORWARDING,
            "Parameters": {"portNumber": [str(self._asked.port)], "localPortNumber": [str(self.address[1])]},
        }
        answer = ssm.start_session(**request)
        self._session = answer["SessionId"]
        secrets.remember(answer["TokenValue"])
        keys = self._cloud.session.get_credentials().get_frozen_credentials()
        session = {key: answer[key] for key in ("SessionId", "TokenValue", "StreamUrl")}
        env = {
            _SESSION_VARIABLE: json.dumps(session),
            "AWS_ACCESS_KEY_ID": keys.access_key,
            "AWS_SECRET_ACCESS_KEY": secrets.remember(keys.secret_key),
        } | ({"AWS_SESSION_TOKEN": secrets.remember(keys.token)} if keys.token else {})
        arguments = [self._cloud.region, "StartSession", "", json.dumps(request), ssm.meta.endpoint_url]
        return [PLUGIN, _SESSION_VARIABLE, *arguments], env

    def _by_bastion(self) -> tuple[list[str], dict[str, str]]:
        forward = f"127.0.0.1:{self.address[1]}:{self._instance['PrivateIpAddress']}:{self._asked.port}"
        options = ("BatchMode=yes", "ExitOnForwardFailure=yes", "ServerAliveInterval=15", "ControlPath=none")
        command = ["ssh", "-N", *(f"-o{option}" for option in options), "-L", forward]
        agent = {name: os.environ[name] for name in ("SSH_AUTH_SOCK",) if name in os.environ}
        return [*command, "--", str(self._asked.bastion)], agent
