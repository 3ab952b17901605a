import base64
import io

import numpy as np
import pytest
from PIL import Image

from clipmill.quality.report.thumbnails import strips_for
from clipmill.schema.result import Result
from clipmill.settings import Settings
from tests.support.campaigns import clipmill, publish_results, result
from tests.support.videos import number_of, write_video

SOURCE = {"topic": "clipmill.jobs", "partition": 0, "offset": 0}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("videos") / "a.mp4", 60)


def seen(url, indices=(15, 25, 35, 45), source=None):
    fields = result("a", url=str(url), start_frame=10, end_frame=49)
    frames = {"indices": list(indices), "seconds": [(index - 10) / 30 for index in indices], "width": 64, "height": 64}
    fields["details"] |= {"frames": frames, "source": source}
    return fields


async def strips(*results, from_file=True, **sources):
    settings = Settings(sources=sources, decode={"processes": 1})
    return await strips_for([Result.model_validate(one) for one in results], settings, from_file=from_file)


def numbers(strip):
    pictures = (Image.open(io.BytesIO(base64.b64decode(one.data_url.partition(",")[2]))) for one in strip)
    return [number_of(np.asarray(picture.convert("RGB"))) for picture in pictures]


async def test_thumbnails_are_the_very_frames_that_the_model_saw(video):
    even, uneven, many, gone, wrong = await strips(
        seen(video), seen(video, [11, 15, 48]), seen(video, range(10, 41, 3)), seen("/gone.mp4"), seen(video, [-1])
    )
    assert numbers(even) == [15, 25, 35, 45]
    assert numbers(uneven) == [11, 15, 48]
    assert numbers(many) == [10, 16, 22, 28, 34, 40]
    assert gone == "there is no file /gone.mp4"
    assert "no frames within its range" in wrong


async def test_an_export_keeps_to_the_source_rules_though_it_is_a_file(video, web):
    url = web.file("/a.mp4", video.read_bytes())
    local, remote, by_label = await strips(seen(video, source=SOURCE), seen(url, source=SOURCE), seen(video))
    assert "CLIPMILL_SOURCES__LOCAL_ROOTS" in local
    assert "ALLOWED_NETWORKS" in remote.upper()
    assert web.requests == []
    assert numbers(by_label) == [15, 25, 35, 45]


async def test_a_host_that_is_down_is_not_asked_for_every_clip(web):
    urls = [web.route(f"/{number}.mp4", lambda request: request.answer(503)) for number in range(8)]
    reasons = await strips(*map(seen, urls))
    assert ["not tried" in reason for reason in reasons] == [False] * 3 + [True] * 5
    assert len({path for path, _ in web.requests}) == 3


def test_a_report_from_kafka_reads_only_what_a_worker_may(topics, video, tmp_path):
    # Whoever can write to the topic can also leave out `details.source`.
    publish_results(topics, seen(video), seen(write_video(tmp_path / "private.mp4", 60)))
    roots = f'sources.local_roots=["{video.parent}"]'
    run = clipmill(topics, "report", "--out", tmp_path / "r.html", "--set", roots, "--set", "decode.processes=1")
    assert "2 results and 0 failures" in run.stdout
    page = (tmp_path / "r.html").read_text()
    assert page.count("data:image/webp") == 4
    assert "private.mp4 is outside the folders that may be read" in page
