import hashlib
import json

import pytest
import structlog

from clipmill import Job, redact
from clipmill.logs import configure_logs
from clipmill.redact import hide_parameters, redact_text, redact_url


@pytest.mark.parametrize(
    ("url", "redacted"),
    [
        ("https://me:p@ss@host:8/a.mp4", "https://host:8/a.mp4"),
        ("https://h/a?X-Amz-Credential=k&versionId=3&X-Amz-Signature=s", "https://h/a?versionId=3"),
        ("https://h/a?AWSAccessKeyId=k&Expires=1&Signature=s", "https://h/a"),
        ("https://h/a?q-sign-algorithm=sha1&q-ak=k&q-signature=s&x-cos-security-token=t", "https://h/a"),
        ("https://h/a?X-Tos-Credential=k&X-Tos-Signature=s#t=3", "https://h/a#t=3"),
        ("https://h/a?X-Goog-Credential=k&X-Goog-Signature=s", "https://h/a"),
        ("https://h/a?sv=2022&sp=r&se=2030&sig=s&snapshot=1", "https://h/a?snapshot=1"),
        ("s3://AKIA:ab/c#d?e@bucket/a@b.mp4", "s3://bucket/a@b.mp4"),
        ("https://h/a?v=1&amp;X-Amz-Signature=s", "https://h/a?v=1"),
        ("cdn.example/a.mp4?X-Amz-Credential=k&X-Amz-Signature=s", "cdn.example/a.mp4"),
        ("https://h/a?X%2DAmz%2DSignature=s", "https://h/a"),
    ],
)
def test_credentials_go(url, redacted):
    assert redact_url(url) == redacted
    assert redact_text(f"cannot read {url}: gone") == f"cannot read {redacted}: gone"


@pytest.mark.parametrize(
    "url",
    [
        "/data/cosmos/a@b?sig=1.mp4",
        "s3://clips/me@home/视频 #1.mp4",
        "https://h/watch?v=1&st=30",
        "file:///a%20b",
        "http://h:80/a@b",
        "http://[::1]:80/a@b",
        "file:///C:/a@b",
    ],
)
def test_all_else_stays(url):
    assert redact_url(url) == url


@pytest.mark.parametrize("name", ["auth_key", "Authorization", "hdnts", "__token__", "temp_url_sig", "api_key", "Mine"])
def test_other_secrets_are_hidden_and_still_part_of_the_released_id(name, monkeypatch):
    monkeypatch.setattr(redact, "_hidden", set(redact._hidden))
    hide_parameters(["MINE"])
    url = f"https://h/a?v=1&{name}=exp=1~hmac=hush"
    assert (redact_url(url), redact_text(f"see {url}.")) == ("https://h/a?v=1", "see https://h/a?v=1.")
    assert Job(url=url).id == hashlib.sha256(f'["{url}",null,null,null,null,null]'.encode()).hexdigest()[:32]


def test_logs_are_json_with_the_job_id_and_no_credentials(capsys):
    configure_logs("info", "json")
    with structlog.contextvars.bound_contextvars(job_id="a-1"):
        error = OSError("https://me:hunter2@h/a")
        structlog.get_logger().error("failed", url="https://h/a?Signature=hunter2", exc_info=error, cause=[error])
    line = capsys.readouterr().err
    assert "hunter2" not in line
    assert json.loads(line)["job_id"] == "a-1"
