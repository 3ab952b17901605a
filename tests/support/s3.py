"""A real S3 server that checks signatures: SeaweedFS, on loopback."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack
from datetime import timedelta

import httpx
import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

KEY_ID, SECRET = "test-key-id", "test-secret-key"
DOMAIN = "s3.test"
_SERVICES = ("master", "volume", "filer", "s3")


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3Server:
    """It has the buckets `clips` and `private`. The keys in `store()` may read only the first."""

    def __init__(self, weed, folder):
        self._folder = folder
        names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self.port = ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._filer = f"http://127.0.0.1:{ports['filer.port']}"
        identities = [
            {"name": name, "credentials": [{"accessKey": key_id, "secretKey": SECRET}], "actions": actions}
            for name, key_id, actions in [
                ("admin", "admin", ["Admin", "Read", "Write", "List"]),
                ("worker", KEY_ID, ["Read:clips", "List:clips"]),
            ]
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        self._command = [
            weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1",
            "-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=500ms",
            "-master.volumeSizeLimitMB=256", "-volume.max=32", "-s3.port.iceberg=0",
            f"-s3.config={folder / 's3.json'}", f"-s3.domainName={DOMAIN}",
            *(f"-{name}={port}" for name, port in ports.items()),
        ]  # fmt: skip

    def __enter__(self):
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while True:
            try:
                for bucket in ("clips", "private"):
                    httpx.post(f"{self._filer}/buckets/{bucket}/", trust_env=False)
                    self.put("probe", b"probe", bucket)
                return self
            except (httpx.TransportError, BaseError, OSError):
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self.__exit__()
                    raise RuntimeError((self._folder / "log").read_text()[-3000:]) from None
                time.sleep(0.2)

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _client(self, bucket):
        return S3Store(
            bucket, endpoint=self.endpoint, access_key_id="admin", secret_access_key=SECRET,
            client_options={"allow_http": True}, retry_config={"max_retries": 0},
        )  # fmt: skip

    def put(self, key, data, bucket="clips"):
        """Store bytes or a Path's content, and return the URL for a job."""
        self._client(bucket).put(key, data, use_multipart=False)
        return f"s3://{bucket}/{key}"

    def presign(self, key, seconds=600):
        return obstore.sign(self._client("clips"), "GET", key, timedelta(seconds=seconds))

    def store(self, **changes):
        """The fields of one entry of `sources.stores`."""
        return {"endpoint": self.endpoint, "access_key_id": KEY_ID, "secret_access_key": SECRET} | changes
