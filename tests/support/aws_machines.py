"""Containers that play the instances which moto only lists, and the servers that they may reach.

A container has no network. Sockets in a shared folder carry chosen loopback ports in and out, and a
connection goes in only while the instance's security group has a rule for its port.
Scripted in a container: `shutdown`, and on a sandbox `docker`, whose one service is the container itself.
"""

import base64
import gzip
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from moto.iam.models import iam_backends
from moto.sts.models import sts_backends

from benchgate.router.binary import PINNED
from benchgate.util import files
from support.aws import ACCOUNT, REGION
from support.aws_sockets import forward, stop

IMAGE = "benchgate-host:1"
HOST_PORT, SSH_PORT = 18443, 18022
ASSET = "bitrouter-x86_64-unknown-linux-gnu.tar.xz"

_FORWARDER = """#!{python}
import json, os, sys
sys.path[:0] = {path!r}
if sys.argv[1:] == ["--version"]:
    sys.exit(print("1.2.764.0"))
from support.aws_sockets import forward
if sys.argv[0].endswith("ssh"):
    _, port, *far = sys.argv[sys.argv.index("-L") + 1].split(":")
    far = (far[0], int(far[1]))
else:
    port, far = json.loads(sys.argv[5])["Parameters"]["localPortNumber"][0], None
forward(("127.0.0.1", int(port)), far or json.loads(os.environ[sys.argv[1]])["StreamUrl"])[1].join()
"""
_DOCKER = """#!/bin/bash
[ "$1" = compose ] || exit 0
shift; while [[ $1 == -* ]]; do shift 2; done
verb=$1; shift
case $verb in
  cp) exec sudo cp -a "${1#main:}" "${2#main:}";;
  exec)
    given=(); folder=/app
    while [[ $1 == -* ]]; do
      case $1 in -d) apart=1;; -w) folder=$2; shift;; -e) given+=("$2"); shift;; -u) shift;; esac; shift
    done
    shift; cd "$folder"
    [ "$apart" ] || exec sudo env "${given[@]}" "$@"
    sudo setsid env "${given[@]}" "$@" < /dev/null > /dev/null 2>&1 &
esac
"""


def script(path, text):
    files.write_text(path, text)
    path.chmod(0o755)


def forwarders(folder, *names):
    """Stand-ins for AWS's session plug-in and for `ssh -L`, which take the arguments of the real ones."""
    for name in names:
        script(folder / name, _FORWARDER.format(python=sys.executable, path=[str(Path(__file__).parents[1])]))
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


