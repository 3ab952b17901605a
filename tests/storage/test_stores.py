"""Object stores, against a real S3 server that checks signatures."""

import json

import pytest
from pydantic import ValidationError

from clipmill.clip import Span
from clipmill.doctor.finding import Level
from clipmill.doctor.sources import check_store
from clipmill.errors import Code, StoreDown
from clipmill.settings.sources import SourceSettings, StoreSettings
from clipmill.storage.stores import probe_store
from tests.support.decoding import InProcess, ffmpeg, numbers
from tests.support.s3 import DOMAIN, KEY_ID, SECRET
from tests.support.videos import Take, write_video
from tests.support.web import WebServer, refuses


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("stores") / "a.mp4").read_bytes()


@pytest.mark.parametrize("key", ["a.mp4", "深/机器人 #1?.mp4", "100%.mp4", "a%20b+c&d=e.mp4"])
def test_a_key_is_taken_as_it_stands(s3, data, key):
    assert numbers(InProcess(stores={"s3": s3.store()}).sample(s3.put(key, data))) == (0, 10, 19, 29)


def test_stores_stand_side_by_side_each_with_its_own_keys(s3, data, monkeypatch):
    s3.put("a.mp4", data)
    s3.put("a.mp4", data, "private")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "meant-for-another-store")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{s3.endpoint}/meant-for-another-store")
    stores = {
        "s3": s3.store(),
        "tencent": s3.store(scheme="cos", access_key_id="admin", region="ap-beijing"),
        "archive": s3.store(scheme="s3", access_key_id="admin", buckets=["private"]),
        "tos": s3.store(buckets=["private"]),
    }
    decoder = InProcess(stores=stores)
    for url in ("s3://clips/a.mp4", "cos://private/a.mp4", "s3://private/a.mp4"):
        assert decoder.sample(url).end_frame == 29
    assert decoder.refusal("tos://private/a.mp4").code is Code.SOURCE_DENIED
    assert decoder.refusal("tos://clips/a.mp4").code is Code.SOURCE_FORBIDDEN
    assert decoder.refusal("gs://clips/a.mp4").code is Code.SOURCE_FORBIDDEN


def test_virtual_addressing_signs_for_the_buckets_own_host(s3, data, monkeypatch):
    url = s3.put("a.mp4", data)
    monkeypatch.setenv("http_proxy", s3.endpoint)  # so that the name needs no DNS
    store = s3.store(endpoint=f"http://{DOMAIN}:{s3.port}", addressing="virtual")
    assert InProcess(stores={"s3": store}).sample(url).end_frame == 29


def test_a_presigned_url_of_a_configured_store_is_allowed_and_checked(s3, data):
    s3.put("机器人 1.mp4", data)
    url, decoder = s3.presign("机器人 1.mp4"), InProcess(stores={"s3": s3.store()})
    assert decoder.sample(url).end_frame == 29
    assert decoder.refusal(url.replace("X-Amz-Expires=600", "X-Amz-Expires=601")).code is Code.SOURCE_DENIED
    assert InProcess(stores={}).refusal(url).code is Code.SOURCE_FORBIDDEN


def test_what_a_healthy_store_refuses_is_the_jobs_fault(s3):
    decoder = InProcess(stores={"s3": s3.store(), "admin": s3.store(access_key_id="admin", probe="clips/probe")})
    assert decoder.refusal("s3://private/probe").code is Code.SOURCE_DENIED
    assert "empty" in decoder.refusal(s3.put("empty.mp4", b"")).message
    for place in ("clips/absent.mp4", "absent/a.mp4", "clips", "clips/../private/probe", "a@b/c", "clips//probe"):
        assert decoder.refusal(f"admin://{place}").code is Code.SOURCE_NOT_FOUND, place


def test_a_store_that_fails_its_probe_is_no_jobs_fault(s3, data):
    url = s3.put("a.mp4", data)
    with WebServer() as closed:
        pass
    probe_store("s3", StoreSettings(**s3.store()))
    for store, reason in [
        (s3.store(secret_access_key="wrong"), "SignatureDoesNotMatch"),
        (s3.store(access_key_id="unknown"), "InvalidAccessKeyId"),
        (s3.store(endpoint=closed.url), "no usable answer"),
        ({"endpoint": s3.endpoint, "anonymous": True, "probe": "clips/probe"}, "AccessDenied"),
        ({"endpoint": s3.endpoint}, "no credentials"),
    ]:
        with pytest.raises(StoreDown, match=reason) as caught:
            InProcess(stores={"s3": store}).sample(url)
        assert KEY_ID not in str(caught.value) and SECRET not in str(caught.value)
        with pytest.raises(StoreDown, match=reason):
            probe_store("s3", StoreSettings(**store))


def test_one_failing_object_does_not_make_the_store_look_down(s3, web):
    web.route("/clips/a.mp4", lambda request: request.answer(503))
    decoder = InProcess(stores={"s3": s3.store(endpoint=web.url)})
    assert decoder.refusal("s3://clips/a.mp4").code is Code.SOURCE_UNAVAILABLE


