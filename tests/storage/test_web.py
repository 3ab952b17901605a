"""HTTP, against loopback servers only."""

import socket
import ssl
import subprocess

import numpy as np
import pytest

from clipmill.clip import Span
from clipmill.errors import Code
from tests.support.decoding import InProcess, numbers
from tests.support.programs import need
from tests.support.videos import numbered_frame, write_video
from tests.support.web import WebServer


def noisy(number, width, height):
    rgb = numbered_frame(number, width, height)
    rgb[height // 2 :] = np.random.default_rng(number).integers(0, 255, rgb[height // 2 :].shape)
    return rgb


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    options = {"qp": "1", "g": "20", "preset": "ultrafast"}
    path = tmp_path_factory.mktemp("web") / "a.mp4"
    return write_video(path, 200, width=128, height=128, paint=noisy, options=options).read_bytes()


def worker(**more):
    return InProcess(allowed_networks=["127.0.0.1/32"], **{"short_file_bytes": 0} | more)


def redirect(to):
    return lambda request: request.answer(302, headers={"Location": to})


@pytest.mark.parametrize("manner", [{}, {"ranges": False}, {"most": 50_000}, {"etag": False}])
def test_any_server_gives_the_same_frames(web, data, manner):
    clip = worker().sample(web.file("/a.mp4", data, **manner), Span(100, 119))
    assert numbers(clip) == clip.indices == (100, 106, 113, 119)
    assert web.bytes_sent < len(data) / 2 or manner == {"ranges": False}


def test_a_key_is_kept_only_while_the_server_vouches_for_the_content(web, data):
    tagged, untagged = web.file("/a.mp4", data), web.file("/b.mp4", data, etag=False)
    keys = [
        worker().sample(url, Span(0, 9)).key for url in (tagged, f"{tagged}?X-Amz-Signature=new", untagged, untagged)
    ]
    web.file("/a.mp4", data + b"\0\0\0\x08free")
    assert keys[0] == keys[1]
    assert len({*keys, worker().sample(tagged, Span(0, 9)).key}) == 4


def test_loopback_is_not_reached_unless_allowed_under_any_spelling(web, data):
    url = web.file("/a.mp4", data)
    for host in ("127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]"):
        assert InProcess(allowed_networks=[]).refusal(url.replace("127.0.0.1", host)).code is Code.SOURCE_FORBIDDEN
    assert not web.requests


def test_a_redirect_obeys_the_same_rule_and_carries_no_password_away(web, data, tmp_path):
    with WebServer("127.0.0.2") as other:
        url = web.route("/away", redirect(other.file("/a.mp4", data))).replace("://", "://me:secret@")
        assert worker().refusal(url).code is Code.SOURCE_FORBIDDEN
        assert not other.requests
        assert InProcess(allowed_networks=["127.0.0.0/30"]).sample(url, Span(0, 9)).end_frame == 9
    assert web.requests[-1][1]["Authorization"] == "Basic bWU6c2VjcmV0"
    assert not any("Authorization" in headers for _, headers in other.requests)
    to_file = web.route("/file", redirect(write_video(tmp_path / "a.mp4").as_uri()))
    assert worker(local_roots=[tmp_path]).refusal(to_file).code is Code.SOURCE_FORBIDDEN
    assert "redirects more than" in worker().refusal(web.route("/loop", redirect("/loop"))).message


def test_the_address_that_was_checked_is_the_one_connected_to(web, data, monkeypatch):
    resolve, answers = socket.getaddrinfo, iter(["127.0.0.1"])

    def fickle(host, *rest, **named):
        return resolve(next(answers, "127.0.0.2") if host == "videos.test" else host, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", fickle)
    error = worker().refusal(web.file("/a.mp4", data).replace("127.0.0.1", "videos.test"))
    assert error.code is Code.SOURCE_FORBIDDEN
    assert [headers["Host"] for _, headers in web.requests] == [f"videos.test:{web.server_port}"]


@pytest.mark.parametrize(
    ("status", "code"),
    [(401, "source_denied"), (403, "source_denied"), (404, "source_not_found"), (410, "source_not_found"),
     (429, "source_unavailable"), (503, "source_unavailable")],
)  # fmt: skip
def test_a_status_says_whose_fault_it_is_and_no_credential_is_quoted(web, status, code):
    url = web.route("/a.mp4", lambda request: request.answer(status, request.path.encode()))
    error = worker().refusal(url.replace("://", "://me:secret@") + "?X-Amz-Signature=secret")
    assert (error.code, str(status) in error.message, "secret" in error.message) == (code, True, False)


@pytest.mark.parametrize("good_requests", [0, 1, 2])
@pytest.mark.parametrize("fault", ["drops", "changes"])
def test_a_connection_that_drops_or_a_file_that_changes_is_no_bad_video(web, data, fault, good_requests):
    def respond(request):
        if len(web.requests) <= good_requests:
            request.send_file(data)
        elif fault == "changes":
            request.send_file(data + bytes(len(web.requests)))
        else:
            request.answer(200, data[:1000], {"Content-Length": len(data), "Connection": "close"})

    assert worker().refusal(web.route("/a.mp4", respond), Span(100, 119)).code is Code.SOURCE_UNAVAILABLE


def test_a_closed_port_an_empty_file_an_error_page_and_a_broken_url(web):
    with WebServer() as closed:
        pass
    assert worker().refusal(closed.url).code is Code.SOURCE_UNAVAILABLE
    assert "empty" in worker().refusal(web.file("/empty.mp4", b"")).message
    assert "HTML" in worker().refusal(web.file("/page.mp4", b"<html>Sign in</html>", ranges=False)).message
    for url in ("http://", "http://[broken/a.mp4", "http://127.0.0.1:99999/a.mp4", "http://127.0.0.1:port/"):
        assert worker().refusal(url).code is Code.SOURCE_NOT_FOUND, url


@pytest.mark.parametrize("ranges", [True, False])
def test_fetching_stops_at_the_limit(web, data, ranges):
    error = worker(max_read_bytes=len(data) // 2).refusal(web.file("/a.mp4", data, ranges=ranges))
    assert (error.code, "sources.max_read_bytes" in error.message) == (Code.VIDEO_TOO_LARGE, True)


def test_a_certificate_must_be_trusted_and_be_for_the_urls_name(data, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    command = [need("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run([*command, *subject], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with WebServer(tls=tls) as server:
        by_address = server.file("/a.mp4", data)
        by_name = by_address.replace("127.0.0.1", "localhost")
        assert "CERTIFICATE_VERIFY_FAILED" in worker().refusal(by_name).message
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        trusting = worker()
        assert trusting.sample(by_name, Span(0, 9)).end_frame == 9
        assert "CERTIFICATE_VERIFY_FAILED" in trusting.refusal(by_address).message
