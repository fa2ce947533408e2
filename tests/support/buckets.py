"""A real SeaweedFS on loopback, and a link to it that a test can cut."""

import json
import shutil
import socket
import tempfile
import threading
import uuid
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from benchgate.util import files, processes

KEY_ID = "benchgate-tests"
SECRET = "planted-store-secret-0123456789"


class Server:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}),
        )

    def takes_writes(self):
        with suppress(BotoCoreError, ClientError):
            self.client.create_bucket(Bucket="team")
        with suppress(BotoCoreError, ClientError):
            return self.client.put_object(Bucket="team", Key="ready", Body=b"ready")
        return False

    def new_output(self):
        return f"s3://team/{uuid.uuid4().hex[:8]}/runs"

    def keys(self, url):
        prefix = url.removeprefix("s3://team/") + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="team", Prefix=prefix)
        return [item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", [])]

    def read(self, url):
        return self.client.get_object(Bucket="team", Key=url.removeprefix("s3://team/"))["Body"].read()


def settings(endpoint):
    """The variables of a machine that reaches the server at this address, and has no other AWS identity."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    }


@contextmanager
def running():
    program = shutil.which("weed") or files.cache() / "tools/seaweedfs/bin/weed"
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
        identity = {
            "name": "tests",
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {
            f"{part}.port{kind}": processes.free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        command = [
            *(program, "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=40", "-volume.preStopSeconds=0"),
            "-master.electionTimeout=1s",
            *(f"-{option}={port}" for option, port in ports.items()),
        ]
        child = processes.Child(command, env={}, log=folder / "log", grace=0)
        try:
            server = Server(ports["s3.port"])
            assert child.wait_until(server.takes_writes, 120), child.output_tail()
            yield server
        finally:
            child.stop()


class Link(ThreadingHTTPServer):
    """Stands before the server. `fault(method, path)` may say "request" or "reply", which is then lost."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target = server.port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda method, path: None
        self.seen = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *args):
        self.shutdown()
        super().__exit__(*args)

    def handle_error(self, request, address):
        """A worker that is killed leaves its connections open."""

    def cut(self):
        self.fault = lambda method, path: "request"

    def mend(self):
        self.fault = lambda method, path: None

    def downloads(self):
        return [path for method, path in self.seen if method == "GET" and "?" not in path]


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _forward(self):
        link = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = link.fault(self.command, self.path)
        if fault != "request":
            link.seen.append((self.command, self.path))
            upstream = HTTPConnection("127.0.0.1", link.target, timeout=60)
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            data = reply.read()
            upstream.close()
        if fault:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_DELETE = _forward

    def log_message(self, *args):
        pass
