"""Uploads to the real S3 server, through a loopback proxy that makes the faults."""

import http.client
import http.server
import json
import os
import re
import tempfile
import threading
import time
from pathlib import Path

import pytest

from clipmill.errors import ConfigError, StoreDown
from clipmill.settings.sources import SourceSettings
from clipmill.storage import output
from clipmill.storage.output import locate
from tests.support.campaigns import clipmill

SIZES = [1000, 9 << 20]  # one request, and several parts


class Proxy(http.server.BaseHTTPRequestHandler):
    """The server's `fault` gets each request, and may return a status and an error code to answer with."""

    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := self.server.fault(self):
            status, data = fault[0], f"<Error><Code>{fault[1]}</Code></Error>".encode()
            headers = {"Content-Length": len(data)}
        else:
            store = http.client.HTTPConnection("127.0.0.1", self.server.store_port)
            store.request(self.command, self.path, body, dict(self.headers))
            reply = store.getresponse()
            status, data = reply.status, reply.read()
            headers = {"Content-Length": len(data)} | dict(reply.getheaders())
            headers.pop("Transfer-Encoding", None)
            store.close()
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@pytest.fixture
def proxy(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.store_port, server.fault = s3.port, lambda _: None
        store = server.store = s3.store(access_key_id="admin", endpoint=f"http://127.0.0.1:{server.server_port}")
        server.url, server.settings = f"s3://clips/{tmp_path.name}/a.bin", SourceSettings(stores={"s3": store})
        server.file = locate(server.url, server.settings)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def on_put(*faults):
    left = [*faults]
    return lambda request: left.pop(0) if request.command == "PUT" and left else None


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("faults", [[(503, "SlowDown")] * 4, [(400, "RequestTimeout")] * 3])
def test_an_upload_outlasts_a_passing_fault(proxy, size, faults):
    proxy.fault = on_put(*faults)
    proxy.file.write_bytes(content := os.urandom(size))
    assert proxy.file.read_bytes() == content


def test_an_upload_may_take_longer_than_a_silent_read(proxy, monkeypatch):
    monkeypatch.setattr(output, "STALL_SECONDS", 1)
    monkeypatch.setattr(output, "_UPLOAD_RETRY_SECONDS", 0.1)
    proxy.fault = lambda request: time.sleep(1.5)
    proxy.file.write_bytes(content := os.urandom(7 << 20))
    with pytest.raises(StoreDown, match=r"timed ?out"):
        locate(proxy.url, proxy.settings, retrying=False).check_writable()
    proxy.fault = lambda _: None
    assert proxy.file.read_bytes() == content


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("fault", "kind"),
    [((503, "SlowDown"), StoreDown), ((400, "RequestTimeout"), StoreDown), ((403, "ExpiredToken"), ConfigError)],
)
def test_a_finished_file_that_cannot_be_uploaded_is_kept(proxy, monkeypatch, size, fault, kind):
    monkeypatch.setattr(output, "_UPLOAD_RETRY_SECONDS", 0.1)
    proxy.fault = on_put(*[fault] * 99)
    with pytest.raises(kind, match=fault[1]) as caught, proxy.file.writing() as path:
        path.write_bytes(content := os.urandom(size))
    assert Path(re.search("kept as (.*)", str(caught.value))[1]).read_bytes() == content
    assert not proxy.file.is_file()


def test_export_says_where_the_file_is_that_it_could_not_upload(proxy, tmp_path):
    sink = Path(__file__).parents[1] / "samples" / "sink-v1"
    clipmill(None, "export", on_disk := tmp_path / "labels.jsonl", "--from", sink)
    proxy.fault = lambda request: (403, "ExpiredToken") if request.path.endswith(".jsonl") else None
    store = f"sources.stores.s3={json.dumps(proxy.store)}"
    with pytest.raises(ConfigError, match="ExpiredToken") as caught:
        clipmill(None, "export", "s3://clips/labels.jsonl", "--from", sink, "--set", store)
    assert Path(re.search("kept as (.*)", str(caught.value))[1]).read_bytes() == on_disk.read_bytes() != b""


def test_a_caller_that_tries_again_by_itself_leaves_no_files_behind(proxy, tmp_path):
    proxy.fault = on_put(*[(503, "SlowDown")] * 99)
    with pytest.raises(StoreDown), locate(proxy.url, proxy.settings, retrying=False).writing() as path:
        path.write_bytes(b"a")
    assert not [*tmp_path.iterdir()]


def test_a_file_is_deleted_in_a_store_without_bulk_deletes(proxy):
    proxy.file.write_bytes(b"a")
    proxy.fault = lambda request: (400, "InvalidDigest") if "?delete" in request.path else None
    proxy.file.delete()
    assert not proxy.file.is_file()


@pytest.mark.parametrize("fault", [(503, "SlowDown"), (409, "ConditionalRequestConflict"), (400, "RequestTimeout")])
def test_a_create_that_fails_never_becomes_a_plain_write(proxy, fault):
    proxy.fault = lambda request: fault if "If-None-Match" in request.headers else None
    with pytest.raises(StoreDown):
        locate(proxy.url, proxy.settings, retrying=False).create(b"a")
    assert not proxy.file.is_file()


@pytest.mark.parametrize("status", [400, 501])
def test_a_store_without_conditional_writes_still_creates(proxy, status):
    proxy.fault = lambda request: (status, "NotImplemented") if "If-None-Match" in request.headers else None
    file = locate(proxy.url, proxy.settings, retrying=False)
    file.create(b"first")
    file.create(b"second")
    assert file.read_bytes() == b"first"
