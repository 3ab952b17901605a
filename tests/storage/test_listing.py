"""Listing a prefix: on a real S3 server, and on a scripted one for the keys and faults that it cannot give."""

import http.server
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from clipmill.errors import ConfigError, JobError
from clipmill.manifests.listing import VideoFolder
from clipmill.manifests.row import RawRow
from clipmill.settings.sources import SourceSettings, StoreSettings
from clipmill.storage import listing
from clipmill.storage.fetcher import Fetcher
from clipmill.storage.listing import list_store

VIDEOS = [f"v/{name}{number:04}.mp4" for name in "Aa" for number in range(1200)]


def test_a_prefix_lists_a_folder_or_else_the_keys_that_start_so(s3):
    urls = [s3.put(f"listed/{key}", b"x") for key in ("day/a #1.mp4", "day/deep/b.mp4", "day2/c.mp4")]
    settings = SourceSettings(stores={"s3": s3.store()})
    for prefix, expected in [("day", urls[:2]), ("day/", urls[:2]), ("da", urls), ("day/a", urls[:1]), ("none/", [])]:
        assert sorted(list_store(settings, f"s3://clips/listed/{prefix}")) == expected
    with pytest.raises(ConfigError, match="AccessDenied"):
        list(list_store(settings, "s3://private/"))
    rest = listing._raw_s3_keys(StoreSettings(**s3.store()), "clips", "listed", "listed/day/a #1.mp4", "")
    assert list(rest) == ["listed/day/deep/b.mp4", "listed/day2/c.mp4"]


@contextmanager
def scripted(keys, statuses=(), kind="s3"):
    """Lists the keys in pages of 1,000. Its first answers have these statuses."""
    statuses = iter(statuses)

    class Bucket(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
            after = (
                keys[int(query["continuation-token"])] if "continuation-token" in query else query.get("start-after")
            )
            page = [key for key in keys if key > (after or "")][:1000]
            encoded = "encoding-type" in query
            body = "<EncodingType>url</EncodingType>" * encoded + "".join(
                f"<Contents><Key>{quote(key) if encoded else key.replace(chr(13), '&#13;')}</Key><Size>1</Size>"
                "<LastModified>2025-01-01T00:00:00.000Z</LastModified></Contents>"
                for key in page
            )
            if page[-1] != keys[-1]:
                body += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{keys.index(page[-1])}"
                body += "</NextContinuationToken>"
            self.send_response(next(statuses, 200))
            self.end_headers()
            self.wfile.write(f"<ListBucketResult>{body}</ListBucketResult>".encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        store = {"endpoint": f"http://127.0.0.1:{server.server_port}", "anonymous": True, "kind": kind}
        yield SourceSettings(stores={"s3": store})
        server.shutdown()


@pytest.mark.parametrize("odd", ["v//x.txt", "v/Icon\r", "v/b/../c.mp4"])
def test_an_odd_key_is_listed_and_costs_no_other(odd):
    with scripted(keys := sorted([*VIDEOS, odd])) as settings:
        assert list(list_store(settings, "s3://clips/v/")) == [f"s3://clips/{key}" for key in keys]


async def test_a_video_with_an_odd_key_is_a_job_that_fails_by_name():
    with scripted(["v//x.mp4", "v//x.txt"]) as settings:
        [row] = VideoFolder("s3://clips/v/", settings, None, print).rows()
        with pytest.raises(JobError, match=r"'v//x\.mp4' .* rename it"):
            await Fetcher(settings, read_anything=False).peek("s3://clips/v//x.mp4")
    assert row == RawRow(1, {"url": "s3://clips/v//x.mp4"})


def test_a_store_that_cannot_be_listed_past_an_odd_key_names_it():
    with scripted(["v//x.txt"], kind="gcs") as settings, pytest.raises(ConfigError, match=r"the key 'v//x\.txt'"):
        list(list_store(settings, "s3://clips/v/"))


def test_a_listing_goes_on_after_a_busy_spell_but_not_for_ever(monkeypatch):
    with scripted(VIDEOS, [503, 503, 200, 503]) as settings:
        assert list(list_store(settings, "s3://clips/v/")) == [f"s3://clips/{key}" for key in VIDEOS]
    monkeypatch.setattr(listing, "_RETRY_SECONDS", 0.2)
    with scripted(VIDEOS, [503] * 99) as settings, pytest.raises(ConfigError, match="answered 503"):
        list(list_store(settings, "s3://clips/v/"))