class Releases(ThreadingHTTPServer):
    """GitHub's answers about releases, their archive, and an echo of the caller's address."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    def __init__(self, folder, bro=None):
        super().__init__(("127.0.0.1", 0), partial(self.Handler, directory=folder))
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        with tarfile.open(folder / ASSET, "w", dereference=True) as tar:
            tar.add(bro or __file__, "bitrouter-x86_64-unknown-linux-gnu/bro")
        self.sha256 = files.file_digest(folder / ASSET)
        self.publish("latest")
        self.publish(f"tags/v{PINNED}")
        files.write_text(folder / "address", "203.0.113.7\n")
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def publish(self, path, version=PINNED, **asset):
        asset = {"name": ASSET, "browser_download_url": f"{self.url}/{ASSET}"} | (
            asset or {"digest": f"sha256:{self.sha256}"}
        )
        files.write_text(self.folder / path, json.dumps({"tag_name": f"v{version}", "assets": [asset]}))


class Machines:
    """With `shared` set, every host is played by the first one's container, which saves its start."""

    def __init__(self, moto, ports):
        self._moto, self._ports, self.shared = moto, [moto.port, *ports], False
        self._folder = Path(tempfile.mkdtemp(prefix="bg-", dir="/tmp"))
        self.runs_user_data = True
        self._listeners, self._inward, self.containers = [], {}, {}
        self.attach()

    def attach(self):
        moto = self._moto
        moto.on_launch, moto.on_terminate, moto.console = self._launch, self._terminate, self.console
        moto.stream = lambda given: str(self.folder(given["Target"]) / "in.sock")

    def folder(self, id):
        return self._folder / self.containers[id]

    def console(self, id):
        return self._docker("logs", self.containers[id])

    def exec(self, id, *command):
        return self._docker("exec", self.containers[id], *command)

    def _docker(self, *args):
        return subprocess.run(["docker", *map(str, args)], capture_output=True, text=True, check=True).stdout

    def _launch(self, instance, call):
        port = SSH_PORT if "KeyName" in call.given else HOST_PORT
        if self.shared and self.containers:
            self.containers[instance.id] = next(iter(self.containers.values()))
        else:
            self.containers[instance.id] = f"benchgate-test-{instance.id}"
            self._boot(instance, call, port)

        def admitted():
            groups = call.values("*SecurityGroupId.*")
            rules = [
                rule
                for id in groups
                for rule in self._moto.backend.get_security_group_from_id(id).ingress_rules
            ]
            return any(int(rule.from_port) == port for rule in rules)

        inward, addresses = (
            str(self.folder(instance.id) / "in.sock"),
            {instance.private_ip, instance.public_ip},
        )
        self._inward[instance.id] = [forward((ip, port), inward, admitted)[0] for ip in addresses - {None}]

    def _boot(self, instance, call, port):
        folder = self.folder(instance.id)
        script(folder / "bin/shutdown", '#!/bin/sh\necho "$@" >> /shared/shutdowns\n')
        script(folder / "bin/aws", f'#!/bin/sh\nexec /usr/bin/aws --endpoint-url {self._moto.url} "$@"\n')
        lines = ["cp /shared/bin/* /usr/local/bin/"]
        lines += [
            f"socat UNIX-LISTEN:/shared/in.sock,fork,mode=666 TCP:127.0.0.1:{port},nodelay 2> /dev/null &"
        ]
        for own in self._ports:
            self._listeners.append(forward(str(folder / f"{own}.sock"), ("127.0.0.1", own))[0])
            lines += [f"socat TCP-LISTEN:{own},bind=127.0.0.1,fork,nodelay UNIX-CONNECT:/shared/{own}.sock &"]
        user_data = base64.b64decode(call.given.get("UserData", ""))
        if port == HOST_PORT:
            script(folder / "user-data", gzip.decompress(user_data).decode())
            lines += ["sleep 0.5", "/shared/user-data"]
        else:
            script(folder / "bin/docker", _DOCKER)
            script(folder / "user-data", user_data.decode())
            lines += ["/shared/user-data"] if self.runs_user_data else []
            lines += [
                "useradd -m -s /bin/bash -p '*' ubuntu; mkdir -p /run/sshd /app ~ubuntu/.ssh",
                "echo 'ubuntu ALL=NOPASSWD: ALL' > /etc/sudoers.d/ubuntu",
                "echo 'Defaults !fqdn, !use_pty' >> /etc/sudoers.d/ubuntu",
                f"echo '{self.public_key}' > ~ubuntu/.ssh/authorized_keys",
                f"/usr/sbin/sshd -p {port} -o UsePAM=no -o KexAlgorithms=curve25519-sha256",
            ]
        script(folder / "start", "\n".join(["#!/bin/sh", *lines, "exec sleep 3600\n"]))
        env = [f"--env={name}={value}" for name, value in self._identity(call).items()]
        options = ["--detach", "--tty", "--init", "--network=none", "--hostname=localhost", "--pull=never"]
        name = f"--name={self.containers[instance.id]}"
        self._docker("run", *options, *env, name, f"--volume={folder}:/shared", IMAGE, "/shared/start")

    def _identity(self, call):
        """What the metadata service would give the instance: the keys of its role."""
        env = {"AWS_EC2_METADATA_DISABLED": "true"}
        for profile in call.values("IamInstanceProfile.Name"):
            [role] = iam_backends[ACCOUNT]["aws"].get_instance_profile(profile).roles
            keys = sts_backends[ACCOUNT]["aws"].assume_role(REGION, "instance", role.arn, None, 3600, None)
            env |= {"AWS_ACCESS_KEY_ID": keys.access_key_id, "AWS_SECRET_ACCESS_KEY": keys.secret_access_key}
            env |= {"AWS_SESSION_TOKEN": keys.session_token}
        return env

    def _terminate(self, id):
        for listener in self._inward.pop(id, []):
            stop(listener)
        if not self.shared and id in self.containers:
            subprocess.run(["docker", "rm", "--force", self.containers[id]], capture_output=True)

    def close(self):
        self.shared = False
        for id in self.containers:
            self._terminate(id)
        for listener in self._listeners:
            stop(listener)
        shutil.rmtree(self._folder, ignore_errors=True)
