import io

import av
import numpy as np
import pytest

from clipmill.quality.report.previews import previews_for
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


async def previews(*results, from_file=True, most_bytes=10**6, **sources):
    settings = Settings(sources=sources, decode={"processes": 1})
    return await previews_for([*map(Result.model_validate, results)], settings, most_bytes, from_file=from_file)


def frames_of(preview):
    with av.open(io.BytesIO(preview.webm)) as file:
        return [(number_of(frame.to_ndarray(format="rgb24")), frame.pts) for frame in file.decode(video=0)]


async def test_a_preview_has_the_frames_of_the_range_at_their_times(video, tmp_path):
    times = [0, 40, 500, 520, 2000, 2040]
    uneven = seen(write_video(tmp_path / "b.mkv", times=times), [2]) | {"start_frame": 1, "end_frame": 4}
    even, uneven, gone, wrong = await previews(seen(video), uneven, seen("/gone.mp4"), seen(video, [-1]))
    assert frames_of(even) == [(number, round((number - 10) * 1000 / 30)) for number in range(10, 50)]
    assert frames_of(uneven) == [(1, 0), (2, 460), (3, 480), (4, 1960)]
    assert uneven.milliseconds == [0, 460, 480, 1960, 2000]
    assert gone == "there is no file /gone.mp4"
    assert "does not have the frames" in wrong


async def test_a_long_clip_is_thinned_but_keeps_what_the_model_saw(tmp_path):
    [thinned] = await previews(
        seen(write_video(tmp_path / "a.mp4", 250), [77, 78]) | {"end_frame": 249}, most_bytes=15_000
    )
    assert [number for number, _ in frames_of(thinned)] == thinned.frames
    assert {10, 77, 78} < set(thinned.frames) and len(thinned.frames) < 110


async def test_even_noise_stays_within_the_budget(tmp_path):
    random = np.random.default_rng(0)
    noise = write_video(
        tmp_path / "a.mp4", 50, width=160, height=120, options={"preset": "ultrafast"},
        paint=lambda _, width, height: random.integers(0, 256, (height, width, 3), np.uint8),
    )  # fmt: skip
    assert (
        sum(len(one.webm + one.still) for one in await previews(seen(noise), seen(noise), most_bytes=80_000)) <= 80_000
    )
    assert "raise --preview-mb" in (await previews(seen(noise), most_bytes=100))[0]


async def test_an_export_keeps_to_the_source_rules_though_it_is_a_file(video, web):
    url = web.file("/a.mp4", video.read_bytes())
    local, remote, by_label = await previews(seen(video, source=SOURCE), seen(url, source=SOURCE), seen(video))
    assert "CLIPMILL_SOURCES__LOCAL_ROOTS" in local
    assert "ALLOWED_NETWORKS" in remote.upper()
    assert web.requests == []
    assert len(frames_of(by_label)) == 40


async def test_a_host_that_is_down_is_not_asked_for_every_clip(web):
    urls = [web.route(f"/{number}.mp4", lambda request: request.answer(503)) for number in range(8)]
    reasons = await previews(*map(seen, urls))
    assert ["not tried" in reason for reason in reasons] == [False] * 3 + [True] * 5
    assert len({path for path, _ in web.requests}) == 3


def test_a_report_from_kafka_reads_only_what_a_worker_may(topics, video, tmp_path):
    # Whoever can write to the topic can also leave out `details.source`.
    publish_results(topics, seen(video), seen(write_video(tmp_path / "private.mp4", 60)) | {"job_id": "b"})
    roots = f'sources.local_roots=["{video.parent}"]'
    run = clipmill(topics, "report", "--out", tmp_path / "r.html", "--set", roots, "--set", "decode.processes=1")
    assert "2 results and 0 failures" in run.stdout
    page = (tmp_path / "r.html").read_text()
    assert page.count("data:video/webm") == 1
    assert "private.mp4 is outside the folders that may be read" in page