def test_a_stores_redirect_obeys_the_address_rules(web, data):
    stores = {"s3": {"endpoint": web.url, "anonymous": True}}
    with WebServer() as other:
        web.route("/clips/a.mp4", refuses(307, headers={"Location": other.file("/a.mp4", data)}))
        assert InProcess(stores=stores).refusal("s3://clips/a.mp4").code is Code.SOURCE_FORBIDDEN
        assert not other.requests
        assert InProcess(stores=stores, allowed_networks=["127.0.0.1/32"]).sample("s3://clips/a.mp4").end_frame == 29


@pytest.mark.parametrize("kind", ["s3", "azure"])
@pytest.mark.parametrize(
    ("status", "word", "level"),
    [(404, "NoSuchKey", Level.OK), (403, "AccessDenied", Level.WARNING), (404, "NoSuchBucket", Level.DOWN),
     (301, "", Level.DOWN), (400, "AuthorizationHeaderMalformed", Level.DOWN), (401, "", Level.DOWN),
     (403, "SecurityTokenExpired", Level.DOWN), (403, "SecondLevelDomainForbidden", Level.DOWN)],
)  # fmt: skip
def test_doctor_passes_only_a_store_that_can_work(web, kind, status, word, level):
    web.otherwise = refuses(status, word)
    store = StoreSettings(kind=kind, endpoint=web.url, access_key_id="me", secret_access_key="a2V5", buckets=["clips"])
    assert [finding.level for finding in check_store("mine", store)] == [level]


@pytest.mark.parametrize("status", [403, 404])
def test_a_failed_look_up_of_the_role_is_no_jobs_fault(web, tmp_path, monkeypatch, status):
    (tmp_path / "token").write_text("token")
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", web.url)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", web.route("/role", refuses(status, "AccessDenied")))
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
    with pytest.raises(StoreDown, match=f"role or token got {status}"):
        InProcess(stores={"s3": {"endpoint": web.url}}).sample("s3://clips/a.mp4")


def test_an_overwritten_object_is_read_anew(s3, data, tmp_path):
    decoder = InProcess(stores={"s3": s3.store()})
    first = decoder.sample(s3.put("again.mp4", data))
    assert decoder.sample("s3://clips/again.mp4").key == first.key
    second = decoder.sample(s3.put("again.mp4", write_video(tmp_path / "b.mp4", first=100)))
    assert (second.key != first.key, numbers(second)[0]) == (True, 100)


def test_ten_seconds_from_the_middle_of_90_megabytes_read_under_15(s3, tmp_path):
    constant_rate = ["-b:v", "6M", "-minrate", "6M", "-maxrate", "6M", "-bufsize", "200k", "-nal-hrd", "cbr"]
    source = ["-f", "lavfi", "-i", "testsrc2=size=64x64:rate=30:duration=120"]
    ffmpeg(*source, "-preset", "veryfast", "-g", 250, "-sc_threshold", 0, *constant_rate, tmp_path / "long.ts")
    ffmpeg("-i", tmp_path / "long.ts", "-c", "copy", tmp_path / "long.mp4")
    assert (tmp_path / "long.mp4").stat().st_size > 89e6
    url = s3.put("long.mp4", tmp_path / "long.mp4")
    for start in (1750, 1800, 1999):  # at a keyframe, after one, and as far after one as can be
        decoder = InProcess(stores={"s3": s3.store()})
        assert decoder.sample(url, Span(start, start + 299), Take(20)).indices[0] == start
        print(start, decoder.meter.bytes)
        assert decoder.meter.bytes < 15e6


@pytest.mark.parametrize(
    ("store", "path", "signed"),
    [
        ({"kind": "azure", "access_key_id": "me", "secret_access_key": "a2V5"}, "a.mp4", True),
        ({"kind": "gcs", "secret_access_key": json.dumps(
            {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}), "anonymous": True},
         "a%2Emp4", False),
    ],
)  # fmt: skip
def test_azure_and_gcs_are_read_in_ranges(web, data, store, path, signed):
    web.file(f"/clips/{path}", data)
    assert InProcess(stores={"cloud": store | {"endpoint": web.url}}).sample("cloud://clips/a.mp4").end_frame == 29
    assert web.requests[0][1].get("Authorization", "").startswith("SharedKey me:") is signed


@pytest.mark.parametrize(
    ("stores", "reason"),
    [
        ({"a": {"scheme": "s3"}, "s3": {}}, "both serve s3://"),
        ({"https": {}}, "cannot have the scheme"),
        ({"s3": {"endpoint": "minio:9000"}}, "https://host"),
        ({"s3": {"endpoint": "http://me:secret@minio"}}, "no credentials"),
        ({"s3": {"access_key_id": "me"}}, "both access_key_id and"),
    ],
)
def test_settings_that_cannot_work_are_refused(stores, reason):
    with pytest.raises(ValidationError, match=reason):
        SourceSettings(stores=stores)
